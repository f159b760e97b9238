//! The notifications that a handler has sent and its transport has not yet taken.
//!
//! This is not a channel, so that a plain reply allocates nothing and frames sent together go out in one write.

use std::{fmt, mem, task::Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::filter::FrameFilter;

/// Senders wait while this many bytes are unread, which bounds the memory used for a slow reader.
const HIGH_WATER: usize = 32 << 10;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    filters: Vec<FrameFilter>,
    frames: Vec<String>,
    size: usize,
    reader: Option<Waker>,
    end: Option<End>,
    /// The handler was dropped, though the call may yet be answered in its place.
    is_abandoned: bool,
    progress: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Answered,
    Cancelled,
}

impl State {
    fn is_cancelled(&self) -> bool {
        self.is_abandoned || self.end == Some(End::Cancelled)
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State")
            .field("size", &self.size)
            .field("end", &self.end)
            .finish_non_exhaustive()
    }
}

impl Outbox {
    pub(super) fn add_filter(&self, filter: FrameFilter) {
        self.state.lock().filters.push(filter);
    }

    pub(crate) async fn send(&self, frame: String) {
        let filters = self.state.lock().filters.clone();
        let mut frame = filters
            .iter()
            .fold(frame, |frame, filter| filter(&frame).unwrap_or(frame));
        self.wait_until(|state| {
            if state.end.is_some() {
                return true;
            }
            if state.size >= HIGH_WATER {
                return false;
            }
            state.size += frame.len();
            state.frames.push(mem::take(&mut frame));
            if let Some(reader) = state.reader.take() {
                reader.wake();
            }
            true
        })
        .await;
    }

    /// Takes the waiting frames. `reader` is woken by the next one.
    pub(crate) fn take(&self, reader: &Waker) -> Vec<String> {
        let mut state = self.state.lock();
        state.reader = Some(reader.clone());
        if mem::take(&mut state.size) >= HIGH_WATER {
            self.changed.notify_waiters();
        }
        mem::take(&mut state.frames)
    }

    /// Takes the waiting frames, and drops any later ones.
    pub(crate) fn close(&self, end: End) -> Vec<String> {
        let mut state = self.state.lock();
        if *state.end.get_or_insert(end) == End::Cancelled || state.size >= HIGH_WATER {
            self.changed.notify_waiters();
        }
        mem::take(&mut state.frames)
    }

    pub(crate) fn abandon(&self) {
        self.state.lock().is_abandoned = true;
        self.changed.notify_waiters();
    }

    /// A layer may try again after it has dropped the handler.
    pub(crate) fn begin_attempt(&self) {
        self.state.lock().is_abandoned = false;
    }

    /// Notes an amount of progress, and tells whether it is more than any before.
    pub(crate) fn advance(&self, progress: f64) -> bool {
        let most = &mut self.state.lock().progress;
        let is_more = most.is_none_or(|most| progress > most);
        *most = if is_more { Some(progress) } else { *most };
        is_more
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.state.lock().is_cancelled()
    }

    pub(crate) async fn cancelled(&self) {
        self.wait_until(|state| state.is_cancelled()).await;
    }

    async fn wait_until(&self, mut is_done: impl FnMut(&mut State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if is_done(&mut self.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}
