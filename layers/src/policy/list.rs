//! Leaving out of a list what its caller may not use.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use http::StatusCode;

use super::{Kind, Settings, rules::PolicyDecision};
use crate::{
    envelope::{Message, Permissions},
    guard::Refusal,
    identity::Principal,
    protocol::method::{LISTS, ListShape},
    wire::{JsonIndex, Node, RawObject},
};

/// The filter for the response to one request.
#[derive(Debug)]
pub(super) struct ListFilter {
    pub(super) settings: Arc<Settings>,
    pub(super) principal: Option<Principal>,
    /// For the updates in a stream that another server writes.
    pub(super) permissions: Option<Permissions>,
    /// The request for a list. A GET stream has none.
    pub(super) request: Option<Message>,
}

/// A message whose lists are filtered.
pub(super) struct Filtered<'a> {
    pub(super) json: Cow<'a, str>,
    pub(super) is_response: bool,
}

impl ListFilter {
    /// The message with its lists filtered, or `None` if it cannot be read and so must not be sent.
    pub(super) fn apply<'a>(&self, json: &'a [u8]) -> Option<Filtered<'a>> {
        let json = simdutf8::basic::from_utf8(json)
            .ok()?
            .trim_start_matches('\u{feff}');
        // The message, its result, a list, and each item.
        let outline = JsonIndex::down_to(4, json)?;
        let message = Some(outline.root()).filter(is_object)?;
        Some(Filtered {
            json: self.filter_lists(message, json)?,
            is_response: message.get("method").is_none(),
        })
    }

    fn filter_lists<'a>(&self, message: Node<'_>, json: &'a str) -> Option<Cow<'a, str>> {
        // A reader that takes the first of two results must not get it unfiltered.
        let unchanged = || {
            message
                .entries()
                .filter(|(key, _)| key.is("result"))
                .nth(1)
                .is_none()
                .then(|| json.into())
        };
        let Some(members) = message.get("result").filter(|it| it.opening() != b'n') else {
            return unchanged();
        };
        let (mut result, mut has_list) = (RawObject::of(Some(members).filter(is_object)?), false);
        for ListShape {
            key,
            name_key,
            kind,
            ..
        } in LISTS
        {
            if self.settings.rules.govern(kind)
                && let Some(items) = members.get(key)
            {
                result.remove(key);
                result.set_unchecked(key, self.keep_allowed(items, name_key, kind)?.into());
                has_list = true;
            }
        }
        if !has_list {
            return unchanged();
        }
        if result.remove("cacheScope").is_some() {
            result.set("cacheScope", r#""private""#);
        }
        let mut message = RawObject::of(message);
        message.remove("result");
        message.set_object("result", &result);
        Some(message.to_json().into())
    }

    fn keep_allowed(&self, items: Node<'_>, name_key: &str, kind: Kind) -> Option<String> {
        // Go writes an empty list as null.
        if !matches!(items.opening(), b'[' | b'n') {
            return None;
        }
        let is_allowed = |item: &Node<'_>| {
            item.get(name_key)
                .and_then(Node::exact_string)
                .is_some_and(|name| {
                    matches!(
                        self.settings
                            .rules
                            .decide_on(kind, &name, self.principal.as_ref()),
                        PolicyDecision::Allowed
                    )
                })
        };
        let mut kept = String::with_capacity(items.json().len());
        kept.push('[');
        for (at, item) in items.elements().filter(is_allowed).enumerate() {
            kept.extend([if at == 0 { "" } else { "," }, item.json()]);
        }
        Some(kept + "]")
    }

    /// The JSON-RPC error that stands in for what could not be filtered.
    pub(super) fn error(&self) -> Bytes {
        let text = "The server's answer is too large or is not plain JSON, so the policy cannot be applied to it. \
                    Tell the server's operator.";
        let id = self.request.as_ref().and_then(Message::id);
        Refusal::new(StatusCode::BAD_GATEWAY, text)
            .answering(id)
            .into_response()
            .into_body()
    }
}

fn is_object(node: &Node<'_>) -> bool {
    node.opening() == b'{'
}
