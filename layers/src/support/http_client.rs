//! The one HTTP client: for an issuer's keys, for upstreams, and for the deploy check.

use std::{env, net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Uri, header, uri::Scheme};
use http_body_util::Full;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs::default_provider};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, service_fn, timeout::Timeout, util::BoxCloneSyncService};

use super::patient_stream::PatientStream;

/// How we name ourselves in a request of our own.
pub const USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("mcp-edge/", env!("CARGO_PKG_VERSION")));

const TCP_TIMEOUT: Duration = Duration::from_secs(3);
/// For the name, TCP and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// gunicorn closes an idle connection after two seconds, and a call that meets the close is lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// What one connection holds of a reply whose reader is slow.
const BUFFER_SIZE: usize = 64 << 10;

/// A pooling HTTP/1.1 client. It follows no redirect, and never repeats a request that it has begun to write.
pub type HttpClient = Client<Connector, Full<Bytes>>;

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<PatientStream>>, BoxError>;

/// A client that trusts `roots`. It reaches https URLs through `HTTPS_PROXY`, unless `NO_PROXY` names them.
pub fn new(roots: RootCertStore) -> HttpClient {
    let tls = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the default provider has the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(TCP_TIMEOUT));
    tcp.set_keepalive(Some(Duration::from_secs(60)));
    let variable = |name: &str| {
        [name.into(), name.to_lowercase()]
            .iter()
            .filter_map(|name| env::var(name).ok())
            .find(|it| !it.is_empty())
            .unwrap_or_default()
    };
    let through = |proxy: &str| Matcher::builder().https(proxy).no(variable("NO_PROXY"));
    // One that is malformed is refused as one of another scheme is, and only where `NO_PROXY` does not apply.
    let proxies = Arc::new(
        through(&variable("HTTPS_PROXY"))
            .build_strict()
            .unwrap_or_else(|_| through("https://invalid").build_lossy()),
    );
    let tcp = service_fn(move |url| connect(tcp.clone(), Arc::clone(&proxies), url));
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .enable_http1()
        .wrap_connector(tcp);
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_max_buf_size(BUFFER_SIZE)
        .build(Connector::new(Timeout::new(connector, CONNECT_TIMEOUT)))
}

async fn connect(
    tcp: HttpConnector,
    proxies: Arc<Matcher>,
    url: Uri,
) -> Result<TokioIo<PatientStream>, BoxError> {
    const INVALID: &str = "HTTPS_PROXY must be an http:// URL";
    let is_direct = url.scheme() != Some(&Scheme::HTTPS) || url.host().is_some_and(is_loopback);
    let proxy = if is_direct {
        None
    } else {
        proxies.intercept(&url)
    };
    let io: TokioIo<TcpStream> = match proxy {
        None => tcp.oneshot(url).await?,
        Some(proxy) if proxy.uri().scheme() != Some(&Scheme::HTTP) => return Err(INVALID.into()),
        Some(proxy) => {
            let mut headers = HeaderMap::from_iter([(header::USER_AGENT, USER_AGENT)]);
            headers.extend(
                proxy
                    .basic_auth()
                    .map(|credential| (header::PROXY_AUTHORIZATION, credential.clone())),
            );
            Tunnel::new(proxy.uri().clone(), tcp)
                .with_headers(headers)
                .oneshot(url)
                .await?
        }
    };
    Ok(TokioIo::new(PatientStream(io.into_inner())))
}

/// Whether the host of a URL is this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host
        .trim_start_matches('[')
        .trim_end_matches(']')
        .parse::<IpAddr>();
    address.map_or(host.eq_ignore_ascii_case("localhost"), |address| {
        address.to_canonical().is_loopback()
    })
}

/// The system's certificate authorities, or those in `SSL_CERT_FILE`. Loading them blocks.
pub fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}
