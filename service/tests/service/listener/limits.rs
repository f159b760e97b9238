//! Sizes, and numbers of connections.

use mcp_edge_service::listener::{Exemption, Limits};
use tokio::io::AsyncWriteExt;

use super::{hi, read_until_closed, write};
use crate::support::{Connection, Protocol, echo, listen, serving, with_timeout};

#[tokio::test]
async fn a_head_that_is_too_large_is_431() {
    let address = listen(serving(echo()), |limits| limits.header_size = 8 << 10)
        .await
        .address;
    let padded = |size| hi().header("x-padding", &"x".repeat(size));
    for protocol in Protocol::BOTH {
        assert_eq!(
            Connection::new(address, protocol)
                .await
                .send(&padded(6 << 10))
                .await
                .text(),
            "hi"
        );
        assert_eq!(
            Connection::new(address, protocol)
                .await
                .open(&padded(12 << 10))
                .await
                .status,
            431,
            "{protocol:?}"
        );
    }
    let address = listen(serving(echo()), |_| ()).await.address;
    assert_eq!(padded(100_000).post(address).await.status, 431);
}

#[tokio::test]
async fn a_413_reaches_a_client_that_reads_only_after_its_upload() {
    const SIZE: usize = 32 << 20;
    let address = listen(serving(echo()), |_| ()).await.address;
    let head = format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {SIZE}\r\n\r\n"
    );
    let mut socket = write(address, &head).await;
    with_timeout(socket.write_all(&vec![b' '; SIZE]))
        .await
        .unwrap();
    let reply = read_until_closed(socket).await;
    assert!(
        reply.starts_with("HTTP/1.1 413") && reply.contains("-32600"),
        "{reply}"
    );
}

async fn assert_one_connection_at_a_time(adjust: fn(&mut Limits), cause: &str) {
    let address = listen(serving(echo()), adjust).await.address;
    let mut first = Connection::new(address, Protocol::Http1).await;
    assert_eq!(first.send(&hi()).await.text(), "hi");
    for protocol in Protocol::BOTH {
        let mut second = Connection::new(address, protocol).await;
        let refused = second.send(&hi()).await;
        refused.assert_error(503, -32603, cause);
        assert_eq!(refused.headers["retry-after"], "1");
        assert!(second.closes_cleanly().await);
    }
    assert_eq!(first.send(&hi()).await.text(), "hi");

    drop(first);
    with_timeout(async { while hi().post(address).await.status != 200 {} }).await;
}

#[tokio::test]
async fn connections_past_the_limit_get_503_until_one_closes() {
    assert_one_connection_at_a_time(|limits| limits.connections = 1, "The server has too many")
        .await;
}

#[tokio::test]
async fn each_address_has_a_limit_of_its_own() {
    let adjust = |limits: &mut Limits| {
        (limits.connections_per_address, limits.exempt) = (1, Exemption::new(|_| false))
    };
    assert_one_connection_at_a_time(adjust, "Your address has too many").await;
}

#[tokio::test]
async fn loopback_is_exempt_by_default() {
    let address = listen(serving(echo()), |limits| limits.connections_per_address = 1)
        .await
        .address;
    let _first = Connection::new(address, Protocol::Http1).await;
    assert_eq!(hi().post(address).await.text(), "hi");
}

#[tokio::test]
async fn an_address_with_many_connections_yields_while_memory_is_short() {
    let is_short = mcp_edge_service::CancellationToken::new();
    let (listener, watched) = (
        mcp_edge_service::Listener::bind("127.0.0.1:0")
            .await
            .unwrap(),
        is_short.clone(),
    );
    let address = listener.local_addr();
    tokio::spawn(
        listener
            .shed_when(move || watched.is_cancelled())
            .serve(serving(echo())),
    );
    let mut open = Vec::new();
    for _ in 0..20 {
        let mut connection = Connection::new(address, Protocol::Http1).await;
        assert_eq!(connection.send(&hi()).await.text(), "hi");
        open.push(connection);
    }
    let mut uploading = write(address, &hi().to_http1()).await;
    assert_ne!(
        tokio::io::AsyncReadExt::read(&mut uploading, &mut [0; 4096])
            .await
            .unwrap(),
        0
    );
    is_short.cancel();

    hi().post(address)
        .await
        .assert_error(503, -32603, "short of memory");
    assert_eq!(open[0].send(&hi()).await.text(), "hi");
    _ = uploading
        .write_all(
            hi().header("x-padding", &"x".repeat(50_000))
                .to_http1()
                .as_bytes(),
        )
        .await;
    assert_eq!(
        tokio::io::AsyncReadExt::read(&mut uploading, &mut [0; 16])
            .await
            .unwrap_or(0),
        0
    );
}
