//! The `WWW-Authenticate` header, and the refusals that carry it.

use http::{HeaderValue, StatusCode, Uri, request::Parts};

use crate::{
    guard::Refusal,
    identity::{MalformedCredential, Principal},
    setting::InvalidSetting,
};

/// What `WWW-Authenticate` tells a client about signing in.
///
/// The scheme is always `Bearer`, under which an API key works too.
///
/// ```
/// # fn main() -> Result<(), mcp_edge_layers::InvalidSetting> {
/// let challenge = mcp_edge_layers::Challenge::new()
///     .resource_metadata("https://mcp.example.com/.well-known/oauth-protected-resource")?
///     .scopes(["files:read"])?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Challenge {
    resource_metadata: Option<String>,
    scopes: Vec<String>,
    scope_prefix: String,
    /// Whether a verifier reads a credential that we cannot name.
    pub(crate) takes_other_headers: bool,
}

impl Challenge {
    /// A challenge with no metadata URL, for a server without an OAuth issuer.
    pub fn new() -> Self {
        Self::default()
    }

    /// The URL of the protected resource metadata (RFC 9728).
    pub fn resource_metadata(mut self, url: impl Into<String>) -> Result<Self, InvalidSetting> {
        let url = url.into();
        let is_http = url
            .parse()
            .is_ok_and(|url: Uri| matches!(url.scheme_str(), Some("http" | "https")));
        if !is_http || !url.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(InvalidSetting::new(
                "metadata URL",
                &url,
                "write an absolute http or https URL in ASCII",
            ));
        }
        self.resource_metadata = Some(url);
        Ok(self)
    }

    /// The scopes that a client should ask for when it first signs in.
    pub fn scopes(
        mut self,
        scopes: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Self, InvalidSetting> {
        for scope in scopes {
            let scope = scope.into();
            Self::check_scope(&scope)?;
            self.scopes.push(scope);
        }
        Ok(self)
    }

    /// What a client must put before a scope to ask for it, such as Entra ID's `api://app/`.
    pub fn scope_prefix(mut self, prefix: impl Into<String>) -> Result<Self, InvalidSetting> {
        self.scope_prefix = prefix.into();
        Self::check_scope(&self.scope_prefix).map(|()| self)
    }

    /// The scopes that a client is told to ask for at first, as it must write them.
    pub fn requested_scopes(&self) -> Vec<String> {
        as_requested(&self.scope_prefix, self.scopes.iter().map(String::as_str))
    }

    /// A scope must be one that a token can hold and a challenge can name (RFC 6749, section 3.3).
    pub(crate) fn check_scope(scope: &str) -> Result<(), InvalidSetting> {
        if scope.is_empty()
            || !scope
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
        {
            return Err(InvalidSetting::new(
                "scope",
                scope,
                "write one word of ASCII without quotes or backslashes",
            ));
        }
        Ok(())
    }

    /// The 401 for a request with no verified credential. `scopes` are needed in addition to the configured ones.
    pub(crate) fn unauthenticated(&self, head: &Parts, scopes: &[&str]) -> Refusal {
        let cause = match head.extensions.get::<MalformedCredential>() {
            Some(reason) => format!("A credential is required, and {reason}."),
            None => "A verified credential is required.".to_owned(),
        };
        let message = match self.takes_other_headers {
            true => {
                format!("{cause} Sign in, or send your key as this server's documentation says.")
            }
            false => format!(
                "{cause} Send Authorization: Bearer <token>, or Authorization: ApiKey <orgId>:<64 hex>."
            ),
        };
        let all = as_requested(
            &self.scope_prefix,
            self.scopes
                .iter()
                .map(String::as_str)
                .chain(scopes.iter().copied()),
        );
        self.refuse(StatusCode::UNAUTHORIZED, message, None, &all.join(" "))
    }

    /// The 401 for a bad credential.
    pub(crate) fn invalid(&self, reason: &str) -> Refusal {
        let message = format!("The credential was refused: {reason}. Send a valid one.");
        self.refuse(
            StatusCode::UNAUTHORIZED,
            message,
            Some("invalid_token"),
            &self.requested_scopes().join(" "),
        )
    }

    /// The 403 for a principal who lacks some of `scopes`. A client asks for exactly what the challenge
    /// names, so that has the scopes of its token too. Roles and groups cannot be asked for.
    pub(crate) fn insufficient(&self, principal: &Principal, scopes: &[&str]) -> Refusal {
        let message = format!(
            "The credential has too few scopes. Send one that grants: {}.",
            scopes.join(" ")
        );
        let claims = ["scope", "scp"]
            .into_iter()
            .filter_map(|claim| principal.claim(claim));
        let held = claims
            .flat_map(scopes_in)
            .filter(|scope| Self::check_scope(scope).is_ok());
        let prefix = principal.scope_rules().map_or("", |rules| &rules.prefix);
        let all = as_requested(prefix, held.chain(scopes.iter().copied()));
        self.refuse(
            StatusCode::FORBIDDEN,
            message,
            Some("insufficient_scope"),
            &all.join(" "),
        )
    }

    fn refuse(
        &self,
        status: StatusCode,
        message: String,
        error: Option<&str>,
        scope: &str,
    ) -> Refusal {
        let mut refusal = Refusal::new(status, message);
        refusal.challenge = Some(self.header(error, scope).into());
        refusal
    }

    fn header(&self, error: Option<&str>, scope: &str) -> HeaderValue {
        let parameters = [
            ("error", error),
            ("resource_metadata", self.resource_metadata.as_deref()),
            ("scope", Some(scope).filter(|scope| !scope.is_empty())),
        ];
        let written: Vec<_> = parameters
            .into_iter()
            .filter_map(|(name, value)| {
                Some(format!(
                    "{name}=\"{}\"",
                    value?.replace('\\', r"\\").replace('"', "\\\"")
                ))
            })
            .collect();
        if written.is_empty() {
            // RFC 6750 wants at least one parameter.
            return HeaderValue::from_static(r#"Bearer realm="mcp""#);
        }
        format!("Bearer {}", written.join(", "))
            .try_into()
            .expect("settings were checked to be ASCII")
    }
}

/// The scopes in a claim: a string with spaces between them, or a list.
pub(crate) fn scopes_in(claim: &serde_json::Value) -> impl Iterator<Item = &str> {
    let listed = claim
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|scope| scope.as_str());
    claim
        .as_str()
        .unwrap_or_default()
        .split_ascii_whitespace()
        .chain(listed)
}

/// Each scope once, with `prefix` unless it is one of OpenID Connect's or has a prefix already.
fn as_requested<'a>(prefix: &str, scopes: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut all = Vec::new();
    for scope in scopes {
        let is_whole = ["openid", "profile", "email", "offline_access"].contains(&scope)
            || scope.starts_with(prefix)
            || scope.contains("://");
        let scope = if is_whole {
            scope.to_owned()
        } else {
            format!("{prefix}{scope}")
        };
        if !all.contains(&scope) {
            all.push(scope);
        }
    }
    all
}
