//! The whole stack on bare hyper, among tower-http's layers.

mod tools;

use std::time::Duration;

use http::StatusCode;
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use mcp_edge_layers::{CallerSource, Peer, Stack};
use tokio::net::TcpListener;
use tower::ServiceBuilder;
use tower_http::{
    add_extension::AddExtension, compression::CompressionLayer, timeout::TimeoutLayer,
    trace::TraceLayer,
};

#[tokio::main]
async fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .init();
    serve(TcpListener::bind("127.0.0.1:8080").await?).await
}

async fn serve(listener: TcpListener) -> std::io::Result<()> {
    let service = ServiceBuilder::new()
        .layer(TraceLayer::new_for_http())
        .layer(CompressionLayer::new())
        .layer(Stack::new(CallerSource::peer()))
        .layer(TimeoutLayer::with_status_code(
            StatusCode::GATEWAY_TIMEOUT,
            Duration::from_secs(30),
        ))
        .service(tools::server(false));

    loop {
        let (stream, address) = listener.accept().await?;
        // The limiter learns from `Peer` who is calling.
        let service = TowerToHyperService::new(AddExtension::new(service.clone(), Peer(address)));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;

#[tokio::test]
async fn calls_are_served_and_refusals_pass_through_the_outer_layers() {
    use support::{Client, Era};

    let url = support::spawn(serve).await + "/mcp";
    for era in [Era::Legacy, Era::Modern] {
        assert_eq!(
            Client::connect(&url, era)
                .await
                .call("whoami")
                .await
                .unwrap(),
            "Bearer"
        );
    }
    let refused = support::http()
        .get(&url)
        .header("accept-encoding", "gzip")
        .send()
        .await
        .unwrap();
    assert_eq!(refused.status(), 405);
    assert_eq!(refused.headers()["content-encoding"], "gzip");
}
