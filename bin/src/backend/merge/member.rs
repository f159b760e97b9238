//! One of the merged servers: its names, and whether it is up.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::{
    cache::Cache,
    listing::{List, Listing, Pages},
    namespace::Namespace,
    returned_uris::ReturnedUris,
};
use crate::backend::{Server, selection::Selection, source::Lister};

/// How long others wait for a server, and for one that has just kept them waiting.
pub(super) const LIST_TIMEOUT: Duration = Duration::from_secs(4);
pub(super) const SLOW_SERVER_TIMEOUT: Duration = Duration::from_millis(300);
/// How often a server that is down is looked at, however many wait for it.
const READINESS_INTERVAL: Duration = Duration::from_secs(1);
/// How long a failed list counts against a server's readiness. An unready instance gets no lists that could clear it.
const FAILURE_TTL: Duration = Duration::from_secs(40);
const INITIAL_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// Past this many, the names are learned anew.
const MAX_NAMES: usize = 100_000;

pub(super) struct Member {
    pub(super) server: Server,
    pub(super) cache: Cache,
    pub(super) returned_uris: ReturnedUris,
    pub(super) namespace: Arc<Namespace>,
    index: usize,
    /// For tools and for prompts, the server's own name for each that it has listed to anyone.
    own_names: [RwLock<HashMap<String, Arc<str>>>; 2],
    lists: [ListState; List::Discovery as usize + 1],
    pub(super) listening: SlowFlag,
    /// When it last failed to list its tools, unless it has done so since.
    pub(super) failed: Mutex<Option<Instant>>,
    readiness: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

/// What is known of one list, whoever asks for it.
#[derive(Default)]
pub(super) struct ListState {
    /// Most lists are the same for each caller and each time, and are then rewritten once.
    latest: Mutex<Option<Arc<Listing>>>,
    /// The last from a child that had served no calls. It stands in while another such child starts.
    pub(super) of_unused: Mutex<Option<Arc<Listing>>>,
    /// Whether the last had no `ttlMs`.
    pub(super) is_uncacheable: AtomicBool,
    pub(super) lag: SlowFlag,
}

/// Whether the server kept others waiting the last time.
#[derive(Default)]
pub(super) struct SlowFlag(AtomicBool);

impl SlowFlag {
    pub(super) fn get_timeout(&self) -> Duration {
        if self.0.load(Relaxed) {
            SLOW_SERVER_TIMEOUT
        } else {
            LIST_TIMEOUT
        }
    }

    /// Notes how long it took to answer, or has taken so far.
    pub(super) fn note(&self, waited: Duration, has_answered: bool) {
        if has_answered || waited >= SLOW_SERVER_TIMEOUT {
            self.0
                .store(!has_answered || waited >= LIST_TIMEOUT, Relaxed);
        }
    }
}

impl Member {
    pub(super) fn new(server: Server, namespace: Arc<Namespace>, index: usize) -> Self {
        let (cache, own_names, lists, listening, failed, readiness) = Default::default();
        Self {
            server,
            cache,
            returned_uris: ReturnedUris::default(),
            namespace,
            index,
            own_names,
            lists,
            listening,
            failed,
            readiness,
        }
    }

    pub(super) fn prefix(&self) -> &str {
        self.namespace.prefix(self.index)
    }

    pub(super) fn tag(&self) -> &str {
        self.namespace.tag(self.index)
    }

    pub(super) fn uri_for(&self, own: &str) -> String {
        self.namespace.uri_for(self.index, own)
    }

    /// `list` is that of tools or of prompts.
    pub(super) fn own_name(&self, list: List, name: &str) -> Option<Arc<str>> {
        self.own_names[list as usize].read().get(name).cloned()
    }

    pub(super) fn state_of(&self, list: List) -> &ListState {
        &self.lists[list as usize]
    }

    pub(super) fn get_latest_listing(&self, list: List) -> Option<Arc<Listing>> {
        self.state_of(list).latest.lock().clone()
    }

    /// The server's `include` and `exclude`.
    pub(super) fn selection(&self) -> &Selection {
        self.server
            .source
            .operation_labels()
            .map_or(&self.server.tools, |operations| &operations.selection)
    }

    /// The names besides `merged_name` that a restricting pattern matches.
    pub(super) fn build_aliases(
        &self,
        list: List,
        merged_name: &str,
        own_name: Option<&str>,
    ) -> Vec<String> {
        let mut own_names = Vec::from_iter(own_name);
        if let (List::Tools, Some(own_name), Some(operations)) =
            (list, own_name, self.server.source.operation_labels())
        {
            own_names.extend(
                operations
                    .get_original_names(own_name)
                    .iter()
                    .map(String::as_str),
            );
        }
        self.namespace
            .build_aliases(self.index, merged_name, &own_names)
    }

    /// Every name and trait that `exclude` can match, for the tools of `listing` and those that an API excluded itself.
    pub(super) fn collect_labels(&self, listing: &Listing) -> Vec<String> {
        let mut labels = self.collect_own_labels(listing);
        let listed = listing
            .names
            .iter()
            .chain(&listing.excluded)
            .map(|(_, own_name)| own_name);
        for own_name in listed.chain(
            self.server
                .source
                .left_out()
                .into_iter()
                .flat_map(|left_out| &left_out.excluded),
        ) {
            let merged_name = self.namespace.name_for(self.index, own_name);
            labels.extend(self.build_aliases(List::Tools, &merged_name, Some(own_name)));
            labels.push(merged_name);
        }
        labels
    }

    fn collect_own_labels(&self, listing: &Listing) -> Vec<String> {
        match self.server.source.operation_labels() {
            Some(operations) => operations.collect_labels(),
            None => listing
                .names
                .iter()
                .chain(&listing.excluded)
                .map(|(_, own_name)| own_name.clone())
                .collect(),
        }
    }

    /// An API has applied its own `include`, and leaves `server.tools` empty.
    fn serves_tool(&self, merged_name: &str, own_name: &str) -> bool {
        if self.selection().is_empty() {
            return true;
        }
        let mut names = self.build_aliases(List::Tools, merged_name, Some(own_name));
        names.push(merged_name.into());
        self.server.tools.includes(&[own_name.into()], &[])
            && !self.selection().excludes(&names, &[])
    }

    pub(super) fn listing_of(&self, list: List, pages: Pages) -> Arc<Listing> {
        let latest = self.get_latest_listing(list);
        let is_first = latest.is_none();
        if let Some(same) = latest.filter(|latest| latest.pages == pages.texts) {
            return same;
        }
        let is_served = |merged_name: &str, own_name: &str| self.serves_tool(merged_name, own_name);
        let listing = Arc::new(Listing::new(
            list,
            pages,
            &self.namespace,
            self.index,
            is_served,
        ));
        if list == List::Tools && is_first && !self.selection().is_empty() {
            self.selection().warn_of_unused(
                &self.collect_own_labels(&listing),
                &self.collect_labels(&listing),
            );
        }
        if let Some(mut own_names) = self.own_names.get(list as usize).map(RwLock::write) {
            if own_names.len() > MAX_NAMES {
                own_names.clear();
            }
            own_names.extend(
                listing
                    .names
                    .iter()
                    .map(|(name, own)| (name.clone(), own.as_str().into())),
            );
        }
        *self.state_of(list).latest.lock() = Some(Arc::clone(&listing));
        listing
    }

    /// How long others wait for what `lag` is about. One caller's busy child says nothing of anyone else's.
    pub(super) fn get_timeout(&self, lag: &SlowFlag, lister: Lister) -> Duration {
        if lister == Lister::Own {
            LIST_TIMEOUT
        } else {
            lag.get_timeout()
                .min(self.state_of(List::Discovery).lag.get_timeout())
        }
    }

    /// Whether it is up, and has not just failed to list its tools.
    pub(super) async fn is_ready(&self) -> bool {
        let has_failed = self
            .failed
            .lock()
            .is_some_and(|time| time.elapsed() < FAILURE_TTL);
        !has_failed && self.is_up().await
    }

    async fn is_up(&self) -> bool {
        let mut known = self.readiness.lock().await;
        match *known {
            Some((since, is_up)) if since.elapsed() < READINESS_INTERVAL => is_up,
            _ => {
                let is_up = self
                    .server
                    .source
                    .is_ready()
                    .instrument(self.server.context.background.span.clone())
                    .await;
                known.insert((Instant::now(), is_up)).1
            }
        }
    }

    /// Waits before another attempt: for `pause`, which then grows, and until the server is up.
    pub(super) async fn back_off(&self, pause: &mut Duration) {
        sleep(*pause).await;
        *pause = (*pause * 2).clamp(INITIAL_BACKOFF, MAX_BACKOFF);
        while !self.is_up().await {
            *pause = INITIAL_BACKOFF;
            sleep(READINESS_INTERVAL).await;
        }
    }
}
