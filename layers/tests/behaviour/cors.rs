//! Pages on another origin can call once the operator has named that origin.

use bytes::Bytes;
use http::{Request, Response};
use mcp_edge_layers::{CallerSource, Quota, RateLimit, Stack};

use crate::fixtures::{PING, post, send, stack};

const PAGE: &str = "https://app.example.com";
const ALLOW_ORIGIN: &str = "access-control-allow-origin";
const ASKED_HEADERS: &str = "authorization,content-type,mcp-name,mcp-param-region";

fn with_cors() -> Stack {
    stack().allow_origins([PAGE]).unwrap()
}

fn preflight(stack: &Stack, origin: &str) -> Response<Bytes> {
    let head = Request::options("/mcp")
        .header("host", "localhost")
        .header("origin", origin)
        .header("access-control-request-method", "POST")
        .header("access-control-request-headers", ASKED_HEADERS);
    send(stack, head, "")
}

#[test]
fn a_preflight_is_answered_ahead_of_the_method_check_and_admits_any_parameter_header() {
    let response = preflight(&with_cors(), PAGE);
    assert!(response.status().is_success());
    assert_eq!(response.headers()[ALLOW_ORIGIN], PAGE);
    assert_eq!(
        response.headers()["access-control-allow-headers"],
        ASKED_HEADERS
    );
    assert!(
        response.headers()["access-control-allow-methods"]
            .to_str()
            .unwrap()
            .contains("POST")
    );
}

#[test]
fn without_the_setting_options_is_a_method_like_any_other() {
    let response = preflight(&stack(), "http://localhost:3000");
    assert_eq!(response.status(), 405);
    assert!(!response.headers().contains_key(ALLOW_ORIGIN));
}

#[test]
fn no_other_origin_is_granted_anything() {
    assert_eq!(
        preflight(&with_cors(), "https://other.example").status(),
        403
    );
    for origin in [
        "https://other.example",
        "https://app.example.com:8443",
        "http://localhost:3000",
    ] {
        assert!(
            !preflight(&with_cors(), origin)
                .headers()
                .contains_key(ALLOW_ORIGIN),
            "{origin}"
        );
    }
}

#[test]
fn a_page_can_read_results_and_refusals() {
    let stack = with_cors()
        .rate_limit(RateLimit::new(CallerSource::everyone()).quota(Quota::per_minute(1)));
    let cases = [
        (post(), PING, 200),
        (post(), PING, 429),
        (post(), "{", 400),
        (post().header("content-type", "text/plain"), PING, 415),
        (post().method("GET"), "", 405),
        (post().uri("/sse"), PING, 404),
    ];
    for (head, body, status) in cases {
        let response = send(&stack, head.header("origin", PAGE), body);
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()[ALLOW_ORIGIN], PAGE, "{status}");
        assert!(
            response.headers()["access-control-expose-headers"]
                .to_str()
                .unwrap()
                .contains("retry-after")
        );
    }
}

#[test]
fn public_documents_stay_readable_from_any_page() {
    for path in ["/mcp/server-card", "/.well-known/oauth-protected-resource"] {
        let head = Request::get(path)
            .header("host", "localhost")
            .header("origin", "http://localhost:3000");
        assert_eq!(
            send(&with_cors(), head, "").headers()[ALLOW_ORIGIN],
            "*",
            "{path}"
        );
    }
}

#[test]
fn the_metadata_keeps_its_preflight_for_a_page_on_an_allowed_host() {
    let page = "http://localhost:3000";
    let head = Request::options("/.well-known/oauth-protected-resource")
        .header("host", "localhost")
        .header("origin", page)
        .header("access-control-request-method", "GET");
    assert_eq!(send(&with_cors(), head, "").headers()[ALLOW_ORIGIN], page);
}

#[test]
fn an_options_that_is_no_preflight_meets_the_checks_in_their_order() {
    for (path, status) in [("/mcp", 405), ("/elsewhere", 404), ("/health", 200)] {
        let head = || Request::options(path).header("host", "localhost");
        for head in [
            head(),
            head().header("origin", PAGE),
            head().header("access-control-request-method", "POST"),
        ] {
            let response = send(&with_cors(), head, "");
            assert_eq!(
                (response.status().as_u16(), response.body().is_empty()),
                (status, false),
                "{path}"
            );
        }
    }
}
