//! A legacy client's `notifications/cancelled`, which arrives in a separate request.

use std::{
    collections::{HashMap, hash_map::Entry},
    fmt,
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
};

use mcp_edge_layers::Credential;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::call::{Call, Error, Session, error::Kind, route::BoxOutcome};

/// A keyed hash of a call's owner.
type OwnerOf = dyn Fn(&Call, &RandomState) -> u64 + Send + Sync;

#[derive(Default)]
pub(crate) struct Cancellations {
    /// For calls in no session, in place of their principal or credential.
    owner_of: Option<Box<OwnerOf>>,
    hasher: RandomState,
    running: Mutex<HashMap<u64, Calls>>,
}

/// The calls in flight under one key.
#[derive(Default)]
struct Calls {
    count: usize,
    /// Once two calls have shared the id, a cancellation could be meant for either, even a finished one.
    is_ambiguous: bool,
    token: Option<CancellationToken>,
}

struct Registration(Arc<Cancellations>, u64);

impl Cancellations {
    pub(crate) fn new<K: Hash>(owner: impl Fn(&Call) -> K + Send + Sync + 'static) -> Self {
        Self {
            owner_of: Some(Box::new(move |call, hasher| hasher.hash_one(owner(call)))),
            ..Self::default()
        }
    }

    /// From the JSON text of a request's id. `None` if nothing ties `call` to one client.
    fn key_of(&self, call: &Call, id: Option<&str>) -> Option<u64> {
        let session = call.session().map(Session::key);
        let owner = match (session, &self.owner_of, call.principal()) {
            (Some(_), ..) => 0,
            (_, Some(owner_of), _) => owner_of(call, &self.hasher),
            (.., Some(principal)) => self.hasher.hash_one(principal.owner()),
            _ => call
                .extensions()
                .get::<Credential>()
                .map(|it| self.hasher.hash_one((it.scheme(), it.expose())))?,
        };
        Some(self.hasher.hash_one((session, owner, id)))
    }

    /// Lets the owner of `call` stop `work`. So does the end of its session.
    pub(super) fn register(self: &Arc<Self>, call: &Call, work: BoxOutcome) -> BoxOutcome {
        let Some(key) = self.key_of(call, call.message().id()) else {
            return work;
        };
        let registration = Registration(Arc::clone(self), key);
        let mut running = self.running.lock();
        let calls = running.entry(registration.1).or_default();
        calls.count += 1;
        calls.is_ambiguous |= calls.count > 1;
        let new = || {
            call.session()
                .map_or_else(CancellationToken::new, |session| {
                    session.closed().child_token()
                })
        };
        calls.token.take_if(|token| token.is_cancelled());
        let work = calls
            .token
            .get_or_insert_with(new)
            .clone()
            .run_until_cancelled_owned(work);
        let call = call.clone();
        Box::pin(async move {
            let _registration = registration;
            work.await.unwrap_or_else(|| {
                call.outbox().abandon();
                // Without a session the call may be another client's, and when a session ends nobody has cancelled it.
                let is_expected = call
                    .session()
                    .is_some_and(|session| !session.closed().is_cancelled());
                Err(
                    Error::failure("The call was cancelled.").kind(if is_expected {
                        Kind::Cancelled
                    } else {
                        Kind::Failure
                    }),
                )
            })
        })
    }

    /// Cancels the call that `notification` names, if there is exactly one.
    pub(super) fn cancel(&self, notification: &Call) {
        let Some(key) = self.key_of(notification, notification.message().param("requestId")) else {
            return;
        };
        if let Some(calls) = self
            .running
            .lock()
            .get(&key)
            .filter(|calls| !calls.is_ambiguous)
        {
            calls.token.iter().for_each(CancellationToken::cancel);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Entry::Occupied(mut calls) = self.0.running.lock().entry(self.1) {
            calls.get_mut().count -= 1;
            if calls.get().count == 0 {
                calls.remove();
            }
        }
    }
}

impl fmt::Debug for Cancellations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancellations").finish_non_exhaustive()
    }
}
