//! A value as text, by its `style` and `explode`, or its `collectionFormat`.

mod check;

use std::{borrow::Cow, fmt::Display};

use mcp_edge_layers::wire::Node;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

pub(super) use self::check::{Presence, check_no_null_item};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

const IN_SEGMENTS: &AsciiSet = &RESERVED.remove(b'/');
/// Many servers do not decode a cookie, so only what would end or split one is escaped.
const IN_COOKIE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b',').add(b';').add(b'\\');
/// The key of a deep object is written anew for each value inside it.
const MAX_KEY: usize = 1 << 10;
/// The longest URL that can be sent.
pub(super) const MAX_TARGET: usize = 64 << 10;

/// Takes an escaped key and value. A long key over many values would multiply, so it can stop the writing with `None`.
pub(super) type Sink<'a> = &'a mut dyn FnMut(&str, &str) -> Option<()>;

/// Changes a key or a value so that it cannot be taken for a delimiter.
pub(super) type Escape = for<'a> fn(&'a str) -> Cow<'a, str>;

pub(super) fn percent_encoded(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, RESERVED).into()
}

pub(super) fn as_segments(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, IN_SEGMENTS).into()
}

pub(super) fn for_cookie(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, IN_COOKIE).into()
}

pub(super) fn unchanged(text: &str) -> Cow<'_, str> {
    text.into()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Style {
    kind: Kind,
    explodes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// `simple`, `form` and their like, with this between the items.
    Delimited(&'static str),
    Label,
    Matrix,
    DeepObject,
    Json,
}

impl Style {
    /// That of a parameter or of a form's field. `is_form` says that it is written as pairs.
    pub(super) fn of(raw: &Value, is_form: bool, is_swagger: bool) -> Self {
        let name = raw[if is_swagger {
            "collectionFormat"
        } else {
            "style"
        }]
        .as_str();
        let kind = match name {
            Some("ssv" | "spaceDelimited") => Kind::Delimited(" "),
            Some("pipes" | "pipeDelimited") => Kind::Delimited("|"),
            Some("tsv") => Kind::Delimited("\t"),
            Some("label") if !is_form => Kind::Label,
            Some("matrix") if !is_form => Kind::Matrix,
            Some("deepObject") if is_form => Kind::DeepObject,
            _ => Kind::Delimited(","),
        };
        let by_default = if is_swagger {
            name == Some("multi")
        } else {
            is_form && kind == Kind::Delimited(",")
        };
        Self {
            kind,
            explodes: raw["explode"].as_bool().unwrap_or(by_default),
        }
    }

    pub(super) const JSON: Self = Self {
        kind: Kind::Json,
        explodes: false,
    };

    /// For a path or a header.
    pub(super) fn text(self, name: &str, value: Node<'_>, escape: Escape) -> String {
        let joined = |separator| {
            joined(
                value,
                if self.explodes { "=" } else { separator },
                separator,
                escape,
            )
        };
        match self.kind {
            Kind::Json => escape(&one_line(value)).into(),
            Kind::Delimited(separator) => joined(&delimiter(separator, escape)),
            Kind::DeepObject => joined(","),
            Kind::Label => format!(".{}", joined(if self.explodes { "." } else { "," })),
            Kind::Matrix => {
                let mut text = String::new();
                Self {
                    kind: Kind::Delimited(","),
                    ..self
                }
                .pairs(name, value, escape, &mut |key, value| {
                    text.extend([";", key, if value.is_empty() { "" } else { "=" }, value]);
                    // The URL is then refused for its length.
                    (text.len() <= MAX_TARGET).then_some(())
                });
                text
            }
        }
    }

    /// For a query, a form or cookies.
    pub(super) fn pairs(
        self,
        name: &str,
        value: Node<'_>,
        escape: Escape,
        add: Sink<'_>,
    ) -> Option<()> {
        let mut nested =
            |key: &dyn Display, value| self.pairs(&format!("{name}[{key}]"), value, escape, add);
        match (self.kind, value.opening()) {
            (_, b'n') => Some(()),
            (Kind::Json, _) => add(&escape(name), &escape(&one_line(value))),
            (Kind::DeepObject, _) if name.len() > MAX_KEY => None,
            (Kind::DeepObject, b'{') => value
                .members()
                .try_for_each(|(key, value)| nested(&key, value)),
            (Kind::DeepObject, b'[') => value
                .elements()
                .enumerate()
                .try_for_each(|(at, item)| nested(&at, item)),
            (_, b'[') if self.explodes => {
                present(value).try_for_each(|item| add(&escape(name), &escape(&scalar(item))))
            }
            (_, b'{') if self.explodes => value
                .members()
                .try_for_each(|(key, value)| self.pairs(&key, value, escape, add)),
            _ => add(&escape(name), &self.text(name, value, escape)),
        }
    }
}

fn delimiter(separator: &str, escape: Escape) -> Cow<'_, str> {
    if separator == "," {
        separator.into()
    } else {
        escape(separator)
    }
}

fn present(list: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    list.elements().filter(|item| item.opening() != b'n')
}

/// `assignment` stands between an object's key and its value.
fn joined(value: Node<'_>, assignment: &str, separator: &str, escape: Escape) -> String {
    let parts: Vec<String> = match value.opening() {
        b'[' => present(value)
            .map(|item| escape(&scalar(item)).into())
            .collect(),
        b'{' => {
            let members = value.members().filter(|(_, value)| value.opening() != b'n');
            members
                .map(|(key, value)| [&escape(&key), assignment, &escape(&scalar(value))].concat())
                .collect()
        }
        _ => return escape(&scalar(value)).into(),
    };
    parts.join(separator)
}

/// A number keeps its digits, which a float would not. Some clients write an integer as `5.0`.
pub(super) fn scalar(value: Node<'_>) -> Cow<'_, str> {
    value.string().unwrap_or_else(|| match value.opening() {
        b'[' | b'{' => one_line(value).into(),
        _ => value
            .json()
            .strip_suffix(".0")
            .unwrap_or(value.json())
            .into(),
    })
}

/// A line break in JSON can only be white space.
fn one_line(value: Node<'_>) -> String {
    value.json().replace(['\r', '\n'], "")
}

#[cfg(test)]
mod tests {
    use mcp_edge_layers::wire::JsonIndex;
    use serde_json::json;

    use super::*;

    const VALUES: [&str; 3] = [r#""a b""#, r#"["x","y,z"]"#, r#"{"k":1,"l":null,"m":"&"}"#];

    fn written(raw: Value, is_form: bool) -> [String; 3] {
        let style = Style::of(&raw, is_form, raw.get("collectionFormat").is_some());
        VALUES.map(|json| {
            let (outline, mut pairs) = (JsonIndex::of(json).unwrap(), Vec::new());
            style.pairs("p", outline.root(), percent_encoded, &mut |key, value| {
                pairs.push(format!("{key}={value}"));
                Some(())
            });
            if is_form {
                pairs.join("&")
            } else {
                style.text("p", outline.root(), percent_encoded)
            }
        })
    }

    #[test]
    fn a_path_follows_its_style() {
        for (raw, expected) in [
            (json!({}), ["a%20b", "x,y%2Cz", "k,1,m,%26"]),
            (json!({"explode": true}), ["a%20b", "x,y%2Cz", "k=1,m=%26"]),
            (
                json!({"style": "label"}),
                [".a%20b", ".x,y%2Cz", ".k,1,m,%26"],
            ),
            (
                json!({"style": "label", "explode": true}),
                [".a%20b", ".x.y%2Cz", ".k=1.m=%26"],
            ),
            (
                json!({"style": "matrix"}),
                [";p=a%20b", ";p=x,y%2Cz", ";p=k,1,m,%26"],
            ),
            (
                json!({"style": "matrix", "explode": true}),
                [";p=a%20b", ";p=x;p=y%2Cz", ";k=1;m=%26"],
            ),
        ] {
            assert_eq!(written(raw.clone(), false), expected, "{raw}");
        }
    }

    #[test]
    fn a_query_follows_its_style() {
        for (raw, expected) in [
            (json!({}), ["p=a%20b", "p=x&p=y%2Cz", "k=1&m=%26"]),
            (
                json!({"explode": false}),
                ["p=a%20b", "p=x,y%2Cz", "p=k,1,m,%26"],
            ),
            (
                json!({"style": "spaceDelimited"}),
                ["p=a%20b", "p=x%20y%2Cz", "p=k%201%20m%20%26"],
            ),
            (
                json!({"style": "deepObject"}),
                [
                    "p=a%20b",
                    "p%5B0%5D=x&p%5B1%5D=y%2Cz",
                    "p%5Bk%5D=1&p%5Bm%5D=%26",
                ],
            ),
            (
                json!({"collectionFormat": null}),
                ["p=a%20b", "p=x,y%2Cz", "p=k,1,m,%26"],
            ),
            (
                json!({"collectionFormat": "pipes"}),
                ["p=a%20b", "p=x%7Cy%2Cz", "p=k%7C1%7Cm%7C%26"],
            ),
            (
                json!({"collectionFormat": "multi"}),
                ["p=a%20b", "p=x&p=y%2Cz", "k=1&m=%26"],
            ),
        ] {
            assert_eq!(written(raw.clone(), true), expected, "{raw}");
        }
    }
}
