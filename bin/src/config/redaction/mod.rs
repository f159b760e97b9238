//! Replacing credentials in text with `<hidden>`.

mod escapes;
mod json;
pub(crate) mod stream;

use std::{borrow::Cow, ops::Range};

use base64::{Engine, prelude::BASE64_STANDARD};
use mcp_edge_layers::wire::Frame;
use memchr::memmem::Finder;

use self::escapes::{Escaping, find_longest_plain_part, may_escape_plain_byte};
pub(crate) use self::json::JsonRewriter;

const REPLACEMENT: &str = "<hidden>";
const KNOWN_SCHEMES: [&str; 4] = ["ApiKey", "Basic", "Bearer", "Token"];
/// A shorter credential could be ordinary text, so it is not hidden in a successful result.
const MIN_LENGTH_IN_RESULT: usize = 16;
/// A shorter credential could be part of any word, so it is hidden only where it is a whole word.
pub(super) const MIN_SUBSTRING_LENGTH: usize = 6;
/// How many layers of escaping are decoded, such as a percent-encoded URL inside JSON text.
const MAX_ESCAPE_DEPTH: usize = 2;

/// The kind of text that is redacted, which decides whether short credentials are hidden.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TextKind {
    /// A successful result: only credentials of 16 or more characters.
    Result,
    /// An error or a log line: every credential.
    Diagnostic,
}

/// A set of credentials, and their replacement in text however it escapes them.
#[derive(Clone, Default)]
pub(crate) struct Redactor {
    patterns: Vec<Pattern>,
}

#[derive(Clone)]
struct Pattern {
    finder: Finder<'static>,
    /// The longest part of the needle that only a numeric escape can disguise.
    plain_part: Finder<'static>,
    /// The length of a prefix that must match and is not replaced, such as `Bearer `.
    prefix_length: usize,
    applies_to_results: bool,
    requires_word_boundaries: bool,
}

/// Whether the name of a header or a variable marks its value as a credential.
pub(crate) fn is_credential_name(name: &str) -> bool {
    // GIT_AUTHOR_NAME and KEYCLOAK_URL are no credentials, and Authorization is one.
    let name = name
        .to_ascii_lowercase()
        .replace("authoriz", "auth")
        .replace("authoris", "auth");
    let name = ["author", "keyboard", "keycloak", "keyword", "tokenizer"]
        .iter()
        .fold(name, |name, word| name.replace(word, "_"));
    ["auth", "cookie", "key", "password", "secret", "token"]
        .iter()
        .any(|word| name.contains(word))
}

/// A JSON-RPC error, a tool's error and a log message are diagnostics, and so is a text that does not parse.
pub(crate) fn classify_message(json: &str) -> TextKind {
    let is_diagnostic = Frame::read(json.trim_start_matches('\u{feff}').into())
        .ok()
        .is_none_or(|frame| {
            frame.get("error").is_some()
                || frame.get_in("result", "isError") == Some("true")
                || frame.method().as_deref() == Some("notifications/message")
        });
    if is_diagnostic {
        TextKind::Diagnostic
    } else {
        TextKind::Result
    }
}

impl Redactor {
    pub(crate) fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Adds a credential, with and without a scheme such as `Bearer`, and in both forms of Basic authentication.
    pub(crate) fn add_credential(&mut self, value: &str) {
        let value = value.trim();
        let (scheme, token) = match value.split_once(' ') {
            Some((scheme, token)) if is_scheme(scheme) && !token.trim().contains(' ') => {
                (scheme, token.trim())
            }
            // A passphrase, or a scheme with parameters.
            _ => ("", value),
        };
        // An unknown scheme may be the first word of a passphrase, and is hidden with the rest.
        if KNOWN_SCHEMES
            .iter()
            .any(|known| known.eq_ignore_ascii_case(scheme))
        {
            self.add_with_prefix(&value[..value.len() - token.len()], token);
        } else {
            self.add_with_prefix("", value);
        }
        self.add_token(token);
        if scheme.eq_ignore_ascii_case("basic")
            && let Ok(decoded) = BASE64_STANDARD.decode(token)
        {
            self.add_token(&String::from_utf8_lossy(&decoded));
        } else if !token.is_empty() {
            // Many APIs take a key as the user name, with an empty password.
            for user_and_password in [token, &format!("{token}:")] {
                self.add_with_prefix("", &BASE64_STANDARD.encode(user_and_password));
            }
        }
    }

    /// Adds the value of the header or variable `name`, with and without the `prefix` that the settings gave it.
    pub(crate) fn add_named_value(&mut self, name: &str, value: &str, prefix: &str) {
        if name.eq_ignore_ascii_case("cookie") {
            for cookie in value.split(';') {
                self.add_credential(cookie.split_once('=').map_or(cookie, |(_, value)| value));
            }
        } else {
            self.add_credential(value);
        }
        if !prefix.is_empty() {
            self.add_credential(value.strip_prefix(prefix).unwrap_or(value));
        }
        // A child's output is logged line by line, so the whole of a PEM key would never match.
        if value.contains('\n') {
            let lines = value
                .lines()
                .map(str::trim)
                .filter(|line| line.len() >= MIN_LENGTH_IN_RESULT);
            lines.for_each(|line| self.add_diagnostic_text(line));
        }
    }

    /// Adds a `credentials` value that is sent in a URL's query. After `name=` it is hidden in results even if it is short.
    pub(crate) fn add_query_parameter(&mut self, name: &str, value: &str) {
        self.add_credential(value);
        if value.len() >= MIN_SUBSTRING_LENGTH {
            let pattern = Pattern::new(&format!("{name}="), value);
            self.insert(Pattern {
                applies_to_results: true,
                ..pattern
            });
        }
    }

    /// Adds each parameter of `query` whose name marks it as a credential, and returns those names and values.
    pub(crate) fn add_query(&mut self, query: &str) -> Vec<(String, String)> {
        let mut credentials = Vec::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            if is_credential_name(&name)
                || matches!(&*name.to_ascii_lowercase(), "code" | "sig" | "signature")
            {
                self.add_credential(&value);
                credentials.push((name.into(), value.into()));
            }
        }
        credentials
    }

    /// Adds text that is hidden in every diagnostic, even inside a word, and never in a result.
    pub(crate) fn add_diagnostic_text(&mut self, text: &str) {
        if !text.is_empty() {
            let pattern = Pattern::new("", text);
            self.insert(Pattern {
                applies_to_results: false,
                requires_word_boundaries: false,
                ..pattern
            });
        }
    }

    /// Adds `token`, and the secret part of it if it has the form `user:password`.
    fn add_token(&mut self, token: &str) {
        self.add_with_prefix("", token);
        match token.split_once(':') {
            Some((_, rest)) if rest.starts_with("//") => {}
            // The user name is the key, and the password a filler.
            Some((user, password))
                if password.is_empty() || (password.len() == 1 && user.len() > 1) =>
            {
                self.add_with_prefix("", user);
            }
            Some((_, password)) => self.add_with_prefix("", password),
            None => {}
        }
    }

    fn add_with_prefix(&mut self, prefix: &str, secret: &str) {
        if secret.is_empty() {
            return;
        }
        self.insert(Pattern::new(prefix, secret));
        // Form encoding writes a space as a plus sign.
        if secret.contains(' ') {
            self.insert(Pattern::new(prefix, &secret.replace(' ', "+")));
        }
    }

    fn insert(&mut self, pattern: Pattern) {
        if !self.patterns.contains(&pattern) {
            self.patterns.push(pattern);
        }
    }

    /// `text` with each credential replaced.
    pub(crate) fn redact_text<'a>(&self, text: &'a str, kind: TextKind) -> Cow<'a, str> {
        match self.redact_bytes(text.as_bytes(), kind) {
            Cow::Borrowed(_) => text.into(),
            Cow::Owned(bytes) => String::from_utf8_lossy_owned(bytes).into(),
        }
    }

    /// The same for bytes of any encoding.
    pub(crate) fn redact_bytes<'a>(&self, bytes: &'a [u8], kind: TextKind) -> Cow<'a, [u8]> {
        let ranges = self.find_ranges(bytes, None, kind);
        if ranges.is_empty() {
            return bytes.into();
        }
        let mut output = Vec::with_capacity(bytes.len());
        write_redacted(bytes, &ranges, &mut output);
        output.into()
    }

    /// `json` with each credential replaced, still valid, or `None` if it holds no credential.
    pub(crate) fn redact_json(&self, json: &str, kind: TextKind) -> Option<String> {
        if !self.occurs_in_json(json.as_bytes(), kind) {
            return None;
        }
        Some(String::from_utf8_lossy_owned(
            JsonRewriter::new(kind).rewrite_all(self, json.as_bytes()),
        ))
    }

    /// The same for the `data` of an error, none of whose members belongs to the protocol.
    pub(crate) fn redact_error_data(&self, json: &str) -> Option<String> {
        self.occurs_in_json(json.as_bytes(), TextKind::Diagnostic)
            .then(|| {
                String::from_utf8_lossy_owned(
                    JsonRewriter::for_error_data().rewrite_all(self, json.as_bytes()),
                )
            })
    }

    /// The same for a JSON-RPC message.
    pub(crate) fn redact_message(&self, json: &str) -> Option<String> {
        if !self.occurs_in_json(json.as_bytes(), TextKind::Diagnostic) {
            return None;
        }
        let rewriter = JsonRewriter::for_message(classify_message(json), false);
        Some(String::from_utf8_lossy_owned(
            rewriter.rewrite_all(self, json.as_bytes()),
        ))
    }

    /// Whether the JSON text `json` may hold a credential.
    pub(crate) fn occurs_in_json(&self, json: &[u8], kind: TextKind) -> bool {
        !self
            .find_ranges(json, Some(Escaping::Json), kind)
            .is_empty()
    }

    /// The most bytes that one escaped credential can take.
    pub(crate) fn get_max_match_length(&self) -> usize {
        const MAX_ESCAPED_BYTE_LENGTH: usize = r"\\u0025XX".len() * 2;
        let lengths = self
            .patterns
            .iter()
            .map(|pattern| pattern.finder.needle().len());
        lengths.max().unwrap_or(0) * MAX_ESCAPED_BYTE_LENGTH
    }

    /// The sorted, disjoint ranges of `text` to replace. None splits an escape sequence of `outer_escaping`.
    fn find_ranges(
        &self,
        text: &[u8],
        outer_escaping: Option<Escaping>,
        kind: TextKind,
    ) -> Vec<Range<usize>> {
        if !self
            .select_patterns(kind)
            .any(|pattern| pattern.finder.needle().len() <= text.len())
        {
            return Vec::new();
        }
        // Most text has escapes such as `\"` and `\n` only, and need not be decoded.
        if !may_escape_plain_byte(text)
            && self
                .select_patterns(kind)
                .all(|it| it.plain_part.find(text).is_none())
        {
            return Vec::new();
        }
        let search = |text: &[u8]| self.search(text, kind, MAX_ESCAPE_DEPTH);
        outer_escaping
            .and_then(|escaping| escaping.search_decoded(text, search))
            .unwrap_or_else(|| search(text))
    }

    fn search(&self, text: &[u8], kind: TextKind, escape_depth: usize) -> Vec<Range<usize>> {
        let mut ranges: Vec<_> = self
            .select_patterns(kind)
            .flat_map(|pattern| pattern.find_all(text))
            .collect();
        if let Some(escape_depth) = escape_depth.checked_sub(1) {
            for escaping in [Escaping::Json, Escaping::Percent] {
                let matches = escaping
                    .search_decoded(text, |decoded| self.search(decoded, kind, escape_depth));
                ranges.extend(matches.unwrap_or_default());
            }
        }
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, previous| {
            let overlaps = next.start < previous.end;
            if overlaps {
                previous.end = previous.end.max(next.end);
            }
            overlaps
        });
        ranges
    }

    fn select_patterns(&self, kind: TextKind) -> impl Iterator<Item = &Pattern> {
        self.patterns
            .iter()
            .filter(move |pattern| kind == TextKind::Diagnostic || pattern.applies_to_results)
    }
}

impl PartialEq for Redactor {
    fn eq(&self, other: &Self) -> bool {
        self.patterns == other.patterns
    }
}

impl Pattern {
    fn new(prefix: &str, secret: &str) -> Self {
        let text = [prefix, secret].concat();
        let length = text.chars().count();
        Self {
            finder: Finder::new(&text).into_owned(),
            plain_part: Finder::new(find_longest_plain_part(text.as_bytes())).into_owned(),
            prefix_length: prefix.len(),
            applies_to_results: length >= MIN_LENGTH_IN_RESULT,
            requires_word_boundaries: length < MIN_SUBSTRING_LENGTH,
        }
    }

    fn find_all(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.finder.find_iter(text).filter_map(move |start| {
            let end = start + self.finder.needle().len();
            let is_in_word = text[..start]
                .last()
                .into_iter()
                .chain(text.get(end))
                .any(u8::is_ascii_alphanumeric);
            (!(self.requires_word_boundaries && is_in_word))
                .then_some(start + self.prefix_length..end)
        })
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.finder.needle() == other.finder.needle()
            && self.prefix_length == other.prefix_length
            && self.applies_to_results == other.applies_to_results
            && self.requires_word_boundaries == other.requires_word_boundaries
    }
}

fn is_scheme(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.chars().all(|c| c.is_ascii_alphabetic() || c == '-')
}

fn write_redacted(text: &[u8], ranges: &[Range<usize>], output: &mut Vec<u8>) {
    let mut offset = 0;
    for range in ranges {
        output.extend_from_slice(&text[offset..range.start]);
        output.extend_from_slice(REPLACEMENT.as_bytes());
        offset = range.end;
    }
    output.extend_from_slice(&text[offset..]);
}

#[cfg(test)]
mod tests;
