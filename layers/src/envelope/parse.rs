//! From a body to one JSON-RPC message.

use std::borrow::Cow;

use http::StatusCode;
use simdutf8::basic::from_utf8;

use super::{
    MAX_DEPTH, MAX_NAME_SIZE, MAX_PARAMS, MAX_URI_SIZE,
    message::Parsed,
    routing::{Routing, outline},
};
use crate::{
    guard::{Refusal, Reply},
    protocol::{code, method::name_parameter},
    wire::{
        meta,
        outline::{Node, ReadError},
        unquote,
    },
};

pub(super) fn parse(body: &[u8]) -> Result<Parsed<'_>, Reply> {
    let not_json = |message: String| Reply::from(refusal(message).code(code::PARSE_ERROR));
    let text = from_utf8(body)
        .map_err(|_| not_json("The body is not UTF-8. Send JSON in UTF-8.".into()))?;
    let tokens = outline(text).map_err(|fault| not_json(describe(text, &fault)))?;
    let message = Node::at(text, &tokens, 0);
    let routing = Routing::of(message);
    if routing.has_unreadable_key {
        return Err(not_json(
            "A key holds half of a surrogate pair. Send whole characters.".into(),
        ));
    }

    // A refusal repeats the id, so this one answers to none.
    check_size("id", routing.id.map(Node::json), MAX_NAME_SIZE)?;
    let id = routing
        .id
        .filter(|&id| is_id(id) && routing.ambiguous_key != Some("id"))
        .map(|id| id.token().json(text));
    let string = |node: Node<'_>| node.token().exact_string(text);
    let method = routing
        .method
        .and_then(string)
        .filter(|method| !method.is_empty());
    if let Some(fault) = fault(message, &routing, method.as_deref()) {
        return Err(refusal(fault).answering(id));
    }

    let key = method.as_deref().and_then(name_parameter);
    let name = key.and_then(|key| string(routing.params?.get(key)?));
    let token = routing
        .meta
        .filter(|it| it.json().len() > MAX_NAME_SIZE)
        .and_then(|it| it.get(meta::PROGRESS_TOKEN));
    check_size("method", method.as_deref(), MAX_NAME_SIZE)
        .and_then(|()| check_size("progress token", token.map(Node::json), MAX_NAME_SIZE))
        .and_then(|()| match key {
            Some("uri") => check_size("URI", name.as_deref(), MAX_URI_SIZE),
            _ => check_size("name", name.as_deref(), MAX_NAME_SIZE),
        })
        .and_then(|()| match (key, method.as_deref(), routing.params) {
            (None, Some(method), Some(params)) => check_references(method, params),
            _ => Ok(()),
        })
        .map_err(|refusal| refusal.answering(id))?;
    let [params, meta] = [routing.params, routing.meta].map(|object| object?.index_in(&tokens));
    Ok(Parsed {
        text,
        id,
        method,
        name,
        tokens,
        params,
        meta,
    })
}

/// Applies the size limits to the URIs and names in `params` of a `method` that has no `Mcp-Name`.
fn check_references(method: &str, params: Node<'_>) -> Result<(), Refusal> {
    let key = match method {
        "resources/subscribe" | "resources/unsubscribe" => "uri",
        "subscriptions/listen" => "notifications",
        "completion/complete" => "ref",
        _ => return Ok(()),
    };
    // Readers differ on which copy of a key counts and on its case, so every string in every copy is checked.
    for (name, value) in params.entries() {
        if name
            .string()
            .is_some_and(|name| name.eq_ignore_ascii_case(key))
        {
            check_size(
                "name",
                value.get("name").and_then(Node::string).as_deref(),
                MAX_NAME_SIZE,
            )?;
            if has_longer_string(value.json(), MAX_URI_SIZE) {
                return Err(build_size_refusal("URI", MAX_URI_SIZE));
            }
        }
    }
    Ok(())
}

/// Whether the valid JSON text `json` contains a string that decodes to more than `limit` bytes.
fn has_longer_string(json: &str, limit: usize) -> bool {
    let mut string_start = None;
    let mut escaped_offset = None;
    for offset in memchr::memchr2_iter(b'"', b'\\', json.as_bytes()) {
        if escaped_offset == Some(offset) {
            continue;
        }
        if json.as_bytes()[offset] == b'\\' {
            escaped_offset = Some(offset + 1);
        } else if let Some(start) = string_start.take() {
            let string = &json[start..=offset];
            if string.len() > limit && unquote(string).is_none_or(|decoded| decoded.len() > limit) {
                return true;
            }
        } else {
            string_start = Some(offset);
        }
    }
    false
}

#[inline]
fn check_size(what: &str, text: Option<&str>, limit: usize) -> Result<(), Refusal> {
    match text {
        Some(text) if text.len() > limit => Err(build_size_refusal(what, limit)),
        _ => Ok(()),
    }
}

fn build_size_refusal(what: &str, limit: usize) -> Refusal {
    refusal(format!(
        "The {what} is longer than {limit} bytes. Send a shorter one."
    ))
}

fn describe(body: &str, fault: &ReadError) -> String {
    match fault {
        ReadError::TooDeep => {
            format!("The JSON nests deeper than {MAX_DEPTH} levels. Send a flatter value.")
        }
        _ if body.starts_with('\u{feff}') => {
            "The body starts with a byte-order mark. Send the JSON without it.".into()
        }
        // The parser's own message quotes the body, which may hold a secret.
        ReadError::Syntax(error) => {
            let (line, column) = (error.line(), error.column());
            format!(
                "The body is not JSON, at line {line} column {column}. Send one complete JSON value."
            )
        }
    }
}

fn fault(
    message: Node<'_>,
    routing: &Routing<'_>,
    method: Option<&str>,
) -> Option<Cow<'static, str>> {
    let is_response = routing.method.is_none() && routing.has_outcome && routing.id.is_some();
    let fault = if message.opening() == b'[' {
        "A batch is not served, in any revision. Send each message in its own request."
    } else if message.opening() != b'{' {
        "The body is not a JSON-RPC message. Send one JSON object."
    } else if let Some(key) = routing.ambiguous_key {
        return Some(
            format!("The key \"{key}\" comes twice or in other letter case. Send it once, in lower case.").into(),
        );
    } else if routing
        .params
        .is_some_and(|params| !matches!(params.opening(), b'{' | b'n'))
    {
        "The params are not an object. Send them by name."
    } else if routing.is_crowded {
        return Some(
            format!("The message, or its params and their _meta, have more than {MAX_PARAMS} members. Send fewer.")
                .into(),
        );
    } else if !routing.jsonrpc.is_some_and(|version| version.is("2.0")) {
        "The message does not name JSON-RPC 2.0. Send \"jsonrpc\": \"2.0\"."
    } else if routing.id.is_some_and(|id| !is_id(id)) {
        "The id is neither a string nor an integer. Send one of those."
    } else if method.is_none() && !is_response {
        "The message has no method. Send its name as a string in \"method\"."
    } else if routing.id.is_none() && method.and_then(name_parameter).is_some() {
        "This method is a request, and has no id. Send a string or an integer as \"id\"."
    } else {
        return None;
    };
    Some(fault.into())
}

fn is_id(id: Node<'_>) -> bool {
    id.opening() == b'"'
        || id
            .json()
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'-')
}

fn refusal(message: impl Into<Cow<'static, str>>) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, message).by("Envelope")
}
