//! The notice that a server's state was reset.

use futures_util::future::join_all;
use mcp_edge_e2e::{Request, assert_contains_all};
use serde_json::json;

use super::{Backend, Gateway, client::Client};
use crate::upstream::support::{Era, mock::Mock, mock_stdio_server};

/// Asserts that the next call is not run, and that its retry is the first on a new connection.
async fn assert_notified_once(client: &Client) {
    client.call("work", json!({})).await.assert_reset();
    assert_eq!(
        [client.count_calls().await, client.count_calls().await],
        [1, 2]
    );
}

async fn get_metrics(gateway: &Gateway) -> String {
    Request::bare("GET")
        .send(&gateway.edge.admin("/metrics").await)
        .await
        .text
}

#[tokio::test]
async fn an_eviction_is_announced_logged_and_counted() {
    for (backend, setting) in [
        (Backend::Stdio, "max_children"),
        (Backend::MergedHttp, "max_sessions"),
    ] {
        for era in Era::BOTH {
            let gateway = backend.start(&format!("{setting} = 1")).await;
            let alice = gateway.connect_alice(era, "alice").await;
            alice.count_calls().await;
            gateway
                .connect(Era::Modern, Some(&gateway.keys.bob), "app", "bob")
                .await
                .count_calls()
                .await;
            assert_contains_all(
                &gateway.edge.process.wait_for_line("evicted").await,
                &["key:alice", setting],
            );
            let server = if backend == Backend::Stdio {
                "upstream"
            } else {
                "db"
            };
            assert_contains_all(
                &get_metrics(&gateway).await,
                &[&format!("mcp_edge_evictions_total{{server=\"{server}\"}} ")],
            );
            assert!(
                !get_metrics(&gateway)
                    .await
                    .contains(&format!("evictions_total{{server=\"{server}\"}} 0"))
            );
            assert_notified_once(&alice).await;
        }
    }
}

#[tokio::test]
async fn an_idle_timeout_is_announced_after_any_number_of_lists() {
    for backend in [Backend::Stdio, Backend::MergedStdio] {
        let gateway = backend.start("idle_timeout = '2s'").await;
        let client = gateway.connect_alice(Era::Modern, "only").await;
        client.count_calls().await;
        let has_no_child = async || {
            let metrics = get_metrics(&gateway).await;
            metrics
                .lines()
                .any(|line| line.starts_with("mcp_edge_children{") && line.ends_with(" 0"))
                .then_some(())
        };
        mcp_edge_e2e::wait_until("the idle timeout", has_no_child).await;
        let list = client
            .build_request(1, "tools/list", json!({}))
            .send(&gateway.edge.url)
            .await;
        assert_eq!(
            list.json()["result"]["tools"].as_array().map(Vec::len),
            Some(2)
        );
        assert_notified_once(&client).await;
    }
}

#[tokio::test]
async fn a_lost_upstream_session_is_announced() {
    for (backend, era) in [
        (Backend::Http, Era::Modern),
        (Backend::MergedHttp, Era::Legacy),
    ] {
        let gateway = backend.start("").await;
        let client = gateway.connect_alice(era, "only").await;
        assert!(!client.call("exit", json!({})).await.is_error);
        assert_notified_once(&client).await;
    }
}

#[tokio::test]
async fn each_client_of_a_child_that_exits_is_notified_and_a_failed_call_counts() {
    for settings in ["isolation = 'caller'", "shared = true"] {
        let gateway = Backend::Stdio.start(settings).await;
        let first = gateway.connect_alice(Era::Legacy, "first").await;
        let second = gateway.connect_alice(Era::Legacy, "second").await;
        let third = gateway.connect_alice(Era::Modern, "third").await;
        third.count_calls().await;
        first.call("exit", json!({})).await.assert_reset();
        assert_eq!(first.count_calls().await, 1);
        for (client, expected) in [(second, 2), (third, 3)] {
            client.call("work", json!({})).await.assert_reset();
            assert_eq!(client.count_calls().await, expected);
        }
    }
}

#[tokio::test]
async fn every_call_that_arrived_before_the_notice_gets_it() {
    let edge = mock_stdio_server::with(&["--start-delay", "1"])
        .config("upstream.protocol = 'legacy'")
        .start()
        .await;
    mock_stdio_server::kill(&mock_stdio_server::state(&edge).await["pids"][0]);
    edge.process.wait_for_line("the child ended").await;
    let call = Request::call("echo", json!({}));
    for reply in join_all([(); 3].map(|()| call.send(&edge.url))).await {
        assert_contains_all(&reply.tool_text(), &["state was reset", "not run"]);
    }
    assert_eq!(mock_stdio_server::seen(&edge, "tools/call").await.len(), 1);
}

#[tokio::test]
async fn concurrent_calls_are_all_notified_when_the_new_connection_is_already_open() {
    for backend in [Backend::Stdio, Backend::MergedStdio] {
        let gateway = backend.start("shared = true").await;
        let first = gateway.connect_alice(Era::Modern, "first").await;
        let second = gateway.connect_alice(Era::Legacy, "second").await;
        first.count_calls().await;
        second.call("exit", json!({})).await.assert_reset();
        second.count_calls().await;
        let calls = [0, 10, 20].map(async |delay| {
            tokio::time::sleep(std::time::Duration::from_millis(delay)).await;
            first.call("work", json!({})).await.assert_reset();
        });
        join_all(calls).await;
        assert_eq!(first.count_calls().await, 2);
    }
}

#[tokio::test]
async fn an_extensions_method_is_notified() {
    let gateway = Backend::Stdio.start("isolation = 'caller'").await;
    let client = gateway.connect_alice(Era::Legacy, "first").await;
    client.count_calls().await;
    gateway
        .connect_alice(Era::Legacy, "second")
        .await
        .call("exit", json!({}))
        .await
        .assert_reset();
    let request = client.build_request(9, "vendor/query", json!({}));
    for expected in ["state was reset", "Method not found"] {
        assert_contains_all(&request.send(&gateway.edge.url).await.text, &[expected]);
    }
}

#[tokio::test]
async fn a_child_that_only_lists_is_no_replacement() {
    let gateway = Backend::MergedStdio.start("").await;
    let meta = json!({"io.modelcontextprotocol/clientInfo": {"name": "app", "version": "1"}});
    let params = json!({"name": "db_work", "arguments": {}, "_meta": meta});
    let call = Request::modern("tools/call", params).header("authorization", &gateway.keys.alice);
    assert_contains_all(
        &call.send(&gateway.edge.url).await.tool_text(),
        &["\"count\": 1"],
    );
    let other = gateway.connect_alice(Era::Modern, "with elicitation").await;
    assert_eq!(
        other
            .build_request(1, "resources/list", json!({}))
            .send(&gateway.edge.url)
            .await
            .status,
        200
    );
    assert_contains_all(
        &call.send(&gateway.edge.url).await.tool_text(),
        &["\"count\": 2"],
    );
}

#[tokio::test]
async fn a_reload_that_renames_the_server_and_keeps_its_prefix_is_announced() {
    let cases = [
        (
            Backend::MergedStdio,
            "[servers.db]",
            "[servers.postgres]\nprefix = 'db'",
        ),
        (Backend::Stdio, "[upstream]", "[servers.db]\nprefix = ''"),
    ];
    for (backend, old_table, new_table) in cases {
        for era in Era::BOTH {
            let gateway = backend.start("").await;
            let client = gateway.connect_alice(era, "only").await;
            client.count_calls().await;
            gateway
                .edge
                .reload(&gateway.base_config.replace(old_table, new_table))
                .await;
            assert_notified_once(&client).await;
        }
    }
}

#[tokio::test]
async fn a_prefix_that_moves_to_another_server_is_announced() {
    for era in Era::BOTH {
        for is_removed_first in [false, true] {
            let gateway = Backend::MergedStdio.start("").await;
            let client = gateway.connect_alice(era, "only").await;
            client.count_calls().await;
            let (policy, command) = gateway.base_config.split_once("[servers.db]").unwrap();
            let name = if is_removed_first { "unrelated" } else { "db" };
            let other = format!("{policy}[servers.{name}]\nprefix = 'other'{command}");
            if is_removed_first {
                gateway.edge.reload(&other).await;
            }
            gateway
                .edge
                .reload(&format!("{other}\n[servers.new]\nprefix = 'db'{command}"))
                .await;
            assert_notified_once(&client).await;
        }
    }
}

#[tokio::test]
async fn a_read_is_notified_without_using_up_the_notice_for_tools() {
    let mock = Mock::start(Era::Legacy).await;
    let edge = mock.edge().start().await;
    let call = Request::call("echo", json!({}));
    let read = Request::modern("resources/read", json!({"uri": "db:tables"}));
    call.send(&edge.url).await;
    mock.restart(&[Era::Legacy]);
    assert_contains_all(
        read.send(&edge.url).await.json()["error"]["message"]
            .as_str()
            .unwrap(),
        &["state was reset"],
    );
    assert!(read.send(&edge.url).await.json()["result"].is_object());
    assert_contains_all(
        &call.send(&edge.url).await.tool_text(),
        &["state was reset"],
    );
}

#[tokio::test]
async fn a_reload_that_replaces_the_server_is_announced() {
    for era in Era::BOTH {
        let gateway = Backend::MergedStdio.start("").await;
        let client = gateway.connect_alice(era, "only").await;
        client.count_calls().await;
        gateway.edge.reload(&gateway.base_config).await;
        assert_eq!(client.count_calls().await, 2);
        gateway
            .edge
            .reload(&format!("{}\nenv.VERSION = '2'", gateway.base_config))
            .await;
        assert_notified_once(&client).await;
    }
}

#[tokio::test]
async fn a_rotated_secret_is_announced() {
    let directory = tempfile::TempDir::new().unwrap();
    let secret = directory.path().join("alice");
    std::fs::write(&secret, "first-secret").unwrap();
    let settings = format!(
        "env.TOKEN = {{ file = '{}/{{caller}}' }}",
        directory.path().display()
    );
    let gateway = Backend::Stdio.start(&settings).await;
    let client = gateway.connect_alice(Era::Modern, "only").await;
    client.count_calls().await;
    std::fs::write(&secret, "second-secret").unwrap();
    assert_notified_once(&client).await;
}

#[tokio::test]
async fn a_session_of_another_instance_counts_as_reset_unless_the_server_is_stateless() {
    for (settings, is_announced) in [("", true), ("stateless = true", false)] {
        let gateway = Backend::Stdio.start(settings).await;
        let client = gateway.connect_alice(Era::Legacy, "only").await;
        let config = format!("{}\n{settings}", gateway.base_config);
        let other = mcp_edge_e2e::Edge::builder()
            .args(&gateway.keys.arguments())
            .config(&config)
            .start()
            .await;
        let call = client.build_request(1, "tools/call", json!({"name": "work", "arguments": {}}));
        assert_eq!(
            call.send(&other.url)
                .await
                .tool_text()
                .contains("state was reset"),
            is_announced
        );
        assert_contains_all(&call.send(&other.url).await.tool_text(), &["count"]);
    }
}

#[tokio::test]
async fn a_stateless_server_is_replaced_without_notice() {
    let gateway = Backend::Stdio.start("stateless = true").await;
    let client = gateway.connect_alice(Era::Legacy, "only").await;
    let failure = client.call("exit", json!({})).await;
    assert!(
        failure.text.contains("ended") && !failure.announces_reset(),
        "{failure:?}"
    );
    assert_eq!(client.count_calls().await, 1);
}

#[tokio::test]
async fn signing_in_is_announced_only_after_a_tool_call() {
    let gateway = Backend::Stdio.start("").await;
    for has_called in [false, true] {
        let client = gateway.connect(Era::Legacy, None, "app", "only").await;
        if has_called {
            client.count_calls().await;
        }
        let call = client.build_request(1, "tools/call", json!({"name": "work", "arguments": {}}));
        let reply = call
            .header("authorization", &gateway.keys.alice)
            .send(&gateway.edge.url)
            .await;
        assert_contains_all(
            &reply.tool_text(),
            &[if has_called {
                "state was reset"
            } else {
                "count"
            }],
        );
    }
}
