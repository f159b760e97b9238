//! The sessions that use a connection, and their subscriptions on it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures_util::{StreamExt, future::BoxFuture, stream};
use mcp_edge_service::{LogLevel, Session};
use tokio_util::sync::DropGuard;

use super::{ClientRouter, origin::Origin};
use crate::background::Background;

/// How many sessions are kept that have no standing stream. Some clients open one for every call.
const MAX_SESSIONS_WITHOUT_STREAM: usize = 16;

#[derive(Default)]
pub(super) struct Members {
    by_key: HashMap<u128, Member>,
    /// Those that have ever subscribed, so that an update costs the others nothing.
    subscribers: HashSet<u128>,
    /// Counts the requests of all members.
    clock: u64,
    prune_at: usize,
}

struct Member {
    session: Session,
    last_seen: u64,
    /// Whether the server has been given its subscriptions and its log level.
    is_restored: bool,
    subscriptions: HashMap<String, Subscription>,
    /// Ends the task that waits for the session's end.
    watcher: Option<DropGuard>,
}

/// One client's part in a subscription of the connection's. Dropping it ends that part.
pub(in crate::backend::upstream) struct Subscription {
    end: Option<BoxFuture<'static, ()>>,
    background: Background,
}

impl Subscription {
    pub(in crate::backend::upstream) fn new(
        end: BoxFuture<'static, ()>,
        background: &Background,
    ) -> Self {
        Self {
            end: Some(end),
            background: background.clone(),
        }
    }

    /// Ends it, and waits until the server has been told.
    pub(in crate::backend::upstream) async fn end(mut self) {
        let (ended, has_ended) = tokio::sync::oneshot::channel::<()>();
        self.end = self
            .end
            .take()
            .map(|end| Box::pin(async { drop((end.await, ended)) }) as _);
        drop(self);
        _ = has_ended.await;
    }
}

/// Subscriptions that end together, in one task.
#[derive(Default)]
pub(in crate::backend::upstream) struct SubscriptionSet(
    pub(in crate::backend::upstream) Vec<Subscription>,
);

impl Drop for SubscriptionSet {
    fn drop(&mut self) {
        let ends: Vec<_> = self
            .0
            .iter_mut()
            .filter_map(|subscription| subscription.end.take())
            .collect();
        self.0.first().inspect(|first| {
            first
                .background
                .spawn(stream::iter(ends).for_each(|end| end))
        });
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.end
            .take()
            .into_iter()
            .for_each(|end| self.background.spawn(end));
    }
}

impl ClientRouter {
    /// Notes a request in `session`, and tells whether the server has yet to be given its state.
    pub(in crate::backend::upstream) fn admit(&self, session: &Session) -> bool {
        let members = &mut *self.members.lock();
        members.clock += 1;
        if let Some(member) = members.by_key.get_mut(&session.key()) {
            member.last_seen = members.clock;
            return !member.is_restored;
        }
        if members.by_key.len() >= members.prune_at {
            self.prune(members);
        }
        let mut calls = self.calls.lock();
        calls.clients = calls.clients.union(Origin::Session(session.key()));
        let member = Member {
            session: session.clone(),
            last_seen: members.clock,
            is_restored: false,
            subscriptions: HashMap::new(),
            watcher: None,
        };
        members.by_key.insert(session.key(), member);
        true
    }

    pub(in crate::backend::upstream) fn note_restored(&self, session: &Session) {
        self.members
            .lock()
            .by_key
            .entry(session.key())
            .and_modify(|member| member.is_restored = true);
    }

    /// Comes before the subscription, since its first update may come with the response.
    pub(in crate::backend::upstream) fn expect_updates(&self, session: &Session) {
        self.members.lock().subscribers.insert(session.key());
    }

    pub(in crate::backend::upstream) fn has_sessions(&self) -> bool {
        self.members
            .lock()
            .by_key
            .values()
            .any(|member| !member.session.closed().is_cancelled())
    }

    /// A session that is dropped here comes back with its next request.
    fn prune(&self, members: &mut Members) {
        let mut calls = self.calls.lock();
        let mut is_unheard = |session: &Session| {
            !session.is_listening() && calls.find_stream(session.key()).is_none()
        };
        let mut unheard: Vec<_> = members
            .by_key
            .values()
            .filter(|it| is_unheard(&it.session))
            .map(|it| (it.last_seen, it.session.key()))
            .collect();
        unheard.sort_unstable();
        unheard
            .iter()
            .rev()
            .skip(MAX_SESSIONS_WITHOUT_STREAM)
            .for_each(|(_, key)| drop(members.by_key.remove(key)));
        members
            .subscribers
            .retain(|key| members.by_key.contains_key(key));
        members.prune_at = members.by_key.len() * 2 + MAX_SESSIONS_WITHOUT_STREAM;
    }

    /// Keeps a subscription until its session unsubscribes or ends.
    pub(in crate::backend::upstream) fn keep(
        &self,
        session: &Session,
        uri: String,
        subscription: Subscription,
    ) {
        let mut members = self.members.lock();
        let Some(member) = members.by_key.get_mut(&session.key()) else {
            return;
        };
        member.subscriptions.insert(uri, subscription);
        member.watcher.get_or_insert_with(|| {
            let (key, members, ended) = (
                session.key(),
                Arc::downgrade(&self.members),
                session.closed().child_token(),
            );
            let (watcher, closed) = (ended.clone().drop_guard(), session.closed().clone());
            self.context.background.spawn(async move {
                ended.cancelled().await;
                members
                    .upgrade()
                    .filter(|_| closed.is_cancelled())
                    .map(|members| members.lock().by_key.remove(&key))
            });
            watcher
        });
    }

    pub(in crate::backend::upstream) fn take_subscription(
        &self,
        session: &Session,
        uri: &str,
    ) -> Option<Subscription> {
        self.members
            .lock()
            .by_key
            .get_mut(&session.key())?
            .subscriptions
            .remove(uri)
    }

    /// The level that gives every session its log messages, if any has set one.
    pub(in crate::backend::upstream) fn least_log_level(&self) -> Option<LogLevel> {
        let levels: Vec<_> = self
            .members
            .lock()
            .sessions()
            .iter()
            .map(Session::log_level)
            .collect();
        levels.iter().any(Option::is_some).then(|| {
            levels
                .into_iter()
                .min()
                .flatten()
                .unwrap_or(LogLevel::Debug)
        })
    }
}

impl Members {
    pub(super) fn sessions(&mut self) -> Vec<Session> {
        self.by_key
            .retain(|_, member| !member.session.closed().is_cancelled());
        self.by_key
            .values()
            .map(|member| member.session.clone())
            .collect()
    }

    /// The sessions that get an update of `uri`. If `is_lenient`, a lone session gets any.
    pub(super) fn subscribed_to(&mut self, uri: &str, is_lenient: bool) -> Vec<Session> {
        self.subscribers.retain(|key| {
            self.by_key
                .get(key)
                .is_some_and(|it| !it.session.closed().is_cancelled())
        });
        let gets_any = |session: &Session| {
            is_lenient && self.by_key.len() == 1 && !session.subscriptions().is_empty()
        };
        let sessions = self.subscribers.iter().map(|key| &self.by_key[key].session);
        sessions
            .filter(|session| session.is_subscribed_to(uri) || gets_any(session))
            .cloned()
            .collect()
    }

    /// The session with this key, unless it has ended.
    pub(super) fn get_session(&self, key: u128) -> Option<Session> {
        self.by_key
            .get(&key)
            .map(|member| member.session.clone())
            .filter(|session| !session.closed().is_cancelled())
    }
}
