//! The verifiers of credentials, from their settings.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use http::{HeaderName, HeaderValue, Request, header::AUTHORIZATION};
use mcp_edge_layers::{ApiKey, ApiKeys, Authenticate, CallerSource, Issuer};

use crate::config::{Config, access::OAuth};

/// Each is kept with what it was made from, so that it outlives a reload with its keys and its signals.
pub(super) struct Verifiers {
    keys: Option<(PathBuf, ApiKeys)>,
    issuers: Vec<(String, Issuer)>,
    /// The latest layer, which has counted each address's bad credentials.
    layer: Option<Authenticate>,
}

impl Verifiers {
    pub(super) fn new(
        config: &Config,
        public_url: &str,
        last: Option<&Self>,
    ) -> anyhow::Result<Self> {
        if let Some(header) = &config.api_key_header {
            ensure!(
                config.api_keys.is_some(),
                "api_key_header has no keys to check; add --api-keys"
            );
            ensure!(
                header.0 != "authorization",
                "Authorization takes a key in any case; remove api_key_header"
            );
        }
        let keys = |path: &PathBuf| match last
            .and_then(|last| last.keys.clone())
            .filter(|(known, _)| known == path)
        {
            Some(same) => anyhow::Ok(same),
            None => Ok((
                path.clone(),
                ApiKeys::watch(path)
                    .context("cannot load --api-keys; `mcp-edge key new` makes the file")?,
            )),
        };
        let issuers = config.oauth.iter().map(|oauth| {
            let settings = format!("{oauth:?} {public_url}");
            let same = last
                .and_then(|last| last.issuers.iter().find(|(known, _)| *known == settings))
                .cloned();
            same.map_or_else(|| Ok((settings, issuer(oauth, public_url)?)), Ok)
        });
        Ok(Self {
            keys: config.api_keys.as_ref().map(keys).transpose()?,
            issuers: issuers.collect::<anyhow::Result<_>>()?,
            layer: last.and_then(|last| last.layer.clone()),
        })
    }

    pub(super) fn api_keys(&self) -> Option<&ApiKeys> {
        self.keys.as_ref().map(|(_, keys)| keys)
    }

    pub(super) fn authenticate(
        &mut self,
        config: &Config,
        callers: &CallerSource,
        metadata_url: &str,
    ) -> anyhow::Result<Option<Authenticate>> {
        if !config.verifies_credentials() {
            if !config.require_auth {
                return Ok(None);
            }
            tracing::warn!(
                "--require-auth has nothing to verify a credential with, so every call is refused; add --api-keys or [oauth]"
            );
        }
        let mut authenticate = Authenticate::new(callers.clone());
        if let Some((_, keys)) = &self.keys {
            authenticate = authenticate.verifier(keys.clone());
        }
        for (_, issuer) in &self.issuers {
            authenticate = authenticate.verifier(issuer.clone());
        }
        // Clients sign in with the first issuer that the metadata names.
        if let Some(oauth) = config.oauth.first() {
            let challenge = oauth.challenge()?;
            authenticate = authenticate.challenge(if config.metadata.enabled {
                challenge.resource_metadata(metadata_url)?
            } else {
                challenge
            });
        }
        if let Some(earlier) = &self.layer {
            authenticate = authenticate.continuing(earlier);
        }
        self.layer = Some(if config.require_auth {
            authenticate.require()
        } else {
            authenticate
        });
        Ok(self.layer.clone())
    }
}

fn issuer(oauth: &OAuth, public_url: &str) -> anyhow::Result<Issuer> {
    let mut audiences = oauth.audience.iter().map(|audience| audience.trim());
    let mut issuer = Issuer::new(&oauth.issuer.0, audiences.next().unwrap_or(public_url))?;
    issuer = audiences.try_fold(issuer, Issuer::audience)?;
    if let Some(url) = &oauth.jwks_url {
        issuer = issuer.jwks_url(&url.0)?;
    }
    if let Some(algorithms) = &oauth.algorithms {
        issuer = issuer.algorithms(algorithms)?;
    }
    if let Some(claims) = &oauth.scope_claims {
        issuer = issuer.scope_claims(claims.iter().map(|claim| claim.trim()));
    }
    if let Some(prefix) = &oauth.scope_prefix {
        issuer = issuer.scope_prefix(&prefix.0)?;
    }
    Ok(issuer.required_scopes(oauth.required_scopes.iter().map(|scope| &scope.0))?)
}

/// Moves a key from the header `name` to `Authorization`, where it is checked and kept from the upstream as any other.
pub(super) fn with_key_header<B>(mut request: Request<B>, name: Option<&HeaderName>) -> Request<B> {
    let Some(value) = name
        .and_then(|name| request.headers_mut().remove(name))
        .filter(|value| !value.is_empty())
    else {
        return request;
    };
    // People paste all that `key new` prints.
    let key = value
        .to_str()
        .ok()
        .and_then(|text| text.split_ascii_whitespace().last()?.parse::<ApiKey>().ok());
    let headers = request.headers_mut();
    match key {
        Some(key) => drop(headers.insert(AUTHORIZATION, key.to_header_value())),
        None => drop(
            headers
                .entry(AUTHORIZATION)
                .or_insert(HeaderValue::from_static("ApiKey malformed")),
        ),
    }
    request
}
