//! A connection's bytes, on their way to and from hyper.

use std::{
    io::{ErrorKind, IoSlice, Result},
    mem,
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep, timeout},
};

use super::{activity::Activity, permits::Semaphore};

/// A closing connection is read until it has been silent for the first of these, or at most the second.
const LINGER_IDLE_TIMEOUT: Duration = Duration::from_millis(500);
const LINGER_TIMEOUT: Duration = Duration::from_secs(10);

const COALESCE_SIZE: usize = 4096;
/// Memory is looked at each time that a peer has sent this much, which may have made a buffer grow.
const GROWTH_SIZE: usize = 8 << 10;

pub(super) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// Tells [`Activity`] of each write, and closes without a reset.
pub(super) struct WatchedIo {
    transport: Box<dyn Transport>,
    /// Bytes that were read while hyper did not have the connection.
    pub(super) unread: Bytes,
    activity: Arc<Activity>,
    semaphore: Arc<Semaphore>,
    peer: IpAddr,
    /// What has been read since the last write, or the last look at memory.
    received: usize,
    linger: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl WatchedIo {
    pub(super) fn new(
        transport: Box<dyn Transport>,
        activity: Arc<Activity>,
        semaphore: Arc<Semaphore>,
        peer: IpAddr,
    ) -> Self {
        Self {
            transport,
            unread: Bytes::new(),
            activity,
            semaphore,
            peer,
            received: 0,
            linger: None,
        }
    }

    /// Whether the next bytes are `start`. `None` is the end of the connection.
    pub(super) async fn peek(&mut self, start: &[u8]) -> Option<bool> {
        while self.unread.len() < start.len() && start.starts_with(&self.unread) {
            let mut first = [0; 16];
            // A peer that stalls within these bytes is left to the header timeout of HTTP/1.1.
            let patience = if self.unread.is_empty() {
                Duration::MAX
            } else {
                LINGER_IDLE_TIMEOUT
            };
            let Ok(read) = timeout(patience, self.transport.read(&mut first)).await else {
                break;
            };
            let count = read.ok().filter(|&count| count > 0)?;
            self.unread = [&self.unread, &first[..count]].concat().into();
        }
        Some(self.unread.starts_with(start))
    }

    fn noting(&mut self, written: Poll<Result<usize>>) -> Poll<Result<usize>> {
        self.received = 0;
        self.activity
            .note_write(if let Poll::Ready(Ok(size)) = written {
                Some(size)
            } else {
                None
            });
        written
    }
}

impl AsyncRead for WatchedIo {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        if self.unread.is_empty() {
            let before = buffer.filled().len();
            ready!(Pin::new(&mut self.transport).poll_read(cx, buffer))?;
            self.received += buffer.filled().len() - before;
            if self.received >= GROWTH_SIZE
                && mem::take(&mut self.received) > 0
                && self.semaphore.must_yield(self.peer)
            {
                tracing::warn!(peer = %self.peer, "memory is short; closed a connection of an address that has many");
                buffer.set_filled(before);
                return Poll::Ready(Err(ErrorKind::OutOfMemory.into()));
            }
            return Poll::Ready(Ok(()));
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(count));
        // With only these bytes, hyper would double its buffer for the rest. An error comes again.
        if self.unread.is_empty() {
            self.unread = Bytes::new();
            _ = Pin::new(&mut self.transport).poll_read(cx, buffer);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WatchedIo {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize>> {
        let written = Pin::new(&mut self.transport).poll_write(cx, bytes);
        self.noting(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        // A socket takes one buffer for less than it takes several, by more than a small copy costs.
        let size = slices.iter().map(|slice| slice.len()).sum();
        if size <= COALESCE_SIZE {
            let mut gathered = Vec::with_capacity(size);
            slices
                .iter()
                .for_each(|slice| gathered.extend_from_slice(slice));
            return self.poll_write(cx, &gathered);
        }
        let written = Pin::new(&mut self.transport).poll_write_vectored(cx, slices);
        self.noting(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.transport.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    /// Closing with unread bytes sends a reset, which would destroy a refusal that a client in the
    /// middle of its upload has not read yet. So the rest is read and dropped, for a while.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self {
            transport, linger, ..
        } = self.get_mut();
        if linger.is_none() {
            ready!(Pin::new(&mut *transport).poll_shutdown(cx))?;
        }
        let (limit, silence) = linger.get_or_insert_with(|| {
            (
                Instant::now() + LINGER_TIMEOUT,
                Box::pin(sleep(LINGER_IDLE_TIMEOUT)),
            )
        });
        let mut discarded = [mem::MaybeUninit::uninit(); 16 << 10];
        loop {
            let mut buffer = ReadBuf::uninit(&mut discarded);
            match Pin::new(&mut *transport).poll_read(cx, &mut buffer) {
                Poll::Pending => return silence.as_mut().poll(cx).map(Ok),
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() && Instant::now() < *limit => {
                    silence.as_mut().reset(Instant::now() + LINGER_IDLE_TIMEOUT);
                }
                Poll::Ready(_) => return Poll::Ready(Ok(())),
            }
        }
    }
}
