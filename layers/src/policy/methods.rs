//! Which methods an allowlist leaves open without a rule that names them.

use super::{
    Kind,
    rules::{PolicyDecision, Rules},
};
use crate::{
    envelope::Message,
    identity::Principal,
    protocol::method::{MethodKind, classify_method},
};

impl Rules {
    /// Rules on the method of a request or a notification, whatever its parameters name.
    pub(super) fn decide_on_method(
        &self,
        method: &str,
        is_request: bool,
        principal: Option<&Principal>,
    ) -> PolicyDecision<'_> {
        let has_allowlist = Kind::ALL.into_iter().any(|kind| self.has_allowlist(kind));
        if !(has_allowlist || self.restricts(Kind::Method)) {
            return PolicyDecision::Allowed;
        }
        let is_closed = has_allowlist && !self.is_implicitly_allowed(method, is_request, principal);
        self.match_method(method, principal, is_closed)
    }

    /// The comparison is case-sensitive, since a server may define `Ping` as a method of its own.
    fn is_implicitly_allowed(
        &self,
        method: &str,
        is_request: bool,
        principal: Option<&Principal>,
    ) -> bool {
        match method {
            "logging/setLevel" | "resources/unsubscribe" => true,
            "notifications/initialized"
            | "notifications/cancelled"
            | "notifications/progress"
            | "notifications/roots/list_changed"
            | "notifications/tasks/status" => !is_request,
            "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel" | "tasks/list" => {
                self.may_call_tools(principal)
            }
            "resources/subscribe" => self.is_decided_by_name(Kind::Resource),
            "completion/complete" => {
                self.is_decided_by_name(Kind::Prompt) && self.is_decided_by_name(Kind::Resource)
            }
            method => match classify_method(method) {
                MethodKind::Handshake => true,
                MethodKind::Invoke(kind) | MethodKind::List(kind) => self.is_decided_by_name(kind),
                MethodKind::Subscribe => self.is_decided_by_name(Kind::Resource),
                MethodKind::Other => false,
            },
        }
    }

    /// False if an allowlist of methods exists and no allowlist of names covers `kind`.
    fn is_decided_by_name(&self, kind: Kind) -> bool {
        !self.has_allowlist(Kind::Method)
            || self.has_allowlist(kind)
            || self.has_allowlist(Kind::Tool)
    }

    /// Whether the caller can have created a task.
    fn may_call_tools(&self, principal: Option<&Principal>) -> bool {
        let is_closed = !self.is_decided_by_name(Kind::Tool);
        matches!(
            self.match_method("tools/call", principal, is_closed),
            PolicyDecision::Allowed
        ) && (!self.has_allowlist(Kind::Tool) || self.allows_any_tool(principal))
    }
}

/// Whether `message` is a legacy client's response. A request or a notification may have an empty method too.
pub(super) fn is_response(message: &Message) -> bool {
    message.id().is_some() && !message.is_request()
}
