//! The quotas of single names and patterns.

use std::{borrow::Cow, cmp::Reverse};

use super::Quota;
use crate::protocol::{
    method::Kind,
    names::{NameSet, NameVariants, Names},
};

#[derive(Clone, Debug, Default)]
pub(super) struct NamedQuotas {
    pub(super) entries: Vec<(String, Quota)>,
    pub(super) fastest: Option<Quota>,
    names: NameSet,
    uris: NameSet,
}

impl NamedQuotas {
    pub(super) fn insert(&mut self, entry: String, quota: Quota) {
        if let Some(known) = self.entries.iter_mut().find(|(text, _)| *text == entry) {
            known.1 = quota;
        } else {
            self.names.extend(Names::tools([&entry]));
            self.uris.extend(Names::resources([&entry]));
            self.entries.push((entry, quota));
        }
        self.fastest = self
            .entries
            .iter()
            .map(|&(_, quota)| quota)
            .reduce(Quota::or_faster);
    }

    /// The quota of a name, and the name of the budget that it spends from. An exact entry comes
    /// first, and then the slowest pattern.
    pub(super) fn find<'a>(&'a self, kind: Kind, name: &'a str) -> Option<(Quota, Cow<'a, str>)> {
        if self.entries.is_empty() {
            return None;
        }
        let (set, name) = (
            if kind == Kind::Resource {
                &self.uris
            } else {
                &self.names
            },
            NameVariants::of(kind, name),
        );
        let exact = set.exact_match(&name);
        let slowest = || {
            set.loose_matches(&name)
                .max_by_key(|&at| (self.entries[at].1.interval(), at))
        };
        let (entry, quota) = &self.entries[exact.or_else(slowest)?];
        // A caller can make up any number of URIs, so those of one pattern share a budget.
        Some((
            *quota,
            if exact.is_some() || kind == Kind::Resource {
                entry.into()
            } else {
                name.into_folded()
            },
        ))
    }

    /// The quota of a tool's or a prompt's `aliases`, by the same precedence, among the entries that are in scope.
    /// `None` if an entry equals `name` itself.
    pub(super) fn find_for_aliases(
        &self,
        name: &str,
        aliases: &[String],
        is_in_scope: impl Fn(&str) -> bool,
    ) -> Option<Quota> {
        if self
            .names
            .exact_match(&NameVariants::of(Kind::Tool, name))
            .is_some()
        {
            return None;
        }
        let aliases: Vec<_> = aliases
            .iter()
            .map(|alias| NameVariants::of(Kind::Tool, alias))
            .collect();
        let find_slowest = |indices: &mut dyn Iterator<Item = usize>| {
            let entries = indices
                .map(|index| &self.entries[index])
                .filter(|(pattern, _)| is_in_scope(pattern));
            entries
                .map(|&(_, quota)| quota)
                .max_by_key(|&quota| get_strictness(quota))
        };
        find_slowest(
            &mut aliases
                .iter()
                .filter_map(|alias| self.names.exact_match(alias)),
        )
        .or_else(|| {
            find_slowest(
                &mut aliases
                    .iter()
                    .flat_map(|alias| self.names.loose_matches(alias)),
            )
        })
    }
}

/// A sort key that is greater for a slower quota, and for a smaller burst at the same rate.
pub(super) fn get_strictness(quota: Quota) -> impl Ord {
    (quota.interval(), Reverse(quota.burst()))
}
