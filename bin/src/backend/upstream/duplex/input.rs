//! The lines on their way to a child, and whether it still reads them.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

/// How long a child that runs no call may leave its input unread.
const STALLED_STDIN_TIMEOUT: Duration = Duration::from_secs(20);

/// Positions in a child's input, counted in bytes from its start.
#[derive(Default)]
pub(in crate::backend::upstream) struct InputWatch {
    /// What has been given to the writer, and what it has put in the pipe.
    queued: u64,
    pub(in crate::backend::upstream) written: u64,
    /// What the child had read at the last look, and since when it has been behind without reading.
    read: u64,
    behind_since: Option<Instant>,
    /// The requests that it may be working on, whether or not anyone still waits for them.
    unanswered: HashMap<u64, Sent>,
    /// The request that was queued last.
    last: Option<u64>,
    /// The end of the latest request that was answered, and of the latest notification from a client.
    answered_up_to: u64,
    notified_up_to: u64,
}

struct Sent {
    end: u64,
    /// From then on, it no longer excuses the child.
    expires: Instant,
    /// Such a request may never be answered. A child that answers a later one is not blocked by it.
    is_abandoned: bool,
}

impl InputWatch {
    /// Notes a line, which is a request if there is an id and the time for which it may keep the child busy.
    pub(super) fn queue(&mut self, size: usize, request: Option<(u64, Duration)>) {
        (self.queued, self.last) = (
            self.queued + size as u64,
            request.map(|(id, _)| id).or(self.last),
        );
        if let Some((id, limit)) = request {
            let expires = Instant::now() + limit.min(Duration::from_secs(u32::MAX.into()));
            self.unanswered.insert(
                id,
                Sent {
                    end: self.queued,
                    expires,
                    is_abandoned: false,
                },
            );
        }
    }

    /// Notes that the line just queued is a client's notification, which the child may reject without an id.
    pub(super) fn mark_as_clients(&mut self) {
        self.notified_up_to = self.queued;
    }

    pub(super) fn answered(&mut self, id: u64) {
        self.answered_up_to = self
            .answered_up_to
            .max(self.unanswered.remove(&id).map_or(0, |sent| sent.end));
    }

    pub(super) fn abandon(&mut self, id: u64) {
        self.unanswered
            .entry(id)
            .and_modify(|sent| sent.is_abandoned = true);
    }

    /// The request that a reply without an id must be for, if there is only one.
    pub(super) fn only_unanswered(&self) -> Option<u64> {
        let now = Instant::now();
        let mut others = self
            .unanswered
            .iter()
            .filter(|(id, sent)| Some(**id) != self.last && sent.expires > now);
        self.last.filter(|id| {
            self.notified_up_to <= self.answered_up_to
                && self.unanswered.contains_key(id)
                && others.next().is_none()
        })
    }

    /// Forgets the requests that nobody waits for, once the server can no longer be working on them.
    pub(in crate::backend::upstream) fn forget_abandoned(&mut self) {
        let now = Instant::now();
        self.unanswered.retain(|_, sent| {
            !sent.is_abandoned || (sent.end > self.answered_up_to && now < sent.expires)
        });
    }

    /// Whether the child has stopped reading, given that `unread` bytes are in the pipe.
    pub(in crate::backend::upstream) fn is_stuck(&mut self, unread: u64) -> bool {
        let (now, read) = (Instant::now(), self.written.saturating_sub(unread));
        self.forget_abandoned();
        let is_busy = self
            .unanswered
            .values()
            .any(|sent| sent.end <= read && now < sent.expires);
        if std::mem::replace(&mut self.read, read) != read || unread == 0 || is_busy {
            self.behind_since = None;
        }
        now - *self.behind_since.get_or_insert(now) >= STALLED_STDIN_TIMEOUT
    }
}
