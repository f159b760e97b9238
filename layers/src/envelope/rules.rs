//! The rules between a message, its `_meta` envelope and its headers, in the order that they answer.

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::json;

use super::{Envelope, Message, keys::Keys, routing::outline};
use crate::{
    guard::{Refusal, Reply},
    protocol::{
        Revision, code, header,
        method::{self, name_parameter},
    },
    wire::{Node, decode_header_value, encode_header_value},
};

/// A longer method or name is not copied into a header, where it would break the next hop's limit.
const MAX_MIRRORED_LENGTH: usize = 2048;

/// The first copy of each routing header. One pass finds them for less than hashing their names would cost.
#[derive(Default)]
struct Claims<'a> {
    version: Option<&'a str>,
    method: Option<&'a HeaderValue>,
    name: Option<&'a HeaderValue>,
}

impl<'a> Claims<'a> {
    fn of(headers: &'a HeaderMap) -> Self {
        let mut claims = Self::default();
        for (name, value) in headers {
            match name.as_str() {
                "mcp-protocol-version" => {
                    claims.version = claims
                        .version
                        .or(value.to_str().ok())
                        .or(Some("(not ASCII)"))
                }
                "mcp-method" => claims.method = claims.method.or(Some(value)),
                "mcp-name" => claims.name = claims.name.or(Some(value)),
                _ => {}
            }
        }
        claims
    }
}

/// The message in `body`, if it keeps every rule.
///
/// If the app has rewritten a body that was admitted before, the routing headers follow the new one.
pub(super) fn admit(
    envelope: &Envelope,
    headers: &mut HeaderMap,
    body: Bytes,
    is_rewritten: bool,
) -> Result<Message, Reply> {
    let mut claims = Claims::of(headers);
    // If this guess is wrong, a later check refuses the request.
    let revision = claims
        .version
        .and_then(Revision::named)
        .unwrap_or(Revision::V2025_03_26);
    let message = Message::parse(body, revision)?;
    if is_rewritten {
        for (name, text) in [
            (&header::METHOD, Some(message.method())),
            (&header::NAME, message.name()),
        ] {
            if let Some(text) = text {
                _ = headers.try_insert(name, encode_header_value(text));
            }
        }
        claims = Claims::of(headers);
    }
    let keys = Keys::of(&message);
    let verdict =
        if keys.version.value.is_some() || claims.version.is_some_and(Revision::names_modern) {
            check_modern(envelope, headers, &claims, &keys, &message)
        } else {
            check_legacy(headers, claims.version, &message).map(|()| {
                let known = method::named(message.method())
                    .map(|method| HeaderValue::from_static(method.name));
                mirror(
                    headers,
                    &header::METHOD,
                    known.or_else(|| mirrored(message.method()).filter(|it| !it.is_empty())),
                );
                mirror(headers, &header::NAME, message.name().and_then(mirrored));
            })
        };
    verdict.map_err(|refusal| refusal.by("Envelope").answering(message.id()))?;
    Ok(message)
}

/// The message in a line from a transport that has no headers, if it keeps the rules that are left.
pub(super) fn admit_bare(line: Bytes) -> Result<Message, Reply> {
    let message = Message::parse(line, Revision::LATEST_LEGACY)?;
    let keys = Keys::of(&message);
    let revision = match keys.version.value {
        Some(version) if message.is_request() => keys
            .check(false)
            .and_then(|()| modern_revision(version.exact_string().as_deref().unwrap_or_default())),
        Some(_) => Ok(Revision::LATEST),
        None => Ok(message.revision()),
    };
    let revision = revision.and_then(|revision| check_named(&message).map(|()| revision));
    let revision = revision.map_err(|refusal| refusal.by("Envelope").answering(message.id()))?;
    Ok(message.in_revision(revision))
}

/// Applies the one rule that depends on the settings to a message that was admitted before.
pub(super) fn admit_again(envelope: &Envelope, message: &Message) -> Result<(), Reply> {
    if !(envelope.requires_client_info && message.is_request() && message.revision().is_modern()) {
        return Ok(());
    }
    Keys::of(message)
        .check(true)
        .map_err(|refusal| refusal.by("Envelope").answering(message.id()))
}

/// A server that ignores the HTTP method would run a message in a GET or a DELETE, which no layer has seen.
pub(super) fn check_holds_no_message(body: &[u8]) -> Result<(), Reply> {
    if body.is_empty() {
        return Ok(());
    }
    let text = String::from_utf8_lossy(body);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let is_message = match outline(text)
        .ok()
        .as_deref()
        .map(|tokens| Node::at(text, tokens, 0))
    {
        Some(root) if root.opening() == b'{' && !root.token().is_folded => {
            let has = |name: &str| root.members().any(|(key, _)| key.to_uppercase() == name);
            has("JSONRPC") || (has("METHOD") && (has("ID") || has("PARAMS")))
        }
        // A batch, or JSON that a more lenient parser might read. A key could be escaped.
        _ => {
            text.starts_with(['{', '['])
                && (text.contains("\\u00") || text.to_lowercase().contains("\"method\""))
        }
    };
    let message = "This HTTP method carries no JSON-RPC message. Send the message in a POST.";
    if is_message {
        Err(Refusal::new(StatusCode::BAD_REQUEST, message)
            .by("Envelope")
            .into())
    } else {
        Ok(())
    }
}

fn check_legacy(
    headers: &HeaderMap,
    version_header: Option<&str>,
    message: &Message,
) -> Result<(), Refusal> {
    check_not_repeated(headers)?;
    if let Some(version) = version_header.filter(|&version| version != message.revision().as_str())
    {
        return Err(unsupported(version, Revision::ALL));
    }
    check_named(message)
}

fn check_named(message: &Message) -> Result<(), Refusal> {
    if let Some(key) = name_parameter(message.method()).filter(|_| message.name().is_none()) {
        // To a legacy client an error status means that the transport failed.
        return Err(Refusal::new(
            StatusCode::OK,
            format!("params.{key} is missing. Send it as a string."),
        )
        .code(code::INVALID_PARAMS));
    }
    Ok(())
}

fn check_modern(
    envelope: &Envelope,
    headers: &HeaderMap,
    claims: &Claims<'_>,
    keys: &Keys<'_>,
    message: &Message,
) -> Result<(), Refusal> {
    if message.method().is_empty() {
        let message =
            "A 2026-07-28 client sends no responses. Retry the request with inputResponses.";
        return Err(Refusal::new(StatusCode::BAD_REQUEST, message));
    }
    if message.is_request() {
        keys.check(envelope.requires_client_info)?;
    }
    check_not_repeated(headers)?;

    let version = keys.version.value.and_then(Node::exact_string);
    if version
        .as_deref()
        .zip(claims.version)
        .is_some_and(|(body, header)| body != header)
    {
        return Err(mismatch(
            "The MCP-Protocol-Version header differs from the version in _meta. Send the same in both.",
        ));
    }
    if claims
        .method
        .is_some_and(|method| method != message.method())
    {
        return Err(mismatch(
            "The Mcp-Method header differs from the body's method. Send the same in both.",
        ));
    }

    modern_revision(version.as_deref().or(claims.version).unwrap_or_default())?;

    if !message.is_request() {
        return Ok(());
    }
    if claims.version.is_none() {
        return Err(mismatch(
            "The MCP-Protocol-Version header is absent. Send the version in _meta in it.",
        ));
    }
    if claims.method.is_none() {
        return Err(mismatch(
            "The Mcp-Method header is absent. Send the body's method in it.",
        ));
    }
    let Some(key) = name_parameter(message.method()) else {
        return Ok(());
    };
    match claims.name.map(decode_header_value) {
        Some(Some(name)) if Some(&*name) == message.name() => Ok(()),
        Some(Some(_)) => Err(mismatch(format!(
            "The Mcp-Name header differs from params.{key}. Send the same in both."
        ))),
        Some(None) => Err(mismatch(
            "The Mcp-Name header is malformed. Send ASCII, or UTF-8 as =?base64?…?=.",
        )),
        None => Err(mismatch(format!(
            "The Mcp-Name header is absent. Send params.{key} in it."
        ))),
    }
}

fn modern_revision(requested: &str) -> Result<Revision, Refusal> {
    match Revision::named(requested) {
        Some(revision) if revision.is_modern() => Ok(revision),
        // Offering the legacy revisions here would invite the same request again.
        Some(_) => Err(unsupported(requested, &[Revision::LATEST])),
        None => Err(unsupported(requested, Revision::ALL)),
    }
}

fn check_not_repeated(headers: &HeaderMap) -> Result<(), Refusal> {
    if headers.len() == headers.keys_len() {
        return Ok(());
    }
    let is_repeated = |name: &&HeaderName| {
        name.as_str().starts_with("mcp-") && header::at_most_one(headers, name).is_err()
    };
    headers.keys().find(is_repeated).map_or(Ok(()), |name| {
        Err(mismatch(format!(
            "The {name} header came twice. Send it once."
        )))
    })
}

/// Replaces a legacy request's own claim, which nobody has checked, by what the body says.
fn mirror(headers: &mut HeaderMap, name: &HeaderName, value: Option<HeaderValue>) {
    if value.is_none_or(|value| headers.try_insert(name, value).is_err()) {
        headers.remove(name);
    }
}

fn mirrored(text: &str) -> Option<HeaderValue> {
    (text.len() <= MAX_MIRRORED_LENGTH).then(|| encode_header_value(text))
}

fn mismatch(message: impl Into<Cow<'static, str>>) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, message).code(code::HEADER_MISMATCH)
}

fn unsupported(requested: &str, supported: &[Revision]) -> Refusal {
    Refusal::new(
        StatusCode::BAD_REQUEST,
        "Unsupported protocol version. Send one of data.supported.",
    )
    .code(code::UNSUPPORTED_VERSION)
    .data(json!({"supported": supported, "requested": requested}))
}
