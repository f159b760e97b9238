//! Which clients share a child or an upstream session.

use mcp_edge_e2e::{Edge, Request, assert_contains_all, wait_until};
use serde_json::{Value, json};

use super::{Backend, client::Client};
use crate::upstream::support::{Era, initialize, mock::Mock, mock_stdio_server, tool_json};

async fn count_alternately(first: &Client, second: &Client) -> [u64; 3] {
    [
        first.count_calls().await,
        first.count_calls().await,
        second.count_calls().await,
    ]
}

#[tokio::test]
async fn each_session_has_its_own_state_unless_isolation_is_caller() {
    for backend in Backend::POOLED {
        for (settings, expected) in [("", [1, 2, 1]), ("isolation = 'caller'", [1, 2, 3])] {
            let gateway = backend.start(settings).await;
            let first = gateway.connect_alice(Era::Legacy, "first").await;
            let second = gateway.connect_alice(Era::Legacy, "second").await;
            assert_eq!(
                count_alternately(&first, &second).await,
                expected,
                "{backend:?} {settings}"
            );
        }
    }
}

#[tokio::test]
async fn modern_clients_of_one_principal_are_separated_by_name_unless_isolation_is_caller() {
    for backend in Backend::ALL {
        for (settings, expected) in [("", [1, 2, 1]), ("isolation = 'caller'", [1, 2, 3])] {
            let gateway = backend.start(settings).await;
            let first = gateway
                .connect(Era::Modern, Some(&gateway.keys.alice), "editor", "first")
                .await;
            let second = gateway
                .connect(Era::Modern, Some(&gateway.keys.alice), "chat", "second")
                .await;
            assert_eq!(
                count_alternately(&first, &second).await,
                expected,
                "{backend:?} {settings}"
            );
        }
    }
}

#[tokio::test]
async fn anonymous_clients_at_one_address_are_separated_by_credential_and_name() {
    for era in Era::BOTH {
        for config in ["", "upstream.isolation = 'caller'"] {
            let options: &[&str] = if era == Era::Modern {
                &["--modern"]
            } else {
                &[]
            };
            let edge = mock_stdio_server::with(options)
                .config(config)
                .start()
                .await;
            let alice = get_child(&edge, "Bearer alice", "editor").await;
            assert_eq!(get_child(&edge, "Bearer alice", "editor").await, alice);
            assert_ne!(get_child(&edge, "Bearer bob", "editor").await, alice);
            assert_ne!(get_child(&edge, "Bearer alice", "chat").await, alice);
        }
    }
}

async fn get_child(edge: &Edge, authorization: &str, name: &str) -> Value {
    let meta = json!({"io.modelcontextprotocol/clientInfo": {"name": name, "version": "1"}});
    let request = Request::modern("tools/call", json!({"name": "state", "_meta": meta}));
    tool_json(
        &request
            .header("authorization", authorization)
            .send(&edge.url)
            .await,
    )["pids"][0]
        .take()
}

#[tokio::test]
async fn a_child_with_values_for_each_caller_is_shared_by_that_callers_sessions() {
    let personal = "env.FILE = '/data/{caller}.json'";
    for (settings, expected) in [("", [1, 2, 3]), ("isolation = 'session'", [1, 2, 1])] {
        let gateway = Backend::Stdio
            .start(&format!("{personal}\n{settings}"))
            .await;
        let first = gateway.connect_alice(Era::Legacy, "first").await;
        let second = gateway.connect_alice(Era::Legacy, "second").await;
        assert_eq!(
            count_alternately(&first, &second).await,
            expected,
            "{settings}"
        );
    }
}

#[tokio::test]
async fn logs_the_setting_for_a_caller_that_opens_a_session_for_each_call() {
    let gateway = Backend::Stdio.start("").await;
    for _ in 0..6 {
        assert_eq!(
            gateway
                .connect_alice(Era::Legacy, "short")
                .await
                .count_calls()
                .await,
            1
        );
    }
    let line = gateway
        .edge
        .process
        .wait_for_line("opens a session for each call")
        .await;
    assert_contains_all(&line, &["key:alice", "isolation = \"caller\""]);
}

#[tokio::test]
async fn rejects_isolation_beside_shared() {
    let output = mock_stdio_server::with(&[])
        .config("[upstream]\nshared = true\nisolation = 'session'")
        .refusal()
        .await;
    assert_contains_all(&output, &["upstream.isolation contradicts upstream.shared"]);
}

#[tokio::test]
async fn the_end_of_a_session_ends_its_upstream_session() {
    let mock = Mock::start(Era::Legacy).await;
    let edge = Edge::builder()
        .config(&format!("[servers.a]\nurl = '{}'", mock.url))
        .start()
        .await;
    let session_id = initialize()
        .send(&edge.url)
        .await
        .header("mcp-session-id")
        .to_owned();
    Era::Legacy
        .call("a_echo", json!({}))
        .header("mcp-session-id", &session_id)
        .send(&edge.url)
        .await;
    let delete_count = mock.seen("DELETE").len();
    Request::bare("DELETE")
        .header("mcp-session-id", &session_id)
        .send(&edge.url)
        .await;
    wait_until("the upstream's DELETE", async || {
        (mock.seen("DELETE").len() > delete_count).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_new_session_keeps_its_child_until_its_first_call() {
    let gateway = Backend::Stdio.start("max_children = 2").await;
    let older = gateway.connect_alice(Era::Legacy, "older").await;
    older.count_calls().await;
    let newer = gateway.connect_alice(Era::Legacy, "newer").await;
    gateway.connect_alice(Era::Legacy, "newest").await;
    newer.count_calls().await;
    let metrics = Request::bare("GET")
        .send(&gateway.edge.admin("/metrics").await)
        .await
        .text;
    assert_contains_all(
        &metrics,
        &["mcp_edge_evictions_total{server=\"upstream\"} 1\n"],
    );
}
