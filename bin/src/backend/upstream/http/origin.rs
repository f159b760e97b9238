//! Requests to one scheme, host and port.

use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Uri, header::USER_AGENT};
use hyper_util::client::legacy::ResponseFuture;
use mcp_edge_layers::support::http_client::{self, HttpClient};
use rustls::{RootCertStore, pki_types::CertificateDer};

#[derive(Clone)]
pub(crate) struct Origin {
    client: HttpClient,
    pub(super) url: Uri,
}

impl Origin {
    /// It trusts `authorities` beside the system's.
    pub(crate) fn new(url: &Uri, authorities: &[CertificateDer<'static>]) -> anyhow::Result<Self> {
        let is_secure = url.scheme_str() == Some("https");
        let mut roots = if is_secure {
            http_client::system_roots()
        } else {
            RootCertStore::empty()
        };
        ensure!(
            roots
                .add_parsable_certificates(authorities.iter().cloned())
                .1
                == 0,
            "a certificate in ca_file is malformed"
        );
        ensure!(
            !(is_secure && roots.is_empty()),
            "cannot load the system's certificate authorities"
        );
        Ok(Self {
            client: http_client::new(roots),
            url: url.clone(),
        })
    }

    /// The URL here with this path and query.
    pub(crate) fn url_of(&self, target: &str) -> http::Result<Uri> {
        http::uri::Builder::from(self.url.clone())
            .path_and_query(target)
            .build()
    }

    /// The URL that a redirect from `from` leads to, if that is here.
    pub(in crate::backend) fn resolve(&self, from: &Uri, location: &str) -> Option<Uri> {
        let from = url::Url::parse(&from.to_string()).ok()?;
        let to = from
            .join(location)
            .ok()
            .filter(|to| to.origin() == from.origin())?;
        self.url_of(&to[url::Position::BeforePath..url::Position::AfterQuery])
            .ok()
    }

    /// Whether anything but a proxy's complaint comes back, to a request that changes nothing.
    pub(in crate::backend) async fn is_reachable(&self, headers: HeaderMap) -> bool {
        let response = self.send(Method::OPTIONS, self.url.clone(), headers, Bytes::new());
        let response = tokio::time::timeout(Duration::from_secs(1), response).await;
        matches!(response, Ok(Ok(response)) if !matches!(response.status().as_u16(), 502..=504))
    }

    pub(crate) fn send(
        &self,
        method: Method,
        url: Uri,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> ResponseFuture {
        headers.entry(USER_AGENT).or_insert(http_client::USER_AGENT);
        let mut request = Request::new(body.into());
        (
            *request.method_mut(),
            *request.uri_mut(),
            *request.headers_mut(),
        ) = (method, url, headers);
        self.client.request(request)
    }
}
