//! `include` and `exclude`.

use wildmatch::WildMatchPattern;

/// Only `*` is special.
type Pattern = WildMatchPattern<'*', '\0'>;

/// Which of a server's tools are served.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Selection {
    include: Option<Vec<Pattern>>,
    exclude: Vec<Pattern>,
}

impl Selection {
    pub(super) fn new(include: Option<&[String]>, exclude: &[String]) -> Self {
        let compile = |patterns: &[String]| {
            let patterns = patterns
                .iter()
                .map(|pattern| pattern.trim())
                .filter(|pattern| !pattern.is_empty());
            patterns.map(Pattern::new_case_insensitive).collect()
        };
        Self {
            include: include.map(compile),
            exclude: compile(exclude),
        }
    }

    /// Whether `include` admits a tool with these names and traits.
    pub(super) fn includes(&self, names: &[String], traits: &[String]) -> bool {
        self.include
            .as_ref()
            .is_none_or(|include| matches_any(include, names, traits))
    }

    /// Whether `exclude` matches any of these names and traits.
    pub(super) fn excludes(&self, names: &[String], traits: &[String]) -> bool {
        matches_any(&self.exclude, names, traits)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.include.is_none() && self.exclude.is_empty()
    }

    /// The `exclude` patterns that match none of `labels`.
    pub(super) fn find_unused_excludes(&self, labels: &[String]) -> Vec<String> {
        find_unused(&self.exclude, labels)
            .map(ToString::to_string)
            .collect()
    }

    /// Logs each pattern that matches nothing, which is often a typo. Only `exclude` matches `all_labels`.
    pub(super) fn warn_of_unused(&self, own_labels: &[String], all_labels: &[String]) {
        for pattern in find_unused(self.include.as_deref().unwrap_or_default(), own_labels) {
            tracing::warn!(%pattern, "include names no tool; write the server's own names, with no prefix");
        }
        for pattern in find_unused(&self.exclude, all_labels) {
            tracing::warn!(%pattern, "exclude names no tool");
        }
    }
}

/// A trait, such as `tag:pets`, counts only for a pattern with a colon.
fn matches_any(patterns: &[Pattern], names: &[String], traits: &[String]) -> bool {
    patterns.iter().any(|pattern| {
        let traits = if pattern.pattern_chars().contains(&':') {
            traits
        } else {
            &[]
        };
        names
            .iter()
            .chain(traits)
            .any(|label| pattern.matches(label))
    })
}

fn find_unused<'a>(
    patterns: &'a [Pattern],
    labels: &[String],
) -> impl Iterator<Item = &'a Pattern> {
    patterns
        .iter()
        .filter(|pattern| !labels.iter().any(|label| pattern.matches(label)))
}
