//! Settings that differ for each caller: those with `{caller}` or `{claim.NAME}`.
//!
//! Doubled braces, as in `{{caller}}`, make a placeholder literal text.

use std::path::Path;

use http::StatusCode;
use mcp_edge_layers::Principal;
use mcp_edge_service::Error;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::names::hash_of;
use crate::config::Secret;

const IN_HEADER: &AsciiSet = &CONTROLS.add(b'%');
const IN_PATH: &AsciiSet = &IN_HEADER.add(b'/').add(b'\\');
/// What is left is also what a key's name can hold, which has no `~`.
const IN_SUBJECT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'@');
/// A file's name may have 255 bytes.
const MAX_SUBJECT_LENGTH: usize = 160;

/// Where a value goes, which decides what it must not hold. A variable may be a path too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Header,
    Path,
}

#[derive(Clone, PartialEq)]
pub(crate) struct CallerTemplate {
    pieces: Vec<Piece>,
    /// If the text names a secret's file, what goes before its contents.
    file_prefix: Option<String>,
}

#[derive(Clone, PartialEq)]
enum Piece {
    Text(String),
    Caller,
    Claim(String),
}

impl Piece {
    /// A near miss that stayed text would give all callers one value.
    fn named(name: &str) -> Option<Self> {
        match name.split_once('.') {
            None => name.eq_ignore_ascii_case("caller").then_some(Self::Caller),
            Some((start, claim)) => ["claim", "claims"]
                .iter()
                .any(|it| start.eq_ignore_ascii_case(it))
                .then(|| Self::Claim(claim.into())),
        }
    }
}

/// Splits `text` at its placeholders, and unescapes the literal ones. Any other braces are text.
fn parse_pieces(mut text: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while let Some((before, rest)) = text.split_once('{') {
        pieces.push(Piece::Text(before.into()));
        let escaped = rest
            .strip_prefix('{')
            .and_then(|inner| inner.split_once("}}"));
        let is_name = |name: &str| !name.contains('}') && Piece::named(name.trim()).is_some();
        let (piece, after) = match (escaped, rest.split_once('}')) {
            (Some((name, after)), _) if is_name(name) => {
                (Piece::Text(format!("{{{name}}}")), after)
            }
            (_, Some((name, after))) if let Some(piece) = Piece::named(name.trim()) => {
                (piece, after)
            }
            _ => (Piece::Text("{".into()), rest),
        };
        pieces.push(piece);
        text = after;
    }
    pieces.push(Piece::Text(text.into()));
    pieces
}

/// The value of a setting that has no placeholder: `text` with `{caller}` for each `{{caller}}`, and so for claims.
pub(super) fn unescape_placeholders(text: &str) -> String {
    let to_text = |piece| match piece {
        Piece::Text(text) => text,
        Piece::Caller => "{caller}".into(),
        Piece::Claim(name) => format!("{{claim.{name}}}"),
    };
    parse_pieces(text).into_iter().map(to_text).collect()
}

impl CallerTemplate {
    /// `None` if the text is the same for every caller.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let pieces = parse_pieces(text);
        pieces
            .iter()
            .any(|piece| !matches!(piece, Piece::Text(_)))
            .then_some(Self {
                pieces,
                file_prefix: None,
            })
    }

    /// The text with `wildcard` for each placeholder.
    pub(super) fn to_pattern(&self, wildcard: char) -> String {
        let to_text = |piece: &Piece| {
            if let Piece::Text(text) = piece {
                text.clone()
            } else {
                wildcard.into()
            }
        };
        self.pieces.iter().map(to_text).collect()
    }

    pub(super) fn of(secret: &Secret) -> Option<Self> {
        match secret {
            Secret::Text(text) => Self::parse(text),
            Secret::File(file) => Some(Self {
                file_prefix: Some(unescape_placeholders(&file.prefix)),
                ..Self::parse(file.file.to_str()?)?
            }),
            Secret::Variable(_) => None,
        }
    }

    pub(super) fn has_nameless_claim(&self) -> bool {
        self.pieces.contains(&Piece::Claim(String::new()))
    }

    /// The value for this caller. A file is read each time, so a change holds at once.
    pub(super) fn value(
        &self,
        principal: Option<&Principal>,
        place: Place,
    ) -> Result<String, Error> {
        let principal = principal
            .ok_or_else(|| lacking("must know who is calling. Sign in, or send your API key."))?;
        let Some(prefix) = &self.file_prefix else {
            return self.fill(principal, place);
        };
        Secret::in_file(Path::new(&self.fill(principal, Place::Path)?), prefix).map_err(|error| {
            tracing::warn!(caller = principal.id(), "a caller has no secret: {error:#}");
            lacking("needs a secret of yours, and there is none. Ask the operator to add it.")
        })
    }

    /// The same, or `None` if the caller lacks it, which is not logged.
    pub(super) fn find_value(&self, principal: &Principal, place: Place) -> Option<String> {
        let Some(prefix) = &self.file_prefix else {
            return self.fill(principal, place).ok();
        };
        Secret::in_file(Path::new(&self.fill(principal, Place::Path).ok()?), prefix).ok()
    }

    fn fill(&self, principal: &Principal, place: Place) -> Result<String, Error> {
        let piece = |piece: &Piece| {
            let value = match piece {
                Piece::Text(text) => return Ok(text.clone()),
                Piece::Caller => caller_name(principal),
                Piece::Claim(name) => {
                    let escaped = if place == Place::Header {
                        IN_HEADER
                    } else {
                        IN_PATH
                    };
                    let text = principal
                        .claim(name)
                        .and_then(|claim| claim_text(claim, escaped));
                    let text = text.filter(|text| !text.is_empty());
                    text.ok_or_else(|| {
                        lacking(&format!(
                            "needs the claim {name}, which your credential lacks."
                        ))
                    })?
                }
            };
            // Servers trim a header, and these would begin `..`, a home directory or an option.
            let (starts, ends): (&[_], &[_]) = if place == Place::Header {
                (&[' '], &[' '])
            } else {
                (&[' ', '.', '~', '-'], &[' '])
            };
            let escape = |c: char| format!("%{:02X}", c as u8);
            let value = value.strip_prefix(starts).map_or(value.clone(), |rest| {
                escape(value.as_bytes()[0].into()) + rest
            });
            Ok(value
                .strip_suffix(ends)
                .map_or(value.clone(), |rest| format!("{rest}%20")))
        };
        self.pieces.iter().map(piece).collect()
    }
}

pub(super) fn lacking(what: &str) -> Error {
    Error::failure(format!("The server behind this endpoint {what}")).status(StatusCode::FORBIDDEN)
}

/// A key's name, or a token's kind, a hash of its issuer and its subject, with `~` between them.
fn caller_name(principal: &Principal) -> String {
    let (kind, rest) = principal.id().split_once(':').unwrap_or_default();
    let Some((issuer, subject)) = rest.split_once('#') else {
        return utf8_percent_encode(rest, IN_SUBJECT).to_string();
    };
    let subject = Some(utf8_percent_encode(subject, IN_SUBJECT).to_string())
        .filter(|encoded| encoded.len() <= MAX_SUBJECT_LENGTH)
        .unwrap_or_else(|| format!("~{}", hash_of(subject, 64)));
    format!("{kind}~{}~{subject}", hash_of(issuer, 16))
}

/// A list has commas between its items.
fn claim_text(claim: &Value, escaped: &'static AsciiSet) -> Option<String> {
    match claim {
        Value::String(text) => Some(utf8_percent_encode(text, escaped).to_string()),
        Value::Number(_) | Value::Bool(_) => Some(claim.to_string()),
        Value::Array(items) => {
            let items = items
                .iter()
                .map(|item| Some(claim_text(item, escaped)?.replace(',', "%2C")));
            Some(items.collect::<Option<Vec<_>>>()?.join(","))
        }
        Value::Null | Value::Object(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn filled(text: &str, principal: &Principal, place: Place) -> Option<String> {
        CallerTemplate::parse(text)
            .unwrap()
            .value(Some(principal), place)
            .ok()
    }

    #[test]
    fn a_value_stays_data() {
        let claims = json!({"a": "../../etc/x", "b": "x\r\nY: é ", "groups": ["g", 7], "odd": ["a,b"], "org": {"id": ".."}});
        let ada = Principal::new("key:..").with_claims(claims.as_object().unwrap().clone());
        let path = filled("/m/{caller}/{claim.a}/{claim.org.id}{x}", &ada, Place::Path);
        assert_eq!(path.unwrap(), "/m/%2E./%2E.%2F..%2Fetc%2Fx/%2E.{x}");
        assert_eq!(
            filled("{claim.b};{claim.groups}", &ada, Place::Header).unwrap(),
            "x%0D%0AY: %C3%A9%20;g,7"
        );
        assert_eq!(
            filled("{ Claims.odd } {Caller}", &ada, Place::Header).unwrap(),
            "a%2Cb .."
        );
        for absent in ["{claim.none}", "{claim.org}"] {
            assert_eq!(filled(absent, &ada, Place::Header), None);
        }
        assert!(CallerTemplate::parse(r#"{"json": {"caller": 1}}"#).is_none());
    }

    #[test]
    fn doubled_braces_escape_only_placeholders() {
        for (text, expected) in [
            (
                "{{caller}}/{{ Claim.email }}{{claim.}}",
                "{caller}/{ Claim.email }{claim.}",
            ),
            ("{{{caller}}}", "{{caller}}"),
            (
                r#"{"a":{"b":{{x}}}} {{ }} {{"#,
                r#"{"a":{"b":{{x}}}} {{ }} {{"#,
            ),
        ] {
            assert!(CallerTemplate::parse(text).is_none());
            assert_eq!(unescape_placeholders(text), expected);
        }
        let text = filled(
            r#"{{caller}} {"a":{caller}} {{caller}"#,
            &Principal::new("key:ada"),
            Place::Header,
        );
        assert_eq!(text.unwrap(), r#"{caller} {"a":ada} {ada"#);
    }

    #[test]
    fn no_two_principals_share_a_name() {
        let long = format!("jwt:https://a#{}", "x".repeat(300));
        let ids = [
            "key:ada",
            "jwt:https://a#ada",
            "jwt:https://b#ada",
            "client:https://a#ada",
            "jwt:https://a#a|b",
            "jwt:https://a#a%7Cb",
            &long,
        ];
        let names = ids.map(|id| caller_name(&Principal::new(id)));
        assert_eq!(
            names.iter().collect::<std::collections::HashSet<_>>().len(),
            ids.len()
        );
        assert!(
            names[0] == "ada"
                && names[4].ends_with("~a%7Cb")
                && names.iter().all(|name| name.len() < 200)
        );
    }
}
