//! Requests to the upstream's URL.

use std::time::Duration;

use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderValue, Method, Response, StatusCode, Uri, header};
use hyper::body::Incoming;
use mcp_edge_layers::{
    Peer, Principal, Revision,
    envelope::FairSemaphore,
    header::{METHOD, PROTOCOL_VERSION},
    wire::encode_header_value,
};
use mcp_edge_service::Error;

use rustls::pki_types::CertificateDer;

use super::{Origin, OwnHeaders, headers, messages::drain, oauth::UpstreamOAuth};
use crate::backend::failure::build_permanent_error;
use crate::{
    backend::{
        credentials::ServerCredentials,
        upstream::{Context, build_bad_gateway_error},
    },
    config::{
        redaction::is_credential_name,
        values::{Isolation, Protocol},
    },
};

/// Each takes two sockets and counts as a call, and some servers never close a stream.
const MAX_TRAILING_STREAMS: usize = 256;

const MAX_REDIRECTS: usize = 5;

#[derive(Clone, PartialEq)]
pub(crate) struct HttpSettings {
    pub(crate) url: Uri,
    /// Those that are trusted beside the system's.
    pub(crate) authorities: Vec<CertificateDer<'static>>,
    pub(crate) headers: OwnHeaders,
    pub(crate) credentials: ServerCredentials,
    /// Whether a client's end-to-end headers reach the upstream, and not only a few harmless ones.
    pub(crate) passes_headers: bool,
    pub(crate) passed_credentials: Option<PassedCredentials>,
    pub(crate) protocol: Option<Protocol>,
    /// Whether `upstream.pass_paths` names any path.
    pub(crate) has_other_paths: bool,
    pub(crate) is_shared: bool,
    pub(crate) isolation: Isolation,
    /// Whether a replaced connection loses nothing, so that clients get no reset notice.
    pub(crate) is_stateless: bool,
    pub(crate) max_sessions: usize,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_message_size: usize,
}

/// What matters where a client's own `Authorization` can reach the upstream.
#[derive(Clone, PartialEq)]
pub(crate) struct PassedCredentials {
    /// Where we publish protected-resource metadata, and whether that names an issuer already.
    pub(crate) metadata_url: String,
    pub(crate) names_own_issuer: bool,
    /// Whether we verify tokens, which then stay with us.
    pub(crate) verifies_tokens: bool,
}

pub(in crate::backend) struct Client {
    pub(in crate::backend) origin: Origin,
    pub(in crate::backend) settings: HttpSettings,
    pub(in crate::backend) oauth: UpstreamOAuth,
    pub(in crate::backend) context: Context,
    /// Counts the forwarded streams that are open after their response.
    pub(in crate::backend) trailing_streams: FairSemaphore,
}

impl Client {
    pub(super) fn new(settings: HttpSettings, context: Context) -> anyhow::Result<Self> {
        let origin = Origin::new(&settings.url, &settings.authorities)?;
        let adopts = settings
            .passed_credentials
            .as_ref()
            .is_some_and(|it| !it.names_own_issuer);
        let oauth = UpstreamOAuth::new(
            settings
                .passed_credentials
                .as_ref()
                .map(|it| it.metadata_url.clone())
                .unwrap_or_default(),
            settings.has_other_paths,
            adopts.then(|| (origin.clone(), context.clone())),
        );
        Ok(Self {
            origin,
            settings,
            oauth,
            context,
            trailing_streams: FairSemaphore::new(MAX_TRAILING_STREAMS),
        })
    }

    /// The client's own headers that the upstream gets.
    pub(in crate::backend) fn passed_headers(
        &self,
        headers: &HeaderMap,
        extensions: &Extensions,
    ) -> HeaderMap {
        let is_from_trusted_proxy = extensions
            .get()
            .is_some_and(|Peer(peer)| self.context.callers.trusts(peer.ip()));
        let mut passed = match self.settings.passes_headers {
            true => headers::for_upstream(
                headers,
                is_from_trusted_proxy,
                extensions.get::<Principal>().is_some(),
            ),
            false => headers::without_credentials(headers),
        };
        passed.retain(|name, _| !self.settings.headers.resemble(name));
        passed
    }

    /// Those and the caller's personal ones. A caller who lacks one has been refused before.
    pub(in crate::backend) fn headers_for(
        &self,
        headers: &HeaderMap,
        extensions: &Extensions,
    ) -> HeaderMap {
        let mut headers = self.passed_headers(headers, extensions);
        if self.settings.headers.are_personal() {
            headers.extend(
                self.settings
                    .headers
                    .of_caller(extensions)
                    .unwrap_or_default(),
            );
        }
        headers
    }

    /// Those of them that also hold for a request that we write on the client's behalf.
    pub(in crate::backend) fn borrowed_headers(
        &self,
        headers: &HeaderMap,
        extensions: &Extensions,
    ) -> HeaderMap {
        let mut headers = self.headers_for(headers, extensions);
        headers::clean_for_translation(&mut headers);
        headers
    }

    pub(in crate::backend) fn send(
        &self,
        method: Method,
        headers: HeaderMap,
        body: Bytes,
    ) -> impl Future<Output = Result<Response<Incoming>, Error>> {
        self.send_to(self.origin.url.clone(), method, headers, body)
    }

    /// Follows a redirect that keeps the method and stays within the origin, as the official SDKs do.
    pub(super) async fn send_to(
        &self,
        mut url: Uri,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>, Error> {
        for (name, value) in &self.settings.headers.fixed {
            headers.insert(name, value.clone());
        }
        for _ in 0..MAX_REDIRECTS {
            let reply = self
                .origin
                .send(method.clone(), url.clone(), headers.clone(), body.clone())
                .await
                .map_err(unreachable)?;
            let keeps_method = matches!(reply.status().as_u16(), 307 | 308)
                || (reply.status().is_redirection() && method == Method::GET);
            let location = || {
                self.origin
                    .resolve(&url, reply.headers().get(header::LOCATION)?.to_str().ok()?)
            };
            let Some(next) = keeps_method.then(location).flatten() else {
                return Ok(reply);
            };
            drain(reply.into_body(), &self.context.background);
            url = next;
        }
        Err(build_permanent_error("redirects in a circle"))
    }

    /// Posts a message that we wrote. A handshake has no revision yet.
    pub(super) async fn post(
        &self,
        mut headers: HeaderMap,
        revision: Option<Revision>,
        method: &str,
        json: String,
    ) -> Result<Response<Incoming>, Error> {
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        if let Some(revision) = revision {
            headers.insert(
                &PROTOCOL_VERSION,
                HeaderValue::from_static(revision.as_str()),
            );
            if revision.is_modern() {
                headers.insert(&METHOD, encode_header_value(method));
            }
        }
        self.send(Method::POST, headers, json.into()).await
    }

    /// Whether the upstream gets this request's own `Authorization`.
    pub(super) fn passes_credential(&self, headers: &HeaderMap, extensions: &Extensions) -> bool {
        self.settings.passed_credentials.is_some()
            && extensions.get::<Principal>().is_none()
            && headers.contains_key(header::AUTHORIZATION)
    }

    /// Whether a reply refuses our credential, or the lack of one, so that the client can do nothing about it.
    pub(in crate::backend) fn is_refused_itself(
        &self,
        reply: &http::response::Parts,
        headers: &HeaderMap,
        extensions: &Extensions,
    ) -> bool {
        let HttpSettings {
            headers: own,
            passed_credentials,
            ..
        } = &self.settings;
        let has_challenge = reply.headers.contains_key(header::WWW_AUTHENTICATE);
        let is_about_a_credential = match reply.status {
            StatusCode::UNAUTHORIZED => true,
            StatusCode::FORBIDDEN => {
                has_challenge || own.names().any(|name| name == header::AUTHORIZATION)
            }
            _ => false,
        };
        let can_sign_in = passed_credentials
            .as_ref()
            .is_some_and(|it| !it.verifies_tokens)
            && (has_challenge || !own.names().any(|name| is_credential_name(name.as_str())));
        is_about_a_credential && !can_sign_in && !self.passes_credential(headers, extensions)
    }

    pub(in crate::backend) async fn is_reachable(&self) -> bool {
        self.origin
            .is_reachable(self.settings.headers.fixed.clone())
            .await
    }
}

/// An I/O error leaves the error that it wraps out of the chain.
fn is_about_a_certificate(error: &(dyn std::error::Error + 'static)) -> bool {
    let wrapped = error
        .downcast_ref::<std::io::Error>()
        .and_then(|error| Some(error.get_ref()? as _));
    matches!(
        error.downcast_ref(),
        Some(rustls::Error::InvalidCertificate(_))
    ) || wrapped
        .or(error.source())
        .is_some_and(is_about_a_certificate)
}

pub(in crate::backend) fn unreachable(error: hyper_util::client::legacy::Error) -> Error {
    if is_about_a_certificate(&error) {
        let fix = "name the authority that signed it in ca_file; a server's own certificate must not be an authority's";
        tracing::warn!(
            fix,
            "the upstream's certificate is refused: {:#}",
            anyhow::Error::from(error)
        );
        return build_permanent_error("has a certificate that is not trusted");
    }
    let cause = if error.is_connect() {
        "cannot be reached"
    } else {
        "broke off"
    };
    tracing::warn!("the upstream {cause}: {:#}", anyhow::Error::from(error));
    build_bad_gateway_error(cause)
}
