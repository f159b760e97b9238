//! A [`StateStore`] for governor whose memory is bounded. Governor's own never evicts.

use std::{
    collections::HashMap,
    hash::{BuildHasherDefault, Hasher},
    sync::Arc,
    time::Duration,
};

use governor::{
    clock::{Clock, Reference},
    nanos::Nanos,
    state::StateStore,
};
use parking_lot::{Mutex, MutexGuard};

const SHARDS: usize = 64;
/// What fits 16,384 slots of 17 bytes, which makes 17 MiB for all shards.
const SHARD_CAPACITY: usize = 14_336;

/// A bucket's identity: a keyed hash, so that its size does not depend on what a peer sends.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) struct Bucket(pub(super) u64);

/// What a limiter is asked about.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
pub(super) enum Key {
    Spend(Bucket),
    /// The same decision, with nothing spent.
    Peek(Bucket),
}

/// Clones share the buckets.
#[derive(Clone)]
pub(super) struct BoundedStore<C: Clock> {
    shards: Arc<[Shard]>,
    clock: C,
    epoch: C::Instant,
    /// A limiter counts time from its own start, which is this long after the epoch.
    offset: Nanos,
}

/// For each bucket, when it is full again. Aligned, so that workers do not share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Buckets>);

type Buckets = HashMap<u64, Nanos, BuildHasherDefault<Prehashed>>;

impl<C: Clock + Clone> BoundedStore<C> {
    pub(super) fn new(clock: C) -> Self {
        let shards = (0..SHARDS).map(|_| Shard::default()).collect();
        Self {
            shards,
            epoch: clock.now(),
            clock,
            offset: Nanos::new(0),
        }
    }

    /// The store for a limiter that starts now.
    pub(super) fn starting_now(&self) -> Self {
        Self {
            offset: self.clock.now().duration_since(self.epoch),
            ..self.clone()
        }
    }

    /// Takes back one call, which cost `interval`.
    pub(super) fn refund(&self, bucket: Bucket, interval: Duration) {
        if let Some(full_at) = self.shard(bucket).get_mut(&bucket.0) {
            *full_at = full_at.saturating_sub(interval.into());
        }
    }

    #[cfg(test)]
    pub(super) fn is_within_bound(&self) -> bool {
        self.shards
            .iter()
            .all(|shard| shard.0.lock().capacity() <= SHARD_CAPACITY)
    }

    fn shard(&self, bucket: Bucket) -> MutexGuard<'_, Buckets> {
        // The middle bits, since the map uses those at both ends.
        self.shards[(bucket.0 >> 32) as usize % SHARDS].0.lock()
    }
}

impl<C: Clock + Clone> StateStore for BoundedStore<C> {
    type Key = Key;

    fn measure_and_replace<T, F, E>(&self, &key: &Key, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let (Key::Spend(bucket) | Key::Peek(bucket)) = key;
        let mut buckets = self.shard(bucket);
        let (outcome, full_at) = decide(
            buckets
                .get(&bucket.0)
                .map(|full_at| full_at.saturating_sub(self.offset)),
        )?;
        if key == Key::Spend(bucket) {
            if buckets.len() == buckets.capacity() {
                evict(&mut buckets, self.clock.now().duration_since(self.epoch));
            }
            buckets.insert(bucket.0, full_at + self.offset);
        }
        Ok(outcome)
    }
}

/// Evicts the full buckets and, if the shard is still crowded, the fullest of the rest.
///
/// Eviction can only let a call through, so a flood throttles nobody else. An empty bucket is the
/// last to go, so a flood does not buy its sender a new one.
fn evict(buckets: &mut Buckets, now: Nanos) {
    let mut kept: Vec<_> = buckets
        .drain()
        .filter(|&(_, full_at)| full_at > now)
        .collect();
    if kept.len() > SHARD_CAPACITY / 2 {
        kept.select_nth_unstable_by_key(SHARD_CAPACITY / 2, |&(_, full_at)| {
            std::cmp::Reverse(full_at)
        });
        kept.truncate(SHARD_CAPACITY / 2);
    }
    // At least half stays free, which spreads this work over as many calls.
    buckets.reserve((kept.len() * 2).max(8));
    buckets.extend(kept);
}

#[derive(Default)]
struct Prehashed(u64);

impl Hasher for Prehashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.try_into().map_or(0, u64::from_ne_bytes);
    }
}
