//! Who may use which tools, prompts and resources.

mod body;
mod decision;
mod list;
mod methods;
mod rules;
mod service;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use tower_layer::Layer;

use self::rules::{Effect, PolicyDecision, Rules};
pub use self::service::PolicyService;
#[doc(hidden)]
pub use self::{body::FilteredBody, service::FilterFuture};
pub use crate::protocol::names::Names;
#[doc(hidden)]
pub use crate::protocol::{deferred_checks::DeferredChecks, templates::UriTemplates};
use crate::{
    envelope::{Envelope, EnvelopeService},
    guard::Challenge,
    protocol::{locate::Locate, method::Kind},
    setting::InvalidSetting,
};

const LAYER: &str = "Policy";

/// Allows or denies tools, prompts, resources and methods, and leaves out of a caller's lists what it may not use.
///
/// The order of rules does not matter:
///
/// 1. What a deny rule matches is denied. If the rule is for a scope, what it matches needs a principal.
/// 2. Once a kind has an allow rule, what matches none that applies to the caller is denied. An allow
///    rule for tools also closes prompts and resources that have none, except `ui://` pages.
/// 3. What a [`require_scope`](Self::require_scope) rule matches needs that scope as well.
/// 4. Any allow rule closes each method that no rule opens, such as `skills/list`. The handshake, discovery,
///    `ping`, the log level, the protocol's notifications and the tasks of allowed tools stay open. An allow
///    rule for [methods](Names::methods) also closes those of tools, prompts and resources, unless an allow
///    rule for names covers their kind.
///
/// Scopes are those of the request's [`Principal`](crate::Principal). This layer reads the body
/// unless an [`Envelope`] above it has.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Router, body::Body, http::Request};
/// use mcp_edge_layers::{Names, Policy};
/// use tower::ServiceExt;
///
/// let policy = Policy::new().deny(Names::tools(["shell"])).require_scope("admin", Names::tools(["delete_*"]))?;
/// let app = Router::new().route("/mcp", axum::routing::post(async || "served").layer(policy));
///
/// let shell = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"shell"}}"#;
/// let response = app.oneshot(Request::post("/mcp").body(Body::from(shell))?).await?;
/// assert_eq!(response.status(), 403);
/// # Ok(()) }
/// ```
///
/// One tool and an extension's methods, and nothing else:
///
/// ```
/// use mcp_edge_layers::{Names, Policy};
///
/// let policy = Policy::new().allow(Names::tools(["search"])).allow(Names::methods(["skills/*"]));
/// ```
#[derive(Clone, Debug)]
pub struct Policy(Arc<Settings>);

#[derive(Clone, Debug)]
struct Settings {
    rules: Rules,
    challenge: Challenge,
    max_list_size: usize,
}

impl Policy {
    /// A policy that allows everything.
    pub fn new() -> Self {
        Self(Arc::new(Settings {
            rules: Rules::default(),
            challenge: Challenge::new(),
            max_list_size: 16 << 20,
        }))
    }

    /// Allows these to everyone, and closes the rest of their kind.
    pub fn allow(self, names: Names) -> Self {
        self.rule(Effect::Allow(None), names)
    }

    /// Allows these to callers with `scope`, and closes the rest of their kind.
    pub fn allow_for(self, scope: impl Into<String>, names: Names) -> Result<Self, InvalidSetting> {
        Ok(self.rule(Effect::Allow(Some(checked(scope)?)), names))
    }

    /// Denies these to everyone.
    pub fn deny(self, names: Names) -> Self {
        self.rule(Effect::Deny(None), names)
    }

    /// Denies these to callers with `scope`, and to callers with no principal, who might hold it.
    pub fn deny_for(self, scope: impl Into<String>, names: Names) -> Result<Self, InvalidSetting> {
        Ok(self.rule(Effect::Deny(Some(checked(scope)?)), names))
    }

    /// Keeps these for callers with `scope`, and changes nothing for the rest of their kind.
    pub fn require_scope(
        self,
        scope: impl Into<String>,
        names: Names,
    ) -> Result<Self, InvalidSetting> {
        Ok(self.rule(Effect::Require(checked(scope)?), names))
    }

    /// Names the tools, such as sign-in, that need no credential in a `Stack` whose
    /// [`Authenticate`](crate::Authenticate) requires one, or under [`deny_for`](Self::deny_for).
    ///
    /// A caller without a credential can then connect, and list and call these tools, subject to the
    /// other rules. The rest is 401.
    pub fn allow_anonymous(mut self, tools: impl IntoIterator<Item: Into<String>>) -> Self {
        Arc::make_mut(&mut self.0)
            .rules
            .open_to_anonymous(Names::tools(tools));
        self
    }

    /// What a refusal for want of a credential or a scope tells the client about signing in.
    pub fn challenge(mut self, challenge: Challenge) -> Self {
        Arc::make_mut(&mut self.0).challenge = challenge;
        self
    }

    /// The largest list, or event of a stream that may hold one, that is read: 16 MiB by default.
    /// A larger one is replaced by an error.
    pub fn max_list_size(mut self, bytes: usize) -> Self {
        Arc::make_mut(&mut self.0).max_list_size = bytes;
        self
    }

    /// Applies the rules to what `servers` makes of each name.
    #[doc(hidden)]
    pub fn across(mut self, servers: Arc<dyn Locate>) -> Self {
        Arc::make_mut(&mut self.0).rules.servers = Some(servers);
        self
    }

    /// Why a caller may not use this, if it may not.
    #[doc(hidden)]
    pub fn find_denial_reason(
        &self,
        kind: Kind,
        name: &str,
        principal: Option<&crate::identity::Principal>,
    ) -> Option<String> {
        let decision = match kind {
            Kind::Method => self.0.rules.decide_on_method(name, true, principal),
            _ => self.0.rules.decide_on(kind, name, principal),
        };
        (!matches!(decision, PolicyDecision::Allowed)).then(|| decision.to_string())
    }

    fn rule(mut self, effect: Effect, names: Names) -> Self {
        Arc::make_mut(&mut self.0).rules.add(effect, names);
        self
    }

    #[cfg(feature = "_stack")]
    pub(crate) fn has_anonymous_tools(&self) -> bool {
        !self.0.rules.anonymous_tools.is_empty()
    }

    /// Refuses a caller with no principal everything but the anonymous tools.
    #[cfg(feature = "_stack")]
    pub(crate) fn require_credential(mut self) -> Self {
        Arc::make_mut(&mut self.0).rules.requires_credential = true;
        self
    }
}

fn checked(scope: impl Into<String>) -> Result<String, InvalidSetting> {
    let scope = scope.into();
    Challenge::check_scope(&scope).map(|()| scope)
}

impl Default for Policy {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for Policy {
    type Service = EnvelopeService<PolicyService<S>>;

    fn layer(&self, inner: S) -> Self::Service {
        Envelope::fallback()
            .client_info_optional()
            .layer(PolicyService::new(Some(self), inner))
    }
}
