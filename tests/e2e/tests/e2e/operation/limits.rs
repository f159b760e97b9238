//! Past a limit the answer is clear, and the room comes back.

use futures_util::future::join_all;
use mcp_edge_e2e::{
    Edge, PATIENCE, Process, Reply, Request, assert_contains_all, binary, wait_until,
};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::Command,
    time::timeout,
};

use crate::calls::{echo, last_message, listen, silent_wait, streamed_wait};

async fn limited(limits: &str) -> Edge {
    Edge::builder()
        .config(&format!("[limits]\n{limits}"))
        .start()
        .await
}

async fn comes_to(status: u16, request: &Request, url: &str) -> Reply {
    wait_until("the status", async || {
        Some(request.send(url).await).filter(|reply| reply.status == status)
    })
    .await
}

async fn send_raw(edge: &Edge, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(edge.address()).await.unwrap();
    // A refusal may close the connection before all is written.
    let _ = stream.write_all(text.as_bytes()).await;
    stream
}

/// Declares a body of `declared` bytes, and sends only `sent`.
async fn upload(edge: &Edge, declared: usize, sent: usize) -> TcpStream {
    let head = "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json";
    send_raw(
        edge,
        &format!(
            "{head}\r\nContent-Length: {declared}\r\n\r\n{}",
            " ".repeat(sent)
        ),
    )
    .await
}

async fn status_line(stream: TcpStream) -> String {
    timeout(PATIENCE, BufReader::new(stream).lines().next_line())
        .await
        .unwrap()
        .unwrap()
        .unwrap_or_default()
}

#[tokio::test]
async fn the_size_and_time_of_a_body() {
    let edge = limited("body_size = '1KiB'\nbody_timeout = '200ms'").await;
    assert_contains_all(&status_line(upload(&edge, 1025, 0).await).await, &["413"]);
    assert_contains_all(&status_line(upload(&edge, 1024, 10).await).await, &["408"]);
}

#[tokio::test]
async fn the_listener_gets_its_settings() {
    let edge = limited("header_size = '8KiB'").await;
    assert_eq!(
        echo()
            .header("x-padding", &"a".repeat(9000))
            .send(&edge.url)
            .await
            .status,
        431
    );

    let edge = limited("header_timeout = '200ms'").await;
    assert_contains_all(
        &status_line(send_raw(&edge, "POST /mcp HTTP/1.1\r\n").await).await,
        &["408"],
    );

    for limit in ["connections = 1", "connections_per_address = 1"] {
        let edge = limited(limit).await;
        let _held = listen().open(&edge.url).await;
        assert_eq!(echo().send(&edge.url).await.status, 503, "{limit}");
    }
}

#[tokio::test]
async fn calls_in_flight_and_streams_are_counted_apart() {
    let edge = limited("calls = 1\nstreams = 1").await;
    let mut kept = Vec::new();
    for request in [streamed_wait(60_000), listen()] {
        let held = request.open(&edge.url).await;
        assert_eq!(held.status(), 200);
        let refused = request.send(&edge.url).await;
        assert_eq!((refused.status, refused.header("retry-after")), (503, "1"));
        assert_eq!(refused.json()["id"], 1);

        drop(held);
        let has_capacity = async || {
            Some(request.open(&edge.url).await).filter(|response| response.status() == 200)
        };
        kept.push(wait_until("the place is free again", has_capacity).await);
    }
}

#[tokio::test]
async fn a_call_that_takes_too_long_is_ended_and_a_listen_stream_is_not() {
    let mut edge = limited("call_timeout = '200ms'").await;
    let standing = listen().open(&edge.url).await;
    for request in [silent_wait(), streamed_wait(60_000)] {
        let reply = request.send(&edge.url).await;
        assert_eq!(reply.json()["id"], 1);
        assert_eq!(reply.json()["result"]["isError"], true, "{reply:?}");
        assert_contains_all(&reply.tool_text(), &["longer than the limit of 200ms"]);
    }
    edge.process.terminate();
    assert_eq!(
        last_message(standing).await["result"]["resultType"],
        "complete"
    );
    edge.process.exit().await;
}

#[tokio::test]
async fn large_bodies_share_a_budget_that_small_calls_do_not_need() {
    let edge = limited("body_size = '1MiB'\nbuffered_bytes = '1MiB'\nbody_timeout = '5m'").await;
    let large = Request::call("echo", json!({"text": "a".repeat(140_000)}));
    // Whichever of the two comes second is refused, so the upload may have to start again.
    let (stalled, refused) = wait_until("a refusal", async || {
        let stalled = upload(&edge, 1 << 20, 1_000_000).await;
        Some((stalled, large.send(&edge.url).await)).filter(|(_, reply)| reply.status == 503)
    })
    .await;
    assert_eq!(refused.header("retry-after"), "1");
    assert_eq!(echo().send(&edge.url).await.status, 200);

    drop(stalled);
    assert_eq!(
        comes_to(200, &large, &edge.url).await.tool_text().len(),
        140_000
    );
}

#[tokio::test]
async fn it_outlasts_running_out_of_file_descriptors() {
    let script = r#"ulimit -n 32 && exec "$0" --listen 127.0.0.1:0 --workers 1"#;
    let process = Process::spawn(
        Command::new("sh")
            .args(["-c", script])
            .arg(binary().as_std().get_program()),
    );
    let url = process
        .wait_for_line("mcp-edge serves")
        .await
        .replace("mcp-edge serves ", "");
    let address = url.split('/').nth(2).unwrap();

    let crowd = join_all((0..40).map(|_| TcpStream::connect(address))).await;
    process.wait_for_line("cannot accept connections").await;
    drop(crowd);
    assert_eq!(echo().send(&url).await.tool_text(), "hello");
    assert!(process.output().matches("cannot accept").count() < 40);
}

#[tokio::test]
async fn one_caller_leaves_calls_and_streams_for_another() {
    let edge = limited("calls = 8\nstreams = 8").await;
    for request in [streamed_wait(60_000), listen()] {
        let mut held = Vec::new();
        for _ in 0..8 {
            held.push(request.open(&edge.url).await);
        }
        assert_eq!(held.iter().filter(|reply| reply.status() == 200).count(), 6);
        assert_eq!(request.from_host(2).open(&edge.url).await.status(), 200);
    }
}

#[tokio::test]
async fn a_long_id_is_refused_and_not_repeated() {
    let edge = limited("").await;
    let long = "a".repeat(100_000);
    let messages = [
        json!({"jsonrpc": "2.0", "id": long, "method": "ping"}),
        json!({"jsonrpc": "2.0", "id": 1, "method": long}),
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": long}}),
        json!({"jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": {"uri": long}}),
    ];
    for (host, message) in (1..).zip(messages) {
        let reply = Request::post(message).from_host(host).send(&edge.url).await;
        assert!(
            reply.status == 400 && reply.text.len() < 200 && reply.text.contains("longer than"),
            "{reply:?}"
        );
    }
}

#[tokio::test]
async fn refusals_cost_their_sender_a_budget_that_small_good_calls_do_not_need() {
    let edge = limited("").await;
    let malformed = Request::post("x".repeat(2_000_000));
    assert_eq!(malformed.send(&edge.url).await.status, 400);
    assert_contains_all(
        &comes_to(429, &malformed, &edge.url).await.text,
        &["malformed"],
    );
    assert_eq!(echo().send(&edge.url).await.tool_text(), "hello");
    assert_eq!(malformed.from_host(2).send(&edge.url).await.status, 400);
}
