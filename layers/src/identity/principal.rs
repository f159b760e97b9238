//! A caller whose credential was verified.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::SystemTime,
};

use event_listener::{Event, EventListener};
use serde_json::{Map, Value};

use crate::identity::Quota;

/// Who a verified credential belongs to, in the request's extensions. Clones are cheap.
///
/// Equality compares the id, the scopes and the quota. Key per-caller state on [`owner`](Self::owner).
#[derive(Clone)]
pub struct Principal(Arc<Identity>);

#[derive(Clone, Default)]
struct Identity {
    id: String,
    owner: Option<String>,
    scopes: Vec<String>,
    claims: Map<String, Value>,
    quota: Option<Quota>,
    expiry: Option<SystemTime>,
    revocation: Option<Revocation>,
    removal: Option<Revocation>,
    suspension: Option<Revocation>,
    #[cfg(feature = "authenticate")]
    scope_rules: Option<Arc<ScopeRules>>,
}

/// How an issuer's scopes are asked for, and which of them each request needs.
#[cfg(feature = "authenticate")]
#[derive(Clone, Debug, Default)]
pub(crate) struct ScopeRules {
    pub(crate) prefix: String,
    pub(crate) required: Vec<String>,
}

impl Principal {
    /// A principal with no scopes. Callers with the same id share budgets, sessions and state.
    pub fn new(id: impl Into<String>) -> Self {
        Self(Arc::new(Identity {
            id: id.into(),
            ..Identity::default()
        }))
    }

    /// Grants these scopes.
    pub fn with_scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        Arc::make_mut(&mut self.0)
            .scopes
            .extend(scopes.into_iter().map(Into::into));
        self
    }

    /// Adds what is known of the principal, such as the claims of its token.
    pub fn with_claims(
        mut self,
        claims: impl IntoIterator<Item = (impl Into<String>, impl Into<Value>)>,
    ) -> Self {
        Arc::make_mut(&mut self.0).claims.extend(
            claims
                .into_iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        self
    }

    /// Gives the principal its own quota, in place of the limiter's default.
    pub fn with_quota(mut self, quota: Quota) -> Self {
        Arc::make_mut(&mut self.0).quota = Some(quota);
        self
    }

    /// Sets a generation, which distinguishes successive holders of a reused id.
    pub fn with_generation(mut self, generation: &str) -> Self {
        // The length prefix makes the encoding unambiguous.
        let owner = format!("{}:{generation}:{}", generation.len(), self.id());
        Arc::make_mut(&mut self.0).owner = Some(owner);
        self
    }

    /// When the credential expires. `Authenticate` ends the principal's long-lived streams then.
    pub fn with_expiry(mut self, expiry: SystemTime) -> Self {
        Arc::make_mut(&mut self.0).expiry = Some(expiry);
        self
    }

    /// How the credential is revoked. `Authenticate` ends the principal's calls and streams then.
    pub fn with_revocation(mut self, revocation: Revocation) -> Self {
        Arc::make_mut(&mut self.0).revocation = Some(revocation);
        self
    }

    /// How the principal itself is removed, where it can outlive one of its credentials.
    #[cfg(feature = "api-keys")]
    pub(crate) fn with_removal(mut self, removal: Revocation) -> Self {
        Arc::make_mut(&mut self.0).removal = Some(removal);
        self
    }

    /// Sets the signal that [`suspension`](Self::suspension) returns.
    #[cfg(feature = "api-keys")]
    pub(crate) fn with_suspension(mut self, suspension: Revocation) -> Self {
        Arc::make_mut(&mut self.0).suspension = Some(suspension);
        self
    }

    #[cfg(feature = "oauth")]
    pub(crate) fn with_scope_rules(mut self, rules: Arc<ScopeRules>) -> Self {
        Arc::make_mut(&mut self.0).scope_rules = Some(rules);
        self
    }

    #[cfg(feature = "authenticate")]
    pub(crate) fn scope_rules(&self) -> Option<&ScopeRules> {
        self.0.scope_rules.as_deref()
    }

    /// The id, which is not secret.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The key for state that belongs to this principal: its id, with its generation if it has one.
    pub fn owner(&self) -> &str {
        self.0.owner.as_deref().unwrap_or(&self.0.id)
    }

    /// The granted scopes.
    pub fn scopes(&self) -> &[String] {
        &self.0.scopes
    }

    /// Whether this scope is granted.
    pub fn has_scope(&self, scope: &str) -> bool {
        self.scopes().iter().any(|granted| granted == scope)
    }

    /// All the claims of the principal's token. An API key has none.
    pub fn claims(&self) -> &Map<String, Value> {
        &self.0.claims
    }

    /// One of the claims, such as `email`, or a nested one, such as `realm_access.roles`.
    pub fn claim(&self, name: &str) -> Option<&Value> {
        claim_in(&self.0.claims, name)
    }

    /// The principal's own quota.
    pub fn quota(&self) -> Option<Quota> {
        self.0.quota
    }

    /// When the credential expires, if it does.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.0.expiry
    }

    /// The credential's revocation, if it can be revoked.
    pub fn revocation(&self) -> Option<&Revocation> {
        self.0.revocation.as_ref()
    }

    /// The signal at which state that is kept for this principal should end. Unlike its
    /// [revocation](Self::revocation), it outlasts the rotation of an API key.
    pub fn removal(&self) -> Option<&Revocation> {
        self.0.removal.as_ref().or(self.revocation())
    }

    /// The signal that the verifier can no longer detect a revocation, as in an outage of the key file.
    /// `Authenticate` ends the principal's long-lived streams then.
    pub fn suspension(&self) -> Option<&Revocation> {
        self.0.suspension.as_ref()
    }
}

/// A name may hold dots itself, as a URL does.
pub(crate) fn claim_in<'a>(claims: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    let nested = |(at, _)| claim_in(claims.get(&name[..at])?.as_object()?, &name[at + 1..]);
    claims
        .get(name)
        .or_else(|| name.match_indices('.').find_map(nested))
}

// A claim may hold personal data, or another token.
impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Identity {
            id,
            scopes,
            quota,
            expiry,
            ..
        } = &*self.0;
        let mut principal = f.debug_struct("Principal");
        principal
            .field("id", id)
            .field("scopes", scopes)
            .field("quota", quota)
            .field("expiry", expiry);
        principal.finish_non_exhaustive()
    }
}

impl PartialEq for Principal {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id() && self.scopes() == other.scopes() && self.quota() == other.quota()
    }
}

/// A signal that a credential was revoked, for the work running under it. Clones share the signal.
///
/// ```
/// use mcp_edge_layers::{Principal, Revocation};
///
/// let sign_out = Revocation::new();
/// let principal = Principal::new("ada").with_revocation(sign_out.clone());
/// sign_out.revoke();
/// assert!(principal.revocation().is_some_and(Revocation::is_revoked));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Revocation(Arc<(AtomicBool, Event)>);

impl Revocation {
    /// A signal in the unrevoked state.
    pub fn new() -> Self {
        Self::default()
    }

    /// Revokes the credential permanently.
    pub fn revoke(&self) {
        self.0.0.store(true, SeqCst);
        self.0.1.notify(usize::MAX);
    }

    /// Whether the credential has been revoked.
    pub fn is_revoked(&self) -> bool {
        self.0.0.load(SeqCst)
    }

    /// Waits until the credential is revoked.
    pub async fn revoked(&self) {
        let listener = self.listen();
        if !self.is_revoked() {
            listener.await;
        }
    }

    /// Resolves at a later revocation only, so check [`is_revoked`](Self::is_revoked) after this.
    pub(crate) fn listen(&self) -> EventListener {
        self.0.1.listen()
    }
}
