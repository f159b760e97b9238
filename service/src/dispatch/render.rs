//! An outcome or an error, in the form of the client's era.

use std::{borrow::Cow, io::Write};

use mcp_edge_layers::{
    Message, code, method,
    wire::{Frame, RawObject, meta},
};

use super::downgrade::downgrade;
use crate::{
    call::{CallStatus, Error, Outcome, error::Kind},
    server::ToolResult,
};

/// A code that only legacy revisions have.
const URL_ELICITATION_REQUIRED: i64 = -32042;
/// The codes that only the specification may define from 2026-07-28 on, and that it has not.
const RESERVED: std::ops::Range<i64> = -32099..code::UNSUPPORTED_VERSION;

/// Enough for `resultType`, the cache hints and the keys of `_meta`.
const MEMBERS_OVERHEAD: usize = 160;

const NEEDS_MODERN_CLIENT: &str = "This call needs an answer from the client, which a client of a 2025 revision can give \
    only in a session, and this call is in none. Connect with protocol revision 2026-07-28.";

/// A JSON-RPC response.
pub(crate) struct Rendered {
    pub(crate) json: Vec<u8>,
    pub(crate) ending: CallStatus,
    /// What an error response was made of, for a transport that has its own way to signal one.
    pub(crate) error: Option<Error>,
}

pub(crate) fn render(
    request: &Message,
    outcome: Result<Outcome, Error>,
    server_info: Option<&str>,
) -> Rendered {
    let outcome = outcome.and_then(|outcome| match outcome.result_type {
        _ if outcome.is_malformed => Err(Error::new(
            code::INTERNAL_ERROR,
            "The handler's result is not a JSON object.",
        )),
        Some(_) if !request.revision().is_modern() => Err(Error::failure(NEEDS_MODERN_CLIENT)),
        _ => Ok(outcome),
    });
    match outcome.map_err(|error| for_era(request, error)) {
        Ok(outcome) => result(request, outcome, server_info),
        Err(error) if error.0.kind != Kind::Protocol && request.method() == "tools/call" => {
            // A tool's own failure has no status.
            let ending = if error.0.status.is_some() {
                CallStatus::of(&error)
            } else {
                CallStatus::ToolError
            };
            Rendered {
                ending,
                ..result(
                    request,
                    ToolResult::error(error.0.message).into(),
                    server_info,
                )
            }
        }
        Err(error) => failure(request, error),
    }
}

fn result(request: &Message, mut outcome: Outcome, server_info: Option<&str>) -> Rendered {
    let (method, revision) = (request.method(), request.revision());
    let meta = outcome
        .meta
        .as_deref()
        .map(|json| meta_for_era(json, server_info, revision.is_modern()));
    let start = Frame::before_result(request.id().unwrap_or("null"));
    let wraps_output = outcome.wraps_output;
    let json = outcome.take_json_for(revision, |json| {
        downgrade(method, json, revision, wraps_output)
    });
    let mut body = prefixed(
        start,
        json,
        meta.as_deref().or(server_info).map_or(0, str::len) + MEMBERS_OVERHEAD,
    );
    // The result is opened again, for the members that depend on the era.
    body.pop();

    if revision.is_modern() {
        add_member(
            &mut body,
            [
                r#""resultType":"#,
                outcome.result_type.as_deref().unwrap_or(r#""complete""#),
            ],
        );
        if outcome.result_type.is_none()
            && method::named(method).is_some_and(|method| method.is_cacheable)
        {
            let scope = if outcome.cache.is_public {
                "public"
            } else {
                "private"
            };
            let _ = write!(
                body,
                r#","ttlMs":{},"cacheScope":"{scope}""#,
                outcome.cache.ttl_ms
            );
        }
    }
    match (meta.as_deref(), server_info) {
        (Some(meta), _) if meta != "{}" => add_member(&mut body, [r#""_meta":"#, meta]),
        (None, Some(info)) if revision.is_modern() => add_member(
            &mut body,
            [r#""_meta":{""#, meta::SERVER_INFO, r#"":"#, info, "}"],
        ),
        _ => {}
    }
    body.extend(b"}}");
    let ending = match (outcome.is_error, outcome.asks_for_input()) {
        (true, _) => CallStatus::ToolError,
        (_, true) => CallStatus::InputRequired,
        _ => CallStatus::Result,
    };
    Rendered {
        json: body,
        ending,
        error: None,
    }
}

/// The pieces of `start` and then `json`, with `room` for more. Where it fits, that is in the buffer that `json` has.
fn prefixed(start: [&str; 3], json: Cow<'_, [u8]>, room: usize) -> Vec<u8> {
    let length = start.iter().map(|piece| piece.len()).sum();
    let capacity = length + json.len() + room;
    match json {
        Cow::Owned(mut whole) if whole.capacity() >= capacity => {
            append(&mut whole, start);
            whole.rotate_right(length);
            whole
        }
        json => {
            let mut whole = Vec::with_capacity(capacity);
            append(&mut whole, start);
            whole.extend_from_slice(&json);
            whole
        }
    }
}

/// Appends a member to an object that is still open, after a comma unless it is the first.
fn add_member<const N: usize>(object: &mut Vec<u8>, pieces: [&str; N]) {
    if !object.trim_ascii_end().ends_with(b"{") {
        object.push(b',');
    }
    append(object, pieces);
}

fn append<const N: usize>(json: &mut Vec<u8>, pieces: [&str; N]) {
    for piece in pieces {
        json.extend(piece.as_bytes());
    }
}

fn meta_for_era(json: &str, server_info: Option<&str>, is_modern: bool) -> String {
    let Some(mut meta) = RawObject::parse(json) else {
        return json.to_owned();
    };
    let server_info = server_info
        .map(Cow::Borrowed)
        .or(meta.remove(meta::SERVER_INFO));
    if let Some(server_info) = server_info.filter(|_| is_modern) {
        meta.set(meta::SERVER_INFO, server_info);
    }
    meta.to_json()
}

fn for_era(request: &Message, mut error: Error) -> Error {
    let names_uri = error
        .0
        .data
        .as_ref()
        .is_some_and(|data| data.get("uri").is_some());
    error.0.code = match (error.code(), request.revision().is_modern()) {
        (code::RESOURCE_NOT_FOUND, true) => code::INVALID_PARAMS,
        (URL_ELICITATION_REQUIRED, true) => code::INTERNAL_ERROR,
        (code, true) if RESERVED.contains(&code) && error.is_from_legacy_server() => {
            code::INTERNAL_ERROR
        }
        (code::INVALID_PARAMS, false) if request.method() == "resources/read" && names_uri => {
            code::RESOURCE_NOT_FOUND
        }
        (code::MISSING_CAPABILITY, false) => return Error::failure(NEEDS_MODERN_CLIENT),
        (code::HEADER_MISMATCH | code::UNSUPPORTED_VERSION, false) => code::INVALID_REQUEST,
        (code, _) => code,
    };
    error
}

fn failure(request: &Message, error: Error) -> Rendered {
    let object = match error
        .0
        .relayed
        .as_ref()
        .and_then(|relayed| RawObject::parse(&relayed.json))
    {
        Some(object) => object.with("code", error.code().to_string()).to_json(),
        None => Frame::error_object(error.code(), &error.0.message, error.0.data.as_ref()),
    };
    Rendered {
        json: Frame::error(request.id(), &object).into(),
        ending: CallStatus::of(&error),
        error: Some(error),
    }
}
