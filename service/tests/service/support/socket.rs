//! Listeners and clients on loopback.

use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use mcp_edge_service::{
    CancellationToken, Listener, McpService,
    layers::{CallerSource, Stack},
    listener::Limits,
};
use tokio::{
    net::TcpStream,
    task::{JoinHandle, JoinSet},
};
use tower::Layer;

use super::{Answer, Rpc, Stream, with_timeout};

pub(crate) struct Listening {
    pub(crate) address: SocketAddr,
    pub(crate) drain: CancellationToken,
    pub(crate) task: JoinHandle<()>,
}

/// Serves `service` behind the whole stack, until the test ends.
pub(crate) async fn listen(service: McpService, adjust: impl FnOnce(&mut Limits)) -> Listening {
    let (mut limits, drain) = (Limits::default(), CancellationToken::new());
    adjust(&mut limits);
    let listener = Listener::bind("127.0.0.1:0")
        .await
        .unwrap()
        .limits(limits)
        .drain_on(drain.clone());
    let stack = Stack::new(CallerSource::peer()).layer(service.drain_on(drain.clone()));
    Listening {
        address: listener.local_addr(),
        drain,
        task: tokio::spawn(listener.serve(stack)),
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Protocol {
    Http1,
    Http2,
}

impl Protocol {
    pub(crate) const BOTH: [Self; 2] = [Self::Http1, Self::Http2];
}

/// A client's connection. Dropping it closes the socket.
pub(crate) struct Connection {
    sender: Sender,
    driver: JoinSet<hyper::Result<()>>,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Connection {
    pub(crate) async fn new(address: SocketAddr, protocol: Protocol) -> Self {
        let io = TokioIo::new(TcpStream::connect(address).await.unwrap());
        let mut driver = JoinSet::new();
        let sender = match protocol {
            Protocol::Http1 => {
                let (sender, connection) = http1::handshake(io).await.unwrap();
                driver.spawn(connection);
                Sender::Http1(sender)
            }
            Protocol::Http2 => {
                let (sender, connection) =
                    http2::handshake(TokioExecutor::new(), io).await.unwrap();
                driver.spawn(connection);
                Sender::Http2(sender)
            }
        };
        Self { sender, driver }
    }

    pub(crate) async fn try_open(&mut self, rpc: &Rpc) -> hyper::Result<Stream> {
        match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(rpc.request()).await.map(Stream::new)
            }
            Sender::Http2(sender) => {
                let mut request = rpc.clone().without_header("host").request();
                *request.uri_mut() = "http://localhost/mcp".parse().unwrap();
                sender.send_request(request).await.map(Stream::new)
            }
        }
    }

    pub(crate) async fn open(&mut self, rpc: &Rpc) -> Stream {
        with_timeout(self.try_open(rpc)).await.unwrap()
    }

    pub(crate) async fn send(&mut self, rpc: &Rpc) -> Answer {
        self.open(rpc).await.finish().await
    }

    /// Waits for the server to close the connection, and tells whether it did so in good order.
    pub(crate) async fn closes_cleanly(&mut self) -> bool {
        with_timeout(self.driver.join_next())
            .await
            .unwrap()
            .unwrap()
            .is_ok()
    }
}
