//! The URIs that one server has returned to each caller, in bounded memory.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use mcp_edge_service::Call;
use parking_lot::Mutex;
use quick_cache::{Weighter, unsync};

use crate::backend::owner::IsolationKey;

/// A caller's most recent URIs are retained: at least this many, and at most twice as many.
const GENERATION_SIZE: usize = 4096;
/// The number of URIs across all callers. Each takes about 16 bytes.
const MAX_URI_COUNT: u64 = 1 << 18;
/// The fixed cost of one caller, in URIs.
const CALLER_WEIGHT: usize = 16;

/// Stores keyed hashes, so that memory does not depend on the length of a URI.
pub(super) struct ReturnedUris {
    hasher: RandomState,
    by_caller: Mutex<unsync::Cache<CallerKey, Generations, ByUriCount>>,
}

/// The hash of a principal, else of a session, a credential or an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CallerKey(u64);

#[derive(Default)]
struct Generations {
    current: HashSet<u64>,
    previous: HashSet<u64>,
}

#[derive(Clone)]
struct ByUriCount;

impl Weighter<CallerKey, Generations> for ByUriCount {
    fn weight(&self, _: &CallerKey, uris: &Generations) -> u64 {
        (CALLER_WEIGHT + uris.current.len() + uris.previous.len()) as u64
    }
}

impl Default for ReturnedUris {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            by_caller: unsync::Cache::with_weighter(MAX_URI_COUNT, ByUriCount).into(),
        }
    }
}

impl ReturnedUris {
    pub(super) fn identify_caller(&self, call: &Call) -> CallerKey {
        CallerKey(match call.session() {
            Some(session) if call.principal().is_none() => self.hasher.hash_one(session.key()),
            _ => self.hasher.hash_one(IsolationKey::of(call)),
        })
    }

    pub(super) fn insert(&self, caller: CallerKey, own_uri: &str) {
        let hash = self.hasher.hash_one(own_uri);
        let mut by_caller = self.by_caller.lock();
        // Reinserted, so that the cache evicts for the new weight.
        let mut uris = by_caller
            .remove(&caller)
            .map(|(_, uris)| uris)
            .unwrap_or_default();
        if uris.current.len() == GENERATION_SIZE {
            uris.previous = std::mem::take(&mut uris.current);
        }
        uris.current.insert(hash);
        by_caller.insert(caller, uris);
    }

    pub(super) fn contains(&self, caller: CallerKey, own_uri: &str) -> bool {
        let hash = self.hasher.hash_one(own_uri);
        let by_caller = self.by_caller.lock();
        by_caller
            .get(&caller)
            .is_some_and(|uris| uris.current.contains(&hash) || uris.previous.contains(&hash))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evicts_only_the_oldest_uris_of_a_flooding_caller() {
        let uris = ReturnedUris::default();
        uris.insert(CallerKey(1), "a:other");
        for index in 0..100_000 {
            uris.insert(CallerKey(2), &format!("a:{index}"));
        }
        assert!(uris.contains(CallerKey(1), "a:other"));
        assert_eq!(
            ["a:0", "a:96000", "a:other"].map(|uri| uris.contains(CallerKey(2), uri)),
            [false, true, false]
        );
    }

    #[test]
    fn bounds_memory_across_callers() {
        let uris = ReturnedUris::default();
        for caller in 0..100_000 {
            uris.insert(CallerKey(caller), "a:1");
        }
        assert!(uris.by_caller.lock().weight() <= MAX_URI_COUNT);
        assert!(uris.contains(CallerKey(99_999), "a:1"));
    }
}
