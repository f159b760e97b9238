//! Path templates, and keeping an argument from leading to another path.

use std::{borrow::Cow, collections::HashMap};

use http::Method;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use wildmatch::WildMatchPattern;

/// What a description may have in a path, and a request cannot.
const IN_LITERAL: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// One more than the redirects that we follow.
const MAX_DECODINGS: usize = 6;

pub(super) struct Template {
    /// The text before each variable, and its name.
    pub(super) pieces: Vec<(String, String)>,
    pub(super) end: String,
    /// Some descriptions tell operations apart by a query, or by a fragment, which is not sent.
    pub(super) query: String,
    /// Each key of that query whose value is a variable, and its name.
    pub(super) query_variables: Vec<(String, String)>,
    /// The variables whose slashes stay, as in `{+name}`.
    pub(super) spanning: Vec<String>,
}

impl Template {
    pub(super) fn parse(path: &str) -> Self {
        let path = path.trim().split('#').next().unwrap_or_default();
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
        let literal = |text: &str| utf8_percent_encode(text, IN_LITERAL).to_string();
        let (mut rest, mut pieces, mut spanning) = (path.as_str(), Vec::new(), Vec::new());
        while let Some((before, (name, after))) = rest
            .split_once('{')
            .and_then(|(it, rest)| Some((it, rest.split_once('}')?)))
        {
            // Routers write `{name:pattern}`, `{name*}` and `{+name}`.
            let (own, pattern) = name.split_once([':', '=']).unwrap_or((name, ""));
            let (spans, name) = (
                own.contains(['+', '*']) || matches!(pattern, ".*" | ".+" | "**"),
                own.trim_matches(['+', '*']),
            );
            spanning.extend(spans.then(|| name.to_owned()));
            pieces.push((literal(before), name.into()));
            rest = after;
        }
        let variable = |pair: &str| {
            pair.split_once("={")
                .map(|(key, name)| (key.into(), name.trim_end_matches('}').into()))
        };
        let query_variables = query.split('&').filter_map(variable).collect();
        let query = query
            .split('&')
            .filter(|pair| !pair.contains('{'))
            .map(literal)
            .collect::<Vec<_>>()
            .join("&");
        Self {
            end: literal(rest),
            pieces,
            query,
            query_variables,
            spanning,
        }
    }

    fn pattern(&self) -> String {
        self.pieces
            .iter()
            .flat_map(|(literal, _)| [literal, "*"])
            .chain([self.end.as_str()])
            .collect()
    }
}

/// The paths of every operation, those that are not served too, by method and number of slashes.
#[derive(Default)]
pub(super) struct Routes {
    by_shape: HashMap<(Method, usize), Vec<KnownPath>>,
    /// Those with a variable that takes any number of segments.
    spanning: Vec<(Method, KnownPath)>,
}

#[derive(Clone)]
struct KnownPath {
    pattern: WildMatchPattern<'*', '\0'>,
    /// The length of its literal text. A router prefers the longest.
    weight: usize,
    path: String,
}

fn slashes(path: &str) -> usize {
    path.trim_end_matches('/').matches('/').count()
}

impl Routes {
    pub(super) fn add(&mut self, method: Method, path: &str) {
        let template = Template::parse(path);
        let (pattern, weight) = (template.pattern(), weight(&template));
        let pattern = decoded(&pattern);
        let known = KnownPath {
            pattern: WildMatchPattern::new(&pattern),
            weight,
            path: path.into(),
        };
        self.spanning
            .extend((!template.spanning.is_empty()).then(|| (method.clone(), known.clone())));
        let routes = self
            .by_shape
            .entry((method, slashes(&pattern)))
            .or_default();
        routes.insert(
            routes.partition_point(|route| route.weight >= weight),
            known,
        );
    }

    /// Why `path`, which was made from `template`, must not be sent. Many servers decode a path before they route it.
    pub(super) fn find_denial_reason(
        &self,
        method: &Method,
        template: &Template,
        path: &str,
    ) -> Option<String> {
        let path = decoded(path);
        if path
            .split('/')
            .any(|segment| matches!(segment.split(';').next(), Some("." | "..")))
        {
            return Some("would put . or .. in the path".into());
        }
        // With as many segments as its own template, it is another operation only if that one is more specific.
        let own_slashes = template
            .pieces
            .iter()
            .map(|(it, _)| it.matches('/').count())
            .sum::<usize>()
            + slashes(&template.end);
        let is_routed_by_weight = slashes(&path) == own_slashes
            || (slashes(&path) > own_slashes && !template.spanning.is_empty());
        let (own_weight, alike) = (
            weight(template),
            self.by_shape.get(&(method.clone(), slashes(&path))),
        );
        let alike = alike
            .into_iter()
            .flatten()
            .take_while(|route| route.weight > own_weight || !is_routed_by_weight);
        let spanning = self
            .spanning
            .iter()
            .filter(|(of, route)| of == method && route.weight > own_weight);
        let rival = alike
            .chain(spanning.map(|(_, route)| route))
            .find(|route| route.pattern.matches(&path))?;
        Some(format!(
            "would lead to another operation, {method} {}",
            rival.path
        ))
    }
}

fn weight(template: &Template) -> usize {
    template
        .pieces
        .iter()
        .map(|(literal, _)| literal.len())
        .sum::<usize>()
        + template.end.trim_end_matches('/').len()
}

/// As the most lenient router reads it, after any redirects that each decode it again.
fn decoded(path: &str) -> String {
    let mut path = Cow::Borrowed(path);
    for _ in 0..MAX_DECODINGS {
        let Cow::Owned(next) = percent_decode_str(&path).decode_utf8_lossy() else {
            break;
        };
        path = next.into();
    }
    let segments = path
        .split(['/', '\\'])
        .filter(|segment| !segment.is_empty());
    segments
        .flat_map(|segment| ["/", segment])
        .collect::<String>()
        .to_ascii_lowercase()
}
