//! Servers on loopback ports, and the clients that call them. The examples' tests share this file.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::time::Duration;

use rmcp::{
    RoleClient,
    model::{CallToolRequestParams, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use tokio::net::TcpListener;

/// Runs `serve` on a free port until the test ends, and returns its origin.
pub(crate) async fn spawn<F>(serve: impl FnOnce(TcpListener) -> F) -> String
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(serve(listener));
    origin
}

pub(crate) fn http_builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .no_proxy()
        .timeout(Duration::from_secs(30))
}

pub(crate) fn http() -> reqwest::Client {
    http_builder().build().unwrap()
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Era {
    Legacy,
    Modern,
}

/// rmcp's client, with a bearer token.
pub(crate) struct Client(RunningService<RoleClient, ()>);

impl Client {
    pub(crate) async fn connect(url: &str, era: Era) -> Self {
        Self::connect_with(http(), url, era).await
    }

    pub(crate) async fn connect_with(http: reqwest::Client, url: &str, era: Era) -> Self {
        let config = StreamableHttpClientTransportConfig::with_uri(url).auth_header("token");
        let lifecycle = match era {
            Era::Legacy => ClientLifecycleMode::Initialize,
            Era::Modern => ClientLifecycleMode::Discover {
                preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            },
        };
        Self(
            ().serve_with_lifecycle(
                StreamableHttpClientTransport::with_client(http, config),
                lifecycle,
            )
            .await
            .unwrap(),
        )
    }

    /// The text of the tool's result, which is an error if `isError` is set.
    pub(crate) async fn call(&self, tool: &'static str) -> Result<String, String> {
        let result = self
            .0
            .call_tool(CallToolRequestParams::new(tool))
            .await
            .unwrap();
        let text = result.content[0].as_text().unwrap().text.clone();
        if result.is_error == Some(true) {
            Err(text)
        } else {
            Ok(text)
        }
    }
}
