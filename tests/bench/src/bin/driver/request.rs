//! The requests that the load repeats.

use std::{net::SocketAddr, process::Command, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Response, header::HOST};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{net::TcpStream, runtime, time::timeout};

use crate::{process::output, server::Running};

const MODERN: &str = "2026-07-28";
const LEGACY: &str = "2025-11-25";

/// Which protocol revision a request speaks.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Era {
    Modern,
    Legacy,
}

/// A POST to the endpoint.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) path: &'static str,
    pub(crate) headers: Vec<(&'static str, String)>,
    pub(crate) body: Bytes,
}

impl Request {
    pub(crate) fn call(era: Era, tool: &str, arguments: Value) -> Self {
        let mut params = json!({ "name": tool });
        params["arguments"] = arguments;
        Self::of_params(era, tool, params)
    }

    pub(crate) fn of_params(era: Era, tool: &str, params: Value) -> Self {
        match era {
            Era::Modern => Self::modern("tools/call", params).header("Mcp-Name", tool),
            Era::Legacy => Self::new(LEGACY, "tools/call", &params),
        }
    }

    pub(crate) fn call_with_progress(tool: &str, arguments: Value) -> Self {
        let params =
            json!({ "name": tool, "arguments": arguments, "_meta": { "progressToken": 1 } });
        Self::modern("tools/call", params).header("Mcp-Name", tool)
    }

    pub(crate) fn list_tools() -> Self {
        Self::modern("tools/list", json!({}))
    }

    pub(crate) fn modern(method: &str, mut params: Value) -> Self {
        let meta = &mut params["_meta"];
        meta["io.modelcontextprotocol/protocolVersion"] = json!(MODERN);
        meta["io.modelcontextprotocol/clientInfo"] = json!({ "name": "bench", "version": "1.0.0" });
        meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
        Self::new(MODERN, method, &params).header("Mcp-Method", method)
    }

    fn new(version: &str, method: &str, params: &Value) -> Self {
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#);
        Self {
            path: "/mcp",
            headers: Vec::new(),
            body: body.into(),
        }
        .header("Content-Type", "application/json")
        .header("Accept", "application/json, text/event-stream")
        .header("MCP-Protocol-Version", version)
    }

    pub(crate) fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    pub(crate) fn to_http(&self, address: SocketAddr) -> Result<http::Request<Full<Bytes>>> {
        let mut request = http::Request::post(self.path);
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let mut request = request.body(Full::new(self.body.clone()))?;
        request
            .headers_mut()
            .entry(HOST)
            .or_insert(address.to_string().try_into()?);
        Ok(request)
    }

    pub(crate) fn handshake() -> [Self; 2] {
        let client = json!({ "name": "bench", "version": "1.0.0" });
        let opening = Self::new(
            LEGACY,
            "initialize",
            &json!({ "protocolVersion": LEGACY, "capabilities": {}, "clientInfo": client }),
        );
        [
            opening.clone(),
            Self {
                body: r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.into(),
                ..opening
            },
        ]
    }

    /// Opens a session at `address`, and names it.
    pub(crate) fn in_new_session(self, address: SocketAddr) -> Result<Self> {
        let [opening, confirmation] = Self::handshake().map(|request| Self {
            path: self.path,
            ..request
        });
        let reply = opening.send(address)?;
        let id = reply
            .headers()
            .get("mcp-session-id")
            .context("no session")?
            .to_str()?;
        confirmation.header("Mcp-Session-Id", id).send(address)?;
        Ok(self.header("Mcp-Session-Id", id))
    }

    /// Sends it once over TLS. Any status but a success is an error.
    pub(crate) fn send_securely(&self, server: &Running) -> Result<Response<Bytes>> {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--fail",
            "--insecure",
            "--data-binary",
            str::from_utf8(&self.body)?,
            &server.url(self.path),
        ]);
        curl.args(
            self.headers
                .iter()
                .flat_map(|(name, value)| ["--header".into(), format!("{name}: {value}")]),
        );
        Ok(Response::new(output(&mut curl)?.into()))
    }

    /// Sends it once, and reads the whole reply.
    pub(crate) fn send(&self, address: SocketAddr) -> Result<Response<Bytes>> {
        let request = self.to_http(address)?;
        let exchange = async {
            let (mut sender, connection) =
                http1::handshake(TokioIo::new(TcpStream::connect(address).await?)).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request).await?.into_parts();
            Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
        };
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(async {
            timeout(Duration::from_secs(30), exchange)
                .await
                .context("no reply")?
        })
    }
}
