//! Running a call alone on its connection, so that the server's requests can only be its own.

use std::{sync::Arc, time::Duration};

use mcp_edge_service::Call;
use tokio::{
    select,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::sleep,
};

use super::{
    ClientRouter, Sharing,
    calls::{get_key, is_invocation},
    origin::Origin,
};

/// How long a call waits for the lock before the connection is replaced. Clients time out after a minute.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
/// An ordinary call takes one permit, and one that runs alone takes all.
const PERMIT_COUNT: u32 = u32::MAX >> 4;

pub(super) fn new_lock() -> Arc<Semaphore> {
    Semaphore::new(PERMIT_COUNT as usize).into()
}

/// The connection has been retired, and the call has not been sent.
pub(in crate::backend::upstream) struct Retired;

impl ClientRouter {
    /// Whether a call could be a candidate for a server's request beside another client's.
    pub(in crate::backend::upstream) fn needs_lock(
        &self,
        call: &Call,
        is_server_modern: bool,
    ) -> bool {
        let may_be_ambiguous = match self.sharing {
            Sharing::Client => call.session().is_none() && self.profile.takes_questions(),
            Sharing::Caller => call.session().is_some() || self.profile.takes_questions(),
            Sharing::Everyone => false,
        };
        may_be_ambiguous && !is_server_modern && is_invocation(call)
    }

    /// Whether a call may have to wait, for roots or for the lock. It must then [`acquire`](Self::acquire).
    pub(in crate::backend::upstream) fn may_delay(
        &self,
        call: &Call,
        is_server_modern: bool,
    ) -> bool {
        self.needs_lock(call, is_server_modern)
            || (!is_server_modern && self.profile.admits("roots/list"))
    }

    /// Waits until `call` may be sent to a legacy server: with no other call running, if `is_exclusive`.
    pub(in crate::backend::upstream) async fn acquire(
        &self,
        call: &Call,
        is_exclusive: bool,
    ) -> Result<Option<OwnedSemaphorePermit>, Retired> {
        let mut permit = None;
        if self.needs_lock(call, false) {
            let count = if is_exclusive { PERMIT_COUNT } else { 1 };
            permit = match Arc::clone(&self.lock).try_acquire_many_owned(count) {
                Ok(permit) => Some(permit),
                Err(_) => Some(Box::pin(self.wait_for_permits(count)).await?),
            };
            let own = Origin::from_running_call(get_key(call));
            if is_exclusive && self.calls.lock().get_abandoned_origin(u64::MAX).union(own) != own {
                self.retire();
            }
        }
        if self.retired.is_cancelled() {
            return Err(Retired);
        }
        self.mark_sent(call);
        Ok(permit)
    }

    async fn wait_for_permits(&self, count: u32) -> Result<OwnedSemaphorePermit, Retired> {
        select! {
            Ok(permit) = Arc::clone(&self.lock).acquire_many_owned(count) => return Ok(permit),
            () = self.retired.cancelled() => {}
            () = sleep(LOCK_TIMEOUT) => self.retire(),
        }
        Err(Retired)
    }

    /// Has new calls use a new connection. Those that are running finish on this one.
    pub(super) fn retire(&self) {
        if !self.retired.is_cancelled() {
            tracing::warn!(
                parent: &self.context.background.span,
                "replacing a child or session on which a call cannot run alone"
            );
            self.retired.cancel();
        }
    }

    /// Waits until the connection is retired and its last call has ended.
    pub(in crate::backend::upstream) async fn wait_until_drained(&self) {
        self.retired.cancelled().await;
        let changed = Arc::clone(&self.calls.lock().changed);
        loop {
            let change = changed.notified();
            if self.calls.lock().running.is_empty() {
                return;
            }
            change.await;
        }
    }
}
