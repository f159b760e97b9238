//! What differs between modern and legacy clients.

use mcp_edge_service::{Call, Error, McpService, Outcome};
use serde_json::json;
use tower::{ServiceExt, service_fn};

use crate::support::{
    LEGACY_REVISIONS, Rpc, Stream, call, echo, legacy, legacy_call, modern, server, serving,
};

fn initialize(version: &str) -> Rpc {
    let params = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    legacy(version, "initialize", params).without_header("mcp-protocol-version")
}

#[tokio::test]
async fn only_a_modern_result_has_a_type_and_names_the_server() {
    let (service, content) = (serving(echo()), json!([{"type": "text", "text": "hi"}]));
    let meta = json!({"io.modelcontextprotocol/serverInfo": {"name": "test", "version": "1.0.0"}});
    let answer = call("echo", json!({"text": "hi"})).send(&service).await;
    assert_eq!(
        *answer.result(),
        json!({"content": content, "resultType": "complete", "_meta": meta})
    );
    let answer = legacy_call("echo", json!({"text": "hi"}))
        .send(&service)
        .await;
    assert_eq!(
        answer.response,
        json!({"jsonrpc": "2.0", "id": 1, "result": {"content": content}})
    );
}

#[tokio::test]
async fn initialize_answers_with_the_clients_version_or_the_latest_legacy_one() {
    let service = server().instructions("Be brief.").build().unwrap();
    let others = ["2026-07-28", "2024-10-07", "tomorrow"].map(|asked| (asked, "2025-11-25"));
    for (asked, answered) in LEGACY_REVISIONS
        .map(|asked| (asked, asked))
        .into_iter()
        .chain(others)
    {
        let answer = initialize(asked).send(&service).await;
        assert_eq!(answer.result()["protocolVersion"], answered);
        assert_eq!(
            answer.result()["serverInfo"],
            json!({"name": "test", "version": "1.0.0"})
        );
        assert_eq!(answer.result()["instructions"], "Be brief.");
    }
}

#[tokio::test]
async fn each_era_is_offered_only_what_can_reach_it() {
    let mut live = server();
    live.live();
    let (live, fixed) = (live.build().unwrap(), server().build().unwrap());
    let plain =
        json!({"tools": {}, "prompts": {}, "resources": {}, "completions": {}, "logging": {}});
    let discover = modern("server/discover", json!({}));

    assert_eq!(
        initialize("2025-11-25").send(&live).await.result()["capabilities"],
        plain
    );
    assert_eq!(discover.send(&fixed).await.result()["capabilities"], plain);
    let answer = discover.send(&live).await;
    assert_eq!(
        answer.result()["capabilities"]["resources"],
        json!({"listChanged": true, "subscribe": true})
    );
    assert_eq!(
        answer.result()["supportedVersions"]
            .as_array()
            .unwrap()
            .len(),
        5
    );
}

#[tokio::test]
async fn no_session_is_minted_and_one_that_arrives_is_ignored() {
    let service = serving(echo());
    for rpc in [
        initialize("2025-11-25"),
        legacy_call("echo", json!({"text": ""})),
        call("echo", json!({"text": ""})),
    ] {
        let (plain, in_session) = (
            rpc.send(&service).await,
            rpc.header("mcp-session-id", "lost").send(&service).await,
        );
        assert_eq!(plain.result(), in_session.result());
        assert!(
            !plain.headers.contains_key("mcp-session-id")
                && !in_session.headers.contains_key("mcp-session-id")
        );
    }
}

#[tokio::test]
async fn an_unknown_method_is_404_only_for_a_modern_client() {
    let service = serving(echo());
    let of_neither = [
        "no/such",
        "tasks/get",
        "resources/subscribe",
        "resources/unsubscribe",
    ];
    for method in of_neither
        .into_iter()
        .chain(["initialize", "ping", "logging/setLevel"])
    {
        modern(method, json!({}))
            .send(&service)
            .await
            .assert_error(404, -32601, "not found");
    }
    for method in of_neither
        .into_iter()
        .chain(["server/discover", "subscriptions/listen"])
    {
        legacy("2025-11-25", method, json!({}))
            .send(&service)
            .await
            .assert_error(200, -32601, "not found");
    }
}

#[tokio::test]
async fn a_legacy_ping_gets_an_empty_result() {
    assert_eq!(
        *legacy("2025-06-18", "ping", json!({}))
            .send(&serving(echo()))
            .await
            .result(),
        json!({})
    );
}

#[tokio::test]
async fn a_notification_gets_202_and_no_body() {
    let service = serving(echo());
    let cancelled = modern("notifications/cancelled", json!({"requestId": 1}));
    for rpc in [
        legacy("2025-11-25", "notifications/initialized", json!({})),
        cancelled,
    ] {
        let mut reply = rpc
            .without_id()
            .header("accept", "text/html")
            .open(&service)
            .await;
        assert_eq!(
            (reply.status.as_u16(), reply.next_block().await),
            (202, None)
        );
    }
}

#[tokio::test]
async fn with_no_layers_the_service_reads_the_body_itself() {
    let response = serving(echo())
        .oneshot(call("echo", json!({"text": "hi"})).request())
        .await
        .unwrap();
    assert_eq!(Stream::new(response).finish().await.text(), "hi");

    let response = serving(echo())
        .oneshot(http::Request::new(String::new()))
        .await
        .unwrap();
    assert_eq!(response.status(), 405);
    assert_eq!(response.headers()["allow"], "POST");
}

#[tokio::test]
async fn a_handler_that_speaks_only_the_modern_era_serves_both() {
    let service = McpService::new(service_fn(async |call: Call| match call.method() {
        "server/discover" => {
            Ok(Outcome::parse(r#"{"capabilities":{"tools":{}},"ttlMs":5}"#).unwrap())
        }
        _ => Err(Error::busy("Come back later.")),
    }));
    assert_eq!(
        initialize("2025-06-18").send(&service).await.result()["capabilities"],
        json!({"tools": {}})
    );
    assert_eq!(
        modern("server/discover", json!({}))
            .send(&service)
            .await
            .result()["ttlMs"],
        5
    );

    let answer = modern("tools/list", json!({})).send(&service).await;
    answer.assert_error(503, -32603, "later");
    assert_eq!(answer.headers["retry-after"], "1");
}
