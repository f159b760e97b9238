//! The names and URIs that clients see for each server's own. They depend on the config alone.

use std::borrow::Cow;

use anyhow::{bail, ensure};
use mcp_edge_layers::method::Kind;

use crate::backend::names::{MAX_LENGTH, hashed, is_name_character, sanitize_name, to_valid_name};

/// It leaves a tool's own name at least 31 characters.
const MAX_PREFIX_LENGTH: usize = 32;
/// Hosts of MCP Apps know a page by this scheme, so the tag goes after it.
const UI: &str = "ui://";

#[derive(Debug, PartialEq)]
pub(crate) struct Namespace {
    servers: Vec<ServerPrefixes>,
    unprefixed: Option<usize>,
}

#[derive(Debug, PartialEq)]
struct ServerPrefixes {
    name: String,
    /// Before the underscore of a name. It may be empty.
    prefix: String,
    /// The prefix as configured, before it is sanitized or hashed.
    original_prefix: String,
    /// Before the plus sign of a URI.
    tag: String,
}

impl Namespace {
    /// From each server's name, and its prefix if that is configured.
    pub(crate) fn new<'a>(
        servers: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> anyhow::Result<Self> {
        let mut this = Self {
            servers: Vec::new(),
            unprefixed: None,
        };
        for (name, prefix) in servers {
            ensure!(!name.trim().is_empty(), "a server has no name; give it one");
            let prefix = prefix.map_or(name, |prefix| prefix.trim().trim_end_matches('_'));
            let word = as_word(if prefix.is_empty() { name } else { prefix });
            // A scheme starts with a letter, and clients change its case.
            let tag = if word.starts_with(|c: char| c.is_ascii_alphabetic()) {
                word.clone()
            } else {
                format!("x{word}")
            };
            let tag = tag.to_ascii_lowercase();
            if let Some(other) = this.servers.iter().find(|other| other.tag == tag) {
                bail!(
                    "the servers {:?} and {name:?} would both be known as {word}; rename one, or give it another prefix",
                    other.name
                );
            }
            if prefix.is_empty()
                && let Some(other) = this.unprefixed.replace(this.servers.len())
            {
                bail!(
                    "the servers {:?} and {name:?} both have an empty prefix; at most one may",
                    this.servers[other].name
                );
            }
            let original_prefix = prefix.trim().to_owned();
            let prefix = if prefix.is_empty() {
                String::new()
            } else {
                word
            };
            this.servers.push(ServerPrefixes {
                name: name.into(),
                prefix,
                original_prefix,
                tag,
            });
        }
        Ok(this)
    }

    pub(crate) fn name(&self, server: usize) -> &str {
        &self.servers[server].name
    }

    pub(super) fn prefix(&self, server: usize) -> &str {
        &self.servers[server].prefix
    }

    /// The name that clients see for a tool or a prompt.
    pub(crate) fn name_for(&self, server: usize, own: &str) -> String {
        match self.prefix(server) {
            "" if self
                .prefixed_server_of(&to_valid_name(own, MAX_LENGTH))
                .is_some() =>
            {
                hashed(&own.replace('_', "-"), own, MAX_LENGTH)
            }
            "" => to_valid_name(own, MAX_LENGTH).into(),
            prefix => format!(
                "{prefix}_{}",
                to_valid_name(own, MAX_LENGTH - prefix.len() - 1)
            ),
        }
    }

    /// The names besides `merged_name` that a restricting pattern matches: the served name without its prefix and
    /// each of `own_names`, raw and sanitized, alone and after each form of the prefix.
    pub(super) fn build_aliases(
        &self,
        server: usize,
        merged_name: &str,
        own_names: &[&str],
    ) -> Vec<String> {
        let marks = &self.servers[server];
        let served_name = match merged_name.split_once('_') {
            Some((_, name)) if !marks.prefix.is_empty() => name,
            _ => merged_name,
        };
        let mut names = vec![served_name.to_owned()];
        for &own_name in own_names
            .iter()
            .filter(|&&own_name| own_name != served_name)
        {
            names.extend([own_name.to_owned(), sanitize_name(own_name)]);
        }
        let prefixed = marks
            .prefixes()
            .flat_map(|prefix| names.iter().map(move |name| format!("{prefix}_{name}")));
        let mut aliases: Vec<_> = prefixed.collect();
        aliases.extend(names);
        aliases.retain(|alias| alias != merged_name);
        aliases.sort_unstable();
        aliases.dedup();
        aliases
    }

    /// Whether a restricting pattern applies to `server`. One that starts with a prefix applies only to its server.
    pub(crate) fn is_in_scope(&self, server: &str, pattern: &str) -> bool {
        let mut named = self.find_named_servers(pattern).peekable();
        named.peek().is_none() || named.any(|marks| marks.name == server)
    }

    /// Whether `pattern` starts with a prefix of `server`.
    pub(crate) fn has_prefix_of(&self, server: &str, pattern: &str) -> bool {
        self.find_named_servers(pattern)
            .any(|marks| marks.name == server)
    }

    fn find_named_servers(&self, pattern: &str) -> impl Iterator<Item = &ServerPrefixes> {
        let pattern = pattern.trim().to_lowercase();
        let is_prefix = move |prefix: &str| {
            pattern
                .strip_prefix(&prefix.to_lowercase())
                .is_some_and(|rest| rest.starts_with('_'))
        };
        self.servers
            .iter()
            .filter(move |marks| marks.prefixes().any(&is_prefix))
    }

    pub(super) fn server_of_name(&self, name: &str) -> Option<usize> {
        self.prefixed_server_of(name).or(self.unprefixed)
    }

    /// In any case, as rules and quotas match names.
    fn prefixed_server_of(&self, name: &str) -> Option<usize> {
        let (prefix, _) = name
            .split_once('_')
            .filter(|(prefix, _)| !prefix.is_empty())?;
        self.servers
            .iter()
            .position(|server| server.prefix.eq_ignore_ascii_case(prefix))
    }

    /// Whether an allow rule's pattern can match a tool or a prompt of any server.
    pub(crate) fn may_match_any(&self, pattern: &str) -> bool {
        self.servers
            .iter()
            .any(|server| self.may_match(&server.name, pattern))
    }

    pub(super) fn tag(&self, server: usize) -> &str {
        &self.servers[server].tag
    }

    /// The URI or the template that clients see. The tag is in its scheme or its host, which no dot segment changes.
    pub(super) fn uri_for(&self, server: usize, own: &str) -> String {
        let (scheme, rest) = split_ui(own);
        if self.unprefixed == Some(server) && self.untagged(own).is_none() && !rest.starts_with('{')
        {
            return own.into();
        }
        format!("{scheme}{}+{rest}", self.servers[server].tag)
    }

    /// The server that a client's URI leads to, and its own URI for that.
    pub(super) fn server_of_uri<'a>(&self, uri: &'a str) -> Option<(usize, Cow<'a, str>)> {
        self.untagged(uri)
            .or_else(|| Some((self.unprefixed?, uri.into())))
    }

    /// The same, if the URI has a server's tag.
    pub(crate) fn untagged<'a>(&self, uri: &'a str) -> Option<(usize, Cow<'a, str>)> {
        let (scheme, rest) = split_ui(uri.trim_start());
        let (tag, rest) = rest.split_once('+')?;
        let server = self
            .servers
            .iter()
            .position(|server| server.tag.eq_ignore_ascii_case(tag))?;
        Some((
            server,
            if scheme.is_empty() {
                rest.into()
            } else {
                format!("{scheme}{rest}").into()
            },
        ))
    }

    /// The name of the server that has `name`, and the name or URI that every rule matches.
    pub(crate) fn locate<'a>(
        &'a self,
        kind: Kind,
        name: &'a str,
    ) -> Option<(&'a str, Cow<'a, str>)> {
        let (server, name) = match kind {
            Kind::Resource => self.server_of_uri(name)?,
            Kind::Tool | Kind::Prompt => (self.server_of_name(name)?, name.into()),
            Kind::Method => return None,
        };
        Some((&self.servers[server].name, name))
    }

    /// Whether `pattern` can match a merged name of `server`.
    pub(crate) fn may_match(&self, server: &str, pattern: &str) -> bool {
        let (start, has_wildcard) = pattern
            .split_once('*')
            .map_or((pattern, false), |(start, _)| (start, true));
        let Some(marks) = self.servers.iter().find(|marks| marks.name == server) else {
            return false;
        };
        let (start, prefix) = (
            start.to_ascii_lowercase(),
            format!("{}_", marks.prefix.to_ascii_lowercase()),
        );
        let fits = match marks.prefix.is_empty() {
            true => self.prefixed_server_of(&start).is_none(),
            false => start.starts_with(&prefix) || (has_wildcard && prefix.starts_with(&start)),
        };
        fits && pattern.chars().all(|c| c == '*' || is_name_character(c))
    }
}

impl ServerPrefixes {
    /// The distinct forms of the prefix. The unprefixed server has none.
    fn prefixes(&self) -> impl Iterator<Item = &str> {
        let original = (self.original_prefix != self.prefix).then_some(&*self.original_prefix);
        [&*self.prefix]
            .into_iter()
            .chain(original)
            .filter(|prefix| !prefix.is_empty())
    }
}

/// A name with no underscore, so that the first one in a tool's name ends it.
fn as_word(name: &str) -> String {
    to_valid_name(
        &name.trim().replace(['_', ' ', '.', '/', '@', ':'], "-"),
        MAX_PREFIX_LENGTH,
    )
    .into()
}

fn split_ui(uri: &str) -> (&str, &str) {
    uri.split_at_checked(UI.len())
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(UI))
        .unwrap_or(("", uri))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn namespace() -> Namespace {
        Namespace::new([
            ("my_files", None),
            ("Git", None),
            ("app", Some("")),
            ("1password", None),
        ])
        .unwrap()
    }

    #[test]
    fn a_name_that_does_not_fit_gets_a_hash_of_the_original() {
        let names = namespace();
        assert_eq!(names.name_for(0, "read_file"), "my-files_read_file");
        // The first four bytes of the SHA-256 of "a.b".
        assert_eq!(names.name_for(1, "a.b"), "Git_a-b-2e7336dc");
        let long = ["x".repeat(70), "x".repeat(71)].map(|own| names.name_for(0, &own));
        assert!(long[0] != long[1] && long.iter().all(|name| name.len() == 64));
    }

    #[test]
    fn every_name_leads_back_to_its_server() {
        let names = namespace();
        for own in [
            "status",
            "git_status",
            "GIT_x",
            "my-files_a",
            "my.files_a",
            "_x",
            "",
            "高德",
            "app_x",
        ] {
            for server in 0..4 {
                assert_eq!(
                    names.server_of_name(&names.name_for(server, own)),
                    Some(server),
                    "{own}"
                );
            }
        }
        assert_eq!(names.name_for(2, "app_x"), "app_x");
    }

    #[test]
    fn every_uri_leads_back_to_its_server_and_its_own_form() {
        let names = namespace();
        for own in [
            "file:///a/../git+b",
            "git+ssh://host/x",
            "app+x:y",
            "ui://git+x/page",
            "UI://a",
            "{+uri}",
            "plain",
        ] {
            for server in 0..4 {
                assert_eq!(
                    names.server_of_uri(&names.uri_for(server, own)),
                    Some((server, own.into()))
                );
            }
        }
        assert_eq!(
            names.uri_for(1, "ui://map/page.html"),
            "ui://git+map/page.html"
        );
        assert_eq!(names.uri_for(3, "file:///a"), "x1password+file:///a");
        assert_eq!(names.uri_for(2, "file:///a"), "file:///a");
    }

    #[test]
    fn scopes_a_pattern_to_the_server_whose_prefix_it_starts_with() {
        let names = namespace();
        let cases = [
            ("delete_*", [true, true, true]),
            ("git*", [true, true, true]),
            ("GIT_*", [false, true, false]),
            ("my_files_*", [true, false, false]),
            ("my-files_*", [true, false, false]),
            ("app_*", [true, true, true]),
        ];
        for (pattern, expected) in cases {
            assert_eq!(
                ["my_files", "Git", "app"].map(|server| names.is_in_scope(server, pattern)),
                expected,
                "{pattern}"
            );
        }
    }

    #[test]
    fn servers_that_cannot_be_told_apart_are_refused() {
        assert!(Namespace::new([("a_b", None), ("A-b", None)]).is_err());
        assert!(Namespace::new([("a", Some("")), ("b", Some(" "))]).is_err());
        assert!(Namespace::new([("地图", None), ("天气", None)]).is_ok());
    }
}
