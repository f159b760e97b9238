//! Sets of names, wildcards and URI templates, matched against raw and normalised ("folded") names.

use std::{borrow::Cow, sync::OnceLock};

use foldhash::HashMap;

use super::{
    canonical::{fold_uri, respelled},
    matcher::{Matcher, Source},
    method::Kind,
};

// Private-use characters stand for a template's expressions, since they survive the folding of a URI.
const VARIABLE: char = '\u{e000}';
const OPTIONAL_SEGMENT: char = '\u{e001}';
const OPTIONAL_PATH: char = '\u{e002}';
const OPTIONAL_QUERY: char = '\u{e003}';

/// The tools, prompts, resources or methods that a rule is about. In each name, `*` stands for any text.
#[derive(Clone, Debug)]
pub struct Names {
    pub(crate) kind: Kind,
    entries: Vec<String>,
    /// `None` is every server.
    pub(crate) servers: Option<Vec<String>>,
}

impl Names {
    /// Tools, by name.
    pub fn tools(names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(Kind::Tool, names)
    }

    /// Prompts, by name.
    pub fn prompts(names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(Kind::Prompt, names)
    }

    /// Resources, by URI or by URI template. A template covers itself and every URI that fits it.
    pub fn resources(uris: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(Kind::Resource, uris)
    }

    /// JSON-RPC methods of requests and notifications, such as `skills/*`.
    pub fn methods(methods: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(Kind::Method, methods)
    }

    /// Narrows them to those of these servers, as the policy's [`Locate`](crate::Locate) names them.
    #[doc(hidden)]
    pub fn of_servers(self, servers: Vec<String>) -> Self {
        Self {
            servers: Some(servers),
            ..self
        }
    }

    fn new(kind: Kind, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            kind,
            entries: names.into_iter().map(Into::into).collect(),
            servers: None,
        }
    }
}

/// A name as it was sent, and as a lenient server might read it.
pub(crate) struct NameVariants<'a> {
    raw: &'a str,

    parsed: Option<String>,
    folded: Cow<'a, str>,
    /// A folded URI without its query, and with a slash after it.
    directory: Option<String>,
}

impl<'a> NameVariants<'a> {
    pub(crate) fn of(kind: Kind, raw: &'a str) -> Self {
        if kind != Kind::Resource {
            return Self {
                raw,
                parsed: None,
                folded: fold_name(raw),
                directory: None,
            };
        }
        let folded = fold_rooted(raw);
        let path = raw
            .split_once('?')
            .map_or_else(|| folded.clone(), |(path, _)| fold_rooted(path));
        Self {
            raw,
            parsed: respelled(raw),
            folded: folded.into(),
            directory: Some(path + "/"),
        }
    }

    pub(crate) fn into_folded(self) -> Cow<'a, str> {
        self.folded
    }

    /// Whether it is the page of an MCP App.
    #[cfg(feature = "_policy")]
    pub(crate) fn is_ui_page(&self) -> bool {
        self.raw.starts_with("ui://")
    }

    fn without_query(&self) -> &str {
        self.directory
            .as_deref()
            .and_then(|path| path.strip_suffix('/'))
            .unwrap_or(&self.folded)
    }

    fn raw_forms(&self) -> impl Iterator<Item = &str> {
        [self.raw].into_iter().chain(self.parsed.as_deref())
    }

    fn folded_forms(&self) -> impl Iterator<Item = &str> {
        let of_uri = self
            .directory
            .as_deref()
            .map(|directory| [self.without_query(), directory]);
        [&*self.folded]
            .into_iter()
            .chain(of_uri.into_iter().flatten())
    }
}

/// Lower-cases and trims a name. Going through upper case also folds `ſ` into `s`, as Go does.
pub(crate) fn fold_name(name: &str) -> Cow<'_, str> {
    if name
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && !byte.is_ascii_uppercase())
    {
        return name.into();
    }
    let is_padding = |c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}';
    name.trim_matches(is_padding)
        .to_uppercase()
        .to_lowercase()
        .into()
}

/// A folded URI in which every segment follows a slash, so that `*/secret/*` matches the first too.
/// A pattern such as `*.env` has no scheme, and gets none.
fn fold_rooted(uri: &str) -> String {
    let folded = fold_uri(uri.trim());
    folded
        .strip_prefix(':')
        .map_or_else(|| folded.replacen(':', ":/", 1), str::to_owned)
}

/// Entries are numbered in the order in which they were added.
#[derive(Clone, Debug, Default)]
pub(crate) struct NameSet {
    texts: Vec<String>,
    raw: HashMap<String, usize>,
    folded: HashMap<String, usize>,
    patterns: Vec<Pattern>,
    /// For the raw and the folded spelling. Compiled on first use, as is `strict`.
    lenient: OnceLock<[Matcher; 2]>,
    /// For the raw spelling, and the folded one without its query.
    strict: OnceLock<[Matcher; 2]>,
}

#[derive(Clone, Debug)]
struct Pattern {
    entry: usize,
    /// In the order of [`Form`].
    spellings: [String; 3],
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Raw,
    Folded,
    WithoutQuery,
}

impl NameSet {
    pub(crate) fn extend(&mut self, names: Names) {
        for text in names.entries {
            let entry = self.texts.len();
            self.texts.push(text.clone());
            let marked = if names.kind == Kind::Resource {
                mark_expressions(&text)
            } else {
                text.clone()
            };
            if marked != text || text.contains('*') {
                let pattern = NameVariants::of(names.kind, &marked);
                let spellings =
                    [pattern.raw, &pattern.folded, pattern.without_query()].map(str::to_owned);
                self.patterns.push(Pattern { entry, spellings });
            }
            // A template is also listed and completed under its own text.
            self.folded.insert(
                NameVariants::of(names.kind, &text).folded.into_owned(),
                entry,
            );
            self.raw.insert(text, entry);
        }
        (self.lenient, self.strict) = Default::default();
    }

    #[cfg(feature = "_stack")]
    pub(crate) fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    /// The entry that equals the name, raw or folded.
    pub(crate) fn exact_match(&self, name: &NameVariants<'_>) -> Option<usize> {
        self.raw
            .get(name.raw)
            .or_else(|| self.folded.get(&*name.folded))
            .copied()
    }

    /// The entries that match any spelling of the name. An entry may be repeated.
    pub(crate) fn loose_matches(&self, name: &NameVariants<'_>) -> impl Iterator<Item = usize> {
        let compile = || [Form::Raw, Form::Folded].map(|form| self.compile(form, false));
        let sets = (!self.patterns.is_empty()).then(|| self.lenient.get_or_init(compile));
        let forms = sets.into_iter().flat_map(|[raw, folded]| {
            name.raw_forms()
                .map(move |form| (raw, form))
                .chain(name.folded_forms().map(move |form| (folded, form)))
        });
        let patterns = forms
            .flat_map(|(set, form)| set.matches(form))
            .map(|at| self.patterns[at].entry);
        name.folded_forms()
            .skip(1)
            .filter_map(|form| self.folded.get(form).copied())
            .chain(patterns)
    }

    /// An entry that matches any spelling of the name. Used by rules that restrict.
    #[cfg(feature = "_policy")]
    pub(crate) fn any_match(&self, name: &NameVariants<'_>) -> Option<usize> {
        self.exact_match(name)
            .or_else(|| self.loose_matches(name).next())
    }

    /// The entries as they were written.
    #[cfg(feature = "_policy")]
    pub(crate) fn texts(&self) -> &[String] {
        &self.texts
    }

    /// Whether every spelling of the name is in the set. Used by rules that allow.
    #[cfg(feature = "_policy")]
    pub(crate) fn matches_strictly(&self, name: &NameVariants<'_>) -> bool {
        if self.raw.contains_key(name.raw) {
            return true;
        }
        let [raw, path] = self
            .strict
            .get_or_init(|| [Form::Raw, Form::WithoutQuery].map(|it| self.compile(it, true)));
        let on_path = path.matches(name.without_query());
        raw.matches(name.raw).iter().any(|at| on_path.contains(at))
    }

    fn compile(&self, form: Form, is_strict: bool) -> Matcher {
        Matcher::new(
            self.patterns
                .iter()
                .map(|it| source_of(&it.spellings[form as usize], form, is_strict))
                .collect(),
        )
    }
}

/// A strict variable stays within its segment or parameter. A lenient one takes any text, and a
/// lenient query takes further parameters.
fn source_of(pattern: &str, form: Form, is_strict: bool) -> Source {
    let pattern = pattern.replace(&format!("/{OPTIONAL_QUERY}"), &OPTIONAL_QUERY.to_string());
    let special = [
        '*',
        '?',
        '&',
        VARIABLE,
        OPTIONAL_SEGMENT,
        OPTIONAL_PATH,
        OPTIONAL_QUERY,
    ];
    let (mut regex, mut in_query) = (String::from("(?s-u)^"), false);
    for c in pattern.chars() {
        in_query |= c == '?';
        let literal = regex::escape(c.encode_utf8(&mut [0; 4]));
        regex.push_str(match (c, is_strict) {
            ('*', _) => ".*",
            (VARIABLE, true) if in_query => "[^/?#&]+",
            (VARIABLE, true) => "[^/?#]+",
            // Some servers let a variable be empty. Folded, that would be the parent's URI.
            (VARIABLE, false) if form == Form::Raw => ".*",
            (VARIABLE, false) => ".+",
            (OPTIONAL_SEGMENT, true) => "(?:/[^/?#]*)?",
            (OPTIONAL_SEGMENT | OPTIONAL_PATH, _) => "(?:/.*)?",
            (OPTIONAL_QUERY, true) if !in_query => "/?(?:[?#].*)?",
            (OPTIONAL_QUERY, _) => "/?(?:[?&#].*)?",
            ('?', false) => r"\?(?:.*&)?",
            ('&', false) if in_query => "&(?:.*&)?",
            _ => &literal,
        });
    }
    regex.push_str(if in_query && !is_strict {
        "(?:&.*)?$"
    } else {
        "$"
    });
    Source {
        regex,
        literals: pattern.split(special).map(String::from).collect(),
    }
}

/// Replaces each RFC 6570 expression with the marker of its kind.
fn mark_expressions(template: &str) -> String {
    let (mut marked, mut rest) = (String::new(), template);
    while let Some((fixed, (expression, after))) = rest
        .split_once('{')
        .and_then(|(fixed, rest)| Some((fixed, rest.split_once('}')?)))
    {
        let is_list = expression.contains([',', '*']);
        marked.push_str(fixed);
        marked.push(match expression.chars().next() {
            Some('?' | '&' | '#') => OPTIONAL_QUERY,
            Some('/') if is_list => OPTIONAL_PATH,
            Some('/') => OPTIONAL_SEGMENT,
            Some('+') => '*',
            _ if expression.ends_with('*') => '*',
            _ => VARIABLE,
        });
        rest = after;
    }
    marked + rest
}
