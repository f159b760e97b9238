//! One connection for each owner: opened once for all who wait, capped in number, and closed when idle.

#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures_util::future::{BoxFuture, FutureExt, OptionFuture, Shared};
use mcp_edge_layers::{Caller, Principal, Quota, Revocation, rate_limit::KeyedLimiter};
use mcp_edge_service::{Call, CancellationToken, Error};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::{
    Context,
    audience::Sharing,
    build_bad_gateway_error,
    connection::{Connection, Transport},
    owner::{IsolationKey, describe_caller, get_caller},
};
use crate::background::Background;

type Opened<T> = Result<Arc<Connection<T>>, Error>;

const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
/// A connection that was used this recently may be about to get its client's first call.
const RECENT_USE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub(super) struct PoolSettings {
    pub(super) capacity: usize,
    /// The name of the setting for `capacity`.
    pub(super) capacity_setting: &'static str,
    pub(super) idle_timeout: Duration,
    /// How often one caller may take a new slot.
    pub(super) starts: Quota,
    /// The longest wait between two attempts to open a connection that keeps failing.
    pub(super) max_backoff: Duration,
}

pub(super) struct Pool<T> {
    settings: PoolSettings,
    background: Background,
    slots: Mutex<HashMap<IsolationKey, Slot<T>>>,
    starts: KeyedLimiter,
    restarts: Counter,
    evictions: Counter,
}

/// Who asks for a connection.
pub(super) struct Claim<'a> {
    pub(super) owner: IsolationKey,
    /// Whose share of the pool it counts against. One caller can make up any number of owners.
    pub(super) caller: &'a Caller<'static>,
    /// The id of that caller, if it is a principal.
    pub(super) principal_id: Option<&'a str>,
    /// Closes the connection.
    pub(super) revocation: Option<&'a Revocation>,
    /// The end of the session that alone uses the connection, which closes it too.
    pub(super) session_end: Option<&'a CancellationToken>,
    /// Whether it is for a session's standing stream, which evicts nothing. Streams would evict each other for ever.
    pub(super) is_notification_stream: bool,
}

struct Slot<T> {
    caller: Caller<'static>,
    /// The caller, as the log names it.
    caller_name: String,
    /// The connection or the failure, and the time at which it came about.
    opening: Shared<BoxFuture<'static, (Opened<T>, Instant)>>,
    /// Each call that waits for `opening` holds a clone.
    waiters: Arc<()>,
    backoff: Duration,
    last_used: Instant,
}

impl<'a> Claim<'a> {
    /// For the caller of `call`. The removal of its principal closes the connection unless everyone shares it.
    pub(super) fn new(
        owner: IsolationKey,
        call: &'a Call,
        sharing: Sharing,
        context: &Context,
    ) -> Self {
        Self {
            owner,
            caller: get_caller(call),
            principal_id: call.principal().map(Principal::id),
            revocation: call
                .principal()
                .filter(|_| sharing != Sharing::Everyone)
                .and_then(Principal::removal),
            session_end: call
                .session()
                .filter(|_| sharing == Sharing::Client)
                .map(|session| session.closed()),
            is_notification_stream: context.is_notification_stream(call),
        }
    }

    /// The connection that all share, which takes no room and is never idle.
    pub(super) const SHARED: Self = Self {
        owner: IsolationKey::EVERYONE,
        caller: &Caller::Everyone,
        principal_id: None,
        revocation: None,
        session_end: None,
        is_notification_stream: false,
    };

    fn describe_caller(&self) -> String {
        describe_caller(self.caller, self.principal_id)
    }
}

impl<T: Transport> Pool<T> {
    pub(super) fn new(
        settings: PoolSettings,
        Context {
            background, gauges, ..
        }: &Context,
    ) -> Arc<Self> {
        let pool = Arc::new(Self {
            settings,
            background: background.clone(),
            slots: Mutex::default(),
            restarts: gauges.restarts.clone(),
            evictions: gauges.evictions.clone(),
            starts: KeyedLimiter::new(settings.starts),
        });
        background.spawn_cleanup(Arc::clone(&pool).close_idle());
        pool
    }

    pub(super) async fn get<F>(
        self: &Arc<Self>,
        claim: Claim<'_>,
        open: impl FnOnce() -> F,
    ) -> Opened<T>
    where
        F: Future<Output = Opened<T>> + Send + 'static,
    {
        let (opening, _waiter) = {
            let (now, mut slots) = (Instant::now(), self.slots.lock());
            if self.background.stopping.is_cancelled() {
                return Err(build_bad_gateway_error("was stopped"));
            }
            if let Some(slot) = slots.get_mut(&claim.owner) {
                slot.last_used = now;
                match slot.connection() {
                    Some(open) if !open.audience.retired.is_cancelled() => {
                        return Ok(Arc::clone(open));
                    }
                    // It counts against the capacity until its calls have ended, under a key that no call has.
                    Some(retired) => {
                        let key = get_retired_key(&claim.owner, retired);
                        if let Some(slot) = slots.remove(&claim.owner) {
                            slots.insert(key, slot);
                        }
                    }
                    None => {}
                }
            }
            let attempt = match slots.get(&claim.owner) {
                Some(slot) => match slot.opening.peek() {
                    None => None,
                    Some((Ok(open), _)) if !open.transport.closed().is_cancelled() => {
                        return Ok(Arc::clone(open));
                    }
                    Some((Err(error), since)) if now < *since + slot.backoff => {
                        return Err(error.clone());
                    }
                    Some((_, since)) => {
                        self.restarts.inc();
                        Some(self.back_off(slot.backoff, now - *since))
                    }
                },
                None => {
                    self.evict_one(&mut slots, &claim)?;
                    Some((
                        Duration::ZERO,
                        INITIAL_BACKOFF.min(self.settings.max_backoff),
                    ))
                }
            };
            if let Some((delay, backoff)) = attempt {
                let open = Arc::clone(self).open_until(
                    claim.revocation.cloned(),
                    claim.session_end.cloned(),
                    claim.owner.clone(),
                    open(),
                );
                // A panic would poison the shared future, and with it every look at the pool.
                let open = AssertUnwindSafe(open).catch_unwind().map(|it| {
                    it.unwrap_or_else(|_| Err(build_bad_gateway_error("could not be reached")))
                });
                let opening = sleep(delay)
                    .then(|()| open)
                    .map(|opened| (opened, Instant::now()))
                    .instrument(self.background.span.clone())
                    .boxed()
                    .shared();
                // The opening goes on when the caller who began it leaves.
                self.background.spawn(opening.clone());
                slots.insert(
                    claim.owner.clone(),
                    Slot {
                        caller: claim.caller.clone(),
                        caller_name: claim.describe_caller(),
                        opening,
                        waiters: Arc::default(),
                        backoff,
                        last_used: now,
                    },
                );
            }
            let slot = &slots[&claim.owner];
            (slot.opening.clone(), Arc::clone(&slot.waiters))
        };
        opening.await.0
    }

    /// Whether the owner's connection is open, or opening.
    pub(super) fn has(&self, owner: &IsolationKey) -> bool {
        self.slots
            .lock()
            .get(owner)
            .is_some_and(|slot| !slot.is_dead())
    }

    /// Closes every connection, and returns them.
    pub(super) fn close_all(&self) -> Vec<Arc<Connection<T>>> {
        let open: Vec<_> = self
            .slots
            .lock()
            .values()
            .filter_map(Slot::connection)
            .cloned()
            .collect();
        open.iter()
            .for_each(|connection| connection.transport.closed().cancel());
        open
    }

    pub(super) fn has_any_open(&self) -> bool {
        self.slots
            .lock()
            .values()
            .any(|slot| slot.connection().is_some())
    }

    /// The owner's connection, if it is open now.
    #[cfg(test)]
    pub(super) fn peek(&self, owner: &IsolationKey) -> Option<Arc<Connection<T>>> {
        self.slots.lock().get(owner)?.connection().cloned()
    }

    /// How long to wait before this attempt, and before the next. A long-lived connection resets the backoff.
    fn back_off(&self, backoff: Duration, age: Duration) -> (Duration, Duration) {
        let next = if age > self.settings.max_backoff * 2 {
            INITIAL_BACKOFF
        } else {
            backoff * 2
        };
        (
            backoff.saturating_sub(age),
            next.min(self.settings.max_backoff),
        )
    }

    /// Frees a dead slot, or else the longest idle connection of the caller who holds most.
    fn evict_one(
        &self,
        slots: &mut HashMap<IsolationKey, Slot<T>>,
        claim: &Claim<'_>,
    ) -> Result<(), Error> {
        if claim.owner == IsolationKey::EVERYONE {
            return Ok(());
        }
        let spend = || {
            let message = "You have opened too many sessions with the server behind this endpoint. Retry later.";
            self.starts
                .try_spend(claim.caller)
                .then_some(())
                .ok_or_else(|| Error::busy(message))
        };
        let (counted, capacity) = (
            slots
                .iter()
                .filter(|(owner, _)| **owner != IsolationKey::EVERYONE),
            self.settings.capacity,
        );
        let free = capacity
            .saturating_sub(slots.len() - usize::from(slots.contains_key(&IsolationKey::EVERYONE)));
        // As in every pool, a caller leaves a quarter of what others do not use.
        if free > 0
            && (slots.len() <= 3 * free
                || counted
                    .clone()
                    .filter(|(_, slot)| slot.caller == *claim.caller)
                    .count()
                    <= 3 * free)
        {
            return spend();
        }
        if claim.is_notification_stream {
            return Err(Error::busy(
                "The server behind this endpoint has too many callers. Retry later.",
            ));
        }
        let mut held = HashMap::<_, usize>::new();
        counted
            .clone()
            .for_each(|(_, slot)| *held.entry(&slot.caller).or_default() += 1);
        let own = held.get(claim.caller).copied().unwrap_or(0);
        let may_evict = |slot: &Slot<T>| match slot.connection() {
            None => slot.opening.peek().is_some(),
            Some(open)
                if open.is_in_a_call()
                    || !slot.is_settled()
                    || (free > 0 && slot.caller != *claim.caller) =>
            {
                false
            }
            // A connection with an open subscription is evicted only to restore fairness.
            Some(_) if !slot.is_idle() => held[&slot.caller] > own + 1,
            Some(_) => held[&slot.caller] > own || slot.caller == *claim.caller,
        };
        let victim = counted
            .filter(|(_, slot)| may_evict(slot))
            .min_by_key(|(_, slot)| {
                let last_used = slot
                    .opening
                    .peek()
                    .map_or(slot.last_used, |(_, opened)| slot.last_used.max(*opened));
                let is_recent = last_used.elapsed() < RECENT_USE;
                (
                    slot.connection().is_some(),
                    std::cmp::Reverse(held[&slot.caller]),
                    is_recent || slot.has_served_tool_call(),
                    is_recent || !slot.is_unused(),
                    last_used,
                )
            });
        let span = &self.background.span;
        let setting = self.settings.capacity_setting;
        let Some(victim) = victim.map(|(owner, _)| owner.clone()) else {
            tracing::warn!(parent: span, caller = claim.describe_caller(), "refused a caller at {setting} = {capacity}");
            return Err(Error::busy(
                "The server behind this endpoint has too many callers. Retry later.",
            ));
        };
        spend()?;
        if let Some(slot) = slots.remove(&victim)
            && let Some(connection) = slot.connection()
        {
            self.evictions.inc();
            tracing::warn!(
                parent: span,
                caller = slot.caller_name,
                "evicted a caller's idle child or session to make room, at {setting} = {capacity}"
            );
            connection.transport.closed().cancel();
        }
        Ok(())
    }

    /// Opens a connection. It is closed and its slot freed at `revocation`, at `session_end`, or once it is retired
    /// and its calls have ended.
    async fn open_until(
        self: Arc<Self>,
        revocation: Option<Revocation>,
        session_end: Option<CancellationToken>,
        owner: IsolationKey,
        open: impl Future<Output = Opened<T>>,
    ) -> Opened<T> {
        let connection = tokio::select! {
            biased;
            Some(()) = OptionFuture::from(revocation.as_ref().map(Revocation::revoked)) => {
                return Err(Error::failure("The credential has been revoked."));
            }
            connection = open => connection?,
        };
        let closed = connection.transport.closed().clone();
        let retired = connection.audience.retired.clone();
        let retired_key = get_retired_key(&owner, &connection);
        self.background.clone().spawn(async move {
            let has_owner_left = tokio::select! {
                () = closed.cancelled() => false,
                Some(()) = OptionFuture::from(revocation.as_ref().map(Revocation::revoked)) => true,
                Some(()) = OptionFuture::from(session_end.as_ref().map(CancellationToken::cancelled)) => true,
            };
            closed.cancel();
            let mut slots = self.slots.lock();
            slots.remove(&retired_key);
            if has_owner_left || (retired.is_cancelled() && slots.get(&owner).is_some_and(Slot::is_dead)) {
                slots.remove(&owner);
            }
        });
        Ok(connection)
    }

    /// Closes each connection once it is idle, and all when the app stops.
    async fn close_idle(self: Arc<Self>) {
        let (idle_timeout, stopping) = (self.settings.idle_timeout, &self.background.stopping);
        while stopping
            .run_until_cancelled(sleep((idle_timeout / 4).max(INITIAL_BACKOFF)))
            .await
            .is_some()
        {
            let now = Instant::now();
            self.slots.lock().retain(|owner, slot| {
                if !slot.is_idle() {
                    slot.last_used = now;
                }
                *owner == IsolationKey::EVERYONE
                    || !slot.is_unused()
                    || now - slot.last_used < idle_timeout
            });
        }
        self.slots.lock().clear();
    }
}

fn get_retired_key<T>(owner: &IsolationKey, connection: &Arc<Connection<T>>) -> IsolationKey {
    owner
        .clone()
        .narrowed([&Arc::as_ptr(connection).addr().to_le_bytes()[..]])
}

impl<T: Transport> Slot<T> {
    /// Whether its connection has closed, or did not open.
    fn is_dead(&self) -> bool {
        self.opening.peek().is_some() && self.connection().is_none()
    }

    /// Whether the opening has ended, and every call that waited for it has its result.
    fn is_settled(&self) -> bool {
        self.opening.peek().is_some() && Arc::strong_count(&self.waiters) == 1
    }

    fn connection(&self) -> Option<&Arc<Connection<T>>> {
        self.opening
            .peek()?
            .0
            .as_ref()
            .ok()
            .filter(|connection| !connection.transport.closed().is_cancelled())
    }

    /// Whether closing it may lose state.
    fn has_served_tool_call(&self) -> bool {
        self.connection()
            .is_some_and(|connection| connection.state.tool_call_count.load(SeqCst) > 0)
    }

    /// Whether nothing uses it but the standing streams of sessions, which outlive it.
    fn is_idle(&self) -> bool {
        self.is_settled()
            && self
                .connection()
                .map(Connection::users)
                .is_none_or(|(all, standing)| all <= standing)
    }

    fn is_unused(&self) -> bool {
        self.is_settled()
            && self
                .connection()
                .is_none_or(|connection| connection.users().0 == 0)
    }
}
