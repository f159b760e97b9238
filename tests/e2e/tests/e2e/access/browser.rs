//! Pages in a real browser.

use axum::{Router, response::Html};
use mcp_edge_e2e::{Edge, Keys, Request, node, run};
use tokio::net::TcpListener;

/// Serves an empty page, and returns its origin.
async fn page(address: &str) -> String {
    let listener = TcpListener::bind((address, 0)).await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(
            listener,
            Router::new().fallback(async || Html("<!doctype html>")),
        )
        .into_future(),
    );
    origin
}

#[tokio::test]
async fn only_an_allowed_origin_calls_and_any_reads_the_card() {
    let (allowed, other, keys) = (
        page("127.0.0.2").await,
        page("127.0.0.3").await,
        Keys::default(),
    );
    let key = keys.add("page", &[]).await;
    let edge = Edge::start(&["--allow-origin", &allowed, "--api-keys", &keys.path]).await;
    let seen = run(node("clients/browser.ts")
        .args([&edge.url, &allowed, &other])
        .env("AUTHORIZATION", key))
    .await
    .json();

    assert_eq!(
        seen[0]["reply"]["result"]["content"][0]["text"],
        "from a page"
    );
    assert_eq!(seen[0]["challenge"], r#"Bearer realm="mcp""#);
    assert_eq!(seen[1]["reply"], "blocked");
    edge.process.wait_for_line(&other).await;
    for page in seen.as_array().unwrap() {
        assert_eq!(page["card"]["name"], "local/mcp-edge");
        assert_eq!(page["revalidation"], 304);
    }
}

#[tokio::test]
async fn without_the_setting_a_preflight_is_refused() {
    let preflight = Request::bare("OPTIONS")
        .header("origin", "http://localhost:3000")
        .header("access-control-request-method", "POST");
    assert_eq!(
        preflight.send(&Edge::start(&[]).await.url).await.status,
        405
    );
}
