//! What a connection is doing, as flags that a watchdog reads now and then.
//!
//! This way the idle timeout costs a request no timer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{Limits, permits::Permit};

/// A smaller write on HTTP/2 is taken for pings and their like, which keep no connection from being idle.
const CONTROL_FRAMES_SIZE: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Activity {
    open_requests: AtomicUsize,
    /// Whether a request began, or bytes left, since the watchdog last looked.
    made_progress: AtomicBool,

    write_blocked: AtomicBool,
    /// HTTP/2 replies that wait for the peer's flow control, which blocks no write.
    held_replies: AtomicUsize,
    pub(super) is_http2: AtomicBool,
    pub(super) is_closing: AtomicBool,
}

/// Counts a request as open until it is dropped.
pub(super) struct OpenRequest {
    /// For a stream that counts as a connection.
    pub(super) permit: Option<Box<Permit>>,
    pub(super) activity: Arc<Activity>,
    is_held: bool,
}

impl Activity {
    pub(super) fn open_request(self: &Arc<Self>) -> OpenRequest {
        self.open_requests.fetch_add(1, Relaxed);

        self.made_progress.store(true, Relaxed);
        OpenRequest {
            permit: None,
            activity: Arc::clone(self),
            is_held: false,
        }
    }

    pub(super) fn open_requests(&self) -> usize {
        self.open_requests.load(Relaxed)
    }

    /// Notes a write of this size, or one that is blocked.
    pub(super) fn note_write(&self, written: Option<usize>) {
        self.write_blocked.store(written.is_none(), Relaxed);
        if written.is_some_and(|size| size > CONTROL_FRAMES_SIZE || !self.is_http2.load(Relaxed)) {
            self.made_progress.store(true, Relaxed);
        }
    }
}

impl OpenRequest {
    /// Notes whether the reply now waits for its reader, and not for its handler.
    pub(super) fn note_held(&mut self, is_held: bool) {
        if self.activity.is_http2.load(Relaxed)
            && std::mem::replace(&mut self.is_held, is_held) != is_held
        {
            if is_held {
                self.activity.held_replies.fetch_add(1, Relaxed);
                self.activity.made_progress.store(true, Relaxed);
            } else {
                self.activity.held_replies.fetch_sub(1, Relaxed);
            }
        }
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.note_held(false);
        self.activity.open_requests.fetch_sub(1, Relaxed);
        self.activity.made_progress.store(true, Relaxed);
    }
}

/// Calls `close` once the connection has been idle for too long. Returns if it leaves a reply unread
/// for as long, or does not close.
pub(super) async fn watch(activity: &Activity, limits: &Limits, close: impl Fn()) {
    let period = (limits.idle_timeout / 16).max(Duration::from_millis(10));
    let mut quiet_for = Duration::ZERO;
    loop {
        tokio::time::sleep(period).await;
        quiet_for = if activity.made_progress.swap(false, Relaxed) {
            Duration::ZERO
        } else {
            quiet_for + period
        };
        let Some(overdue) = quiet_for.checked_sub(limits.idle_timeout) else {
            continue;
        };
        let is_unused = activity.open_requests.load(Relaxed) == 0;
        let is_unread =
            activity.write_blocked.load(Relaxed) || activity.held_replies.load(Relaxed) > 0;
        if is_unread || (is_unused && overdue > limits.header_timeout) {
            return;
        } else if is_unused {
            close();
        }
    }
}
