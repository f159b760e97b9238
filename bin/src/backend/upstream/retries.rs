//! The calls whose retry must run alone, because a request that they may have sent was rejected as ambiguous.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use mcp_edge_layers::wire::to_value;
use mcp_edge_service::Call;
use parking_lot::Mutex;

use super::owner::IsolationKey;

/// Past this many the table is cleared, since a call that was not the sender is never retried.
const MAX_ENTRIES: usize = 4096;

#[derive(Default)]
pub(crate) struct Retries {
    hasher: RandomState,
    has_entries: AtomicBool,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// From the hash of a client, a method and a name to the hash of each call's arguments.
    arguments: HashMap<u64, Vec<u64>>,
    entry_count: usize,
}

/// The table's entry for one call.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    target: u64,
    arguments: u64,
}

impl Retries {
    pub(super) fn insert(&self, call: &Call) {
        let (target, arguments) = (self.hash_target(call), self.hash_arguments(call));
        let mut table = self.table.lock();
        if table.entry_count == MAX_ENTRIES {
            *table = Table::default();
        }
        table.entry_count += 1;
        table.arguments.entry(target).or_default().push(arguments);
        self.has_entries.store(true, Relaxed);
    }

    /// The entry of the call that `call` repeats, if there is one.
    pub(super) fn find(&self, call: &Call) -> Option<Retry> {
        if !self.has_entries.load(Relaxed) {
            return None;
        }
        let target = self.hash_target(call);
        if !self.table.lock().arguments.contains_key(&target) {
            return None;
        }
        let arguments = self.hash_arguments(call);
        self.table
            .lock()
            .arguments
            .get(&target)?
            .contains(&arguments)
            .then_some(Retry { target, arguments })
    }

    pub(super) fn remove(&self, retry: Retry) {
        let table = &mut *self.table.lock();
        let Some(arguments) = table.arguments.get_mut(&retry.target) else {
            return;
        };
        if let Some(index) = arguments.iter().position(|&hash| hash == retry.arguments) {
            arguments.swap_remove(index);
            table.entry_count -= 1;
        }
        if arguments.is_empty() {
            table.arguments.remove(&retry.target);
        }
        self.has_entries.store(table.entry_count > 0, Relaxed);
    }

    fn hash_target(&self, call: &Call) -> u64 {
        self.hasher.hash_one((
            IsolationKey::caller(call).with_client(call),
            call.method(),
            call.message().name(),
        ))
    }

    /// A model may write the same arguments in another order.
    fn hash_arguments(&self, call: &Call) -> u64 {
        self.hasher.hash_one(to_value(call.arguments()))
    }
}
