//! What a request uses, and the refusal if it may not.

use std::collections::BTreeSet;

use http::{Method, StatusCode, request::Parts};

use super::{
    Kind, LAYER, Settings,
    methods::is_response,
    rules::{Denial, PolicyDecision},
};
use crate::{
    envelope::{MAX_URI_SIZE, Message},
    guard::{Refusal, RefusalReason, Reply},
    identity::Principal,
    protocol::{
        method::{MethodKind, classify_method},
        names::fold_name,
    },
    wire::{RawObject, elements, unquote},
};

impl Settings {
    /// Refuses the request, or tells whether its response can hold a list or an update that must be filtered.
    pub(super) fn decide(&self, head: &Parts) -> Result<bool, Reply> {
        let Some(message) = head.extensions.get::<Message>() else {
            let governs = [Kind::Tool, Kind::Prompt, Kind::Resource]
                .into_iter()
                .any(|kind| self.rules.govern(kind));
            // A resumed stream can replay a list.
            return Ok(governs && head.method == Method::GET);
        };
        let principal = head.extensions.get::<Principal>();
        let method = fold_name(message.method());
        let decision = self.decide_on(&method, message, principal);
        let refusal = match (&decision, principal) {
            (PolicyDecision::Allowed, _) => {
                return Ok(match classify_method(&method) {
                    MethodKind::List(kind) => self.rules.govern(kind),
                    MethodKind::Subscribe => self.rules.govern(Kind::Resource),
                    _ => false,
                });
            }
            (PolicyDecision::Denied(_), _) => {
                let text =
                    "The server's policy denies what this request names. Use what its lists offer.";
                Refusal::new(StatusCode::FORBIDDEN, text)
            }
            (PolicyDecision::Needs(scopes), Some(principal)) => self
                .challenge
                .insufficient(principal, &Vec::from_iter(scopes.iter().copied())),
            (PolicyDecision::Needs(scopes), None) => self
                .challenge
                .unauthenticated(head, &Vec::from_iter(scopes.iter().copied())),
        };
        Err(refusal
            .by(LAYER)
            .about(head)
            .extension(Some(RefusalReason(decision.to_string().into()))))
    }

    fn decide_on(
        &self,
        method: &str,
        message: &Message,
        principal: Option<&Principal>,
    ) -> PolicyDecision<'_> {
        if self.rules.requires_credential && principal.is_none() && !is_open_to_anonymous(message) {
            return PolicyDecision::Needs(BTreeSet::new());
        }
        let at = |kind, path: &[&str]| match message.name() {
            // The usual case: Envelope has found the name, and refused a second copy.
            Some(name) => self.rules.decide_on(kind, name, principal),
            None if self.rules.govern(kind) => {
                self.decide_at_path(kind, message.text(), path, principal)
            }
            None => PolicyDecision::Allowed,
        };
        let on_names = match method {
            "tools/call" => at(Kind::Tool, &["params", "name"]),
            "prompts/get" => at(Kind::Prompt, &["params", "name"]),
            "resources/read" | "resources/subscribe" => at(Kind::Resource, &["params", "uri"]),
            "subscriptions/listen" => at(
                Kind::Resource,
                &["params", "notifications", "resourcesubscriptions", EACH],
            ),
            // Whatever type the reference claims, since a server may not look at it.
            "completion/complete" => at(Kind::Prompt, &["params", "ref", "name"])
                .and(at(Kind::Resource, &["params", "ref", "uri"])),
            _ => PolicyDecision::Allowed,
        };
        if is_response(message) {
            return on_names;
        }
        self.rules
            .decide_on_method(message.method(), message.is_request(), principal)
            .and(on_names)
    }

    /// Whether a restricting rule could match an alias of the request's tool or prompt that is not known yet.
    pub(super) fn has_unresolved_name(&self, head: &Parts) -> bool {
        let Some(servers) = &self.rules.servers else {
            return false;
        };
        let Some(message) = head.extensions.get::<Message>() else {
            return false;
        };
        match (classify_method(message.method()), message.name()) {
            (MethodKind::Invoke(kind), Some(name)) => {
                self.rules.restricts(kind) && !servers.is_resolved(kind, name)
            }
            _ => message.method() == "completion/complete" && self.rules.restricts(Kind::Prompt),
        }
    }

    /// Rules on every name at `path` in `json`. Readers differ on which copy of a key counts and on
    /// its case, so all count. They also coerce, so a value of the wrong type is denied.
    fn decide_at_path(
        &self,
        kind: Kind,
        json: &str,
        path: &[&str],
        principal: Option<&Principal>,
    ) -> PolicyDecision<'_> {
        let decision = match path {
            _ if json == "null" => Some(PolicyDecision::Allowed),
            // Matching costs a name's length times the patterns.
            [] if json.len() > MAX_URI_SIZE => None,
            [EACH, ..] if json.len() > MAX_LIST_SIZE => None,
            [] => unquote(json).map(|name| self.rules.decide_on(kind, &name, principal)),
            [EACH, rest @ ..] => elements(json).map(|elements| {
                elements
                    .iter()
                    .map(|json| self.decide_at_path(kind, json, rest, principal))
                    .fold(PolicyDecision::Allowed, PolicyDecision::and)
            }),
            [key, rest @ ..] => RawObject::parse(json).map(|object| {
                let copies = object.members().filter(|(name, _)| fold_name(name) == *key);
                copies
                    .map(|(_, json)| self.decide_at_path(kind, json, rest, principal))
                    .fold(PolicyDecision::Allowed, PolicyDecision::and)
            }),
        };
        decision.unwrap_or(PolicyDecision::Denied(Denial::Unreadable))
    }
}

/// The step of a path that goes into every element of an array.
const EACH: &str = "[]";
/// The size of all the URIs that one stream listens to.
const MAX_LIST_SIZE: usize = 256 << 10;

/// What a client needs in order to reach a tool that takes no credential.
fn is_open_to_anonymous(message: &Message) -> bool {
    match message.method() {
        _ if is_response(message) => true,
        "initialize" | "server/discover" | "ping" | "tools/list" | "tools/call" => true,
        method => !message.is_request() && method.starts_with("notifications/"),
    }
}
