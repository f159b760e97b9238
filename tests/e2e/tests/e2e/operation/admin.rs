//! Probes and metrics.

use mcp_edge_e2e::{Edge, Request, assert_contains_all, free_port, wait_until};
use serde_json::json;

use crate::calls::{echo, get, listen, silent_wait};

const ADMIN: [&str; 2] = ["--admin-listen", "127.0.0.1:0"];

/// A call is counted just after its reply has gone out.
async fn metrics_with(edge: &Edge, lines: &[&str]) -> String {
    let url = edge.admin("/metrics").await;
    let has_all = |text: &String| lines.iter().all(|line| text.contains(line));
    wait_until(&lines.join("\n"), async || {
        Some(get(&url).await.text).filter(has_all)
    })
    .await
}

#[tokio::test]
async fn probes_take_any_host_and_stay_off_the_public_listener() {
    let edge = Edge::start(&ADMIN).await;
    let probe = Request::bare("GET").header("host", "10.1.2.3:9090");
    for path in ["/health", "/ready", "/metrics"] {
        assert_eq!(
            probe.send(&edge.admin(path).await).await.status,
            200,
            "{path}"
        );
    }
    assert_eq!(echo().send(&edge.admin("/mcp").await).await.status, 404);
    assert_eq!(get(&edge.at("/metrics")).await.status, 404);
}

#[tokio::test]
async fn readiness_follows_the_upstream() {
    let address = format!("127.0.0.4:{}", free_port());
    let edge = Edge::builder()
        .args(&ADMIN)
        .args(&["--upstream", &format!("http://{address}/mcp")])
        .start()
        .await;
    let ready = edge.admin("/ready").await;
    let becomes = async |status| {
        wait_until("readiness", async || {
            (get(&ready).await.status == status).then_some(())
        })
        .await
    };
    assert_eq!(get(&ready).await.status, 503);

    let upstream = Edge::start(&["--listen", &address, "--allow-host", "127.0.0.4"]).await;
    becomes(200).await;
    drop(upstream);
    becomes(503).await;
    assert_eq!(get(&edge.admin("/health").await).await.status, 200);
}

#[tokio::test]
async fn calls_refusals_and_throttling_are_counted() {
    let edge = Edge::builder()
        .args(&ADMIN)
        .config("rate_limit.names.echo = '1/h'")
        .start()
        .await;
    for request in [
        echo(),
        echo(),
        Request::call("whoami", json!({})),
        echo().header("host", "a.example"),
    ] {
        request.send(&edge.url).await;
    }
    let _standing = listen().open(&edge.url).await;
    let lines = [
        r#"mcp_edge_calls_total{method="tools/call",name="echo",outcome="ok"} 1"#,
        r#"mcp_edge_calls_total{method="tools/call",name="echo",outcome="throttled"} 1"#,
        r#"mcp_edge_calls_total{method="tools/call",name="whoami",outcome="tool_error"} 1"#,
        r#"mcp_edge_throttled_total{method="tools/call",name="echo"} 1"#,
        r#"mcp_edge_refusals_total{layer="HostAllowlist"} 1"#,
        r#"mcp_edge_call_duration_seconds_count{method="tools/call"} 3"#,
        "mcp_edge_open_streams 1",
    ];
    metrics_with(&edge, &lines).await;
}

#[tokio::test]
async fn a_call_whose_client_leaves_before_any_reply_is_recorded() {
    let edge = Edge::builder()
        .args(&ADMIN)
        .args(&["--audit"])
        .start()
        .await;
    let call = silent_wait();
    tokio::select! {
        reply = call.send(&edge.url) => panic!("{reply:?}"),
        _ = metrics_with(&edge, &["mcp_edge_calls_in_flight 1"]) => {}
    }
    metrics_with(
        &edge,
        &[
            r#"name="countdown",outcome="cancelled"} 1"#,
            "mcp_edge_calls_in_flight 0",
        ],
    )
    .await;
    assert_contains_all(
        &edge.process.wait_for_line("countdown").await,
        &["cancelled"],
    );
}

#[tokio::test]
async fn only_names_that_the_server_listed_become_labels() {
    let upstream = Edge::start(&[]).await;
    let edge = Edge::builder()
        .args(&ADMIN)
        .args(&["--upstream", &upstream.url])
        .start()
        .await;
    let requests = [
        Request::modern("tools/list", json!({})),
        echo(),
        Request::call("made_up", json!({})),
        Request::modern("resources/read", json!({"uri": "x://made_up"})),
        Request::modern("made_up", json!({})),
    ];
    for request in requests {
        request.send(&edge.url).await;
    }
    let lines = [
        r#""tools/call",name="echo""#,
        r#""tools/call",name="other""#,
        r#"read",name="other""#,
        r#"method="other""#,
    ];
    assert!(!metrics_with(&edge, &lines).await.contains("made_up"));
}
