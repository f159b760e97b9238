//! Keeps an upstream's own OAuth working from our public URL.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderMap, Method, Uri,
    header::{Entry, WWW_AUTHENTICATE},
};
use serde_json::{Map, Value};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::{Messages, Origin, challenge::redirect};
use crate::backend::upstream::{Context, UpstreamEvent};

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";
const MAX_METADATA_SIZE: usize = 64 << 10;

pub(in crate::backend) struct UpstreamOAuth {
    metadata_url: String,
    has_other_paths: bool,
    /// Where to fetch the metadata and whom to tell, if it is to become ours.
    adoption: Option<(Origin, Context)>,
    /// When the metadata may be fetched again. Locked during a fetch.
    next_fetch: Mutex<Instant>,
}

impl UpstreamOAuth {
    pub(super) fn new(
        metadata_url: String,
        has_other_paths: bool,
        adoption: Option<(Origin, Context)>,
    ) -> Self {
        Self {
            metadata_url,
            has_other_paths,
            adoption,
            next_fetch: Instant::now().into(),
        }
    }

    /// Points the challenges in `headers` at our metadata, and makes the upstream's ours before the
    /// client comes for it.
    pub(in crate::backend) async fn adopt_challenge(&self, headers: &mut HeaderMap) {
        let mut named = None;
        if let Entry::Occupied(mut challenges) = headers.entry(WWW_AUTHENTICATE) {
            for challenge in challenges.iter_mut() {
                if let Some((rewritten, theirs)) = redirect(challenge, &self.metadata_url) {
                    (*challenge, named) = (rewritten, theirs);
                }
            }
        }
        let Some((origin, context)) = &self.adoption else {
            return;
        };
        let mut next_fetch = self.next_fetch.lock().await;
        if Instant::now() < *next_fetch {
            return;
        }
        // Only the path is taken from the challenge: we fetch from no host but the configured one.
        let beside_endpoint = format!("{WELL_KNOWN}{}", origin.url.path().trim_end_matches('/'));
        let paths = named
            .iter()
            .map(Uri::path)
            .chain([beside_endpoint.as_str(), WELL_KNOWN]);
        for path in paths {
            if let Ok(Some(metadata)) = timeout(Duration::from_secs(2), fetch(origin, path)).await {
                self.check_issuers(&metadata, &origin.url);
                (context.publish)(UpstreamEvent::Metadata(metadata));
                *next_fetch = Instant::now() + Duration::from_secs(60);
                return;
            }
        }
        // A challenge may name a path that the guesses made at the start did not.
        if !headers.is_empty() {
            *next_fetch = Instant::now() + Duration::from_secs(1);
        }
    }

    /// A server that is its own issuer names our address or its own.
    fn check_issuers(&self, metadata: &Map<String, Value>, upstream: &Uri) {
        let origin_of = |url: &str| url::Url::parse(url).ok().map(|url| url.origin());
        let own = [
            &*self.metadata_url,
            &upstream.to_string(),
            metadata["resource"].as_str().unwrap_or_default(),
        ]
        .map(origin_of);
        let mut issuers = metadata
            .get("authorization_servers")
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        if !self.has_other_paths
            && issuers.any(|issuer| {
                issuer
                    .as_str()
                    .and_then(origin_of)
                    .is_some_and(|it| own.contains(&Some(it)))
            })
        {
            tracing::warn!(
                "the upstream is its own OAuth issuer; for clients to sign in through us, give it our public URL as its base, and name \
                 its other paths in upstream.pass_paths, such as /.well-known/oauth-authorization-server, /register, /authorize and /token"
            );
        }
    }
}

async fn fetch(origin: &Origin, path: &str) -> Option<Map<String, Value>> {
    let response = origin
        .send(
            Method::GET,
            origin.url_of(path).ok()?,
            HeaderMap::new(),
            Bytes::new(),
        )
        .await;
    let response = response
        .ok()
        .filter(|response| response.status().is_success())?;
    let document = Messages::new(response, MAX_METADATA_SIZE)
        .next_text()
        .await?;
    serde_json::from_str(&document)
        .ok()
        .filter(|metadata: &Map<_, _>| metadata.contains_key("resource"))
}
