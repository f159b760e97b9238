//! Verifying the JWT access tokens of an OAuth authorization server.

mod cache;
mod claims;
mod fetch;
mod keys;
mod provider;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc, time::Duration};

use jsonwebtoken::{Algorithm, AlgorithmFamily};

use self::{fetch::secure_url, provider::Provider};
use crate::{
    authenticate::{Verification, Verifier},
    guard::Challenge,
    identity::{ApiKey, Credential, ScopeRules},
    setting::InvalidSetting,
};

/// Verifies Bearer tokens as JWTs that one authorization server issued for this server.
///
/// A token needs a good signature, `iss`, `exp`, and `aud` or else a `client_id` that is an audience. The
/// principal's id is `jwt:<issuer>#<sub>`, or `client:<issuer>#<client id>` for a machine's token with no
/// `sub`. Its scopes come from `scope` and `scp`. ID tokens and tokens that are
/// bound to a key are rejected. A token of another issuer or audience is left to the other verifiers,
/// and rejected if none of them knows it.
///
/// Keys are fetched when the first token comes, on the tokio runtime that serves it, so the issuer
/// need not be up at the start. Clones share them.
///
/// ```
/// # fn main() -> Result<(), mcp_edge_layers::InvalidSetting> {
/// use mcp_edge_layers::{Authenticate, CallerSource, Issuer};
///
/// let issuer = Issuer::new("https://auth.example.com", "https://mcp.example.com/mcp")?.algorithms(["ES256"])?;
/// let authenticate = Authenticate::new(CallerSource::peer()).verifier(issuer);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Issuer(Arc<Provider>);

#[derive(Clone, Debug)]
struct Settings {
    /// As configured, since tokens and metadata must name it byte for byte.
    issuer: String,
    issuer_url: url::Url,
    audiences: Vec<String>,
    scope_claims: Vec<String>,
    scope_rules: Arc<ScopeRules>,
    jwks_url: Option<url::Url>,
    algorithms: Vec<Algorithm>,
    leeway: Duration,
    /// The minimum time between fetches, however many unknown key ids arrive.
    min_fetch_interval: Duration,
    refresh_interval: Duration,
}

impl Issuer {
    /// A verifier of tokens from `issuer` for `audience`, which is normally this server's public URL.
    ///
    /// Both are compared exactly. The issuer must use https unless it is on loopback.
    pub fn new(
        issuer: impl Into<String>,
        audience: impl Into<String>,
    ) -> Result<Self, InvalidSetting> {
        let issuer = issuer.into();
        let issuer_url = secure_url("issuer", &issuer)?;
        if issuer_url.query().is_some() || issuer_url.fragment().is_some() {
            return Err(InvalidSetting::new(
                "issuer",
                &issuer,
                "write it without a query or a fragment",
            ));
        }
        let families = [
            AlgorithmFamily::Rsa,
            AlgorithmFamily::Ec,
            AlgorithmFamily::Ed,
        ];
        Ok(Self(Provider::new(Settings {
            issuer,
            issuer_url,
            audiences: vec![checked_audience(audience.into())?],
            scope_claims: vec!["scope".into(), "scp".into()],
            scope_rules: Arc::default(),
            jwks_url: None,
            algorithms: families
                .iter()
                .flat_map(AlgorithmFamily::algorithms)
                .copied()
                .collect(),
            leeway: Duration::from_secs(10),
            min_fetch_interval: Duration::from_secs(5),
            refresh_interval: Duration::from_secs(300),
        })))
    }

    /// Accepts tokens for this audience as well.
    pub fn audience(self, audience: impl Into<String>) -> Result<Self, InvalidSetting> {
        let audience = checked_audience(audience.into())?;
        Ok(self.with(|settings| settings.audiences.push(audience)))
    }

    /// The claims that count as scopes, in place of `scope` and `scp`. One may be nested, as `realm_access.roles` is.
    pub fn scope_claims(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|settings| settings.scope_claims = names.into_iter().map(Into::into).collect())
    }

    /// What a client puts before a scope to ask for it, and the token leaves out: Entra ID's `api://app/`.
    ///
    /// A principal has each scope in both forms.
    pub fn scope_prefix(self, prefix: impl Into<String>) -> Result<Self, InvalidSetting> {
        let prefix = prefix.into();
        Challenge::check_scope(&prefix)?;
        Ok(self.with(|settings| Arc::make_mut(&mut settings.scope_rules).prefix = prefix))
    }

    /// Has [`Authenticate`](crate::Authenticate) refuse a token that lacks any of these scopes, with 403.
    pub fn required_scopes(
        self,
        scopes: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Self, InvalidSetting> {
        let scopes: Vec<String> = scopes.into_iter().map(Into::into).collect();
        scopes
            .iter()
            .try_for_each(|scope| Challenge::check_scope(scope))?;
        Ok(self.with(|settings| Arc::make_mut(&mut settings.scope_rules).required = scopes))
    }

    /// Sets the JWKS URL, instead of discovering it from the issuer's metadata.
    pub fn jwks_url(self, url: &str) -> Result<Self, InvalidSetting> {
        let url = secure_url("JWKS URL", url)?;
        Ok(self.with(|settings| settings.jwks_url = Some(url)))
    }

    /// Accepts only these, of `RS256`, `RS384`, `RS512`, `PS256`, `PS384`, `PS512`, `ES256`, `ES384` and `EdDSA`.
    pub fn algorithms(
        self,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, InvalidSetting> {
        let invalid = |name: &str| {
            InvalidSetting::new(
                "algorithm",
                name,
                "write RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384 or EdDSA",
            )
        };
        let parse = |name: &str| {
            let algorithm = name.trim().parse::<Algorithm>().ok();
            algorithm
                .filter(|algorithm| algorithm.family() != AlgorithmFamily::Hmac)
                .ok_or_else(|| invalid(name))
        };
        let algorithms = names
            .into_iter()
            .map(|name| parse(name.as_ref()))
            .collect::<Result<Vec<_>, _>>()?;
        if algorithms.is_empty() {
            return Err(invalid(""));
        }
        Ok(self.with(|settings| settings.algorithms = algorithms))
    }

    /// The allowed clock skew: 10 seconds by default, and an hour at most.
    pub fn leeway(self, leeway: Duration) -> Self {
        self.with(|settings| settings.leeway = leeway.min(Duration::from_secs(3600)))
    }

    /// Builds a new provider, since tokens cached under other settings must be verified again.
    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.0.settings.clone();
        change(&mut settings);
        Self(Provider::new(settings))
    }
}

fn checked_audience(audience: String) -> Result<String, InvalidSetting> {
    match audience.trim() {
        "" => Err(InvalidSetting::new(
            "audience",
            &audience,
            "write this server's public URL",
        )),
        _ => Ok(audience),
    }
}

impl Verifier for Issuer {
    fn verify(&self, credential: &Credential) -> Verification {
        let Credential::Bearer(token) = credential else {
            return Verification::Unrecognized;
        };
        let token = token.expose_secret();
        match self.0.cached(token) {
            Some(principal) => Verification::Verified(principal),
            None if token.parse::<ApiKey>().is_ok() => Verification::Unrecognized,
            None => self.0.verify(token),
        }
    }
}

impl fmt::Debug for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings {
            issuer, audiences, ..
        } = &self.0.settings;
        f.debug_struct("Issuer")
            .field("issuer", issuer)
            .field("audiences", audiences)
            .finish_non_exhaustive()
    }
}
