use bytes::Bytes;
use http_body_util::Full;
use serde_json::json;

use super::*;
use crate::{
    identity::{Peer, Principal},
    testing::{PASSED, call, inner, json, legacy, message, modern, post, with_header},
};

type TestRequest = Request<Full<Bytes>>;

fn once_a_minute() -> RateLimit {
    RateLimit::new(CallerSource::peer()).quota(Quota::per_minute(1))
}

fn from(address: u8, mut request: TestRequest) -> TestRequest {
    request
        .extensions_mut()
        .insert(Peer(([192, 0, 2, address], 1).into()));
    request
}

fn send(limit: &RateLimit, request: TestRequest) -> Response<Bytes> {
    call(limit.layer(inner()), from(1, request))
}

fn passes(limit: &RateLimit, request: TestRequest) -> bool {
    send(limit, request).body() == PASSED
}

fn tool(name: &str) -> TestRequest {
    modern("tools/call", json!({"name": name}))
}

#[test]
fn a_budget_belongs_to_a_caller_a_method_and_a_name() {
    let limit = once_a_minute();
    assert!(passes(&limit, tool("a")) && !passes(&limit, tool("a")));
    assert!(passes(&limit, tool("b")));
    assert!(passes(&limit, modern("prompts/get", json!({"name": "a"}))));
    assert_eq!(
        call(limit.layer(inner()), from(2, tool("a"))).body(),
        PASSED
    );
}

#[test]
fn it_cannot_be_evaded() {
    let limit = once_a_minute();
    assert!(passes(&limit, tool("echo")));
    let escaped =
        r#"{"jsonrpc":"2.0","id":1,"method":"tools\/call","params":{"name":"\u0065cho"}}"#;
    let evasions = [
        with_header(tool("echo"), "mcp-name", "=?base64?ZWNobw==?="),
        post().body(escaped.into()).unwrap(),
        with_header(
            legacy("tools/call", json!({"name": "echo"})),
            "mcp-name",
            "other",
        ),
        with_header(tool("echo"), "authorization", "Bearer made-up"),
        with_header(tool("echo"), "x-forwarded-for", "203.0.113.1"),
    ];
    for evasion in evasions {
        assert!(send(&limit, evasion).headers().contains_key("retry-after"));
    }
    assert!(passes(&limit, modern("tools/list", json!({}))));
    assert!(!passes(
        &limit,
        with_header(modern("tools/list", json!({})), "mcp-name", "fresh")
    ));
    assert!(passes(
        &limit,
        modern("resources/read", json!({"uri": "file:///a"}))
    ));
    assert!(!passes(
        &limit,
        modern("resources/read", json!({"uri": "FILE:///x/../%61"}))
    ));
}

#[test]
fn a_name_can_have_its_own_quota_and_all_share_a_ceiling() {
    let limit = once_a_minute().quota_for("a", Quota::per_minute(3));
    assert_eq!((0..5).filter(|_| passes(&limit, tool("a"))).count(), 3);
    assert_eq!(
        (0..20)
            .filter(|name| passes(&limit, tool(&name.to_string())))
            .count(),
        7
    );
    assert_eq!(json(&send(&limit, tool("new")))["result"]["isError"], true);
}

#[test]
fn a_quota_applies_by_pattern() {
    let read = |uri| modern("resources/read", json!({"uri": uri}));
    let limit = RateLimit::new(CallerSource::peer())
        .quota_for("s*", Quota::per_minute(9))
        .quota_for("sea*", Quota::per_minute(1))
        .quota_for("seal", Quota::per_minute(2))
        .quota_for("notes://{id}", Quota::per_minute(1))
        .quota_for("db://report", Quota::per_minute(1));
    let tools = [
        "search", "Search", "season", "seal", "seal", "seal", "echo", "echo",
    ];
    assert_eq!(
        tools.map(|name| passes(&limit, tool(name))),
        [true, false, true, true, true, false, true, true]
    );
    let uris = [
        "notes://1",
        "notes://2",
        "db://report",
        "db://report?again",
        "db://other",
    ];
    assert_eq!(
        uris.map(|uri| passes(&limit, read(uri))),
        [true, false, true, false, true]
    );
}

#[test]
fn a_clone_with_another_quota_has_its_own_budgets() {
    let base = RateLimit::new(CallerSource::peer());
    let (slow, fast) = (
        base.clone().quota(Quota::per_minute(1)),
        base.quota(Quota::per_second(5)),
    );
    assert!(passes(&slow, tool("a")) && !passes(&slow.clone(), tool("a")));
    assert!(passes(&fast, tool("a")));
}

#[test]
fn a_new_holder_of_an_id_has_no_debt() {
    let limit = once_a_minute();
    let passes_as = |generation| {
        let mut request = tool("a");
        request
            .extensions_mut()
            .insert(Principal::new("p").with_generation(generation));
        passes(&limit, request)
    };
    assert_eq!(["1", "1", "2"].map(passes_as), [true, false, true]);
}

#[test]
fn a_principal_keeps_its_own_quota_at_any_address() {
    let limit = once_a_minute();
    let passes_from = |address| {
        let mut request = from(address, tool("a"));
        request
            .extensions_mut()
            .insert(Principal::new("p").with_quota(Quota::per_minute(15)));
        call(limit.layer(inner()), request).body() == PASSED
    };
    assert_eq!((1..=20).filter(|&address| passes_from(address)).count(), 15);
}

#[test]
fn a_throttled_tool_call_is_a_result_of_the_callers_era() {
    let limit = once_a_minute();
    send(&limit, tool("a"));
    let response = send(&limit, tool("a"));
    assert_eq!(
        (
            response.status().as_u16(),
            response.headers()["retry-after"].to_str().unwrap()
        ),
        (200, "60")
    );
    let content =
        json!([{"type": "text", "text": "The rate limit of 1/min is used up. Retry in 60 s."}]);
    assert_eq!(
        json(&response)["result"],
        json!({"resultType": "complete", "content": content, "isError": true})
    );
    let response = send(&limit, legacy("tools/call", json!({"name": "a"})));
    assert_eq!(
        json(&response)["result"],
        json!({"content": content, "isError": true})
    );
}

#[test]
fn other_methods_get_429() {
    let limit = once_a_minute();
    send(&limit, legacy("ping", json!({})));
    let response = send(&limit, legacy("ping", json!({})));
    assert_eq!(
        (response.status().as_u16(), &json(&response)["id"]),
        (429, &json!(1))
    );
    assert!(message(&response).contains("60 s"));
}

#[test]
fn a_request_without_an_address_is_a_500_that_names_the_fix() {
    let response = call(once_a_minute().layer(inner()), tool("a"));
    assert_eq!(response.status(), 500);
    assert!(message(&response).contains("Peer"));
}

#[test]
fn headers_only_trusts_names_under_a_modern_version_alone() {
    let layer = once_a_minute().headers_only();
    let status = |request| {
        call(layer.layer(inner()), from(1, request))
            .status()
            .as_u16()
    };
    assert_eq!(
        [status(tool("a")), status(tool("a")), status(tool("b"))],
        [200, 429, 200]
    );
    let claiming = |name| with_header(tool(name), "mcp-protocol-version", "2025-11-25");
    assert_eq!([status(claiming("c")), status(claiming("d"))], [200, 429]);
}
