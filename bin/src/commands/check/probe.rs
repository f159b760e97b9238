//! The requests of a check, and their replies.

use std::time::Duration;

use anyhow::Context;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use mcp_edge_layers::{Revision, header::SESSION_ID, wire::meta};
use serde_json::{Value, json};

use crate::backend::upstream::http::{Messages, Origin};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const SIZE_LIMIT: usize = 16 << 20;

pub(super) struct Target {
    origin: Origin,
    pub(super) path: String,
    query: String,
    credential: Option<HeaderValue>,
}

#[derive(Clone)]
pub(super) struct Probe {
    pub(super) method: Method,
    /// `None` is the endpoint, the only path that gets the credential.
    pub(super) path: Option<String>,
    pub(super) headers: HeaderMap,
    pub(super) body: String,
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    /// The JSON body or a stream's response, else null.
    pub(super) json: Value,
}

impl Target {
    pub(super) fn new(url: &Uri, credential: Option<HeaderValue>) -> anyhow::Result<Self> {
        Ok(Self {
            origin: Origin::new(url, &[])?,
            path: if url.path() == "/" {
                "/mcp"
            } else {
                url.path()
            }
            .to_owned(),
            query: url
                .query()
                .map(|query| format!("?{query}"))
                .unwrap_or_default(),
            credential,
        })
    }

    pub(super) async fn send(&self, probe: Probe) -> anyhow::Result<Reply> {
        let reply = tokio::time::timeout(REQUEST_TIMEOUT, self.exchange(probe))
            .await
            .context("no reply in ten seconds")??;
        // A check leaves no session behind.
        if let Some(id) = reply.headers.get(&SESSION_ID) {
            let mut delete = Probe {
                method: Method::DELETE,
                ..Probe::get(None)
            };
            delete.headers.insert(&SESSION_ID, id.clone());
            let _ = tokio::time::timeout(REQUEST_TIMEOUT, self.exchange(delete)).await;
        }
        Ok(reply)
    }

    async fn exchange(
        &self,
        Probe {
            method,
            path,
            mut headers,
            body,
        }: Probe,
    ) -> anyhow::Result<Reply> {
        if let Some(credential) = self.credential.clone().filter(|_| path.is_none()) {
            headers.entry(header::AUTHORIZATION).or_insert(credential);
        }
        let target = path.unwrap_or_else(|| format!("{}{}", self.path, self.query));
        let response = self
            .origin
            .send(
                method.clone(),
                self.origin.url_of(&target)?,
                headers,
                body.into(),
            )
            .await?;
        let (status, headers) = (response.status(), response.headers().clone());
        let is_stream = mcp_edge_layers::header::has_media_type(&headers, "text/event-stream");
        let mut messages = Messages::new(response, SIZE_LIMIT);
        let text = match (is_stream, method) {
            (false, _) => messages.next_text().await,
            (true, Method::POST) => messages
                .response()
                .await
                .map(|frame| frame.text().to_owned()),
            // A GET stream never ends.
            (true, _) => None,
        };
        Ok(Reply {
            status,
            headers,
            json: text
                .and_then(|text| serde_json::from_str(&text).ok())
                .unwrap_or_default(),
        })
    }
}

impl Probe {
    pub(super) fn get(path: Option<&str>) -> Self {
        Self {
            method: Method::GET,
            path: path.map(str::to_owned),
            headers: HeaderMap::new(),
            body: String::new(),
        }
    }

    pub(super) fn legacy(method: &str, params: Value) -> Self {
        let body =
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
        Self {
            method: Method::POST,
            body,
            ..Self::get(None)
        }
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream")
    }

    /// A modern request whose `params` are edited by `alter`.
    pub(super) fn modern(method: &str, alter: impl FnOnce(&mut Value)) -> Self {
        let mut params = json!({"_meta": {
            meta::PROTOCOL_VERSION: Revision::LATEST,
            meta::CLIENT_INFO: client_info(),
            meta::CLIENT_CAPABILITIES: {},
        }});
        alter(&mut params);
        Self::legacy(method, params)
            .header("mcp-protocol-version", Revision::LATEST.as_str())
            .header("mcp-method", method)
    }

    pub(super) fn header(mut self, name: &'static str, value: &str) -> Self {
        if let Ok(value) = value.parse() {
            self.headers.insert(name, value);
        }
        self
    }
}

pub(super) fn client_info() -> Value {
    json!({"name": "mcp-edge check", "version": env!("CARGO_PKG_VERSION")})
}

impl Reply {
    pub(super) fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    }
}
