//! An invalid key file is an outage: no key works, and nothing is revoked.

use std::fs;

use mcp_edge_e2e::{Edge, Keys, Reply, Request, assert_contains_all, wait_until};
use serde_json::json;

use super::support::{Era, Events, initialize, mock_stdio_server, tool_json};

async fn wait_for_readiness(edge: &Edge, expected_status: u16) -> Reply {
    let url = edge.admin("/ready").await;
    let poll = async || {
        Some(Request::bare("GET").send(&url).await).filter(|reply| reply.status == expected_status)
    };
    wait_until("/ready has the expected status", poll).await
}

#[tokio::test]
async fn returns_503_and_keeps_children_and_sessions_across_a_reload() {
    let keys = Keys::default();
    let key = keys.add("ci", &[]).await;
    let valid_text = fs::read_to_string(&keys.path).unwrap();
    let edge = mock_stdio_server::with(&[])
        .args(&["--api-keys", &keys.path, "--admin-listen", "127.0.0.1:0"])
        .config("workers = 1");
    let edge = edge.start().await;
    let send = async |request: Request| request.header("authorization", &key).send(&edge.url).await;
    let session_id = send(initialize()).await.header("mcp-session-id").to_owned();
    let build_calls = || {
        [
            Request::call("state", json!({})),
            Era::Legacy
                .call("state", json!({}))
                .header("mcp-session-id", &session_id),
        ]
    };
    let get_child_pids = async || {
        let mut pids = Vec::new();
        for call in build_calls() {
            pids.push(tool_json(&send(call).await)["pids"].take());
        }
        pids
    };
    let expected_pids = get_child_pids().await;
    let listen = Request::modern(
        "subscriptions/listen",
        json!({"notifications": {"toolsListChanged": true}}),
    );
    let mut stream = Events::open(listen.header("authorization", &key), &edge).await;

    fs::write(&keys.path, valid_text.replace("  ]\n}", "  ],\n}")).unwrap();
    assert_contains_all(
        &wait_for_readiness(&edge, 503).await.text,
        &[&keys.path, "not a valid key file"],
    );
    assert_contains_all(
        &stream.response().await.to_string(),
        &["cannot be verified"],
    );
    assert_contains_all(
        &edge.reload("workers = 1\nlimits.calls = 500").await,
        &["reloaded the settings"],
    );
    assert_eq!(
        Request::bare("GET")
            .send(&edge.admin("/ready").await)
            .await
            .status,
        503
    );
    for call in build_calls() {
        let reply = send(call).await;
        assert_eq!((reply.status, reply.header("retry-after")), (503, "5"));
    }

    fs::write(&keys.path, valid_text).unwrap();
    wait_for_readiness(&edge, 200).await;
    assert_eq!(get_child_pids().await, expected_pids);

    keys.command(&["revoke", "ci"]).await.success();
    mock_stdio_server::ended(&expected_pids[0][0]).await;
    assert_eq!(send(Request::call("state", json!({}))).await.status, 401);
    wait_for_readiness(&edge, 200).await;
}
