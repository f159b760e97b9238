//! A bound on the bytes that all requests and replies hold together.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::request::Parts;

use super::{FairSemaphore, Holder, Permit};

/// Up to this size, a body that is at hand does not count.
pub const UNCOUNTED_SIZE: usize = 16 << 10;
/// Up to this size, a body may overdraw the budget.
pub const SMALL_SIZE: usize = 128 << 10;
/// This much of a reply of unknown size is read before it takes room for the largest size.
pub const START_SIZE: usize = 512 << 10;

/// How many bytes of bodies may be in memory at once. Clones share the budget.
///
/// A body counts as its bytes arrive, not as it declares them, and until the last handle to those
/// bytes is dropped. So that large uploads cannot lock small calls out, a body of up to 128 KiB may
/// overdraw the budget by a quarter, and one of up to 16 KiB does not count if it arrives in one piece.
#[derive(Clone)]
pub struct ByteBudget(Arc<Pools>);

#[derive(Clone)]
struct Pools {
    all: FairSemaphore,
    /// For bodies that do not fit but may overdraw. Nothing is counted here that was not admitted, so it cannot be overfilled.
    overdraft: FairSemaphore,
    /// A reply is admitted against other replies only. Otherwise it could wait for its own request's bytes.
    replies: FairSemaphore,
    /// For the start of replies of unknown size. Those wait for `replies` while they hold this, so it is apart.
    starts: FairSemaphore,
    holder_of: Arc<dyn Fn(&Parts) -> Holder + Send + Sync>,
}

impl ByteBudget {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Pools {
            all: FairSemaphore::new(limit),
            overdraft: FairSemaphore::new(limit / 4),
            replies: FairSemaphore::new(limit),
            starts: FairSemaphore::new((limit / 4).max(START_SIZE)),
            holder_of: Arc::new(|_| Holder::default()),
        }))
    }

    /// Keeps any one of `callers` to three quarters of what the others leave free.
    #[cfg(feature = "rate-limit")]
    pub fn shared_between(mut self, callers: crate::identity::CallerSource) -> Self {
        let holder_of = move |head: &Parts| {
            callers
                .identify(head)
                .as_ref()
                .map(Holder::from)
                .unwrap_or_default()
        };
        Arc::make_mut(&mut self.0).holder_of = Arc::new(holder_of);
        self
    }

    /// Counts bytes that exist already, even if they do not fit.
    pub fn track(&self, bytes: Bytes) -> Bytes {
        self.track_request(Holder::default(), bytes)
    }

    /// The same for a copy of a caller's request.
    #[doc(hidden)]
    pub fn track_request(&self, holder: Holder, bytes: Bytes) -> Bytes {
        if bytes.len() <= UNCOUNTED_SIZE {
            bytes
        } else {
            attach(self.0.all.take(holder, bytes.len()), bytes)
        }
    }

    /// The same for a reply.
    #[doc(hidden)]
    #[inline]
    pub fn track_reply(&self, holder: Holder, bytes: Bytes) -> Bytes {
        if bytes.len() <= UNCOUNTED_SIZE {
            return bytes;
        }
        attach(
            [&self.0.all, &self.0.replies].map(|pool| pool.take(holder, bytes.len())),
            bytes,
        )
    }

    /// Room for a reply that is on its way, if there is any. Past the limit, there is half as much
    /// again for those that `may_overdraw`, and a quarter for a caller's only reply.
    #[doc(hidden)]
    pub fn try_reserve_reply(
        &self,
        holder: Holder,
        size: usize,
        may_overdraw: bool,
    ) -> Option<Permit> {
        let limit = self.0.replies.limit();
        let overdraft = match may_overdraw {
            true => limit / 2,
            false if self.0.replies.held_by(holder) > 0 => 0,
            false => limit / 4,
        };
        // A reply that is larger than the budget may have all of it.
        self.0.replies.try_take(holder, size.min(limit), overdraft)
    }

    /// Waits for such room.
    #[doc(hidden)]
    pub async fn reserve_reply(&self, holder: Holder, size: usize) -> Permit {
        wait_until(|| self.try_reserve_reply(holder, size, size <= SMALL_SIZE)).await
    }

    /// Waits for room for the start of a reply of unknown size.
    #[doc(hidden)]
    pub async fn reserve_start(&self, holder: Holder) -> Permit {
        wait_until(|| self.0.starts.try_take(holder, START_SIZE, 0)).await
    }

    /// Tells budgets apart, so that one body is not charged to the same budget twice.
    pub(super) fn id(&self) -> usize {
        self.0.all.id()
    }

    /// Makes `permit` one for `size` bytes of this request's body, if they fit.
    pub(super) fn charge(&self, permit: &mut Option<Permit>, head: &Parts, size: usize) -> bool {
        let Pools {
            all,
            overdraft,
            holder_of,
            ..
        } = &*self.0;
        // Others' unread replies can overfill the budget, which must not keep out a caller who holds nothing.
        let may_overdraw = || {
            size <= SMALL_SIZE || (size <= all.limit() / 32 && all.held_by(holder_of(head)) == 0)
        };
        let mut charge_to = |pool: &FairSemaphore| match permit {
            Some(held) if held.is_of(pool) => held.try_resize(size, 0),
            _ => pool
                .try_take(holder_of(head), size, 0)
                .map(|new| *permit = Some(new))
                .is_some(),
        };
        charge_to(all) || (may_overdraw() && charge_to(overdraft))
    }
}

/// Polls, since waking every waiter at each release would cost the square of their number.
async fn wait_until(try_reserve: impl Fn() -> Option<Permit>) -> Permit {
    let mut pause = Duration::from_millis(2);
    loop {
        if let Some(permit) = try_reserve() {
            return permit;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

/// Keeps `permit` until the last handle to the bytes is dropped.
pub(super) fn attach(permit: impl Send + 'static, bytes: Bytes) -> Bytes {
    struct Counted<P>(Bytes, P);

    impl<P> AsRef<[u8]> for Counted<P> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    Bytes::from_owner(Counted(bytes, permit))
}

impl fmt::Debug for ByteBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByteBudget")
            .field("held", &self.0.all.held())
            .finish_non_exhaustive()
    }
}
