//! The life of one connection.

use std::{
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body::Body;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use mcp_edge_layers::Refusal;
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::oneshot, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tower::Service;

use super::{
    Settings,
    activity::{Activity, watch},
    adapter::Adapter,
    io::{Transport, WatchedIo},
    permits::{Permit, Semaphore},
};
use crate::call::BoxError;

/// The least that hyper accepts as the size of its buffer.
const MIN_HEADER_SIZE: usize = 8192;
/// A connection that is to close stays this long for a request that may already be on its way.
const CLOSE_GRACE_PERIOD: Duration = Duration::from_millis(500);
/// How long a connection may be silent before its peer is probed, and then before it is given up.
pub(super) const KEEP_ALIVE_IDLE_TIME: Duration = Duration::from_secs(30);
pub(super) const PROBE_TIMEOUT: Duration = Duration::from_secs(90);
/// What one stream of HTTP/2 may have waiting for its peer.
const SEND_BUFFER_SIZE: usize = 64 << 10;
const HTTP2_PREFACE: &[u8] = b"PRI *";

/// What all connections of a listener share.
pub(super) struct Connections {
    settings: Settings,
    pub(super) semaphore: Arc<Semaphore>,
    http1: http1::Builder,
    http2: http2::Builder<TokioExecutor>,
}

impl Connections {
    pub(super) fn new(settings: Settings) -> Self {
        let header_size = settings.limits.header_size.max(MIN_HEADER_SIZE);
        let (mut http1, mut http2) = (
            http1::Builder::new(),
            http2::Builder::new(TokioExecutor::new()),
        );
        http1.max_buf_size(header_size).max_header_size(header_size);
        http1
            .timer(TokioTimer::new())
            .header_read_timeout(settings.limits.header_timeout);
        http2.max_header_list_size(header_size.try_into().unwrap_or(u32::MAX));
        http2.max_send_buf_size(SEND_BUFFER_SIZE);
        http2
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEP_ALIVE_IDLE_TIME)
            .keep_alive_timeout(PROBE_TIMEOUT);
        Self {
            semaphore: Semaphore::new(&settings.limits, &settings.shortage).into(),
            settings,
            http1,
            http2,
        }
    }

    /// Serves the connection in a task of its own, so that a request wakes none of the timers here.
    pub(super) async fn serve<S, B>(
        self: Arc<Self>,
        stream: TcpStream,
        peer: SocketAddr,
        permit: Permit,
        service: Box<S>,
        end: CancellationToken,
    ) where
        S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let Some(transport) = Box::pin(end.run_until_cancelled(self.accept_tls(stream)))
            .await
            .flatten()
        else {
            return;
        };
        let (activity, refusal) = (Arc::new(Activity::default()), permit.refusal);
        activity.is_closing.store(refusal.is_some(), Relaxed);
        let io = WatchedIo::new(
            transport,
            Arc::clone(&activity),
            Arc::clone(&self.semaphore),
            peer.ip(),
        );
        let adapter = Adapter {
            service: service.into(),
            peer,
            activity: Arc::clone(&activity),
            refusal,
            semaphore: Arc::clone(&self.semaphore),
            was_used: false.into(),
        };
        let (close, closed) = oneshot::channel();
        let speaking = AbortOnDropHandle::new(tokio::spawn(
            Arc::clone(&self).serve_http(io, adapter, closed),
        ));

        let closing = self.settings.drain.child_token();
        let wind_down = async {
            if refusal.is_none() {
                closing.cancelled().await;
            }
            activity.is_closing.store(true, Relaxed);
            sleep(CLOSE_GRACE_PERIOD).await;
            drop(close);
            std::future::pending().await
        };
        tokio::select! {
            _ = speaking => {}
            () = watch(&activity, &self.settings.limits, || closing.cancel()) => {}
            () = wind_down => {}
            () = end.cancelled() => {}
        }
    }

    async fn serve_http<S, B>(
        self: Arc<Self>,
        mut io: WatchedIo,
        mut adapter: Adapter<S>,
        mut closed: oneshot::Receiver<()>,
    ) where
        S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        loop {
            let start = tokio::select! {
                biased;
                start = io.peek(HTTP2_PREFACE) => start,
                _ = &mut closed => None,
            };
            let Some(is_http2) = start else {
                return drop(io.shutdown().await);
            };
            if is_http2 {
                adapter.activity.is_http2.store(true, Relaxed);
                // Boxed, or every connection of HTTP/1.1 would carry the room for it.
                let mut connection =
                    Box::new(self.http2.serve_connection(TokioIo::new(io), adapter));
                return drop(
                    drive(
                        &mut *connection,
                        &mut closed,
                        http2::Connection::graceful_shutdown,
                    )
                    .await,
                );
            }
            let mut connection = self.http1.serve_connection(TokioIo::new(io), adapter);
            let outcome = drive(
                &mut connection,
                &mut closed,
                http1::Connection::graceful_shutdown,
            )
            .await;
            if !outcome.is_err_and(|error| error.is_timeout()) || closed.is_terminated() {
                return;
            }
            // hyper's header timeout also runs between requests, where the longer idle timeout counts.
            let unread;
            (io, adapter, unread) = {
                let parts = connection.into_parts();
                (
                    parts.io.into_inner(),
                    parts.service,
                    Bytes::copy_from_slice(parts.read_buf.trim_ascii_start()),
                )
            };
            if !adapter.was_used.swap(false, Relaxed) {
                _ = io.write_all(&request_timeout()).await;
                return drop(io.shutdown().await);
            }
            io.unread = unread;
        }
    }

    async fn accept_tls(&self, stream: TcpStream) -> Option<Box<dyn Transport>> {
        stream.set_nodelay(true).ok()?;
        #[cfg(feature = "tls")]
        if let Some(config) = &self.settings.tls {
            let handshake = tokio_rustls::TlsAcceptor::from(Arc::clone(config)).accept(stream);
            return Some(Box::new(
                tokio::time::timeout(self.settings.limits.header_timeout, handshake)
                    .await
                    .ok()?
                    .ok()?,
            ));
        }
        Some(Box::new(stream))
    }
}

/// Polls `connection` to its end, which it is asked to reach once `closed` resolves.
async fn drive<C: Future + Unpin>(
    connection: &mut C,
    closed: &mut oneshot::Receiver<()>,
    shut_down: fn(Pin<&mut C>),
) -> C::Output {
    tokio::select! {
        biased;
        outcome = &mut *connection => return outcome,
        _ = closed => shut_down(Pin::new(connection)),
    }
    connection.await
}

/// hyper sends nothing for a head that is overdue.
fn request_timeout() -> Vec<u8> {
    let (status, message) = (
        StatusCode::REQUEST_TIMEOUT,
        "The request's headers took too long. Send them without pausing.",
    );
    let body = Refusal::new(status, message)
        .answering(None)
        .into_response()
        .into_body();
    let head = format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), &body].concat()
}
