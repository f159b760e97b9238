//! Flags and variables reach the checks.

use mcp_edge_e2e::{Edge, Request, assert_contains_all};
use serde_json::json;

use crate::calls::{echo, is_admitted};

#[tokio::test]
async fn hosts_come_from_the_flag_and_the_variable_as_people_type_them() {
    let variable = " B.Example:8443, https://c.example/mcp ,";
    let edge = Edge::builder()
        .args(&["--allow-host", "*.a.example"])
        .env("ALLOWED_HOSTS", variable)
        .start()
        .await;
    for (host, status) in [
        ("x.a.example", 200),
        ("b.example", 200),
        ("c.example", 200),
        ("d.example", 403),
    ] {
        assert_eq!(
            echo().header("host", host).send(&edge.url).await.status,
            status,
            "{host}"
        );
    }
    assert_contains_all(
        &edge.process.wait_for_line("d.example").await,
        &["--allow-host"],
    );
}

#[tokio::test]
async fn an_empty_variable_is_unset() {
    let variables = [
        "ALLOWED_HOSTS",
        "TRUSTED_PROXIES",
        "MCP_EDGE_LOG",
        "MCP_EDGE_SHARED_LIMITS",
    ];
    let edge = variables
        .iter()
        .fold(Edge::builder(), |builder, name| builder.env(name, ""))
        .start()
        .await;
    assert!(is_admitted(&echo(), &edge).await);
}

#[tokio::test]
async fn a_bad_value_names_its_source_and_the_fix() {
    let cases = [
        ("--rate-limit", "fast", "/s"),
        ("--listen", "127.0.0.1", "127.0.0.1:8080"),
        ("--public-url", "a.example", "https://"),
        ("--trusted-proxy", "10.0.0.0/99", "10.0.0.0/8"),
        ("--client-info", "maybe", "required or optional"),
        ("--shared-limits", "localhost", "redis://"),
    ];
    for (flag, value, fix) in cases {
        assert_contains_all(
            &Edge::builder().args(&[flag, value]).refusal().await,
            &[flag, fix],
        );
    }
    assert_contains_all(
        &Edge::builder().env("ALLOWED_HOSTS", "a*b").refusal().await,
        &["ALLOWED_HOSTS", "a*b"],
    );
}

#[tokio::test]
async fn the_rate_limit_holds_for_each_address_and_name() {
    let edge = Edge::start(&["--rate-limit", "1/h"]).await;
    assert!(is_admitted(&echo(), &edge).await);
    assert!(!is_admitted(&echo(), &edge).await);
    assert!(is_admitted(&echo().from_host(2), &edge).await);
    assert!(is_admitted(&Request::call("countdown", json!({"steps": 0})), &edge).await);
}

#[tokio::test]
async fn a_name_has_its_own_quota_until_limits_are_off() {
    for (flags, is_second_admitted) in [(&[][..], false), (&["--rate-limit", "off"], true)] {
        let edge = Edge::builder()
            .config("rate_limit.names.echo = '1/h'")
            .args(flags)
            .start()
            .await;
        assert!(is_admitted(&echo(), &edge).await);
        assert_eq!(is_admitted(&echo(), &edge).await, is_second_admitted);
    }
}

#[tokio::test]
async fn the_ceiling_spans_all_names() {
    let edge = Edge::builder()
        .config("rate_limit.ceiling = '1/h'")
        .start()
        .await;
    assert!(is_admitted(&echo(), &edge).await);
    assert!(!is_admitted(&Request::call("countdown", json!({"steps": 0})), &edge).await);
}

#[tokio::test]
async fn only_a_trusted_proxy_speaks_for_others() {
    let edge = Edge::start(&["--rate-limit", "1/h", "--trusted-proxy", "127.0.0.2"]).await;
    let via = |proxy, client| echo().from_host(proxy).header("x-forwarded-for", client);
    assert!(is_admitted(&via(2, "192.0.2.1"), &edge).await);
    assert!(is_admitted(&via(2, "192.0.2.2"), &edge).await);
    assert!(!is_admitted(&via(2, "192.0.2.9, 192.0.2.1"), &edge).await);

    assert!(is_admitted(&via(3, "192.0.2.3"), &edge).await);
    assert!(!is_admitted(&via(3, "192.0.2.4"), &edge).await);
    edge.process.wait_for_line("--trusted-proxy").await;
}

#[tokio::test]
async fn client_info_is_required_unless_it_is_optional() {
    let envelope = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let request = Request::legacy("tools/list", json!({"_meta": envelope}))
        .header("mcp-protocol-version", "2026-07-28")
        .header("mcp-method", "tools/list");
    assert_eq!(
        request.send(&Edge::start(&[]).await.url).await.json()["error"]["code"],
        -32602
    );
    assert_eq!(
        request
            .send(&Edge::start(&["--client-info", "optional"]).await.url)
            .await
            .status,
        200
    );
}
