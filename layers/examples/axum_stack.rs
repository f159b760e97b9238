//! The whole stack beside an axum app's other routes, at the root and under a prefix.

mod tools;

use std::net::SocketAddr;

use axum::{BoxError, Router, routing::get};
use mcp_edge_layers::{CallerSource, PathGuard, ServerCard, Stack, card::Card};
use tokio::net::TcpListener;
use tower::Layer;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    serve(TcpListener::bind("127.0.0.1:8080").await?).await
}

async fn serve(listener: TcpListener) -> Result<(), BoxError> {
    let card = ServerCard::new(&Card::new("com.example/search", "1.0.0", "Finds things."))?;
    let stack = Stack::new(CallerSource::peer()).card(card);
    let mcp = tools::server(false);

    let app = Router::new()
        .route("/", get(async || "home"))
        // Beneath `nest_service`, a path may be named without the prefix, here /mcp for /v1/mcp,
        .nest_service("/v1", stack.layer(mcp.clone()))
        // or with it.
        .nest_service(
            "/agents",
            stack
                .clone()
                .paths(PathGuard::new(["/agents"])?)
                .layer(mcp.clone()),
        )
        // Whatever no route takes: /mcp, its card, and a 404 that names /mcp.
        .fallback_service(stack.layer(mcp));
    Ok(axum::serve(
        listener,
        app.into_make_service_with_connect_info::<SocketAddr>(),
    )
    .await?)
}

#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;

#[tokio::test]
async fn each_endpoint_is_guarded_and_the_other_route_is_not() {
    use support::{Client, Era};

    let (origin, http) = (support::spawn(serve).await, support::http());
    for endpoint in ["/mcp", "/v1/mcp", "/agents"] {
        let url = format!("{origin}{endpoint}");
        assert_eq!(
            Client::connect(&url, Era::Modern)
                .await
                .call("search")
                .await
                .unwrap(),
            "found"
        );
        assert_eq!(
            http.get(format!("{url}/server-card"))
                .send()
                .await
                .unwrap()
                .status(),
            200
        );
        assert_eq!(
            http.post(&url)
                .header("host", "other.example")
                .send()
                .await
                .unwrap()
                .status(),
            403
        );
    }
    assert_eq!(
        http.get(&origin)
            .header("host", "other.example")
            .send()
            .await
            .unwrap()
            .status(),
        200
    );
}
