//! A call's span, with the names of OpenTelemetry's conventions for MCP. It never has an argument or a credential.

use std::collections::HashMap;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request};
use http_body_util::Full;
use mcp_edge_layers::{
    Message, Revision, code,
    method::{self, Kind, MethodKind},
    wire::{quote, unquote},
};
use opentelemetry::{propagation::TextMapPropagator, trace::TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Span, field::Empty};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{loggable_name, record::Outcome};
use crate::ops::logging::CALL;

const CONTEXT_KEYS: [&str; 2] = ["traceparent", "tracestate"];
/// A client's mistakes, which the conventions do not count as a server's errors.
const CLIENT_ERRORS: [i64; 5] = [
    code::PARSE_ERROR,
    code::INVALID_REQUEST,
    code::METHOD_NOT_FOUND,
    code::INVALID_PARAMS,
    code::RESOURCE_NOT_FOUND,
];

/// The trace context in a request's headers.
pub(super) type HeaderContext = [Option<HeaderValue>; 2];

pub(super) fn context_in(headers: &HeaderMap) -> HeaderContext {
    CONTEXT_KEYS.map(|key| headers.get(key).cloned())
}

/// The caller's trace context: that in `_meta`, or else that in the headers.
pub(super) fn parent_of(
    message: &Message,
    headers: &HeaderContext,
) -> Option<opentelemetry::Context> {
    let read = |values: [Option<String>; 2]| {
        let carrier: HashMap<_, _> = CONTEXT_KEYS
            .into_iter()
            .zip(values)
            .filter_map(|(key, it)| Some((key.to_owned(), it?)))
            .collect();
        Some(TraceContextPropagator::new().extract(&carrier))
            .filter(|context| context.span().span_context().is_valid())
    };
    let in_meta = || {
        message
            .meta(CONTEXT_KEYS[0])
            .and_then(|_| read(CONTEXT_KEYS.map(|key| Some(unquote(message.meta(key)?)?.into()))))
    };
    let in_headers = || {
        headers[0].as_ref().and_then(|_| {
            read(
                headers
                    .each_ref()
                    .map(|it| Some(it.as_ref()?.to_str().ok()?.into())),
            )
        })
    };
    in_meta().or_else(in_headers)
}

pub(super) fn start(message: &Message, headers: &HeaderContext, address: Option<&str>) -> Span {
    // A caller can make up any number of other methods.
    let known = method::named(message.method());
    let name_of = |kind| {
        message
            .name()
            .filter(|_| known.is_some_and(|it| it.kind == MethodKind::Invoke(kind)))
            .map(|name| loggable_name(name).into_owned())
    };
    let (method, tool, prompt) = (
        known.map_or("_OTHER", |it| it.name),
        name_of(Kind::Tool),
        name_of(Kind::Prompt),
    );
    let requested = message
        .param("protocolVersion")
        .filter(|_| method == "initialize")
        .and_then(unquote);
    let requested = requested.and_then(|name| Revision::named(&name));
    let span = tracing::info_span!(
        target: CALL,
        parent: None,
        "call",
        otel.name = tool.as_ref().or(prompt.as_ref()).map_or(method.into(), |name| format!("{method} {name}")),
        otel.kind = "server",
        otel.status_code = Empty,
        mcp.method.name = method,
        mcp.protocol.version = requested.unwrap_or(message.revision()).as_str(),
        mcp.resource.uri = name_of(Kind::Resource),
        gen_ai.operation.name = tool.as_ref().map(|_| "execute_tool"),
        gen_ai.tool.name = tool,
        gen_ai.prompt.name = prompt,
        jsonrpc.request.id = message.id().map(|id| format!("{:.128}", id.trim_matches('"'))),
        network.transport = "tcp",
        network.protocol.name = "http",
        client.address = address,
        rpc.response.status_code = Empty,
        error.type = Empty,
    );
    parent_of(message, headers).map(|parent| span.set_parent(parent));
    span
}

/// Makes `span` the parent of what the upstream does, in `_meta` and in the headers.
pub(super) fn propagate(span: &Span, request: &mut Request<Full<Bytes>>) -> Option<()> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
    let values = CONTEXT_KEYS.map(|key| (key, carrier.get(key).filter(|value| !value.is_empty())));
    values[0].1?;
    let message = request.extensions().get::<Message>()?;
    let mut params = message.params_to_object();
    params.edit("_meta", |meta| {
        for (key, value) in values {
            meta.remove(key);
            value.inspect(|value| meta.set(key, quote(value)));
        }
    });
    let mut object = message.to_object();
    object.set_object("params", &params);
    let changed = Message::parse(object.to_json().into(), message.revision()).ok()?;
    *request.body_mut() = changed.bytes().clone().into();
    request.extensions_mut().insert(changed);
    for (key, value) in values {
        request.headers_mut().remove(key);
        value
            .and_then(|value| value.parse().ok())
            .map(|value| request.headers_mut().insert(key, value));
    }
    Some(())
}

pub(super) fn finish(span: &Span, outcome: Outcome, code: Option<i64>) {
    let text = code.map(|code| code.to_string());
    span.record("rpc.response.status_code", &text);
    let error = match outcome {
        Outcome::Ok | Outcome::InputRequired | Outcome::Unknown | Outcome::Cancelled => return,
        _ if code.is_some_and(|code| CLIENT_ERRORS.contains(&code)) => return,
        _ => text.as_deref().unwrap_or(outcome.as_str()),
    };
    span.record("error.type", error)
        .record("otel.status_code", "error");
}
