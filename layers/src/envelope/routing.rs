//! The members of a message that the checks look at, found in its outline.

use std::borrow::Cow;

use super::MAX_PARAMS;
use crate::wire::{
    meta,
    outline::{self, Node, ReadError, Token},
};

/// The keys that decide where a message goes, here or in a server behind us.
const ROUTING_KEYS: [&str; 6] = ["id", "method", "params", "name", "uri", "_meta"];

/// A parameter with more keys and values than this is indexed on first use, which a proxy never makes.
const SPARE_TOKENS: usize = 1024;

/// Twice what the most members need: a key and a value each, in the message and in its `params`.
const MAX_TOKENS: usize = 8 * MAX_PARAMS;

/// The tokens of a message, among them all those of the four objects that the checks look into.
pub(super) fn outline(body: &str) -> Result<Vec<Token>, ReadError> {
    let mut tokens = outline::read(body, |depth, key| {
        let is_looked_into = match depth {
            0 => true,
            1 => key.is(body, "params"),
            2 => key.is(body, "_meta"),
            3 => key.is(body, meta::CLIENT_INFO),
            _ => false,
        };
        // Less at each level, so that an oversized object is left unindexed without affecting its parent.
        if is_looked_into {
            MAX_TOKENS - depth * MAX_PARAMS
        } else {
            SPARE_TOKENS
        }
    })?;
    // What was folded is not held for as long as the call runs.
    tokens.shrink_to(SPARE_TOKENS.min(8 * tokens.len()));
    Ok(tokens)
}

#[derive(Default)]
pub(super) struct Routing<'a> {
    pub(super) jsonrpc: Option<Node<'a>>,
    pub(super) id: Option<Node<'a>>,
    pub(super) method: Option<Node<'a>>,
    pub(super) params: Option<Node<'a>>,
    pub(super) meta: Option<Node<'a>>,
    pub(super) has_outcome: bool,
    pub(super) is_crowded: bool,
    pub(super) has_unreadable_key: bool,
    pub(super) ambiguous_key: Option<&'static str>,
}

impl<'a> Routing<'a> {
    pub(super) fn of(message: Node<'a>) -> Self {
        let mut routing = Self::default();
        for (key, value) in message.entries() {
            match routing.note_key(key).as_deref() {
                Some("jsonrpc") => routing.jsonrpc = Some(value),
                Some("id") => routing.id = Some(value),
                Some("method") => routing.method = Some(value),
                Some("params") => routing.params = Some(value),
                Some("result" | "error") => routing.has_outcome = true,
                other => routing.note_lookalike(other),
            }
        }
        let mut parameters = 0;
        if let Some(params) = routing.params {
            parameters += members(params);
            for (key, value) in params.entries() {
                match routing.note_key(key).as_deref() {
                    Some("_meta") => {
                        routing.meta = Some(value).filter(|meta| meta.opening() == b'{')
                    }
                    // Common keys skip case folding.
                    Some("name" | "arguments") => {}
                    other => routing.note_lookalike(other),
                }
            }
        }
        if let Some(meta) = routing.meta {
            parameters = parameters + members(meta) - 1;
            routing.has_unreadable_key |= meta.entries().any(|(key, _)| !key.is_exact_string());
        }
        routing.is_crowded = members(message).max(parameters) > MAX_PARAMS;
        routing
    }

    /// The name of a key of the message or of its `params`.
    #[inline(always)]
    fn note_key(&mut self, key: Node<'a>) -> Option<Cow<'a, str>> {
        let name = key.exact_string();
        self.has_unreadable_key |= name.is_none();
        if key.token().is_shadowed {
            self.note_ambiguous(name.as_deref().and_then(routing_key_in_any_case));
        }
        name
    }

    fn note_lookalike(&mut self, name: Option<&str>) {
        let Some(name) = name else { return };
        self.note_ambiguous(routing_key_in_any_case(name).filter(|&key| key != name));
    }

    /// An id stays marked as ambiguous, so that the refusal omits it.
    fn note_ambiguous(&mut self, key: Option<&'static str>) {
        self.ambiguous_key = self.ambiguous_key.filter(|_| key != Some("id")).or(key);
    }
}

/// Repeated keys count. Only an object with too much in it is folded.
fn members(object: Node<'_>) -> usize {
    if object.token().is_folded {
        MAX_PARAMS + 1
    } else {
        object.entries().count()
    }
}

/// The routing key that a reader which ignores case would take `key` for. Go's takes even `ſ` for `s`.
fn routing_key_in_any_case(key: &str) -> Option<&'static str> {
    let folded = key
        .chars()
        .flat_map(char::to_uppercase)
        .map(|letter| letter.to_ascii_lowercase());
    ROUTING_KEYS
        .into_iter()
        .find(|routing| folded.clone().eq(routing.chars()))
}
