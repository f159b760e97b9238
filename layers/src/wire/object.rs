//! Editing a JSON object without re-serialising its other members.

use std::{borrow::Cow, fmt};

use super::{Node, valid::coerce_to_json};

/// One level of a JSON object, whose values are kept as raw JSON text.
///
/// So unknown members, their order and the digits of their numbers pass through unchanged. Every value is
/// valid JSON, and so is the result of [`to_json`](Self::to_json).
///
/// ```
/// use mcp_edge_layers::wire::RawObject;
///
/// let mut message = RawObject::parse(r#"{"id": 1, "x": 0.10}"#).unwrap();
/// message.set("id", "7");
/// assert_eq!(message.to_json(), r#"{"id":7,"x":0.10}"#);
/// ```
#[derive(Clone, Default)]
pub struct RawObject<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> RawObject<'a> {
    /// Parses the JSON object that `json` starts with.
    pub fn parse(json: &'a str) -> Option<Self> {
        let members = sonic_rs::to_object_iter(json)
            .map(|member| member.map(|(key, value)| (key, value.as_raw_cow())));
        members.collect::<Result<_, _>>().ok().map(Self)
    }

    pub(crate) fn of(object: Node<'a>) -> Self {
        Self(
            object
                .entries()
                .filter_map(|(key, value)| Some((key.string()?, value.json().into())))
                .collect(),
        )
    }

    /// The JSON text of a member. If the key is repeated the last wins, as in most parsers.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .rev()
            .find(|(name, _)| name == key)
            .map(|(_, value)| &**value)
    }

    /// A member that is a string.
    pub fn string(&self, key: &str) -> Option<Cow<'_, str>> {
        unquote(self.get(key)?)
    }

    /// A member that is an object.
    pub fn object(&self, key: &str) -> Option<RawObject<'_>> {
        RawObject::parse(self.get(key)?)
    }

    /// Sets a member to the JSON text `json`. Text that is not exactly one JSON value is set as a string.
    ///
    /// Use [`quote`] for text that must be a string whatever it contains.
    ///
    /// ```
    /// use mcp_edge_layers::wire::{RawObject, quote};
    ///
    /// let object = RawObject::default().with("count", "7").with("note", "not quoted").with("code", quote("7"));
    /// assert_eq!(object.to_json(), r#"{"count":7,"note":"not quoted","code":"7"}"#);
    /// ```
    pub fn set(&mut self, key: &'a str, json: impl Into<Cow<'a, str>>) {
        self.set_unchecked(key, coerce_to_json(json.into()));
    }

    /// Sets a member to `object`, whose values are not validated again.
    pub fn set_object(&mut self, key: &'a str, object: &RawObject<'_>) {
        self.set_unchecked(key, object.to_json().into());
    }

    /// `json` must be valid JSON.
    pub(crate) fn set_unchecked(&mut self, key: &'a str, json: Cow<'a, str>) {
        match self.0.iter_mut().rev().find(|(name, _)| name == key) {
            Some((_, value)) => *value = json,
            None => self.0.push((key.into(), json)),
        }
    }

    /// This object with a member [set](Self::set) to the JSON text `json`.
    pub fn with(mut self, key: &'a str, json: impl Into<Cow<'a, str>>) -> Self {
        self.set(key, json);
        self
    }

    /// Removes a member, and returns its JSON text.
    pub fn remove(&mut self, key: &str) -> Option<Cow<'a, str>> {
        self.0
            .extract_if(.., |(name, _)| name == key)
            .last()
            .map(|(_, value)| value)
    }

    /// Edits a member that is an object, making it if it is absent or something else.
    pub fn edit(&mut self, key: &'a str, edit: impl FnOnce(&mut RawObject<'_>)) {
        let mut member = self.object(key).unwrap_or_default();
        edit(&mut member);
        let json = member.to_json();
        self.set_unchecked(key, json.into());
    }

    /// Edits each object in a member that is an array. Any other member or element stays as it is.
    pub fn edit_each(&mut self, key: &'a str, mut edit: impl FnMut(&mut RawObject<'_>)) {
        let Some(mut items) = self.get(key).and_then(elements) else {
            return;
        };
        for item in &mut items {
            if let Some(mut object) = RawObject::parse(item) {
                edit(&mut object);
                *item = object.to_json().into();
            }
        }
        self.set_unchecked(key, format!("[{}]", items.join(",")).into());
    }

    /// Every key with its value's JSON text, repeated keys included.
    pub fn members(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The object's JSON text.
    pub fn to_json(&self) -> String {
        let length = self
            .members()
            .map(|(key, value)| key.len() + value.len() + 4)
            .sum::<usize>();
        let mut json = String::with_capacity(length + 3);
        json.push('{');
        for (at, (key, value)) in self.members().enumerate() {
            json.push_str(if at == 0 { "" } else { "," });
            if key
                .bytes()
                .any(|byte| byte < b' ' || byte == b'"' || byte == b'\\')
            {
                json.extend([&quote(key), ":", value]);
            } else {
                json.extend(["\"", key, "\":", value]);
            }
        }
        json.push('}');
        json
    }
}

// The values may be a tool's arguments, which can hold secrets.
impl fmt::Debug for RawObject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set()
            .entries(self.members().map(|(key, _)| key))
            .finish()
    }
}

/// The JSON text of each element of the array that `json` starts with.
pub fn elements(json: &str) -> Option<Vec<Cow<'_, str>>> {
    sonic_rs::to_array_iter(json)
        .map(|element| element.ok().map(|element| element.as_raw_cow()))
        .collect()
}

/// The JSON text of a string.
pub fn quote(text: &str) -> String {
    sonic_rs::to_string(text).expect("a string always serialises")
}

/// Decodes the valid JSON text `json`, if it is a string.
pub fn unquote(json: &str) -> Option<Cow<'_, str>> {
    let inside = json.strip_prefix('"')?.strip_suffix('"')?;
    if inside.bytes().any(|byte| byte == b'\\') {
        sonic_rs::from_str(json).ok().map(Cow::Owned)
    } else {
        Some(Cow::Borrowed(inside))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_leaves_the_rest_as_it_came() {
        let mut object = RawObject::parse(
            r#"{"z":123456789012345678901234567890,"a\"":"\u00e9","m":{"k":1,"k":2,"n":1e400}}"#,
        )
        .unwrap();
        object.edit("m", |inner| assert_eq!(inner.remove("k").unwrap(), "2"));
        assert_eq!(
            object.to_json(),
            r#"{"z":123456789012345678901234567890,"a\"":"\u00e9","m":{"n":1e400}}"#
        );
        assert_eq!(object.string("a\"").unwrap(), "é");
    }

    #[test]
    fn sets_text_that_is_not_one_json_value_as_a_string() {
        let invalid = [
            "not quoted",
            "",
            " ",
            r#"1,"admin":true"#,
            "01",
            "1.",
            "-",
            "[1,]",
            "{}}",
            "\"\n\"",
            "nul",
            "1\0",
        ];
        for text in invalid {
            let json = RawObject::default().with("note", text).to_json();
            assert_eq!(
                json.parse::<serde_json::Value>().unwrap(),
                serde_json::json!({"note": text})
            );
        }
    }

    #[test]
    fn sets_json_of_any_depth_unchanged() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        for json in ["7", "1e400", r#""\ud800""#, " {\"a\": null}\n", &deep] {
            assert_eq!(
                RawObject::default().with("a", json).get("a"),
                Some(json.trim())
            );
            assert_eq!(
                RawObject::default().with("a", json.to_owned()).get("a"),
                Some(json.trim())
            );
        }
    }

    #[test]
    fn anything_but_an_object_is_none() {
        for json in ["", "[]", "1", "{", r#"{"a":}"#, r#"{"a":1,}"#] {
            assert!(RawObject::parse(json).is_none(), "{json}");
        }
    }
}
