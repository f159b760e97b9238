//! Validating arguments against a schema, on the outline that Envelope has made of them.

use std::borrow::Cow;

use jsonschema::{
    JsonType,
    json::{self, Node as _, NodeIdentity, cmp::equal_numbers, unique::is_unique},
};
use mcp_edge_layers::wire::{Elements, JsonIndex, Members, Node, quote};
use serde_json::{Number, Value};

/// A compiled schema. It reads an outline, so that no tree is built only to be checked.
pub(crate) struct Validator {
    compiled: jsonschema::Validator<Outlined>,
    /// By how much each level of a value can multiply the errors that a failure collects.
    branching: usize,
}

/// Past this [cost](cost_of_errors), a failure is not explained.
const MAX_ERROR_COST: usize = 100_000;

/// To say why no choice of an `anyOf` fits, the validator collects every error of each.
fn cost_of_errors(value: Node<'_>, branching: usize) -> usize {
    let children = value
        .elements()
        .chain(value.members().map(|(_, value)| value));
    children.fold(1, |cost, child| {
        cost.saturating_add(cost_of_errors(child, branching).saturating_mul(branching))
    })
}

impl Validator {
    /// Compiles `schema`. A `$ref` to anything outside it is an error, and is never fetched.
    pub(crate) fn new(schema: &Value) -> Result<Self, String> {
        let compiled = jsonschema::options_for::<Outlined>()
            .offline()
            .build(schema)
            .map_err(|error| error.to_string())?;
        let text = schema.to_string();
        let has_choices = text.contains("\"anyOf\"") || text.contains("\"oneOf\"");
        Ok(Self {
            compiled,
            branching: usize::from(has_choices) * (1 + usize::from(text.contains("\"$ref\""))),
        })
    }

    /// Names the first field that is wrong, and does not quote its value.
    pub(crate) fn check(&self, value: Node<'_>) -> Result<(), String> {
        if !value.is_portable() {
            return Err(
                "a key holds half of a surrogate pair or starts with $serde_json::private::, or a number is beyond the \
                 range of a 64-bit float".into()
            );
        }
        if self.compiled.is_valid(value) {
            return Ok(());
        }
        if cost_of_errors(value, self.branching) > MAX_ERROR_COST {
            return Err(
                "they do not fit the schema, and are too large or too deep to say where".into(),
            );
        }
        self.compiled.validate(value).map_err(|error| {
            let cause = error.masked_with("the value").to_string();
            let message = match error.instance_path().to_string().strip_prefix('/') {
                Some(field) => format!("{field}: {cause}"),
                None => cause,
            };
            message.chars().take(500).collect()
        })
    }
}

/// The validator's view of an [`JsonIndex`].
struct Outlined;

impl json::Json for Outlined {
    type Node<'a> = Node<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    // Finding one member costs as much as visiting them all.
    const KEYS_PER_LOOKUP: usize = u16::MAX as usize;
    const MEMBERS_PER_PROPERTY: usize = u16::MAX as usize;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>((): &mut (), string: &str, read: impl FnOnce(Node<'_>) -> T) -> T {
        read(
            JsonIndex::of(&quote(string))
                .expect("a quoted string is JSON")
                .root(),
        )
    }
}

impl<'a> json::Node<'a, Outlined> for Node<'a> {
    type Object = Self;
    type Array = Self;
    type Number = Number;

    fn json_type(&self) -> JsonType {
        match self.opening() {
            b'{' => JsonType::Object,
            b'[' => JsonType::Array,
            b'"' => JsonType::String,
            b't' | b'f' => JsonType::Boolean,
            b'n' => JsonType::Null,
            _ => JsonType::Number,
        }
    }

    fn as_object(&self) -> Option<Self> {
        is(self, JsonType::Object).then_some(*self)
    }

    fn as_array(&self) -> Option<Self> {
        is(self, JsonType::Array).then_some(*self)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.string()
    }

    fn as_number(&self) -> Option<Number> {
        is(self, JsonType::Number).then(|| self.json().parse().ok())?
    }

    fn as_boolean(&self) -> Option<bool> {
        self.json().parse().ok()
    }

    fn is_null(&self) -> bool {
        is(self, JsonType::Null)
    }

    fn is_number(&self) -> bool {
        is(self, JsonType::Number)
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match expected {
            _ if !is(self, expected.into()) => false,
            Value::Null => true,
            Value::Bool(expected) => self.as_boolean() == Some(*expected),
            Value::Number(expected) => self
                .as_number()
                .is_some_and(|number| equal_numbers(&number, expected)),
            Value::String(expected) => self.is(expected),
            Value::Array(expected) => {
                self.count() == expected.len()
                    && self
                        .elements()
                        .zip(expected)
                        .all(|(node, value)| node.equals_value(value))
            }
            Value::Object(expected) => {
                self.count() == expected.len()
                    && expected.iter().all(|(key, value)| {
                        self.get(key).is_some_and(|node| node.equals_value(value))
                    })
            }
        }
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(Node::to_value(*self))
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(self.json().as_ptr().addr()))
    }
}

impl<'a> json::Object<'a, Outlined> for Node<'a> {
    type Node = Self;
    type MemberName = Cow<'a, str>;
    type MembersIter = Members<'a>;

    fn len(&self) -> usize {
        self.count()
    }

    fn get(&self, key: &String) -> Option<Self> {
        Node::get(*self, key)
    }

    fn members(&self) -> Members<'a> {
        Node::members(*self)
    }
}

impl<'a> json::Array<'a, Outlined> for Node<'a> {
    type Node = Self;
    type ElementsIter = Elements<'a>;

    fn len(&self) -> usize {
        self.count()
    }

    fn elements(&self) -> Elements<'a> {
        Node::elements(*self)
    }

    fn is_unique(&self) -> bool {
        self.count() <= 1
            || is_unique(
                &Node::elements(*self)
                    .map(Node::to_value)
                    .collect::<Vec<_>>(),
            )
    }
}

fn is(node: &Node<'_>, json_type: JsonType) -> bool {
    node.json_type() == json_type
}

#[cfg(test)]
mod tests {
    use jsonschema::json::conformance;
    use serde_json::json;

    use super::*;

    fn admits(schema: &Value, json: &str) -> bool {
        jsonschema::options_for::<Outlined>()
            .build(schema)
            .unwrap()
            .is_valid(JsonIndex::of(json).unwrap().root())
    }

    #[test]
    fn passes_the_jsonschema_conformance_checks() {
        let document = conformance::document().to_string();
        conformance::assert_conformance::<Outlined>(&JsonIndex::of(&document).unwrap().root());
    }

    #[test]
    fn agrees_with_validation_of_a_serde_json_value() {
        let schemas = json!([
            {"type": "integer"}, {"maximum": 1}, {"multipleOf": 0.5}, {"maxLength": 1}, {"pattern": "^a$"},
            {"const": "a"}, {"const": {"a": 1}}, {"enum": [1, "a", null, true, [1, 1]]}, {"uniqueItems": true},
            {"maxItems": 1}, {"contains": {"type": "object"}}, {"maxProperties": 1}, {"required": ["a"]},
            {"propertyNames": {"const": "a"}}, {"properties": {"a": {"const": 1}}, "additionalProperties": false},
            {"patternProperties": {"^a": {"maximum": 1}}}, {"properties": {"a": true}, "unevaluatedProperties": false},
            {"type": ["array", "number"], "items": {"$ref": "#"}},
        ]);
        let values = r#"1 1.0 1.25 -0 18446744073709551616 true null "a" "\u0061" "\ud83d\ude00" "ab" [] [1,1.0] [[1],[2]]
            [{"a":1,"b":2},{"b":2,"a":1}] ["a","\u0061"] {} {"a":1} {"\u0061":1.0} {"a":9,"a":1} {"a":1,"a":9} {"b":1,"a":1}"#;
        for schema in schemas.as_array().unwrap() {
            for json in values.split_whitespace() {
                let expected = jsonschema::is_valid(schema, &serde_json::from_str(json).unwrap());
                assert_eq!(admits(schema, json), expected, "{json} against {schema}");
            }
        }
    }

    #[test]
    fn a_deep_failure_of_a_recursive_choice_is_not_explained() {
        let choice = |op| json!({"properties": {"op": {"const": op}, "args": {"items": {"$ref": "#"}}}, "type": "object"});
        let validator =
            Validator::new(&json!({"anyOf": [choice("and"), choice("or"), choice("not")]}))
                .unwrap();
        for (depth, cause) in [(1, "anyOf"), (40, "too deep")] {
            let json = format!(
                "{}7{}",
                r#"{"op":"not","args":["#.repeat(depth),
                "]}".repeat(depth)
            );
            assert!(
                validator
                    .check(JsonIndex::of(&json).unwrap().root())
                    .unwrap_err()
                    .contains(cause)
            );
        }
    }

    #[test]
    fn a_lone_surrogate_is_one_character_and_bypasses_no_rule() {
        assert!(!admits(&json!({"maxLength": 1}), r#""a\ud800""#));
        assert!(!admits(
            &json!({"not": {"const": {"a": 1}}}),
            r#"{"a":"\ud800","a":1}"#
        ));
        assert!(!admits(
            &json!({"not": {"uniqueItems": true}}),
            r#"["\ud800",1]"#
        ));
    }
}
