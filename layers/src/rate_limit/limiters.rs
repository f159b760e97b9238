//! One keyed governor [`RateLimiter`] for each quota, all over one store.

use std::{
    fmt,
    hash::{BuildHasher, Hash, RandomState},
    num::NonZeroU32,
    time::Duration,
};

use governor::{
    RateLimiter,
    clock::{Clock, MonotonicClock},
    middleware::NoOpMiddleware,
};
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::store::{BoundedStore, Bucket, Key};
use crate::identity::Quota;

/// Principals bring their own quotas. Past this many, the limiters are made anew, and the store stays.
const MAX_LIMITERS: usize = 4096;

type Limiter<C> = RateLimiter<Key, BoundedStore<C>, C, NoOpMiddleware<<C as Clock>::Instant>>;

/// A bucket that has run out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Exhausted {
    pub(crate) quota: Quota,
    pub(crate) wait: Duration,
}

pub(crate) struct Limiters<C: Clock + Clone = MonotonicClock> {
    by_quota: RwLock<foldhash::HashMap<Quota, Limiter<C>>>,
    store: BoundedStore<C>,
    clock: C,
    hasher: RandomState,
}

impl Default for Limiters {
    fn default() -> Self {
        Self::with_clock(MonotonicClock)
    }
}

impl<C: Clock + Clone> Limiters<C> {
    fn with_clock(clock: C) -> Self {
        Self {
            by_quota: RwLock::default(),
            store: BoundedStore::new(clock.clone()),
            clock,
            hasher: RandomState::new(),
        }
    }

    pub(crate) fn bucket(&self, key: impl Hash) -> Bucket {
        Bucket(self.hasher.hash_one(key))
    }

    pub(crate) fn spend(&self, bucket: Bucket, quota: Quota) -> Result<(), Exhausted> {
        self.check(Key::Spend(bucket), quota, NonZeroU32::MIN)
    }

    /// Whether the bucket holds this many calls, which must be within the quota's burst.
    pub(crate) fn peek(
        &self,
        bucket: Bucket,
        quota: Quota,
        calls: NonZeroU32,
    ) -> Result<(), Exhausted> {
        self.check(Key::Peek(bucket), quota, calls)
    }

    /// Spends one call from both buckets, or from neither. If both have run out, the longer wait counts.
    pub(crate) fn spend_both(
        &self,
        own: (Bucket, Quota),
        ceiling: (Bucket, Quota),
    ) -> Result<(), Exhausted> {
        if let Err(exhausted) = self.spend(own.0, own.1) {
            let longer = self
                .peek(ceiling.0, ceiling.1, NonZeroU32::MIN)
                .err()
                .filter(|other| other.wait > exhausted.wait);
            return Err(longer.unwrap_or(exhausted));
        }
        self.spend(ceiling.0, ceiling.1)
            .inspect_err(|_| self.store.refund(own.0, own.1.interval()))
    }

    fn check(&self, key: Key, quota: Quota, calls: NonZeroU32) -> Result<(), Exhausted> {
        let decision = self
            .limiter(quota)
            .check_key_n(&key, calls)
            .unwrap_or(Ok(()));
        decision.map_err(|not_until| Exhausted {
            quota,
            wait: not_until.wait_time_from(self.clock.now()),
        })
    }

    fn limiter(&self, quota: Quota) -> MappedRwLockReadGuard<'_, Limiter<C>> {
        if let Ok(known) = RwLockReadGuard::try_map(self.by_quota.read(), |all| all.get(&quota)) {
            return known;
        }
        let mut all = self.by_quota.write();
        if all.len() == MAX_LIMITERS {
            all.clear();
        }
        let rate =
            governor::Quota::with_period(quota.interval()).expect("an interval is never zero");
        let start = || {
            RateLimiter::new(
                rate.allow_burst(quota.burst()),
                self.store.starting_now(),
                self.clock.clone(),
            )
        };
        all.entry(quota).or_insert_with(start);
        RwLockReadGuard::map(RwLockWriteGuard::downgrade(all), |all| &all[&quota])
    }
}

impl fmt::Debug for Limiters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiters").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use governor::clock::FakeRelativeClock;

    use super::*;

    fn limiters() -> Limiters<FakeRelativeClock> {
        let limiters = Limiters::with_clock(FakeRelativeClock::default());
        // No limiter starts when the store does.
        limiters.clock.advance(Duration::from_secs(7));
        limiters
    }

    #[test]
    fn admits_a_burst_and_then_earns_calls_back() {
        let limiters = limiters();
        let quota = Quota::per_minute(3);
        let spend = || limiters.spend(limiters.bucket(1), quota);
        for _ in 0..2 {
            assert_eq!([spend(), spend(), spend()], [Ok(()); 3]);
            assert_eq!(
                spend(),
                Err(Exhausted {
                    quota,
                    wait: Duration::from_secs(20)
                })
            );
            limiters.clock.advance(Duration::from_secs(20));
            assert_eq!((spend().is_ok(), spend().is_ok()), (true, false));
            limiters.clock.advance(Duration::from_secs(3600));
        }
    }

    #[test]
    fn a_refused_call_spends_from_neither_budget() {
        let limiters = limiters();
        let ceiling = (limiters.bucket("caller"), Quota::per_minute(2));
        let spend = |name| {
            limiters
                .spend_both((limiters.bucket(name), Quota::per_minute(1)), ceiling)
                .is_ok()
        };
        assert_eq!(
            ["a", "a", "a", "b", "c"].map(spend),
            [true, false, false, true, false]
        );
        limiters.clock.advance(Duration::from_secs(30));
        assert!(spend("c"));
    }

    #[test]
    fn a_million_callers_fit_the_bound_throttle_nobody_and_free_nobody() {
        let limiters = limiters();
        let quota = Quota::per_minute(2);
        let spend = |caller: u32| {
            limiters.spend_both(
                (limiters.bucket((caller, "name")), quota),
                (limiters.bucket(caller), quota.tenfold()),
            )
        };
        while spend(0).is_ok() {}
        assert!((1..=1_000_000).all(|caller| spend(caller).is_ok()));
        assert!(spend(0).is_err());
        assert!(limiters.store.is_within_bound());
    }
}
