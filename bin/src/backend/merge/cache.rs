//! What is kept of a server's lists. No list is served to another caller than the one it was fetched for.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock},
};

use futures_util::future::{BoxFuture, Shared};
use mcp_edge_service::{CacheHints, Call, Change, Error};
use parking_lot::Mutex;
use quick_cache::{Weighter, unsync};
use tokio::{
    sync::{Notify, Semaphore},
    time::Instant,
};

use super::listing::{List, Listing};
use crate::backend::{
    owner::IsolationKey,
    source::{Lister, Source},
};

/// How many bytes of one server's lists are kept. Lists that callers share count for each.
const MAX_SIZE: u64 = 64 << 20;
const ENTRY_OVERHEAD: usize = 1 << 10;
/// How many lists of one server may be fresh at once, since each has a subscription to its changes.
const MAX_WATCHED: usize = 256;

/// A caller's clients of one kind, which all get the same lists from a server.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct View {
    owner: IsolationKey,
    client: u64,
}

pub(super) type Key = (View, List);

/// A list, and how long it stays fresh.
pub(super) type Listed = (Arc<Listing>, CacheHints);

pub(super) struct Cache {
    pub(super) state: Mutex<State>,
    /// Notified when a list [is owed](CacheEntry::is_owed).
    pub(super) owed: Notify,
    pub(super) watches: Arc<Semaphore>,
}

pub(super) struct State {
    pub(super) kept: unsync::Cache<Key, CacheEntry, BySize>,
    pub(super) fetching: HashMap<Key, Fetch>,
}

#[derive(Clone, Default)]
pub(super) struct CacheEntry {
    /// The last that came. It stands in while the server is slow.
    pub(super) listing: Option<Arc<Listing>>,
    pub(super) fresh: Option<FreshListing>,
    /// Whether a client was answered without the present one, and should hear when that comes.
    pub(super) is_owed: bool,
}

#[derive(Clone, Copy)]
pub(super) struct FreshListing {
    pub(super) until: Instant,
    pub(super) is_public: bool,
    pub(super) lister: Lister,
}

#[derive(Clone)]
pub(super) struct Fetch {
    pub(super) started: Instant,
    pub(super) result: Shared<BoxFuture<'static, Result<Listed, Error>>>,
}

#[derive(Clone)]
pub(super) struct BySize;

impl Weighter<Key, CacheEntry> for BySize {
    fn weight(&self, _: &Key, kept: &CacheEntry) -> u64 {
        (ENTRY_OVERHEAD + kept.listing.as_ref().map_or(0, |listing| listing.size())) as u64
    }
}

impl View {
    pub(super) fn of(call: &Call, source: &dyn Source) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let session = call
            .session()
            .filter(|_| call.principal().is_none())
            .map(|session| session.key());
        let revision = call.session().map_or(call.message().revision(), |session| {
            session.handshake().revision
        });
        let client = HASHER.hash_one((session, revision.as_str(), call.client_capabilities_json()));
        Self {
            owner: source.owner_of(call),
            client,
        }
    }
}

impl Default for Cache {
    fn default() -> Self {
        let kept = unsync::Cache::with_weighter(MAX_SIZE, BySize);
        let state = State {
            kept,
            fetching: HashMap::new(),
        }
        .into();
        Self {
            state,
            owed: Notify::new(),
            watches: Semaphore::new(MAX_WATCHED).into(),
        }
    }
}

impl Cache {
    /// Makes the lists that `change` is about stale, and those that are on their way.
    pub(super) fn invalidate(&self, view: &View, change: &Change) {
        for list in List::WITH_ENTRIES
            .into_iter()
            .filter(|list| list.change().as_ref() == Some(change))
        {
            let key = (view.clone(), list);
            self.state.lock().fetching.remove(&key);
            self.make_stale(&key);
        }
    }

    pub(super) fn make_stale(&self, key: &Key) {
        if let Some(mut kept) = self.state.lock().kept.get_mut(key) {
            kept.fresh = None;
        }
    }

    pub(super) fn get_entry(&self, key: &Key) -> CacheEntry {
        self.state.lock().kept.get(key).cloned().unwrap_or_default()
    }

    /// Notes that a client was answered without the present list, and tells whether that is news.
    pub(super) fn owe(&self, key: Key, listing: Option<Arc<Listing>>) -> bool {
        let is_new_state = !self.get_entry(&key).is_owed;
        self.state.lock().kept.insert(
            key,
            CacheEntry {
                listing,
                fresh: None,
                is_owed: true,
            },
        );
        if is_new_state {
            self.owed.notify_waiters();
        }
        is_new_state
    }
}
