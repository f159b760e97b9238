//! Requests of both eras.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderName, Request};
use http_body_util::Full;
use mcp_edge_service::{
    McpService,
    layers::{CallerSource, Stack},
};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};

use super::{Answer, Connection, Protocol, Stream};

#[derive(Clone)]
pub(crate) struct Rpc {
    head: Request<()>,
    body: Value,
}

pub(crate) fn legacy(revision: &str, method: &str, params: Value) -> Rpc {
    let rpc = Rpc {
        head: Request::post("/mcp").body(()).unwrap(),
        body: json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
    };
    rpc.header("host", "localhost")
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream")
        .header("mcp-protocol-version", revision)
}

pub(crate) fn modern(method: &str, params: Value) -> Rpc {
    let name = params["name"]
        .as_str()
        .or(params["uri"].as_str())
        .map(str::to_owned);
    let rpc = legacy("2026-07-28", method, params)
        .header("mcp-method", method)
        .meta("io.modelcontextprotocol/protocolVersion", "2026-07-28")
        .meta(
            "io.modelcontextprotocol/clientInfo",
            json!({"name": "test", "version": "1"}),
        )
        .capabilities(json!({}));
    name.iter()
        .fold(rpc, |rpc, name| rpc.header("mcp-name", name))
}

pub(crate) fn call(tool: &str, arguments: Value) -> Rpc {
    modern("tools/call", json!({"name": tool, "arguments": arguments}))
}

pub(crate) fn legacy_call(tool: &str, arguments: Value) -> Rpc {
    legacy(
        "2025-11-25",
        "tools/call",
        json!({"name": tool, "arguments": arguments}),
    )
}

impl Rpc {
    pub(crate) fn header(mut self, name: &'static str, value: &str) -> Self {
        self.head
            .headers_mut()
            .insert(HeaderName::from_static(name), value.parse().unwrap());
        self
    }

    pub(crate) fn without_header(mut self, name: &str) -> Self {
        self.head.headers_mut().remove(name);
        self
    }

    pub(crate) fn extension(mut self, value: impl Clone + Send + Sync + 'static) -> Self {
        self.head.extensions_mut().insert(value);
        self
    }

    pub(crate) fn param(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.body["params"][key] = value.into();
        self
    }

    pub(crate) fn meta(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.body["params"]["_meta"][key] = value.into();
        self
    }

    pub(crate) fn capabilities(self, declared: Value) -> Self {
        self.meta("io.modelcontextprotocol/clientCapabilities", declared)
    }

    pub(crate) fn with_progress(self) -> Self {
        self.meta("progressToken", "token")
    }

    pub(crate) fn without_id(mut self) -> Self {
        self.body.as_object_mut().unwrap().remove("id");
        self
    }

    pub(crate) fn request(&self) -> Request<Full<Bytes>> {
        self.head.clone().map(|()| self.body.to_string().into())
    }

    /// The request as the text of HTTP/1.1.
    pub(crate) fn to_http1(&self) -> String {
        let line = |(name, value): (_, &http::HeaderValue)| {
            format!("{name}: {}\r\n", value.to_str().unwrap())
        };
        let (headers, body) = (
            self.head.headers().iter().map(line).collect::<String>(),
            self.body.to_string(),
        );
        format!(
            "POST /mcp HTTP/1.1\r\n{headers}content-length: {}\r\n\r\n{body}",
            body.len()
        )
    }

    /// Sends the request through the whole stack, with no socket, and waits for the reply's head.
    pub(crate) async fn open(&self, service: &McpService) -> Stream {
        let stack = Stack::new(CallerSource::everyone()).layer(service.clone());
        Stream::new(stack.oneshot(self.request()).await.unwrap())
    }

    pub(crate) async fn send(&self, service: &McpService) -> Answer {
        self.open(service).await.finish().await
    }

    /// Sends the request on a connection of its own.
    pub(crate) async fn post(&self, address: SocketAddr) -> Answer {
        Connection::new(address, Protocol::Http1)
            .await
            .send(self)
            .await
    }
}
