//! The end of the process.

use mcp_edge_e2e::{Edge, wait_until};
use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::calls::{echo, get, last_message, listen, streamed_wait};

#[tokio::test]
async fn calls_finish_and_listen_streams_end_properly() {
    let upstream = Edge::start(&[]).await;
    for (signal, flags) in [
        (Signal::TERM, &[][..]),
        (Signal::INT, &["--upstream", &upstream.url]),
    ] {
        let mut edge = Edge::start(flags).await;
        let standing = listen().open(&edge.url).await;
        let running = streamed_wait(1000).open(&edge.url).await;
        edge.process.signal(signal);

        let ending = last_message(standing).await;
        assert!(
            ending["id"] == 1 && ending["result"]["resultType"] == "complete",
            "{ending}"
        );
        assert_eq!(
            last_message(running).await["result"]["content"][0]["text"],
            "Counted 1 steps."
        );
        assert_eq!(edge.process.exit().await.code(), Some(0));
    }
}

#[tokio::test]
async fn during_the_delay_it_is_not_ready_but_serves_until_a_second_signal() {
    let mut edge = Edge::start(&["--admin-listen", "127.0.0.1:0", "--drain-delay", "1h"]).await;
    let ready = edge.admin("/ready").await;
    assert_eq!(get(&ready).await.status, 200);

    edge.process.terminate();
    edge.process.wait_for_line("draining").await;
    assert_eq!(get(&ready).await.status, 503);
    assert_eq!(get(&edge.admin("/health").await).await.status, 200);
    assert_eq!(echo().send(&edge.url).await.tool_text(), "hello");

    edge.process.terminate();
    assert_eq!(edge.process.exit().await.code(), Some(1));
}

#[tokio::test]
async fn the_listener_closes_while_a_call_still_runs() {
    let edge = Edge::builder()
        .config("drain = { delay = '100ms', grace = '1h' }")
        .start()
        .await;
    let _running = streamed_wait(60_000).open(&edge.url).await;
    edge.process.terminate();
    let refusal = wait_until("a closed port", async || {
        TcpStream::connect(edge.address()).await.err()
    })
    .await;
    assert!(matches!(
        refusal.kind(),
        std::io::ErrorKind::ConnectionRefused | std::io::ErrorKind::ConnectionReset
    ));
}

#[tokio::test]
async fn the_grace_period_bounds_the_wait() {
    let mut edge = Edge::builder()
        .config("drain.grace = '100ms'")
        .start()
        .await;
    let running = streamed_wait(60_000).open(&edge.url).await;
    edge.process.terminate();
    assert_eq!(edge.process.exit().await.code(), Some(0));
    assert!(running.text().await.is_err());
}
