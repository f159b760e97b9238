//! An event stream passes unbuffered: its first event arrives although the stream never ends.

use std::{convert::Infallible, future::pending};

use axum::{Router, body::Body};
use futures_util::{StreamExt, stream};
use rmcp::{
    Peer, RoleServer,
    model::{NumberOrString, ProgressNotificationParam, ProgressToken},
    tool, tool_router,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use serde_json::json;
use tower::Layer;

use crate::{
    fixtures::{listen, stack},
    support::http,
};

async fn assert_progress_arrives(origin: String) {
    let params = json!({"name": "work", "_meta": {"progressToken": 1}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let request = http()
        .post(origin + "/mcp")
        .header("accept", "application/json, text/event-stream")
        .json(&call);
    let mut response = request.send().await.unwrap();
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let mut events = Vec::new();
    while !String::from_utf8_lossy(&events).contains("notifications/progress") {
        events.extend(response.chunk().await.unwrap().expect("the stream ended"));
    }
}

#[tokio::test]
async fn from_an_axum_handler() {
    let events = async || {
        let first = Ok::<_, Infallible>("data: {\"method\":\"notifications/progress\"}\n\n");
        (
            [("content-type", "text/event-stream")],
            Body::from_stream(stream::iter([first]).chain(stream::pending())),
        )
    };
    assert_progress_arrives(listen(Router::new().fallback(events).layer(stack())).await).await;
}

#[derive(Clone)]
struct Endless;

#[tool_router(server_handler)]
impl Endless {
    #[tool]
    async fn work(client: Peer<RoleServer>) -> String {
        let progress =
            ProgressNotificationParam::new(ProgressToken(NumberOrString::Number(1)), 1.0);
        client.notify_progress(progress).await.unwrap();
        pending().await
    }
}

#[tokio::test]
async fn from_an_rmcp_tool() {
    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false);
    let server = StreamableHttpService::new(
        || Ok(Endless),
        NeverSessionManager::default().into(),
        config,
    );
    assert_progress_arrives(listen(stack().layer(server)).await).await;
}
