//! Counting the open connections.

use std::{collections::HashMap, fmt, net::IpAddr, sync::Arc};

use mcp_edge_layers::Caller;
use parking_lot::Mutex;

use super::Limits;

/// How many connections past a limit are told so at once. Any more are closed without a word.
const MAX_CONCURRENT_REJECTIONS: usize = 512;

/// An address with no more connections than this goes on when memory is short.
const SHED_THRESHOLD: usize = 16;

/// Tells whether the process is short of memory.
#[derive(Clone)]
pub(super) struct MemoryPressure(pub(super) Arc<dyn Fn() -> bool + Send + Sync>);

impl fmt::Debug for MemoryPressure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shortage").finish_non_exhaustive()
    }
}

/// Which addresses have no limit on connections of their own.
#[derive(Clone)]
pub struct Exemption(Arc<dyn Fn(IpAddr) -> bool + Send + Sync>);

impl Exemption {
    /// Exempts the addresses for which `is_exempt` holds.
    pub fn new(is_exempt: impl Fn(IpAddr) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(is_exempt))
    }
}

impl fmt::Debug for Exemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exemption").finish_non_exhaustive()
    }
}

pub(super) struct Semaphore {
    limits: Limits,
    shortage: MemoryPressure,
    counts: Arc<Mutex<Counts>>,
}

#[derive(Default)]
struct Counts {
    served: usize,
    refusing: usize,
    by_address: HashMap<Caller<'static>, usize>,
}

/// One connection's share of the counts, until it is dropped.
pub(super) struct Permit {
    counts: Arc<Mutex<Counts>>,
    address: Caller<'static>,
    /// Why this connection gets only a refusal.
    pub(super) refusal: Option<&'static str>,
}

impl Semaphore {
    pub(super) fn new(limits: &Limits, shortage: &MemoryPressure) -> Self {
        Self {
            limits: limits.clone(),
            shortage: shortage.clone(),
            counts: Arc::default(),
        }
    }

    /// Whether `peer` must give up a connection, for lack of memory.
    pub(super) fn must_yield(&self, peer: IpAddr) -> bool {
        (self.shortage.0)()
            && self
                .counts
                .lock()
                .by_address
                .get(&peer.into())
                .is_some_and(|&count| count > SHED_THRESHOLD)
    }

    pub(super) fn admit(&self, peer: IpAddr) -> Option<Permit> {
        let address = Caller::from(peer);
        let mut counts = self.counts.lock();
        let from_address = counts.by_address.get(&address).copied().unwrap_or(0);
        let refusal = if counts.served >= self.limits.connections {
            Some("The server has too many open connections. Retry in a second.")
        } else if from_address >= self.limits.connections_per_address
            && !(self.limits.exempt.0)(peer.to_canonical())
        {
            Some("Your address has too many open connections. Reuse or close some.")
        } else if from_address > SHED_THRESHOLD && (self.shortage.0)() {
            Some(
                "The server is short of memory, and your address has many open connections. Close some.",
            )
        } else {
            None
        };
        match refusal {
            Some(_) if counts.refusing >= MAX_CONCURRENT_REJECTIONS => return None,
            Some(_) => counts.refusing += 1,
            None => {
                counts.served += 1;
                counts.by_address.insert(address.clone(), from_address + 1);
            }
        }
        Some(Permit {
            counts: Arc::clone(&self.counts),
            address,
            refusal,
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        if self.refusal.is_some() {
            counts.refusing -= 1;
            return;
        }
        counts.served -= 1;
        if let Some(others) = counts
            .by_address
            .remove(&self.address)
            .map(|count| count - 1)
            .filter(|&others| others > 0)
        {
            counts.by_address.insert(self.address.clone(), others);
        }
    }
}
