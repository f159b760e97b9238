//! The keys that are in force, by the hash of each secret.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use foldhash::HashMap;

use super::{KeyInfo, key::SecretHash};
use crate::identity::{Principal, Revocation};

#[derive(Default)]
pub(super) struct Table {
    pub(super) entries: HashMap<SecretHash, Entry>,
    /// Fires when an outage of the key file begins. Every principal of the table has it.
    pub(super) suspension: Revocation,
}

pub(super) struct Entry {
    pub(super) org_id: String,
    pub(super) principal: Principal,
    /// Whether a rotation has replaced this secret.
    pub(super) is_replaced: bool,
}

impl Entry {
    pub(super) fn has_expired(&self) -> bool {
        self.principal
            .expiry()
            .is_some_and(|expiry| expiry <= SystemTime::now())
    }
}

impl Table {
    /// The table of `keys`. A secret or a principal that is in `previous` keeps its signals.
    pub(super) fn new(keys: Vec<KeyInfo>, previous: &Self) -> Self {
        let suspension = if previous.suspension.is_revoked() {
            Revocation::new()
        } else {
            previous.suspension.clone()
        };
        let removals = previous.get_removals();
        let mut entries = HashMap::default();
        for key in keys {
            let holder = key.principal().with_suspension(suspension.clone());
            let removal = removals
                .get(holder.owner())
                .copied()
                .cloned()
                .unwrap_or_default();
            let end = key.expires.unwrap_or(u64::MAX);
            let replaced = key
                .replaced
                .iter()
                .map(|secret| (secret.sha256, Some(secret.expires.min(end)), true));
            for (hash, expires, is_replaced) in replaced.chain([(key.sha256, key.expires, false)]) {
                let revocation = previous
                    .entries
                    .get(&hash)
                    .and_then(|entry| entry.principal.revocation());
                let revocation = revocation
                    .filter(|signal| !signal.is_revoked())
                    .cloned()
                    .unwrap_or_default();
                let mut principal = holder
                    .clone()
                    .with_removal(removal.clone())
                    .with_revocation(revocation);
                if let Some(expiry) =
                    expires.and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)))
                {
                    principal = principal.with_expiry(expiry);
                }
                entries.insert(
                    hash,
                    Entry {
                        principal,
                        org_id: key.org_id.clone(),
                        is_replaced,
                    },
                );
            }
        }
        Self {
            entries,
            suspension,
        }
    }

    /// Fires the signals of each secret and each principal that `successor` lacks.
    pub(super) fn revoke_missing_from(&self, successor: &Self) {
        let removed = self
            .entries
            .iter()
            .filter(|(hash, _)| !successor.entries.contains_key(hash));
        removed
            .filter_map(|(_, entry)| entry.principal.revocation())
            .for_each(Revocation::revoke);
        let remaining = successor.get_removals();
        for (owner, removal) in self.get_removals() {
            if !remaining.contains_key(owner) {
                removal.revoke();
            }
        }
    }

    /// Revokes each replaced secret whose overlap has ended. A request that began before the rotation has no expiry.
    pub(super) fn revoke_replaced_secrets(&self) {
        let expired = self
            .entries
            .values()
            .filter(|entry| entry.is_replaced && entry.has_expired());
        expired
            .filter_map(|entry| entry.principal.revocation())
            .for_each(Revocation::revoke);
    }

    /// The removal signal of each principal, by [`Principal::owner`].
    fn get_removals(&self) -> HashMap<&str, &Revocation> {
        self.entries
            .values()
            .filter_map(|entry| Some((entry.principal.owner(), entry.principal.removal()?)))
            .collect()
    }
}
