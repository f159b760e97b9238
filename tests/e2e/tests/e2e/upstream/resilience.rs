//! No call hangs, every reply arrives, and the process cleans up after itself.

use std::convert::Infallible;

use axum::{body::Body, response::IntoResponse};
use futures_util::{StreamExt, stream};
use mcp_edge_e2e::{Edge, Request, assert_contains_all, free_port, wait_until};
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::support::{
    Era, Events,
    mock::{Answer, Mock},
    mock_stdio_server, tool_json,
};

#[tokio::test]
async fn a_child_gets_nothing_that_its_sdk_would_drop() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let task = json!({"_meta": {"io.modelcontextprotocol/related-task": 1}});
    for params in [
        json!(null),
        json!({"_meta": []}),
        json!({"_meta": null}),
        task,
    ] {
        let message =
            json!({"jsonrpc": "2.0", "id": 1, "method": "x/y", "params": params, "unknown": 1});
        let got = Request::post(message).send(&edge.url).await.json()["result"]["got"].take();
        assert_eq!(
            got,
            json!({"jsonrpc": "2.0", "id": got["id"], "method": "x/y", "params": {}})
        );
    }
}

#[tokio::test]
async fn a_child_that_stops_reading_is_replaced() {
    let edge = mock_stdio_server::of_era(Era::Modern).await;
    let pid = mock_stdio_server::state(&edge).await["pids"][0].take();
    mock_stdio_server::signal(&pid, Signal::STOP);
    assert_contains_all(
        &Request::call("echo", json!({}))
            .send(&edge.url)
            .await
            .tool_text(),
        &["stopped reading"],
    );
    assert_ne!(mock_stdio_server::state(&edge).await["pids"][0], pid);
}

#[tokio::test]
async fn a_forwarded_json_reply_that_stalls_is_cut_at_the_call_timeout() {
    let mock = Mock::start(Era::Modern).await;
    mock.script(|seen| {
        let start = stream::iter([Ok::<_, Infallible>(" ".repeat(2 << 20))]);
        let reply = (
            [("content-type", "application/json")],
            Body::from_stream(start.chain(stream::pending())),
        );
        if seen.is("tools/call") {
            Answer::With(reply.into_response())
        } else {
            Answer::Usual
        }
    });
    let edge = mock
        .edge()
        .config("limits.call_timeout = '2s'")
        .start()
        .await;
    let error = Request::call("echo", json!({}))
        .open(&edge.url)
        .await
        .text()
        .await
        .unwrap_err();
    assert!(!error.is_timeout(), "{error}");
}

#[tokio::test]
async fn an_unanswered_unsubscribe_holds_up_no_later_subscription() {
    let mock = Mock::start(Era::Legacy).await;
    mock.script(|seen| {
        if seen.is("resources/unsubscribe") {
            Answer::Silence
        } else {
            Answer::Usual
        }
    });
    let edge = mock.edge().start().await;
    let listen = |uri| {
        Request::modern(
            "subscriptions/listen",
            json!({"notifications": {"resourceSubscriptions": [uri]}}),
        )
    };
    drop(Events::open(listen("a:1"), &edge).await);
    mock.first("resources/unsubscribe").await;
    for uri in ["a:2", "a:1"] {
        let acknowledged = Events::open(listen(uri), &edge).await.next().await;
        assert_eq!(
            acknowledged["params"]["notifications"]["resourceSubscriptions"],
            json!([uri])
        );
    }
}

#[tokio::test]
async fn a_forwarded_stream_tells_proxies_not_to_buffer() {
    let mock = Mock::start(Era::Modern).await;
    let edge = mock.edge().start().await;
    let stream = Era::Modern
        .watched_call("hold", json!({}))
        .open(&edge.url)
        .await;
    assert_eq!(stream.headers()["x-accel-buffering"], "no");
}

#[tokio::test]
async fn an_early_refusal_arrives_even_if_its_body_is_lost() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let edge = Edge::start(&[
        "--upstream",
        &format!("http://{}/mcp", listener.local_addr().unwrap()),
    ])
    .await;
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            _ = socket.read(&mut [0; 9000]).await;
            _ = socket
                .write_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 99\r\n\r\ncut")
                .await;
        }
    });
    for _ in 0..20 {
        let reply = Request::call("echo", json!({"text": "x".repeat(6_000_000)}))
            .send(&edge.url)
            .await;
        assert_eq!((reply.status, reply.json()["id"].as_u64()), (413, Some(1)));
    }
}

#[tokio::test]
async fn an_outage_writes_few_lines_and_counts_the_rest() {
    let edge = Edge::start(&[
        "--rate-limit",
        "off",
        "--upstream",
        &format!("http://127.0.0.1:{}/mcp", free_port()),
    ])
    .await;
    let call = Request::call("echo", json!({}));
    wait_until("the report", async || {
        futures_util::future::join_all((0..30).map(|_| call.send(&edge.url))).await;
        edge.process
            .output()
            .contains("lines were dropped")
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_hangup_drains_even_if_it_comes_twice() {
    let mut edge = mock_stdio_server::of_era(Era::Modern).await;
    let pid = mock_stdio_server::state(&edge).await["pids"][0].take();
    let mut held = Events::open(Era::Modern.watched_call("hold", json!({})), &edge).await;
    edge.process.signal(Signal::HUP);
    edge.process.wait_for_line("draining").await;
    edge.process.signal(Signal::HUP);
    mock_stdio_server::kill(&pid);
    assert_eq!(held.response().await["id"], 1);
    assert!(edge.process.exit().await.success());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_child_leads_its_own_session_and_ends_if_we_are_killed() {
    let edge = mock_stdio_server::with(&["--stubborn"]).start().await;
    let pids = tool_json(&Request::call("state", json!({})).send(&edge.url).await)["pids"].take();
    let status = std::fs::read_to_string(format!("/proc/{}/stat", pids[0])).unwrap();
    let session_and_terminal: Vec<_> = status
        .rsplit(')')
        .next()
        .unwrap()
        .split_whitespace()
        .skip(3)
        .take(2)
        .collect();
    assert_eq!(session_and_terminal, [&pids[0].to_string(), "0"]);
    edge.process.signal(Signal::KILL);
    mock_stdio_server::ended(&pids[0]).await;
    mock_stdio_server::kill(&pids[1]);
}
