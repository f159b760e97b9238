//! Finding and fetching the issuer's keys.

use std::{error::Error, iter, time::Duration};

use http::{Request, header};
use http_body_util::{BodyExt, Limited};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{sync::OnceCell, task::spawn_blocking, time::timeout};
use url::Url;

use super::Settings;
use crate::{
    guard::log_budget::excerpt,
    setting::InvalidSetting,
    support::http_client::{self, HttpClient},
};

/// For discovery and the keys together, since callers wait for both.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_SIZE: usize = 1 << 20;

type BoxError = Box<dyn Error + Send + Sync>;

/// The HTTP client is built on first use, because loading the system's root certificates is slow.
#[derive(Default)]
pub(super) struct Fetcher(OnceCell<HttpClient>);

impl Fetcher {
    /// The JWKs that the issuer publishes.
    pub(super) async fn keys(&self, settings: &Settings) -> Result<Vec<Value>, BoxError> {
        #[derive(Deserialize)]
        struct Jwks {
            keys: Vec<Value>,
        }
        let fetch = async {
            let url = match &settings.jwks_url {
                Some(url) => url.clone(),
                None => self.discover(settings).await?,
            };
            Ok(self
                .get::<Jwks>(&url)
                .await
                .map_err(|error| describe(&url, &*error))?
                .keys)
        };
        timeout(TIMEOUT, fetch)
            .await
            .map_err(|_| format!("no answer within {TIMEOUT:?}"))?
    }

    async fn discover(&self, settings: &Settings) -> Result<Url, BoxError> {
        let mut errors = Vec::new();
        for url in metadata_urls(&settings.issuer_url) {
            match self.jwks_url_in(&url, settings).await {
                Ok(jwks_url) => return Ok(jwks_url),
                Err(error) => errors.push(describe(&url, &*error)),
            }
        }
        Err(errors.join("; ").into())
    }

    async fn jwks_url_in(&self, url: &Url, settings: &Settings) -> Result<Url, BoxError> {
        #[derive(Deserialize)]
        struct Metadata {
            issuer: String,
            jwks_uri: String,
        }
        let Metadata { issuer, jwks_uri } = self.get(url).await?;
        if issuer != settings.issuer {
            let found = excerpt(issuer.as_bytes());
            return Err(
                format!("it names the issuer {found:?}, and the two must be identical").into(),
            );
        }
        let jwks_url = secure_url("jwks_uri", &jwks_uri)?;
        if jwks_url.scheme() == "http" && !is_loopback(url) {
            return Err("its jwks_uri is not https".into());
        }
        Ok(jwks_url)
    }

    async fn get<T: DeserializeOwned>(&self, url: &Url) -> Result<T, BoxError> {
        let client = self
            .0
            .get_or_try_init(|| spawn_blocking(|| http_client::new(http_client::system_roots())))
            .await?;
        let request = Request::get(url.as_str())
            .header(header::ACCEPT, "application/json, application/jwk-set+json")
            .header(header::USER_AGENT, http_client::USER_AGENT);
        let response = client.request(request.body(Default::default())?).await?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()).into());
        }
        let body = Limited::new(response.into_body(), MAX_DOCUMENT_SIZE)
            .collect()
            .await?
            .to_bytes();
        Ok(serde_json::from_slice(&body)?)
    }
}

/// Where RFC 8414 and OpenID Connect put the metadata, in the order that MCP gives.
fn metadata_urls(issuer: &Url) -> Vec<Url> {
    let path = issuer.path().trim_end_matches('/');
    let mut paths = vec![
        format!("/.well-known/oauth-authorization-server{path}"),
        format!("/.well-known/openid-configuration{path}"),
        format!("{path}/.well-known/openid-configuration"),
    ];
    paths.dedup();
    paths
        .iter()
        .filter_map(|path| issuer.join(path).ok())
        .collect()
}

/// hyper keeps the useful part of an error in its sources.
fn describe(url: &Url, error: &(dyn Error + 'static)) -> String {
    let start = url[..url::Position::AfterPath].to_owned();
    iter::successors(Some(error), |&error| error.source())
        .fold(start, |text, error| format!("{text}: {error}"))
}

/// Parses a URL that is safe to fetch keys from: https, or http on loopback.
pub(super) fn secure_url(what: &str, text: &str) -> Result<Url, InvalidSetting> {
    let is_secure =
        |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
    let url = Url::parse(text)
        .ok()
        .filter(|url| is_secure(url) && url.username().is_empty() && url.password().is_none());
    let fix = "write an https URL with no user name; http works only on loopback";
    url.ok_or_else(|| InvalidSetting::new(what, &excerpt(text.as_bytes()), fix))
}

fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(http_client::is_loopback)
}
