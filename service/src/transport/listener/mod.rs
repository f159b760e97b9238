//! A TCP listener for HTTP/1.1 and HTTP/2, with limits and a clean drain.

mod activity;
mod adapter;
mod connection;
mod io;
mod permits;

use std::{future::poll_fn, io::Result, net::SocketAddr, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream, ToSocketAddrs},
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;
use tower::Service;

pub use self::permits::Exemption;
use self::{
    connection::{Connections, KEEP_ALIVE_IDLE_TIME, PROBE_TIMEOUT},
    permits::MemoryPressure,
};
use crate::{CancellationToken, call::BoxError};

/// Serves a tower service, and gives each request a [`Peer`](mcp_edge_layers::Peer) extension.
///
/// ```no_run
/// # #[tokio::main] async fn main() -> mcp_edge_service::Result<()> {
/// use mcp_edge_service::{Listener, Server, layers::{CallerSource, Stack}};
/// use tower::Layer;
///
/// let service = Stack::new(CallerSource::peer()).layer(Server::new("empty", "1.0.0").build()?);
/// Listener::bind("127.0.0.1:8080").await?.serve(service).await;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    settings: Settings,
}

#[derive(Debug)]
struct Settings {
    limits: Limits,
    shortage: MemoryPressure,
    drain: CancellationToken,
    #[cfg(feature = "tls")]
    tls: Option<Arc<tokio_rustls::rustls::ServerConfig>>,
}

/// What a [`Listener`] lets its peers use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The size of a request's head: 64 KiB, and at least 8 KiB. Past it, 431.
    pub header_size: usize,
    /// The time for a TLS handshake, and for a request's head: 10 seconds, and up to twice that on a reused
    /// connection. Past it, 408.
    pub header_timeout: Duration,
    /// How long a connection may do nothing, or leave a reply unread: 2 minutes. Past it, it is closed.
    pub idle_timeout: Duration,
    /// Open connections: 20,000. Past it, 503. Each further stream of HTTP/2 counts as one.
    pub connections: usize,
    /// Open connections from one address: 2,000. Past it, 503.
    pub connections_per_address: usize,
    /// The addresses that speak for many clients, and have no limit of their own: loopback.
    pub exempt: Exemption,
    /// How long calls in flight may take once the drain has begun: 25 seconds.
    pub drain_grace: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            header_size: 64 << 10,
            header_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(120),
            connections: 20_000,
            connections_per_address: 2_000,
            exempt: Exemption::new(|address| address.is_loopback()),
            drain_grace: Duration::from_secs(25),
        }
    }
}

impl Listener {
    /// Listens on `address`.
    pub async fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        let address = tokio::net::lookup_host(address)
            .await?
            .next()
            .ok_or(std::io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()?
        } else {
            TcpSocket::new_v6()?
        };
        socket.set_reuseaddr(cfg!(unix))?;
        // Accepted connections inherit these, which find a peer that has vanished.
        let keepalive = TcpKeepalive::new()
            .with_time(KEEP_ALIVE_IDLE_TIME)
            .with_interval(PROBE_TIMEOUT / 9);
        SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        socket.bind(address)?;
        // The usual backlog is too short for the clients that all return after a restart.
        let socket = socket.listen(4096)?;
        let settings = Settings {
            limits: Limits::default(),
            shortage: MemoryPressure(Arc::new(|| false)),
            drain: CancellationToken::new(),
            #[cfg(feature = "tls")]
            tls: None,
        };
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            settings,
        })
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Sets the limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// While `is_short_of_memory` holds, an address with more than 16 connections gets 503 for a new one,
    /// and loses any on which it sends much.
    pub fn shed_when(
        mut self,
        is_short_of_memory: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        self.settings.shortage = MemoryPressure(Arc::new(is_short_of_memory));
        self
    }

    /// Speaks TLS. For HTTP/2, the configuration's ALPN protocols must include `h2`.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, config: Arc<tokio_rustls::rustls::ServerConfig>) -> Self {
        self.settings.tls = Some(config);
        self
    }

    /// Stops accepting once `drain` is cancelled, and lets the calls in flight finish.
    pub fn drain_on(mut self, drain: CancellationToken) -> Self {
        self.settings.drain = drain;
        self
    }

    /// Serves until the drain is over.
    pub async fn serve<S, B>(self, service: S)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let Self {
            socket, settings, ..
        } = self;
        // Keep-alive probes stop while data is unacknowledged, as a stream's comments would be.
        #[cfg(target_os = "linux")]
        drop(
            SockRef::from(&socket).set_tcp_user_timeout(Some(
                settings
                    .limits
                    .idle_timeout
                    .max(KEEP_ALIVE_IDLE_TIME + PROBE_TIMEOUT),
            )),
        );
        let (drain, grace) = (settings.drain.clone(), settings.limits.drain_grace);

        let connections = Arc::new(Connections::new(settings));
        let (tasks, out_of_time) = (TaskTracker::new(), CancellationToken::new());
        let _end_connections = out_of_time.drop_guard_ref();

        let spawn = {
            let (tasks, out_of_time) = (&tasks, &out_of_time);
            move |(stream, peer): (TcpStream, SocketAddr)| {
                if let Some(permit) = connections.semaphore.admit(peer.ip()) {
                    let (service, end) = (Box::new(service.clone()), out_of_time.child_token());
                    tasks.spawn(Arc::clone(&connections).serve(stream, peer, permit, service, end));
                }
            }
        };
        while let Some(accepted) = drain.run_until_cancelled(accept(&socket)).await {
            spawn(accepted);
        }
        // Those that the kernel has queued believe that they are connected.
        while let Poll::Ready(Ok(accepted)) =
            tokio::task::unconstrained(poll_fn(|cx| Poll::Ready(socket.poll_accept(cx)))).await
        {
            spawn(accepted);
        }
        drop(socket);

        tasks.close();
        if timeout(grace, tasks.wait()).await.is_err() {
            tracing::warn!(
                connections = tasks.len(),
                "the grace period is over; closing what is still open"
            );
        }
    }
}

async fn accept(socket: &TcpListener) -> (TcpStream, SocketAddr) {
    let mut has_warned = false;
    loop {
        match socket.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            // Most likely out of file descriptors, which only a closing connection can mend.
            Err(error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%error, "cannot accept connections for now");
                }
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
