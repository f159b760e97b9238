//! Two layers on one route of an existing axum app.

use axum::{
    Extension, Router,
    routing::{get, post},
};
use mcp_edge_layers::{AuthParse, Credential, OriginAllowlist};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    serve(TcpListener::bind("127.0.0.1:8080").await?).await
}

async fn serve(listener: TcpListener) -> std::io::Result<()> {
    let app = Router::new()
        .route("/", get(async || "home"))
        // The layers of a tuple run from left to right.
        .route(
            "/whoami",
            post(whoami).layer((OriginAllowlist::default(), AuthParse::new())),
        );
    axum::serve(listener, app).await
}

async fn whoami(credential: Option<Extension<Credential>>) -> &'static str {
    credential.map_or("anonymous", |credential| credential.scheme())
}

#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;

#[tokio::test]
async fn the_layers_act_on_their_route_only() {
    let (origin, http) = (support::spawn(serve).await, support::http());
    let whoami = || http.post(format!("{origin}/whoami")).bearer_auth("token");
    assert_eq!(
        whoami().send().await.unwrap().text().await.unwrap(),
        "Bearer"
    );
    assert_eq!(
        whoami()
            .header("origin", "https://other.example")
            .send()
            .await
            .unwrap()
            .status(),
        403
    );
    assert_eq!(
        http.get(&origin)
            .header("origin", "https://other.example")
            .send()
            .await
            .unwrap()
            .status(),
        200
    );
}
