//! Removing the credentials that are meant for us from a request that we forward without verifying it.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use mcp_edge_layers::ApiKey;
use serde_json::Value;

use crate::config::Config;

/// Recognizes our credentials by their form, so that an expired, revoked or unverifiable one is removed too.
pub(super) struct CredentialFilter {
    has_api_keys: bool,
    api_key_header: Option<HeaderName>,
    issuers: Vec<TrustedIssuer>,
}

struct TrustedIssuer {
    url: String,
    audiences: Vec<String>,
}

impl CredentialFilter {
    pub(super) fn new(config: &Config, public_url: &str) -> Self {
        let issuers = config.oauth.iter().map(|oauth| {
            let mut audiences: Vec<String> = oauth
                .audience
                .iter()
                .map(|audience| audience.trim().into())
                .collect();
            if audiences.is_empty() {
                audiences.push(public_url.into());
            }
            TrustedIssuer {
                url: oauth.issuer.0.clone(),
                audiences,
            }
        });
        Self {
            has_api_keys: config.api_keys.is_some(),
            api_key_header: config
                .api_key_header
                .as_ref()
                .and_then(|name| name.0.parse().ok()),
            issuers: issuers.collect(),
        }
    }

    pub(super) fn remove_credentials(&self, headers: &mut HeaderMap) {
        if let Some(name) = &self.api_key_header {
            headers.remove(name);
        }
        if headers
            .get_all(AUTHORIZATION)
            .iter()
            .any(|value| self.has_credential(value))
        {
            headers.remove(AUTHORIZATION);
        }
    }

    /// Every word counts, since a client may omit or repeat the scheme. Basic's base64 has neither form.
    fn has_credential(&self, value: &HeaderValue) -> bool {
        String::from_utf8_lossy(value.as_bytes())
            .split([' ', '\t', ','])
            .any(|word| {
                (self.has_api_keys && word.parse::<ApiKey>().is_ok()) || self.is_token_for_us(word)
            })
    }

    fn is_token_for_us(&self, token: &str) -> bool {
        let payload = token
            .split('.')
            .nth(1)
            .and_then(|payload| BASE64_URL_SAFE_NO_PAD.decode(payload).ok());
        let claims: Value = payload
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default();
        // As in `Issuer`, a token without `aud` names its audience in `client_id`.
        let audience = claims.get("aud").unwrap_or(&claims["client_id"]);
        let audiences = audience
            .as_array()
            .map_or(std::slice::from_ref(audience), Vec::as_slice);
        self.issuers.iter().any(|issuer| {
            claims["iss"] == issuer.url
                && audiences
                    .iter()
                    .any(|named| issuer.audiences.iter().any(|ours| named == ours))
        })
    }
}
