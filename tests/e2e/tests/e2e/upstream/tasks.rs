//! Tasks are offered only where nobody else could use their ids.

use mcp_edge_e2e::{Edge, Request};
use serde_json::json;

use super::support::{
    Era, Keys, initialize,
    mock::{Answer, Mock},
    mock_stdio_server,
};

const TASKS: &str = "io.modelcontextprotocol/tasks";

/// Whether the extension is advertised, is declared to the upstream, and has its methods served.
async fn tasks_work(edge: &Edge, key: &str) -> [bool; 3] {
    let send = async |request: Request| request.header("authorization", key).send(&edge.url).await;
    let discovery = send(Request::modern("server/discover", json!({}))).await;
    let declared = json!({"io.modelcontextprotocol/clientCapabilities": {"extensions": {TASKS: {}, "x/y": {}}}});
    let echo = send(Request::modern(
        "tools/call",
        json!({"name": "echo", "_meta": declared}),
    ))
    .await
    .tool_text();
    assert!(
        discovery.text.contains("x/y") && echo.contains("x/y"),
        "{discovery:?} {echo}"
    );
    let get = send(Request::modern("tasks/get", json!({"taskId": "1"}))).await;
    [
        discovery.text.contains(TASKS),
        echo.contains(TASKS),
        get.status == 200,
    ]
}

#[tokio::test]
async fn a_child_offers_them_unless_it_is_shared() {
    let (keys, offer) = (
        Keys::new().await,
        json!({"capabilities": {"extensions": {TASKS: {}, "x/y": {}}}}),
    );
    for shared in [false, true] {
        let edge = mock_stdio_server::with(&["--modern", "--describe", &offer.to_string()])
            .args(&keys.arguments());
        let edge = edge
            .config(&format!("upstream.shared = {shared}"))
            .start()
            .await;
        assert_eq!(tasks_work(&edge, &keys.alice).await, [!shared; 3]);
    }
}

#[tokio::test]
async fn a_shared_legacy_child_runs_no_call_as_a_task() {
    let edge = mock_stdio_server::with(&[])
        .config("upstream.shared = true")
        .start()
        .await;
    let call = Request::legacy("tools/call", json!({"name": "echo", "task": {"ttl": 1}}));
    assert!(!call.send(&edge.url).await.tool_text().contains("ttl"));
    let result = Request::legacy("tasks/result", json!({"taskId": "1"}))
        .send(&edge.url)
        .await;
    assert_eq!(result.json()["error"]["code"], -32601);
}

#[tokio::test]
async fn an_http_server_offers_them_unless_it_cannot_tell_our_principals_apart() {
    let (keys, mock) = (Keys::new().await, Mock::start(Era::Modern).await);
    mock.script(|seen| {
        let result =
            json!({"supportedVersions": ["2026-07-28"], "capabilities": {"extensions": {TASKS: {}, "x/y": {}}}});
        let response = json!({"jsonrpc": "2.0", "id": seen.message["id"], "result": result});
        if seen.is("server/discover") { Answer::json(200, response) } else { Answer::Usual }
    });
    assert_eq!(
        tasks_work(&mock.edge().start().await, "Bearer its-own").await,
        [true; 3]
    );
    assert_eq!(
        tasks_work(
            &mock.edge().args(&keys.arguments()).start().await,
            &keys.alice
        )
        .await,
        [false; 3]
    );
}

#[tokio::test]
async fn a_legacy_server_without_sessions_runs_no_principals_call_as_a_task() {
    let (keys, mock) = (Keys::new().await, Mock::start(Era::Legacy).await);
    mock.script(|seen| {
        let result = json!({"protocolVersion": "2025-11-25", "capabilities": {"tasks": {}}, "content": [{"type": "text", "text": seen.body}]});
        Answer::json(200, json!({"jsonrpc": "2.0", "id": seen.message["id"], "result": result}))
    });
    let edge = mock.edge().args(&keys.arguments()).start().await;
    let handshake = initialize()
        .header("authorization", &keys.alice)
        .send(&edge.url)
        .await
        .json();
    assert_eq!(handshake["result"]["capabilities"], json!({}));
    for era in Era::BOTH {
        let send = async |request: Request| {
            request
                .header("authorization", &keys.alice)
                .send(&edge.url)
                .await
        };
        let call =
            send(era.request("tools/call", json!({"name": "echo", "task": {"ttl": 1}}))).await;
        assert!(!call.tool_text().contains("ttl"));
        assert_eq!(
            send(era.request("tasks/list", json!({}))).await.json()["error"]["code"],
            -32601
        );
    }
}
