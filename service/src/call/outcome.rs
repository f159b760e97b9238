//! The result of a call, before it is put in the form of the client's era.

use std::{
    borrow::Cow,
    fmt, mem,
    sync::{Arc, OnceLock},
    time::Duration,
};

use mcp_edge_layers::{
    Revision,
    wire::{RawElements, RawObject, is_json, quote, unquote},
};
use serde_json::Value;

const INPUT_REQUIRED: &str = r#""input_required""#;

/// The result of a [`Call`](crate::Call), independent of the client's revision.
#[derive(Clone)]
pub struct Outcome {
    body: Body,
    /// The oldest revision for which the body is known to be valid.
    pub(crate) since: Revision,
    /// The JSON text of `resultType`, unless it is `complete`.
    pub(crate) result_type: Option<String>,
    /// The JSON text of `_meta`.
    pub(crate) meta: Option<String>,
    pub(crate) cache: CacheHints,
    /// Whether a legacy client was given the tool's output schema in a wrapper.
    pub(crate) wraps_output: bool,
    pub(crate) is_error: bool,
    /// Whether a handler supplied text that is not a JSON object. The client then gets an error.
    pub(crate) is_malformed: bool,
}

/// The JSON object of a result, less the members that depend on the era.
#[derive(Clone)]
enum Body {
    /// The serialiser's bytes. Most results are sent without being converted to `str`.
    Once(Vec<u8>),
    Reused(Arc<Reused>),
}

struct Reused {
    json: String,
    by_revision: [OnceLock<String>; Revision::ALL.len()],
}

/// How long, and by whom, a list, a read or a discovery may be cached. The default is not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheHints {
    pub(crate) ttl_ms: u64,
    pub(crate) is_public: bool,
}

impl CacheHints {
    /// For a result that is the same for every caller.
    pub fn public(ttl: Duration) -> Self {
        Self {
            is_public: true,
            ..Self::private(ttl)
        }
    }

    /// For a result that only its own caller may reuse.
    pub fn private(ttl: Duration) -> Self {
        Self {
            ttl_ms: ttl.as_millis().try_into().unwrap_or(u64::MAX),
            is_public: false,
        }
    }

    /// How long the result stays fresh.
    pub fn ttl(self) -> Duration {
        Duration::from_millis(self.ttl_ms)
    }

    /// Whether the result is the same for every caller.
    pub fn is_public(self) -> bool {
        self.is_public
    }
}

impl Outcome {
    /// Parses the JSON text of a result of any revision. Returns `None` if it is not an object.
    pub fn parse(json: &str) -> Option<Self> {
        Some(Self::from_members(
            RawObject::parse(json)?,
            Revision::LATEST,
        ))
    }

    /// Builds an outcome from a result of `revision`. Members that later revisions added get no special meaning.
    pub fn from_members(mut result: RawObject<'_>, revision: Revision) -> Self {
        if !revision.is_modern() {
            result.remove("resultType");
            if result.get("structuredContent") == Some("null") {
                result.remove("structuredContent");
            }
        }
        let result_type = result
            .remove("resultType")
            .filter(|json| unquote(json).as_deref() != Some("complete"));
        let meta = result.remove("_meta").filter(|json| json.starts_with('{'));
        let cache = CacheHints {
            ttl_ms: result
                .remove("ttlMs")
                .and_then(|json| json.parse().ok())
                .unwrap_or(0),
            is_public: result
                .remove("cacheScope")
                .is_some_and(|json| json == r#""public""#),
        };
        let (result_type, meta) = (result_type.map(Cow::into_owned), meta.map(Cow::into_owned));
        let is_error = result.get("isError") == Some("true");
        Self {
            result_type,
            meta,
            cache,
            is_error,
            ..Self::new_unchecked(result.to_json(), Revision::LATEST)
        }
    }

    /// Sets the cache hints, which apply to the methods that have them.
    pub fn cache(mut self, hints: CacheHints) -> Self {
        self.cache = hints;
        self
    }

    /// The cache hints.
    pub fn cache_hints(&self) -> CacheHints {
        self.cache
    }

    /// Replaces the result's [JSON text](Self::json) with what `rewrite` gives, which must be an object.
    #[doc(hidden)]
    pub fn rewrite(&mut self, rewrite: impl FnOnce(&str) -> Option<String>) {
        let Some(text) = rewrite(self.json()) else {
            return;
        };
        let json = validate_object(text);
        self.is_malformed |= json.is_none();
        // The old text is discarded in either case, since the rewrite may have removed a secret from it.
        self.body = Body::Once(json.unwrap_or_else(|| "{}".into()).into());
    }

    /// The same for the JSON text of `_meta`, if there is one.
    #[doc(hidden)]
    pub fn rewrite_meta(&mut self, rewrite: impl FnOnce(&str) -> Option<String>) {
        let Some(text) = self.meta.as_deref().and_then(rewrite) else {
            return;
        };
        self.meta = validate_object(text);
        self.is_malformed |= self.meta.is_none();
    }

    /// Keeps the result out of caches that other callers use.
    pub fn private(mut self) -> Self {
        self.cache.is_public = false;
        self
    }

    /// Says that the tool's output schema admits values other than objects. A legacy client gets such a
    /// schema, and so any structured output of the tool, wrapped in an object.
    pub fn of_non_object_schema(mut self) -> Self {
        (self.wraps_output, self.since) = (true, Revision::LATEST);
        self
    }

    /// Says that a server wrote the result for `revision`, so that a client of that revision gets all of it.
    #[doc(hidden)]
    pub fn written_for(mut self, revision: Revision) -> Self {
        self.since = revision;
        self
    }

    /// A result that asks the client for input, from the JSON text of `inputRequests` and the `requestState`.
    #[doc(hidden)]
    pub fn input_required(requests: &str, state: &str) -> Self {
        let result = RawObject::default()
            .with("inputRequests", requests)
            .with("requestState", quote(state));
        Self {
            result_type: Some(INPUT_REQUIRED.into()),
            ..Self::new_unchecked(result.to_json(), Revision::LATEST)
        }
    }

    /// Whether it is a round that asks the client for input.
    pub fn asks_for_input(&self) -> bool {
        self.result_type.as_deref() == Some(INPUT_REQUIRED)
    }

    /// A result with no members.
    #[doc(hidden)]
    pub fn empty() -> Self {
        Self::new_unchecked("{}", Revision::V2024_11_05)
    }

    /// The result's JSON text, without `resultType`, `_meta` and the cache hints.
    pub fn json(&self) -> &str {
        match &self.body {
            Body::Once(json) => as_text(json),
            Body::Reused(reused) => &reused.json,
        }
    }

    /// From the JSON text of an object that is valid from the revision `since` on, and has no member that depends on the era.
    #[doc(hidden)]
    pub fn new(json: impl Into<String>, since: Revision) -> Self {
        match validate_object(json.into()) {
            Some(json) => Self::new_unchecked(json, since),
            None => Self::malformed(),
        }
    }

    /// An outcome for which the client gets an error.
    pub(crate) fn malformed() -> Self {
        Self {
            is_malformed: true,
            ..Self::empty()
        }
    }

    /// A result whose one member, `key`, is the array of all elements of `parts`, which are not parsed again.
    ///
    /// A client of a revision before `since` gets the elements without the members that its revision lacks.
    pub fn from_list<'a>(
        key: &str,
        parts: impl IntoIterator<Item = &'a RawElements, IntoIter: Clone>,
        since: Revision,
    ) -> Self {
        let parts = parts
            .into_iter()
            .map(RawElements::as_str)
            .filter(|part| !part.is_empty());
        let mut json = format!("{{{}:[", quote(key));
        json.reserve_exact(parts.clone().map(|part| part.len() + 1).sum::<usize>() + 2);
        for (index, part) in parts.enumerate() {
            json.extend([if index == 0 { "" } else { "," }, part]);
        }
        Self::new_unchecked(json + "]}", since)
    }

    /// [`new`](Self::new) for the output of a serializer.
    pub(crate) fn new_unchecked(json: impl Into<Vec<u8>>, since: Revision) -> Self {
        let (body, cache) = (Body::Once(json.into()), CacheHints::default());
        Self {
            body,
            since,
            result_type: None,
            meta: None,
            cache,
            wraps_output: false,
            is_error: false,
            is_malformed: false,
        }
    }

    pub(crate) fn of(object: &Value) -> Self {
        Self::new_unchecked(object.to_string(), Revision::LATEST)
    }

    /// Makes clones cheap, and caches the downgraded text for each revision.
    pub(crate) fn reused(mut self) -> Self {
        if let Body::Once(json) = &self.body {
            self.body = Body::Reused(Arc::new(Reused {
                json: as_text(json).into(),
                by_revision: Default::default(),
            }));
        }
        self
    }

    /// Takes the JSON text for `revision`, calling `adapt` if the text may be too new for it.
    pub(crate) fn take_json_for(
        &mut self,
        revision: Revision,
        adapt: impl FnOnce(&str) -> String,
    ) -> Cow<'_, [u8]> {
        match (&mut self.body, revision >= self.since) {
            (Body::Once(json), true) => mem::take(json).into(),
            (Body::Once(json), false) => adapt(as_text(json)).into_bytes().into(),
            (Body::Reused(reused), true) => reused.json.as_bytes().into(),
            (Body::Reused(reused), false) => reused.by_revision[revision as usize]
                .get_or_init(|| adapt(&reused.json))
                .as_bytes()
                .into(),
        }
    }
}

/// `text` without the white space around it, if it is one JSON object.
fn validate_object(text: String) -> Option<String> {
    let json = text.trim_ascii();
    if !json.starts_with('{') || !is_json(json) {
        return None;
    }
    Some(if json.len() == text.len() {
        text
    } else {
        json.to_owned()
    })
}

fn as_text(json: &[u8]) -> &str {
    simdutf8::basic::from_utf8(json).expect("JSON is UTF-8")
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcome")
            .field("length", &self.json().len())
            .finish_non_exhaustive()
    }
}
