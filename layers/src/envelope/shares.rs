//! A pool of which no caller can take all.

use std::{
    hash::BuildHasher,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
};

use crate::identity::Caller;

/// A number of calls, streams or bytes that callers share. Clones share the pool.
///
/// A caller gets more only while what it holds already is at most three times what would stay free.
/// So one caller can take three quarters of the pool, the next three quarters of the rest, and so on.
#[derive(Clone, Debug)]
pub struct FairSemaphore(Arc<Pool>);

/// A caller, as a key into [`FairSemaphore`]. The default stands for callers that cannot be told apart, and has no share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holder(u64);

/// A part of a pool, until it is dropped.
#[derive(Debug)]
pub struct Permit {
    pool: Arc<Pool>,
    holder: Holder,
    amount: usize,
}

#[derive(Debug)]
struct Pool {
    limit: usize,
    held: Mutex<Held>,
}

#[derive(Debug, Default)]
struct Held {
    total: usize,
    by_holder: foldhash::HashMap<Holder, usize>,
}

impl From<&Caller<'_>> for Holder {
    fn from(caller: &Caller<'_>) -> Self {
        static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        Self(HASHER.hash_one(caller))
    }
}

impl Holder {
    /// The holder for the [`Caller`] in a request's extensions.
    pub fn of(extensions: &http::Extensions) -> Self {
        extensions
            .get::<Caller<'_>>()
            .map(Self::from)
            .unwrap_or_default()
    }
}

impl FairSemaphore {
    /// A pool of this size.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Pool {
            limit,
            held: Mutex::default(),
        }))
    }

    /// How much all callers hold.
    pub fn held(&self) -> usize {
        self.0.lock().total
    }

    /// How much one caller holds.
    pub fn held_by(&self, holder: Holder) -> usize {
        self.0.lock().by_holder.get(&holder).copied().unwrap_or(0)
    }

    /// Whether `holder` may take one more.
    pub fn has_capacity(&self, holder: Holder) -> bool {
        self.0.lock().admits(holder, 0, 1, self.0.limit)
    }

    /// Takes `amount`, whether or not it fits.
    pub fn take(&self, holder: Holder, amount: usize) -> Permit {
        let mut permit = Permit {
            pool: Arc::clone(&self.0),
            holder,
            amount: 0,
        };
        permit.resize(amount);
        permit
    }

    /// Takes `amount` if that fits the pool, enlarged by `overdraft`.
    pub fn try_take(&self, holder: Holder, amount: usize, overdraft: usize) -> Option<Permit> {
        let mut permit = self.take(holder, 0);
        permit.try_resize(amount, overdraft).then_some(permit)
    }

    pub(super) fn limit(&self) -> usize {
        self.0.limit
    }

    /// Tells pools apart.
    pub(super) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl Permit {
    /// Changes the amount, whether or not it fits.
    pub fn resize(&mut self, amount: usize) {
        if amount != self.amount {
            self.pool.lock().change(
                self.holder,
                std::mem::replace(&mut self.amount, amount),
                amount,
            );
        }
    }

    pub(super) fn is_of(&self, shares: &FairSemaphore) -> bool {
        Arc::ptr_eq(&self.pool, &shares.0)
    }

    /// Changes the amount if that fits the pool, enlarged by `overdraft`.
    pub fn try_resize(&mut self, amount: usize, overdraft: usize) -> bool {
        let mut held = self.pool.lock();
        let limit = self.pool.limit.saturating_add(overdraft);
        let fits = amount <= self.amount || held.admits(self.holder, self.amount, amount, limit);
        if fits {
            held.change(
                self.holder,
                std::mem::replace(&mut self.amount, amount),
                amount,
            );
        }
        fits
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Held {
    fn admits(&self, holder: Holder, old: usize, new: usize, limit: usize) -> bool {
        let besides = self
            .by_holder
            .get(&holder)
            .filter(|_| holder != Holder::default())
            .map_or(0, |held| held - old);
        limit
            .checked_sub(self.total - old + new)
            .is_some_and(|free| besides <= free.saturating_mul(3))
    }

    fn change(&mut self, holder: Holder, old: usize, new: usize) {
        self.total = self.total - old + new;
        let held = self.by_holder.entry(holder).or_default();
        *held = *held - old + new;
        if *held == 0 {
            self.by_holder.remove(&holder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_caller_gets_three_quarters_of_what_is_left_and_gives_it_back() {
        let shares = FairSemaphore::new(1600);
        let fill = |name: &str| {
            let holder = Holder::from(&Caller::Named(name.into()));
            std::iter::from_fn(|| shares.has_capacity(holder).then(|| shares.take(holder, 1)))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            ["a", "b", "c"].map(fill).each_ref().map(Vec::len),
            [1200, 300, 75]
        );
        assert!(shares.held() == 0 && shares.0.lock().by_holder.is_empty());
    }
}
