//! Getting a server's list for a caller, without waiting long for it.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::FutureExt;
use mcp_edge_layers::{code, envelope::Holder, wire::RawObject};
use mcp_edge_service::{CacheHints, Call, Change, Error, Interests, Listening};
use parking_lot::Mutex;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout, timeout_at},
};
use tracing::Instrument;

use super::{
    cache::{CacheEntry, Fetch, FreshListing, Key, Listed, View},
    listing::{List, hints},
    member::{Member, SLOW_SERVER_TIMEOUT},
};
use crate::backend::{failure::build_bad_gateway_error, source::Lister, upstream::parse_change};

/// A longer `ttlMs` counts as this.
pub(super) const MAX_TTL: Duration = Duration::from_secs(300);
/// How long a list waits for the subscription without which it is not kept.
const SUBSCRIPTION_TIMEOUT: Duration = Duration::from_secs(2);

/// A request extension. With it a list waits for every server, and says here what it leaves out.
#[derive(Clone, Default)]
pub(crate) struct Omissions(Arc<Mutex<Omitted>>);

/// The tools that are excluded, and each server that failed with the cause.
type Omitted = (Vec<String>, BTreeMap<String, String>);

/// The subscription that tells when a kept list has changed. A server that reports no changes has none.
type Watch = Option<(Listening, OwnedSemaphorePermit)>;

impl Omissions {
    pub(crate) fn take(&self) -> Omitted {
        std::mem::take(&mut self.0.lock())
    }

    /// Keeps the first cause for each server.
    pub(super) fn record_failure(&self, server: &str, cause: impl std::fmt::Display) {
        self.0
            .lock()
            .1
            .entry(server.into())
            .or_insert_with(|| cause.to_string());
    }
}

impl Member {
    pub(super) fn view_of(&self, call: &Call) -> View {
        View::of(call, &*self.server.source)
    }

    /// The list if it comes in time. Otherwise the last one while the server is slow, and an error while it is down.
    pub(super) async fn list_with_timeout(
        self: &Arc<Self>,
        call: &Call,
        list: List,
    ) -> Result<Listed, Error> {
        let (key, lister, state) = (
            (self.view_of(call), list),
            self.server.source.lister_for(call),
            self.state_of(list),
        );
        if let Some(omissions) = call.extensions().get::<Omissions>() {
            return Box::pin(self.list_with_omissions(call, &key, omissions)).await;
        }
        let fetch = match self.fresh_or_fetch(call, &key, lister) {
            Ok(fresh) => return Ok(fresh),
            Err(fetch) => fetch,
        };
        let is_owed = lister == Lister::Own && self.cache.get_entry(&key).is_owed;
        let wait_timeout = if is_owed {
            SLOW_SERVER_TIMEOUT
        } else {
            self.get_timeout(&state.lag, lister)
        };
        let (error, fallback) = match timeout_at(fetch.started + wait_timeout, fetch.result).await {
            Ok(Ok(listed)) => return Ok(listed),
            Ok(Err(error)) => (error, None),
            Err(_) => {
                if lister != Lister::Own {
                    state.lag.note(fetch.started.elapsed(), false);
                }
                let fallback = self
                    .cache
                    .get_entry(&key)
                    .listing
                    .or_else(|| state.of_unused.lock().clone());
                (
                    build_bad_gateway_error("is slow, or still starting"),
                    fallback,
                )
            }
        };
        if self.cache.owe(key, fallback.clone()) {
            let span = &self.server.context.background.span;
            tracing::warn!(parent: span, method = list.method(), cause = format!("{:.200}", error.to_string()), "answered without this server");
        }
        Ok((fallback.ok_or(error)?, CacheHints::default()))
    }

    async fn list_with_omissions(
        self: &Arc<Self>,
        call: &Call,
        key: &Key,
        omissions: &Omissions,
    ) -> Result<Listed, Error> {
        let server = &self.server.name;
        let (listing, hints) = self
            .list(call, key)
            .await
            .inspect_err(|error| omissions.record_failure(server, error))?;
        omissions
            .0
            .lock()
            .0
            .extend(listing.excluded.iter().map(|(name, _)| name.clone()));
        if listing.is_truncated {
            omissions.record_failure(
                server,
                format_args!(
                    "{} is truncated: its cursors repeat or do not end",
                    key.1.method()
                ),
            );
        }
        Ok((listing, hints))
    }

    /// The list, however long it takes.
    pub(super) async fn list(self: &Arc<Self>, call: &Call, key: &Key) -> Result<Listed, Error> {
        match self.fresh_or_fetch(call, key, self.server.source.lister_for(call)) {
            Ok(fresh) => Ok(fresh),
            Err(fetch) => fetch.result.await,
        }
    }

    /// Those who ask at once share a fetch, which goes on when they leave.
    fn fresh_or_fetch(
        self: &Arc<Self>,
        call: &Call,
        key: &Key,
        lister: Lister,
    ) -> Result<Listed, Fetch> {
        let (mut state, started) = (self.cache.state.lock(), Instant::now());
        if let Some(CacheEntry {
            listing: Some(listing),
            fresh: Some(fresh),
            ..
        }) = state.kept.get(key)
            && started < fresh.until
            && fresh.lister == lister
        {
            return Ok((
                Arc::clone(listing),
                hints(fresh.until - started, fresh.is_public),
            ));
        }
        if let Some(fetch) = state.fetching.get(key) {
            return Err(fetch.clone());
        }
        let background = &self.server.context.background;
        // Without the body of the client's own call, which may be large.
        let call = call
            .side_call(key.1.method(), RawObject::default())
            .map(|it| it.call());
        let fetch = Arc::clone(self)
            .fetch(call, key.clone(), lister, started)
            .instrument(background.span.clone());
        let fetch = Fetch {
            started,
            result: fetch.boxed().shared(),
        };
        background.spawn(fetch.result.clone());
        state.fetching.insert(key.clone(), fetch.clone());
        Err(fetch)
    }

    async fn fetch(
        self: Arc<Self>,
        call: Result<Call, Error>,
        key: Key,
        lister: Lister,
        started: Instant,
    ) -> Result<Listed, Error> {
        let (list, known, mut watch) = (key.1, self.state_of(key.1), None);
        let pages = async {
            let call = call?;
            let _permit = self
                .server
                .context
                .calls
                .take(Holder::of(call.extensions()), 1);
            let _in_flight = self.server.context.in_flight.token();
            // It comes first, so that no change falls between the list and it.
            if let Some(change) = list
                .change()
                .filter(|_| !known.is_uncacheable.load(Relaxed))
            {
                watch = Box::pin(timeout(
                    SUBSCRIPTION_TIMEOUT,
                    self.start_watch(&call, change),
                ))
                .await
                .ok()
                .flatten();
            }
            list.fetch(&self.server.handler, &call).await
        };
        let pages = pages.await;
        if lister != Lister::Own {
            known.lag.note(started.elapsed(), pages.is_ok());
            if list == List::Tools && pages.as_ref().err().is_none_or(Error::is_upstreams) {
                *self.failed.lock() = pages.is_err().then(Instant::now);
            }
        }
        let listed = pages.map(|pages| {
            let hints = pages.hints;
            (self.listing_of(list, pages), hints)
        });

        let mut state = self.cache.state.lock();
        // A change since its start has put it out of date.
        let is_current = state
            .fetching
            .get(&key)
            .is_some_and(|fetch| fetch.started == started);
        if is_current {
            state.fetching.remove(&key);
        }
        let (listing, given) = listed?;
        let is_cacheable = !given.ttl().is_zero() && !listing.pages.is_empty();
        known.is_uncacheable.store(!is_cacheable, Relaxed);
        if lister == Lister::Unused {
            *known.of_unused.lock() = Some(Arc::clone(&listing));
        }
        let ttl = if is_current {
            given.ttl().min(MAX_TTL)
        } else {
            Duration::ZERO
        };
        let watch = watch.filter(|_| is_cacheable && is_current);
        let fresh = watch.is_some().then(|| FreshListing {
            until: started + ttl,
            is_public: given.is_public(),
            lister,
        });
        if let Some((watch, change)) = watch.flatten().zip(list.change()) {
            self.server.context.background.spawn(timeout(
                ttl,
                Arc::clone(&self).watch(watch, key.0.clone(), change),
            ));
        }
        if is_current || state.kept.get(&key).is_some_and(|kept| kept.is_owed) {
            state.kept.insert(
                key,
                CacheEntry {
                    listing: Some(Arc::clone(&listing)),
                    fresh,
                    is_owed: false,
                },
            );
        }
        Ok((listing, hints(ttl, given.is_public())))
    }

    /// `None` if a change could go unnoticed.
    async fn start_watch(&self, call: &Call, change: Change) -> Option<Watch> {
        let permit = Arc::clone(&self.cache.watches).try_acquire_owned().ok()?;
        match Listening::start(&self.server.handler, call, &Interests::every_list()).await {
            Ok((listening, accepted)) => {
                Some(accepted.covers(&change).then_some((listening, permit)))
            }
            Err(error) => (error.code() == code::METHOD_NOT_FOUND).then_some(None),
        }
    }

    /// Makes a list stale at its first change, whether or not its client listens.
    async fn watch(
        self: Arc<Self>,
        (mut listening, _permit): (Listening, OwnedSemaphorePermit),
        view: View,
        change: Change,
    ) {
        while let Ok(frame) = listening.next().await {
            if frame
                .method()
                .and_then(|method| parse_change(&method, &frame))
                .as_ref()
                == Some(&change)
            {
                break;
            }
        }
        self.cache.invalidate(&view, &change);
    }
}
