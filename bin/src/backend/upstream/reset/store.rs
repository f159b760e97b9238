//! Where the records are kept: in a client's session if it has one, and else in a bounded table.

use std::{
    cmp::Reverse,
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use mcp_edge_service::Call;
use parking_lot::Mutex;

use super::{ConnectionState, record::Record};
use crate::backend::owner::{IsolationKey, get_caller};

/// Past this many clients with no session, half are evicted: the least recently used of the callers with most.
const MAX_RECORDS: usize = 1 << 14;
/// The size of the Bloom filter of evicted clients. A false positive costs a new client one needless notice.
const FILTER_BITS: usize = 1 << 22;

pub(super) struct Store {
    /// Tells this server's record from the others in a session.
    id: u64,
    /// The ids of the stores that it was forked from, newest first.
    ancestor_ids: Vec<u64>,
    hasher: RandomState,
    has_records: AtomicBool,
    table: Mutex<Table>,
}

/// A session extension, with a record for each [`Store::id`].
#[derive(Clone, Default)]
struct SessionRecords(Vec<(u64, Record)>);

#[derive(Clone, Default)]
struct Table {
    entries: HashMap<u64, Entry>,
    /// Counts the uses of all entries.
    clock: u64,
    /// Empty until the first eviction.
    evicted: Vec<u64>,
}

#[derive(Clone)]
struct Entry {
    record: Record,
    /// The hash of its caller.
    caller: u64,
    last_used: u64,
}

impl Default for Store {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            ancestor_ids: Vec::new(),
            hasher: RandomState::new(),
            has_records: AtomicBool::new(false),
            table: Mutex::default(),
        }
    }
}

impl Store {
    pub(super) fn fork(&self) -> Self {
        Self {
            ancestor_ids: [&[self.id], &*self.ancestor_ids].concat(),
            hasher: self.hasher.clone(),
            has_records: self.has_records.load(Relaxed).into(),
            table: self.table.lock().clone().into(),
            ..Self::default()
        }
    }

    /// Updates the record of the client of `call`. One is created only for a stateful `connection`.
    pub(super) fn update<T>(
        &self,
        call: &Call,
        connection: &ConnectionState,
        update: impl FnOnce(&mut Record) -> T,
    ) -> Option<T> {
        if let Some(session) = call.session() {
            let mut extensions = session.extensions();
            let SessionRecords(records) = extensions.get_or_insert_default();
            if let Some((_, record)) = records.iter_mut().find(|(id, _)| *id == self.id) {
                return Some(update(record));
            }
            let find_record =
                |id: &u64| Some(records.iter().find(|(other, _)| other == id)?.1.clone());
            let inherited = self.ancestor_ids.iter().find_map(find_record);
            let is_needed = connection.is_stateful || inherited.is_some();
            let mut record = inherited
                .or(session.is_restored().then(Record::with_pending_notice))
                .unwrap_or_default();
            return is_needed.then(|| {
                let result = update(&mut record);
                records.push((self.id, record));
                result
            });
        }
        if connection.is_stateful {
            self.has_records.store(true, Relaxed);
        } else if !self.has_records.load(Relaxed) {
            return None;
        }
        let caller = self.hasher.hash_one(get_caller(call));
        let key = self.hasher.hash_one((
            IsolationKey::caller(call).with_client(call),
            &connection.variant,
        ));
        self.table
            .lock()
            .get_mut(key, caller, connection.is_stateful)
            .map(update)
    }
}

impl Table {
    fn get_mut(&mut self, key: u64, caller: u64, may_create: bool) -> Option<&mut Record> {
        if may_create && !self.entries.contains_key(&key) {
            if self.entries.len() >= MAX_RECORDS {
                self.evict_half();
            }
            let was_evicted = get_bits(key)
                .all(|(index, mask)| self.evicted.get(index).is_some_and(|it| it & mask != 0));
            let record = if was_evicted {
                Record::with_pending_notice()
            } else {
                Record::default()
            };
            self.entries.insert(
                key,
                Entry {
                    record,
                    caller,
                    last_used: 0,
                },
            );
        }
        let entry = self.entries.get_mut(&key)?;
        self.clock += 1;
        entry.last_used = self.clock;
        Some(&mut entry.record)
    }

    fn evict_half(&mut self) {
        let mut uses: Vec<_> = self
            .entries
            .iter()
            .map(|(&key, it)| (it.caller, Reverse(it.last_used), key))
            .collect();
        uses.sort_unstable();
        // Each entry's index among those of its caller, newest first.
        let by_caller = uses
            .chunk_by(|a, b| a.0 == b.0)
            .flat_map(|uses| uses.iter().enumerate());
        let mut ranked: Vec<_> = by_caller
            .map(|(index, &(_, last_used, key))| (index, last_used, key))
            .collect();
        ranked.sort_unstable();
        self.evicted.resize(FILTER_BITS / 64, 0);
        for &(_, _, key) in &ranked[ranked.len() / 2..] {
            if self
                .entries
                .remove(&key)
                .is_some_and(|entry| entry.record.is_significant())
            {
                get_bits(key).for_each(|(index, mask)| self.evicted[index] |= mask);
            }
        }
    }
}

/// The word index and the mask of each of a key's bits in the filter.
fn get_bits(key: u64) -> impl Iterator<Item = (usize, u64)> {
    [0, 21, 42].into_iter().map(move |shift| {
        let bit = (key >> shift) as usize % FILTER_BITS;
        (bit / 64, 1 << (bit % 64))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_with_many_clients_evicts_only_its_own() {
        let mut table = Table::default();
        table.get_mut(u64::MAX, 1, true);
        for key in 0..MAX_RECORDS as u64 * 2 {
            table.get_mut(key, 2, true);
        }
        assert!(table.entries.len() <= MAX_RECORDS && table.entries.contains_key(&u64::MAX));
    }

    #[test]
    fn an_evicted_client_is_notified_and_a_new_one_is_not() {
        let mut table = Table::default();
        *table.get_mut(u64::MAX, 0, true).unwrap() = Record::with_pending_notice();
        for key in 0..MAX_RECORDS as u64 * 2 {
            assert!(!table.get_mut(key, 0, true).unwrap().is_significant());
        }
        assert!(table.entries.len() <= MAX_RECORDS && !table.entries.contains_key(&u64::MAX));
        assert!(table.get_mut(u64::MAX, 0, true).unwrap().is_significant());
    }
}
