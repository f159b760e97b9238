//! Each layer alone, and the stack, over an axum router, rmcp's service and a bare function.

use std::{convert::Infallible, future::ready};

use axum::Router;
use http::Response;
use mcp_edge_layers::{
    AuthParse, CallerSource, ContentTypeGuard, Envelope, HostAllowlist, MethodGuard,
    OriginAllowlist, PathGuard, Quota, RateLimit,
};
use reqwest::RequestBuilder;
use tower::{Layer, service_fn};

use crate::{
    fixtures::{PING, card, documents, listen, stack},
    support::{Client, Era, http, http_builder},
    tools,
};

const PONG: &str = r#"{"jsonrpc":"2.0","id":1,"result":{}}"#;

/// A macro, so that the compiler judges each pairing as it would in a user's code.
macro_rules! servers_with {
    ($layer:expr) => {
        [
            listen(Router::new().fallback(async || PONG).layer($layer)).await,
            listen($layer.layer(tools::server(false))).await,
            listen($layer.layer(service_fn(|_| {
                ready(Ok::<_, Infallible>(Response::new(PONG.to_owned())))
            })))
            .await,
        ]
    };
}

fn ping(origin: &str) -> RequestBuilder {
    let post = http()
        .post(format!("{origin}/mcp"))
        .header("accept", "application/json, text/event-stream");
    post.header("content-type", "application/json").body(PING)
}

/// Each server answers a ping, and the request that `next` makes gets an answer which holds `text`.
async fn assert_works(servers: [String; 3], next: impl Fn(&str) -> RequestBuilder, text: &str) {
    for origin in servers {
        assert_eq!(
            ping(&origin).send().await.unwrap().text().await.unwrap(),
            PONG
        );
        let answer = next(&origin).send().await.unwrap().text().await.unwrap();
        assert!(answer.contains(text), "expected {text:?} in {answer}");
    }
}

#[tokio::test]
async fn each_of_the_eight_works_alone() {
    let with = |name, value| move |origin: &str| ping(origin).header::<&str, &str>(name, value);
    let get = |path| move |origin: &str| http().get(format!("{origin}{path}"));
    assert_works(
        servers_with!(HostAllowlist::default()),
        with("host", "other.example"),
        "This Host",
    )
    .await;
    assert_works(
        servers_with!(card()),
        get("/mcp/server-card"),
        "com.example/test",
    )
    .await;
    assert_works(
        servers_with!(OriginAllowlist::default()),
        with("origin", "null"),
        "This Origin",
    )
    .await;
    assert_works(servers_with!(documents()), get("/health"), "commit").await;
    assert_works(servers_with!(PathGuard::default()), get("/sse"), "-32601").await;
    assert_works(
        servers_with!(MethodGuard::default()),
        get("/mcp"),
        "Send POST",
    )
    .await;
    assert_works(
        servers_with!(ContentTypeGuard::new()),
        with("content-type", "text/plain"),
        "not JSON",
    )
    .await;
    assert_works(
        servers_with!(AuthParse::new()),
        with("authorization", "nonsense"),
        PONG,
    )
    .await;
}

#[tokio::test]
async fn the_layers_that_read_the_body_work_alone() {
    let batch = |origin: &str| ping(origin).body("[]");
    assert_works(servers_with!(Envelope::new()), batch, "A batch").await;
    assert_works(servers_with!(stack()), batch, "A batch").await;
    let limit = || RateLimit::new(CallerSource::peer()).quota(Quota::per_minute(1));
    assert_works(servers_with!(limit()), ping, "1/min").await;
    assert_works(servers_with!(limit().headers_only()), ping, "1/min").await;
}

#[tokio::test]
#[cfg_attr(
    not(target_os = "linux"),
    ignore = "127.0.0.2 may not be a local address"
)]
async fn the_limiter_alone_over_rmcp_throttles_one_tool_of_one_address() {
    let limit = RateLimit::new(CallerSource::peer()).quota_for("search", Quota::per_minute(1));
    let url = listen(limit.layer(tools::server(true))).await + "/mcp";

    let client = Client::connect(&url, Era::Legacy).await;
    assert_eq!(client.call("search").await.unwrap(), "found");
    assert!(
        client
            .call("search")
            .await
            .unwrap_err()
            .contains("Retry in")
    );
    assert!(client.call("whoami").await.is_ok());
    assert!(
        Client::connect(&url, Era::Legacy)
            .await
            .call("search")
            .await
            .is_err(),
        "a new session is no new caller"
    );

    let elsewhere = http_builder()
        .local_address(Some([127, 0, 0, 2].into()))
        .build()
        .unwrap();
    assert_eq!(
        Client::connect_with(elsewhere, &url, Era::Legacy)
            .await
            .call("search")
            .await
            .unwrap(),
        "found"
    );
}
