//! A cache of verified tokens, which saves checking their signatures again.

use std::sync::Arc;

use constant_time_eq::constant_time_eq;
use quick_cache::{Weighter, sync::Cache};

use crate::identity::Principal;

const CAPACITY_IN_BYTES: u64 = 16 << 20;

/// The end of a token's signature: practically unique, and much faster to hash than the token.
type Tail = [u8; 32];

pub(super) struct TokenCache(Cache<Tail, Arc<Entry>, BySize>);

struct Entry {
    token: Box<str>,
    principal: Principal,
    valid_until: u64,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Tail, Arc<Entry>> for BySize {
    fn weight(&self, _: &Tail, entry: &Arc<Entry>) -> u64 {
        // The principal holds the token's claims as a tree, which is several times their text.
        4 * entry.token.len() as u64 + 1024
    }
}

impl TokenCache {
    pub(super) fn new() -> Self {
        Self(Cache::with_weighter(8192, CAPACITY_IN_BYTES, BySize))
    }

    /// Times are in seconds since the Unix epoch.
    pub(super) fn get(&self, token: &str, now: u64) -> Option<Principal> {
        let tail: &Tail = token.as_bytes().last_chunk()?;
        let entry = self.0.get(tail)?;
        (now <= entry.valid_until && constant_time_eq(entry.token.as_bytes(), token.as_bytes()))
            .then(|| entry.principal.clone())
    }

    pub(super) fn insert(&self, token: &str, principal: Principal, valid_until: u64) {
        if let Some(&tail) = token.as_bytes().last_chunk() {
            self.0.insert(
                tail,
                Arc::new(Entry {
                    token: token.into(),
                    principal,
                    valid_until,
                }),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_token_hits_and_only_until_it_expires() {
        let (cache, signature) = (TokenCache::new(), "s".repeat(64));
        cache.insert(&format!("a.{signature}"), Principal::new("p"), 10);
        let hits = |claims, now| cache.get(&format!("{claims}.{signature}"), now).is_some();
        assert_eq!(
            [hits("a", 10), hits("a", 11), hits("b", 10)],
            [true, false, false]
        );
    }
}
