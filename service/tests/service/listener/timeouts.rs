//! Peers that are slow or silent.

use serde_json::json;

use super::{BRIEF, hi, read_until_closed, write};
use crate::support::{
    Connection, Hold, Protocol, Signal, call, echo, flood, listen, server, serving, with_timeout,
};

#[tokio::test]
async fn a_slow_head_is_408_on_a_new_connection_and_on_a_used_one() {
    let address = listen(serving(echo()), |limits| limits.header_timeout = BRIEF)
        .await
        .address;
    for start in ["P", "POST /mcp HTTP/1.1\r\nhost: local"] {
        let reply = read_until_closed(write(address, start).await).await;
        assert!(
            reply.starts_with("HTTP/1.1 408") && reply.contains("-32600"),
            "{reply}"
        );
    }

    let mut socket = write(address, &hi().to_http1()).await;
    with_timeout(socket.readable()).await.unwrap();
    tokio::io::AsyncWriteExt::write_all(&mut socket, b"POST /mcp HT")
        .await
        .unwrap();
    let replies = read_until_closed(socket).await;
    assert!(
        replies.starts_with("HTTP/1.1 200") && replies.matches("HTTP/1.1 408").count() == 1,
        "{replies}"
    );
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let address = listen(serving(echo()), |limits| limits.idle_timeout = BRIEF)
        .await
        .address;
    for protocol in Protocol::BOTH {
        let mut connection = Connection::new(address, protocol).await;
        assert_eq!(connection.send(&hi()).await.text(), "hi");
        assert!(connection.closes_cleanly().await, "{protocol:?}");
    }
    assert_eq!(read_until_closed(write(address, "").await).await, "");
}

#[tokio::test]
async fn a_connection_that_waits_for_a_handler_is_not_idle() {
    for protocol in Protocol::BOTH {
        let hold = Hold::default();
        let address = listen(serving(hold.tool()), |limits| limits.idle_timeout = BRIEF)
            .await
            .address;
        let mut connection = Connection::new(address, protocol).await;
        let stream = connection
            .open(&call("hold", json!({})).with_progress())
            .await;
        // Two idle timeouts pass, on other connections.
        for _ in 0..2 {
            read_until_closed(write(address, "").await).await;
        }
        hold.release.raise();
        assert_eq!(stream.finish().await.text(), "released");
    }
}

#[tokio::test]
async fn a_reader_that_never_reads_is_cut_off_and_delays_nobody() {
    for protocol in Protocol::BOTH {
        let ended = Signal::default();
        let service = server().tool(flood(&ended)).tool(echo()).build().unwrap();
        let address = listen(service, |limits| limits.idle_timeout = BRIEF)
            .await
            .address;
        let mut connection = Connection::new(address, protocol).await;
        let _unread = connection
            .open(&call("flood", json!({})).with_progress())
            .await;
        assert_eq!(hi().post(address).await.text(), "hi");
        with_timeout(ended.wait()).await;
    }
}

#[tokio::test]
async fn an_http2_download_that_is_read_steadily_outlasts_the_idle_timeout() {
    const SIZE: usize = 24 << 20;
    let service = serving(mcp_edge_service::Tool::new("large", "", async || {
        "x".repeat(SIZE)
    }));
    let address = listen(service, |limits| {
        (limits.idle_timeout, limits.header_timeout) = (5 * BRIEF, BRIEF)
    })
    .await
    .address;
    let mut connection = Connection::new(address, Protocol::Http2).await;
    let mut body = connection.open(&call("large", json!({}))).await.body;
    let mut size = 0;
    while let Some(frame) = http_body_util::BodyExt::frame(&mut body).await {
        size += frame.unwrap().into_data().unwrap().len();
        // This sets the pace of the reader, and waits for nothing.
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    }
    assert!(size > SIZE);
}
