//! The whole stack over an rmcp server, which keeps sessions if you pass `--sessions`.
//!
//! Its `whoami` tool, in `tools/mod.rs`, reads the `Credential`; `search` is limited to 2 a minute.

mod tools;

use std::net::SocketAddr;

use axum::Router;
use mcp_edge_layers::{CallerSource, MethodGuard, Quota, RateLimit, Stack};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let sessions = std::env::args().any(|argument| argument == "--sessions");
    serve(TcpListener::bind("127.0.0.1:8080").await?, sessions).await
}

async fn serve(listener: TcpListener, sessions: bool) -> std::io::Result<()> {
    let limit =
        RateLimit::new(CallerSource::connect_info()).quota_for("search", Quota::per_minute(2));
    let stack = Stack::new(limit)
        // A session's event stream is a GET, and its end a DELETE.
        .methods(if sessions {
            MethodGuard::with_sessions()
        } else {
            MethodGuard::default()
        });

    let app = Router::new()
        .fallback_service(tools::server(sessions))
        .layer(stack);
    axum::serve(
        listener,
        app.into_make_service_with_connect_info::<SocketAddr>(),
    )
    .await
}

#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{
        serve,
        support::{Client, Era, http, spawn},
    };

    #[tokio::test]
    async fn one_tool_is_throttled_and_another_reads_the_credential() {
        for (sessions, era) in [
            (false, Era::Legacy),
            (false, Era::Modern),
            (true, Era::Legacy),
            (true, Era::Modern),
        ] {
            let url = spawn(|listener| serve(listener, sessions)).await + "/mcp";
            let client = Client::connect(&url, era).await;
            assert_eq!(client.call("search").await.unwrap(), "found");
            assert_eq!(client.call("search").await.unwrap(), "found");
            assert!(client.call("search").await.unwrap_err().contains("2/min"));
            assert_eq!(client.call("whoami").await.unwrap(), "Bearer");
        }
    }

    #[tokio::test]
    async fn a_session_has_its_event_stream_and_can_be_ended() {
        let url = spawn(|listener| serve(listener, true)).await + "/mcp";
        let request = |method| {
            http()
                .request(method, &url)
                .header("accept", "application/json, text/event-stream")
        };
        let initialize = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
            "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"},
        }});
        let opened = request(http::Method::POST)
            .json(&initialize)
            .send()
            .await
            .unwrap();
        let in_session = |method| {
            request(method)
                .header("mcp-session-id", &opened.headers()["mcp-session-id"])
                .send()
        };

        assert_eq!(
            in_session(http::Method::GET).await.unwrap().headers()["content-type"],
            "text/event-stream"
        );
        assert!(
            in_session(http::Method::DELETE)
                .await
                .unwrap()
                .status()
                .is_success()
        );
        assert_eq!(in_session(http::Method::GET).await.unwrap().status(), 404);
    }
}
