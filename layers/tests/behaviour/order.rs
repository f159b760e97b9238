//! Of any two reasons to answer a request early, the one that comes first in the stack wins.

use bytes::Bytes;
use http::{Request, Response};
use mcp_edge_layers::{
    Authenticate, CallerSource, Credential, Envelope, Names, Policy, Quota, RateLimit, RefusedBy,
    Stack, Verification,
};
use serde_json::{Value, json};

use self::Reason::*;
use crate::fixtures::{Served, meta, send, stack};

const MAX_BODY_SIZE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reason {
    ForeignHost,
    CardPath,
    ForeignOrigin,
    HealthPath,
    OtherPath,
    OtherMethod,
    OtherContentType,
    RejectedCredential,
    TooLarge,
    NotJson,
    Batch,
    AmbiguousKey,
    NoCapabilities,
    FalseMethodHeader,
    UnknownVersion,
    FalseNameHeader,
    DeniedTool,
    BudgetSpent,
}

/// Each reason in its order, with the layer that refuses, the status and a part of the answer.
const ORDER: &[(Reason, Option<&str>, u16, &str)] = &[
    (ForeignHost, Some("HostAllowlist"), 403, "-32600"),
    (CardPath, Some("ServerCard"), 405, "-32600"),
    (ForeignOrigin, Some("OriginAllowlist"), 403, "-32600"),
    (HealthPath, None, 200, "commit"),
    (OtherPath, Some("PathGuard"), 404, "-32601"),
    (OtherMethod, Some("MethodGuard"), 405, "-32600"),
    (OtherContentType, Some("ContentTypeGuard"), 415, "-32600"),
    (RejectedCredential, Some("Authenticate"), 401, "-32600"),
    (TooLarge, Some("Envelope"), 413, "-32600"),
    (NotJson, Some("Envelope"), 400, "-32700"),
    (Batch, Some("Envelope"), 400, "A batch"),
    (AmbiguousKey, Some("Envelope"), 400, "letter case"),
    (NoCapabilities, Some("Envelope"), 400, "-32602"),
    (FalseMethodHeader, Some("Envelope"), 400, "Mcp-Method"),
    (UnknownVersion, Some("Envelope"), 400, "-32022"),
    (FalseNameHeader, Some("Envelope"), 400, "Mcp-Name"),
    (DeniedTool, Some("Policy"), 403, "-32600"),
    (BudgetSpent, Some("RateLimit"), 200, "isError"),
];

const PATHS: [(Reason, &str); 3] = [
    (CardPath, "/mcp/server-card"),
    (HealthPath, "/health"),
    (OtherPath, "/sse"),
];

fn stack_for_one_call() -> Stack {
    let limit = RateLimit::new(CallerSource::everyone()).quota(Quota::per_minute(1));
    let reject = |_: &Credential| Verification::Rejected("it is unknown".into());
    stack()
        .authenticate(Authenticate::new(CallerSource::everyone()).verifier(reject))
        .envelope(Envelope::new().max_body_size(MAX_BODY_SIZE))
        .policy(Policy::new().deny(Names::tools(["shell"])))
        .rate_limit(limit)
}

/// Sends a modern `tools/call` that is correct but for `reasons`.
fn call(stack: &Stack, reasons: &[Reason]) -> Response<Bytes> {
    let has = |reason| reasons.contains(&reason);
    let pick = |reason, wrong, right| if has(reason) { wrong } else { right };
    if has(BudgetSpent) {
        call(stack, &[]);
    }

    let version = pick(UnknownVersion, "2099-01-01", "2026-07-28");
    let tool = pick(DeniedTool, "shell", "search");
    let head = Request::builder()
        .method(pick(OtherMethod, "PUT", "POST"))
        .uri(
            PATHS
                .iter()
                .find(|(reason, _)| has(*reason))
                .map_or("/mcp", |(_, path)| path),
        )
        .header("host", pick(ForeignHost, "other.example", "localhost"))
        .header(
            "origin",
            pick(ForeignOrigin, "https://other.example", "http://localhost"),
        )
        .header(
            "content-type",
            pick(OtherContentType, "text/plain", "application/json"),
        )
        .header(
            "authorization",
            pick(
                RejectedCredential,
                "Bearer unknown",
                "malformed, which is never a reason",
            ),
        )
        .header("mcp-protocol-version", version)
        .header("mcp-method", pick(FalseMethodHeader, "ping", "tools/call"))
        .header("mcp-name", pick(FalseNameHeader, "other", tool));

    let params = json!({"name": tool, "_meta": meta(version)});
    let mut message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    if has(NoCapabilities) {
        message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = Value::Null;
    }
    if has(AmbiguousKey) {
        message["params"]["Name"] = "other".into();
    }
    if has(Batch) {
        message = json!([message]);
    }
    let padding = " ".repeat(if has(TooLarge) { MAX_BODY_SIZE } else { 0 });
    send(
        stack,
        head,
        format!("{message}{}{padding}", pick(NotJson, "}", "")),
    )
}

#[test]
fn the_first_reason_answers_alone_and_with_each_later_one() {
    let is_path = |reason| PATHS.iter().any(|&(path, _)| path == reason);
    for (at, &(first, layer, status, text)) in ORDER.iter().enumerate() {
        for &(second, ..) in &ORDER[at..] {
            // A request has one path.
            if first != second && is_path(first) && is_path(second) {
                continue;
            }
            let response = call(&stack_for_one_call(), &[first, second]);
            let context = format!("{first:?} with {second:?}: {response:?}");
            assert_eq!(
                response.extensions().get().map(|&RefusedBy(layer)| layer),
                layer,
                "{context}"
            );
            assert_eq!(response.status(), status, "{context}");
            assert!(
                String::from_utf8_lossy(response.body()).contains(text),
                "{context}"
            );
        }
    }
}

#[test]
fn a_request_that_is_answered_early_spends_no_budget() {
    let stack = stack_for_one_call();
    for &(reason, ..) in ORDER.iter().filter(|(reason, ..)| *reason != BudgetSpent) {
        call(&stack, &[reason]);
    }
    assert!(call(&stack, &[]).extensions().get::<Served>().is_some());
}
