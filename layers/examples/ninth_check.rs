//! A check of your own, between two of the eight.

use axum::{Router, routing::post};
use http::StatusCode;
use mcp_edge_layers::{AuthParse, CheckLayer, HostAllowlist, Refusal, Verdict};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    serve(TcpListener::bind("127.0.0.1:8080").await?).await
}

async fn serve(listener: TcpListener) -> std::io::Result<()> {
    let tenant = CheckLayer::from_fn(|head| match head.headers.get("x-tenant") {
        Some(_) => Verdict::Pass,
        None => Refusal::new(
            StatusCode::BAD_REQUEST,
            "The tenant is not named. Send X-Tenant.",
        )
        .into(),
    });
    let checks = (HostAllowlist::default(), tenant, AuthParse::new());
    axum::serve(
        listener,
        Router::new()
            .route("/mcp", post(async || "served"))
            .layer(checks),
    )
    .await
}

#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;

#[tokio::test]
async fn the_check_refuses_in_its_turn_and_in_the_form_of_the_others() {
    let url = support::spawn(serve).await + "/mcp";
    let post = || support::http().post(&url);
    assert_eq!(
        post()
            .header("x-tenant", "acme")
            .send()
            .await
            .unwrap()
            .status(),
        200
    );
    assert_eq!(
        post()
            .header("host", "other.example")
            .send()
            .await
            .unwrap()
            .status(),
        403
    );
    let refusal: serde_json::Value = post().send().await.unwrap().json().await.unwrap();
    assert_eq!(refusal["error"]["code"], -32600);
}
