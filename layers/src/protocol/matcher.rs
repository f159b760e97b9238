//! Many patterns at the cost of a few: one search for their literal text finds those that are worth trying.

use std::{
    collections::{BTreeSet, HashMap},
    sync::OnceLock,
};

use aho_corasick::AhoCorasick;
use regex::bytes::{Regex, RegexBuilder};

/// A regular expression, and pieces of text that each of its matches holds.
pub(super) struct Source {
    pub(super) regex: String,
    pub(super) literals: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Matcher {
    /// Each is compiled when it is first tried.
    patterns: Vec<(String, OnceLock<Regex>)>,
    keys: AhoCorasick,
    /// For each key, the patterns that need it.
    by_key: Vec<Vec<usize>>,
    /// Those with no literal text, which are always tried.
    keyless: Vec<usize>,
}

impl Matcher {
    pub(super) fn new(sources: Vec<Source>) -> Self {
        let mut uses = HashMap::<&str, usize>::new();
        sources
            .iter()
            .flat_map(|source| &source.literals)
            .for_each(|text| *uses.entry(text).or_default() += 1);
        let (mut by_key, mut keyless) = (HashMap::<&str, Vec<usize>>::new(), Vec::new());
        for (at, source) in sources.iter().enumerate() {
            // Long text is rare in a name, and text that few patterns share tells them apart.
            let rarity = |text: &&String| (text.len() << 16) / uses[text.as_str()];
            match source
                .literals
                .iter()
                .filter(|text| !text.is_empty())
                .max_by_key(rarity)
            {
                Some(key) => by_key.entry(key).or_default().push(at),
                None => keyless.push(at),
            }
        }
        let (keys, by_key): (Vec<_>, _) = by_key.into_iter().unzip();
        let keys = AhoCorasick::new(keys).expect("the patterns have less than 2 GiB");
        Self {
            patterns: sources
                .into_iter()
                .map(|it| (it.regex, OnceLock::new()))
                .collect(),
            keys,
            by_key,
            keyless,
        }
    }

    /// The indices of the patterns that match, in order.
    pub(super) fn matches(&self, text: &str) -> Vec<usize> {
        let mut keys = BTreeSet::new();
        // One by one, since `collect` would first keep every repeat.
        keys.extend(
            self.keys
                .find_overlapping_iter(text)
                .map(|found| found.pattern()),
        );
        let candidates = keys
            .into_iter()
            .flat_map(|key| &self.by_key[key])
            .chain(&self.keyless)
            .copied();
        let mut matching: Vec<_> = candidates
            .filter(|&at| self.regex(at).is_match(text.as_bytes()))
            .collect();
        matching.sort_unstable();
        matching
    }

    fn regex(&self, at: usize) -> &Regex {
        let (source, regex) = &self.patterns[at];
        regex.get_or_init(|| {
            RegexBuilder::new(source)
                .size_limit(usize::MAX)
                .build()
                .expect("all other text is escaped")
        })
    }
}
