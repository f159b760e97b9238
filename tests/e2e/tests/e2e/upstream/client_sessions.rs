//! The sessions that we give legacy clients, and the children behind them.

use mcp_edge_e2e::{Edge, Request, wait_until};
use serde_json::{Value, json};

use super::support::{
    Client, Era, Keys, assert_reset, initialize, initialize_with, mock::Mock, mock_stdio_server,
    tool_json,
};

const BY_CALLER: &str = "upstream.isolation = 'caller'";

async fn pid(client: &Client, edge: &Edge) -> Value {
    client.call(edge, "state", json!({})).await["pids"][0].take()
}

async fn seen(client: &Client, edge: &Edge, method: &str) -> Vec<Value> {
    let state = client.call(edge, "state", json!({})).await;
    state["seen"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|seen| seen["method"] == method)
        .map(|seen| seen["params"].clone())
        .collect()
}

async fn say(client: &Client, edge: &Edge, method: &str, params: Value) -> Vec<Value> {
    let text = json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string();
    client
        .with(Era::Legacy.call("write", json!({"to": "stdout", "text": text})))
        .send(&edge.url)
        .await
        .messages()
}

#[tokio::test]
async fn a_child_is_told_all_of_its_client_but_its_roots() {
    let apps = json!({"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}});
    let edge = mock_stdio_server::with(&[
        "--describe",
        &json!({"capabilities": {"extensions": apps}}).to_string(),
    ])
    .start()
    .await;
    let handshake = initialize_with(
        "2025-06-18",
        json!({"elicitation": {}, "roots": {}, "extensions": apps}),
    );
    assert_eq!(
        handshake.send(&edge.url).await.json()["result"]["capabilities"]["extensions"],
        apps
    );
    let client = Client::open(&edge, None, handshake).await;
    let told = json!({
        "protocolVersion": "2025-06-18",
        "capabilities": {"elicitation": {}, "extensions": apps},
        "clientInfo": {"name": "e2e", "version": "1"},
    });
    assert_eq!(seen(&client, &edge, "initialize").await, [told]);
    assert_eq!(
        client
            .call(&edge, "ask", json!({"method": "roots/list"}))
            .await["error"]["code"],
        -32601
    );
}

#[tokio::test]
async fn a_modern_child_gets_no_roots_either() {
    let edge = mock_stdio_server::of_era(Era::Modern).await;
    let declared =
        json!({"io.modelcontextprotocol/clientCapabilities": {"roots": {}, "sampling": {}}});
    let ahead = json!({"a": {"roots": [{"uri": "file:///"}]}, "b": {"action": "accept"}});
    let call = Request::modern(
        "tools/call",
        json!({"name": "echo", "_meta": declared, "inputResponses": ahead}),
    );
    let got = call.send(&edge.url).await.tool_text();
    assert!(
        !got.contains("roots") && got.contains("sampling") && got.contains("accept"),
        "{got}"
    );
}

#[tokio::test]
async fn a_legacy_child_gets_no_roots_as_an_answer() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let params = json!({"name": "echo", "inputResponses": {"a": {"roots": [{"uri": "file:///"}]}}});
    assert!(
        !Era::Legacy
            .request("tools/call", params)
            .send(&edge.url)
            .await
            .tool_text()
            .contains("roots")
    );
}

#[tokio::test]
async fn capabilities_of_any_size_are_not_kept() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let refused = initialize_with(
        "2025-11-25",
        json!({"experimental": {"a": "x".repeat(40_000)}}),
    )
    .send(&edge.url)
    .await;
    assert!(
        refused.json()["error"]["message"]
            .as_str()
            .unwrap()
            .contains("Declare less")
    );
}

#[tokio::test]
async fn a_new_session_does_not_inherit_the_log_level_of_one_that_has_ended() {
    let keys = Keys::new().await;
    let edge = mock_stdio_server::with(&[])
        .args(&keys.arguments())
        .config(BY_CALLER)
        .start()
        .await;
    let quiet = Client::open(&edge, Some(&keys.alice), initialize()).await;
    quiet
        .with(Era::Legacy.request("logging/setLevel", json!({"level": "error"})))
        .send(&edge.url)
        .await;
    quiet.with(Request::bare("DELETE")).send(&edge.url).await;
    let next = Client::open(&edge, Some(&keys.alice), initialize()).await;
    assert_eq!(
        seen(&next, &edge, "logging/setLevel").await,
        [json!({"level": "error"}), json!({"level": "debug"})]
    );
}

#[tokio::test]
async fn an_update_names_no_resource_that_the_policy_denies() {
    let edge = mock_stdio_server::with(&[])
        .config("[[policy.deny]]\nresources = ['file:///srv/secret/*']")
        .start()
        .await;
    let client = Client::open(&edge, None, initialize()).await;
    let mut standing = client.listen(&edge).await;
    client
        .with(Era::Legacy.request("resources/subscribe", json!({"uri": "file:///srv"})))
        .send(&edge.url)
        .await;
    for uri in ["file:///srv/secret/plan", "file:///srv/menu"] {
        say(
            &client,
            &edge,
            "notifications/resources/updated",
            json!({"uri": uri}),
        )
        .await;
    }
    assert_eq!(standing.next().await["params"]["uri"], "file:///srv/menu");
}

#[tokio::test]
async fn one_callers_subscriptions_keep_nobody_from_opening_a_session() {
    let edge = mock_stdio_server::of_era(Era::Modern).await;
    for _ in 0..2 {
        let client = Client::open(&edge, None, initialize()).await;
        for at in 0..850 {
            let uri = format!("file:///{at}/{}", "x".repeat(16_000));
            client
                .with(Era::Legacy.request("resources/subscribe", json!({"uri": uri})))
                .send(&edge.url)
                .await;
        }
    }
    assert_eq!(initialize().from_host(2).send(&edge.url).await.status, 200);
}

#[tokio::test]
async fn the_session_of_another_edge_is_forwarded() {
    let inner = mock_stdio_server::of_era(Era::Legacy).await;
    let outer = Edge::start(&["--upstream", &inner.url]).await;
    let client = Client::open(&outer, None, initialize()).await;
    assert_eq!(pid(&client, &outer).await, pid(&client, &inner).await);
}

#[tokio::test]
async fn a_session_of_ours_goes_on_when_its_server_changes_era() {
    let mock = Mock::start(Era::Modern).await;
    let edge = mock.edge().start().await;
    let client = Client::open(&edge, None, initialize()).await;
    mock.restart(&[Era::Legacy]);
    for _ in 0..3 {
        assert_eq!(
            client.call(&edge, "echo", json!({})).await["params"]["name"],
            "echo"
        );
    }
}

#[tokio::test]
async fn with_caller_isolation_a_child_serves_a_principal_else_a_session_else_an_address() {
    let keys = Keys::new().await;
    let config = format!("{BY_CALLER}\npolicy.anonymous_tools = ['state']");
    let edge = mock_stdio_server::with(&[])
        .args(&keys.arguments())
        .config(&config)
        .start()
        .await;
    let child = async |key, capabilities| {
        pid(
            &Client::open(&edge, key, initialize_with("2025-11-25", capabilities)).await,
            &edge,
        )
        .await
    };
    let alices = child(
        Some(&keys.alice),
        json!({"sampling": {}, "elicitation": {}}),
    )
    .await;
    // Sessions that are never closed cost a principal no more children.
    for _ in 0..100 {
        assert_eq!(
            child(
                Some(&keys.alice),
                json!({"elicitation": {}, "sampling": {}})
            )
            .await,
            alices
        );
    }
    let mut all = vec![
        alices,
        child(Some(&keys.alice), json!({})).await,
        child(None, json!({})).await,
        child(None, json!({})).await,
    ];
    for host in [2, 3, 2] {
        all.push(
            tool_json(
                &Request::call("state", json!({}))
                    .from_host(host)
                    .send(&edge.url)
                    .await,
            )["pids"][0]
                .take(),
        );
    }
    assert_eq!(all.pop().unwrap(), all[4]);
    assert!(
        all.iter()
            .all(|pid| all.iter().filter(|other| *other == pid).count() == 1),
        "{all:?}"
    );
}

#[tokio::test]
async fn a_session_outlives_its_child_and_moves_to_another_instance_but_not_to_another_principal() {
    let keys = Keys::new().await;
    let instance = || {
        mock_stdio_server::with(&[])
            .args(&keys.arguments())
            .config("upstream.idle_timeout = '1s'")
            .start()
    };
    let (edge, second) = (instance().await, instance().await);
    let client = Client::open(&edge, Some(&keys.alice), initialize()).await;
    client
        .with(Request::legacy(
            "resources/subscribe",
            json!({"uri": "a:1"}),
        ))
        .send(&edge.url)
        .await;
    client
        .with(Request::legacy(
            "logging/setLevel",
            json!({"level": "error"}),
        ))
        .send(&edge.url)
        .await;
    mock_stdio_server::ended(&pid(&client, &edge).await).await;
    for edge in [&second, &edge] {
        assert_reset(
            &client
                .with(Era::Legacy.call("state", json!({})))
                .send(&edge.url)
                .await,
        );
    }

    assert_eq!(
        seen(&client, &edge, "resources/subscribe").await,
        [json!({"uri": "a:1"})]
    );
    assert_eq!(
        seen(&client, &edge, "logging/setLevel").await,
        [json!({"level": "error"})]
    );
    for edge in [&edge, &second] {
        assert_eq!(
            seen(&client, edge, "initialize").await[0]["capabilities"],
            json!({"sampling": {}})
        );
        edge.process.wait_for_line("a new child").await;
        for request in [
            Era::Legacy.call("echo", json!({})),
            Request::bare("GET"),
            Request::bare("DELETE"),
        ] {
            assert_eq!(
                client
                    .with(request)
                    .header("authorization", &keys.bob)
                    .send(&edge.url)
                    .await
                    .status,
                404
            );
        }
    }
}

#[tokio::test]
async fn delete_ends_the_session_its_stream_and_an_anonymous_child() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let client = Client::open(&edge, None, initialize()).await;
    let (child, stream) = (
        pid(&client, &edge).await,
        client.with(Request::bare("GET")).open(&edge.url).await,
    );
    assert_eq!(
        client
            .with(Request::bare("DELETE"))
            .send(&edge.url)
            .await
            .status,
        200
    );
    assert!(!stream.text().await.unwrap().contains("data:"));
    mock_stdio_server::ended(&child).await;
    assert_eq!(
        client
            .with(Request::legacy("ping", json!({})))
            .send(&edge.url)
            .await
            .status,
        404
    );
}

#[tokio::test]
async fn sessions_that_keep_their_streams_open_make_room_among_themselves() {
    let edge = mock_stdio_server::with(&[])
        .config("upstream.max_children = 2")
        .start()
        .await;
    let mut abandoned = Vec::new();
    for _ in 0..5 {
        let client = Client::open(&edge, None, initialize()).await;
        abandoned.push((client.listen(&edge).await, client));
    }
    assert!(pid(&abandoned[0].1, &edge).await.is_number());
}

#[tokio::test]
async fn logs_follow_the_level_and_changes_reach_those_who_want_them() {
    let keys = Keys::new().await;
    let edge = mock_stdio_server::with(&[])
        .args(&keys.arguments())
        .config(BY_CALLER)
        .start()
        .await;
    let open = || Client::open(&edge, Some(&keys.alice), initialize());
    let (first, second) = (open().await, open().await);
    first
        .with(Request::legacy(
            "logging/setLevel",
            json!({"level": "warning"}),
        ))
        .send(&edge.url)
        .await;
    for (level, count) in [("info", 1), ("error", 2)] {
        assert_eq!(
            say(
                &first,
                &edge,
                "notifications/message",
                json!({"level": level, "data": 1})
            )
            .await
            .len(),
            count
        );
    }

    let (mut subscribed, mut other) = (first.listen(&edge).await, second.listen(&edge).await);
    first
        .with(Request::legacy(
            "resources/subscribe",
            json!({"uri": "file:///a"}),
        ))
        .send(&edge.url)
        .await;
    for uri in ["file:///ab", "file:///a/b"] {
        say(
            &first,
            &edge,
            "notifications/resources/updated",
            json!({"uri": uri}),
        )
        .await;
    }
    say(&first, &edge, "notifications/tools/list_changed", json!({})).await;
    assert_eq!(subscribed.next().await["params"]["uri"], "file:///a/b");
    assert_eq!(
        subscribed.next().await["method"],
        "notifications/tools/list_changed"
    );
    assert_eq!(
        other.next().await["method"],
        "notifications/tools/list_changed"
    );
}

#[tokio::test]
async fn a_session_with_a_modern_http_server_survives_our_restart() {
    let mock = Mock::start(Era::Modern).await;
    let client = Client::open(&mock.edge().start().await, None, initialize()).await;
    let got = client
        .call(&mock.edge().start().await, "echo", json!({}))
        .await;
    assert_eq!(
        got["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"],
        json!({"sampling": {}})
    );
}

#[tokio::test]
async fn a_child_that_lists_its_own_revisions_gets_one_of_them() {
    let edge = mock_stdio_server::with(&["--only-version", "2024-11-05"])
        .start()
        .await;
    let client = Client::open(&edge, None, initialize()).await;
    assert_eq!(
        seen(&client, &edge, "initialize").await[1]["protocolVersion"],
        "2024-11-05"
    );
}

#[tokio::test]
async fn a_pinned_child_is_not_probed_and_a_failing_one_is_not_ready() {
    let edge = mock_stdio_server::with(&["--discovery", "exit"])
        .config("upstream.protocol = 'Legacy'")
        .args(&["--admin-listen", "127.0.0.1:0"]);
    let edge = edge.start().await;
    assert!(
        mock_stdio_server::seen(&edge, "server/discover")
            .await
            .is_empty()
    );
    assert!(!edge.process.output().contains("the child ended"));
    assert_eq!(
        Request::bare("GET")
            .send(&edge.admin("/ready").await)
            .await
            .status,
        200
    );

    let failing = Edge::builder()
        .args(&["--admin-listen", "127.0.0.1:0"])
        .child(tokio::process::Command::new("false"))
        .start()
        .await;
    let ready = failing.admin("/ready").await;
    wait_until("it is not ready", async || {
        (Request::bare("GET").send(&ready).await.status == 503).then_some(())
    })
    .await;
}
