//! Layers, requests, and ways to bring them together.

use std::{convert::Infallible, fmt::Debug, future::ready};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, request::Builder};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use mcp_edge_layers::{
    CallerSource, Health, Peer, ResourceMetadata, ServerCard, Stack, WellKnown, card::Card,
};
use serde_json::{Value, json};
use tower::{
    BoxError, Layer, Service, ServiceExt, service_fn,
    util::{BoxCloneService, BoxCloneSyncService},
};
use tower_http::add_extension::AddExtension;

use crate::{log_capture, support};

pub(crate) const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;

pub(crate) fn card() -> ServerCard {
    ServerCard::new(&Card::new("com.example/test", "1.0.0", "A test.")).unwrap()
}

pub(crate) fn documents() -> WellKnown {
    let metadata = ResourceMetadata::new("http://localhost/mcp");
    WellKnown::default()
        .health(&Health::new("test", "0"))
        .metadata(&metadata)
        .unwrap()
}

pub(crate) fn stack() -> Stack {
    Stack::new(CallerSource::everyone())
        .card(card())
        .well_known(documents())
}

/// A head that passes the eight checks.
pub(crate) fn post() -> Builder {
    Request::post("/mcp")
        .header("host", "localhost")
        .header("content-type", "application/json")
}

pub(crate) fn meta(version: &str) -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {},
    })
}

type Echo = BoxCloneService<Request<Full<Bytes>>, Response<Full<Bytes>>, Infallible>;

/// Marks a response of the inner service.
#[derive(Clone)]
pub(crate) struct Served;

/// Sends a request through `layer`, without a socket, to a service that answers with the body it got.
pub(crate) fn send<L, B>(layer: &L, head: Builder, body: impl Into<Bytes>) -> Response<Bytes>
where
    L: Layer<
            Echo,
            Service: Service<Request<Full<Bytes>>, Response = Response<B>, Error = Infallible>,
        >,
    B: Body<Error: Debug>,
{
    log_capture::install();
    let echo = |request: Request<_>| {
        ready(Ok(Response::builder()
            .extension(Served)
            .body(request.into_body())
            .unwrap()))
    };
    let service = layer.layer(BoxCloneService::new(service_fn(echo)));
    let Ok(response) = service
        .oneshot(head.body(Full::new(body.into())).unwrap())
        .now_or_never()
        .unwrap();
    response.map(|body| body.collect().now_or_never().unwrap().unwrap().to_bytes())
}

/// A service with its type erased, so that any layer can go around it.
pub(crate) type Erased =
    BoxCloneService<Request<Full<Bytes>>, axum::response::Response, Infallible>;

pub(crate) fn erase<L, B>(layer: L) -> Box<dyn Fn(Erased) -> Erased>
where
    L: Layer<Erased> + 'static,
    L::Service:
        Service<Request<Full<Bytes>>, Response = Response<B>, Error = Infallible, Future: Send>,
    L::Service: Clone + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    log_capture::install();
    Box::new(move |inner| {
        Erased::new(
            layer
                .layer(inner)
                .map_response(|response| response.map(axum::body::Body::new)),
        )
    })
}

/// Serves `service` on bare hyper, and returns its origin.
pub(crate) async fn listen<S, B>(service: S) -> String
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    // Erased, so that hyper is compiled once and not for each layer.
    listen_erased(BoxCloneSyncService::new(
        service.map_response(|response| response.map(axum::body::Body::new)),
    ))
    .await
}

async fn listen_erased(
    service: BoxCloneSyncService<Request<Incoming>, axum::response::Response, Infallible>,
) -> String {
    log_capture::install();
    support::spawn(async move |listener| {
        while let Ok((stream, address)) = listener.accept().await {
            let service =
                TowerToHyperService::new(AddExtension::new(service.clone(), Peer(address)));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    })
    .await
}
