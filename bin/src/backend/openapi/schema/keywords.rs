//! The keywords that hold no schema, in the form of JSON Schema 2020-12. What is malformed is left out.

use serde_json::{Map, Value};

use crate::backend::openapi::document::{items, shortened, text};

const MAX_DESCRIPTION: usize = 600;
/// For a default or an example, as JSON.
const MAX_SAMPLE: usize = 200;
const TYPES: [&str; 7] = [
    "array", "boolean", "integer", "null", "number", "object", "string",
];
const COUNTS: [&str; 6] = [
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];

pub(super) type Keywords = Map<String, Value>;

pub(super) fn read(raw: &Value, mut is_regex: impl FnMut(&str) -> bool) -> Keywords {
    let mut keywords = annotations(raw);
    let mut set =
        |key: &str, value: Option<Value>| value.map(|value| keywords.insert(key.into(), value));
    let given = |key: &str, is_valid: fn(&Value) -> bool| {
        raw.get(key).filter(|value| is_valid(value)).cloned()
    };

    let types = types_in(&raw["type"]);
    set("type", one_or_list(&types));
    set("enum", choices(raw, &types));
    set("const", raw.get("const").cloned());
    set(
        "pattern",
        raw["pattern"]
            .as_str()
            .filter(|pattern| is_regex(pattern))
            .map(Value::from),
    );
    set(
        "format",
        if raw["type"] == "file" {
            Some("binary".into())
        } else {
            given("format", Value::is_string)
        },
    );
    for key in ["contentEncoding", "contentMediaType"] {
        set(key, given(key, Value::is_string));
    }
    for key in COUNTS {
        set(key, given(key, Value::is_u64));
    }
    set(
        "multipleOf",
        given("multipleOf", |step| {
            step.as_f64().is_some_and(|step| step > 0.0)
        }),
    );
    set("uniqueItems", given("uniqueItems", |flag| flag == true));
    for (bound, exclusive) in [
        ("minimum", "exclusiveMinimum"),
        ("maximum", "exclusiveMaximum"),
    ] {
        set(exclusive, given(exclusive, Value::is_number));
        set(
            if raw[exclusive] == true {
                exclusive
            } else {
                bound
            },
            given(bound, Value::is_number),
        );
    }
    set(
        "additionalProperties",
        given("additionalProperties", Value::is_boolean),
    );
    keywords
}

/// Whether it admits properties by keywords that we leave to the API.
pub(super) fn is_open(raw: &Value) -> bool {
    let adds = |key| raw.get(key).is_some_and(|value| value != false);
    [
        "discriminator",
        "patternProperties",
        "if",
        "dependentSchemas",
        "unevaluatedProperties",
    ]
    .into_iter()
    .any(adds)
        || raw["additionalProperties"] == true
}

/// What describes a value, and does not constrain it.
pub(super) fn annotations(raw: &Value) -> Keywords {
    let is_small = |sample: &&Value| !sample.is_null() && sample.to_string().len() <= MAX_SAMPLE;
    let description = text(&raw["description"]).map(|text| shortened(&text, MAX_DESCRIPTION));
    let example = raw
        .get("example")
        .or_else(|| items(&raw["examples"]).first())
        .filter(is_small);
    let all = [
        (
            "title",
            text(&raw["title"])
                .filter(|_| description.is_none())
                .map(|title| shortened(&title, MAX_DESCRIPTION).into()),
        ),
        ("description", description.map(Value::from)),
        ("default", raw.get("default").filter(is_small).cloned()),
        (
            "examples",
            example.map(|example| vec![example.clone()].into()),
        ),
        (
            "deprecated",
            (raw["deprecated"] == true).then_some(true.into()),
        ),
    ];
    all.into_iter()
        .filter_map(|(key, value)| Some((key.into(), value?)))
        .collect()
}

pub(super) fn types_in(value: &Value) -> Vec<&'static str> {
    let names = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    let is_named = |name: &str| {
        names
            .iter()
            .filter_map(Value::as_str)
            .any(|given| given.eq_ignore_ascii_case(name))
    };
    TYPES
        .into_iter()
        .filter(|&name| is_named(name) || (name == "string" && is_named("file")))
        .collect()
}

pub(super) fn one_or_list(types: &[&str]) -> Option<Value> {
    match types {
        [] => None,
        [only] => Some((*only).into()),
        _ => {
            let (null, others): (Vec<_>, Vec<_>) = types.iter().partition(|&&name| name == "null");
            Some(others.into_iter().chain(null).collect::<Vec<&str>>().into())
        }
    }
}

/// An `enum` that contradicts its type would admit nothing.
fn choices(raw: &Value, types: &[&str]) -> Option<Value> {
    let fits = |choice: &Value| {
        let names: &[&str] = match choice {
            Value::Null => return true,
            Value::Bool(_) => &["boolean"],
            Value::Number(_) => &["integer", "number"],
            Value::String(_) => &["string"],
            Value::Array(_) => &["array"],
            Value::Object(_) => &["object"],
        };
        types.is_empty() || names.iter().any(|name| types.contains(name))
    };
    let mend = |choice: &Value| match choice {
        _ if fits(choice) => Some(choice.clone()),
        Value::Bool(_) | Value::Number(_) if types.contains(&"string") => {
            Some(choice.to_string().into())
        }
        _ => serde_json::from_str(choice.as_str()?).ok().filter(fits),
    };
    let choices: Vec<_> = items(&raw["enum"])
        .iter()
        .map(mend)
        .collect::<Option<_>>()?;
    (!choices.is_empty()).then(|| choices.into())
}
