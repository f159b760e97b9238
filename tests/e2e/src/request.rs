//! MCP requests, written by hand.

use std::net::IpAddr;

use reqwest::{
    Client, Method, Response,
    header::{HeaderMap, HeaderName},
    redirect::Policy,
};
use serde_json::{Value, json};

use crate::PATIENCE;

/// A request to send, each time on a new connection.
#[derive(Clone, Debug)]
pub struct Request {
    method: Method,
    headers: HeaderMap,
    body: String,
    source: Option<IpAddr>,
}

/// A whole reply.
#[derive(Debug)]
pub struct Reply {
    /// The status.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub text: String,
}

impl Request {
    /// A request with this HTTP method and nothing else.
    pub fn bare(method: &str) -> Self {
        Self {
            method: method.parse().unwrap(),
            headers: HeaderMap::new(),
            body: String::new(),
            source: None,
        }
    }

    /// A POST of this message, with no `Mcp-*` header.
    pub fn post(message: impl ToString) -> Self {
        let request = Self {
            body: message.to_string(),
            ..Self::bare("POST")
        };
        request
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
    }

    /// A request of revision 2025-11-25, with the id 1.
    pub fn legacy(method: &str, params: Value) -> Self {
        Self::post(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            .header("mcp-protocol-version", "2025-11-25")
    }

    /// A request of revision 2026-07-28, with the id 1. Envelope keys that `params` lacks are added.
    pub fn modern(method: &str, mut params: Value) -> Self {
        let envelope = [
            ("protocolVersion", json!("2026-07-28")),
            ("clientInfo", json!({"name": "e2e", "version": "1"})),
            ("clientCapabilities", json!({})),
        ];
        for (key, value) in envelope {
            let slot = &mut params["_meta"][format!("io.modelcontextprotocol/{key}")];
            if slot.is_null() {
                *slot = value;
            }
        }
        let name = params["name"]
            .as_str()
            .or(params["uri"].as_str())
            .map(str::to_owned);
        let request = Self::legacy(method, params)
            .header("mcp-protocol-version", "2026-07-28")
            .header("mcp-method", method);
        name.into_iter()
            .fold(request, |request, name| request.header("mcp-name", &name))
    }

    /// A modern `tools/call`.
    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::modern("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// Sets a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers
            .insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    /// Sends it from 127.0.0.`host`.
    pub fn from_host(mut self, host: u8) -> Self {
        self.source = Some([127, 0, 0, host].into());
        self
    }

    /// Sends it, and returns at the head of the reply.
    pub async fn open(&self, url: &str) -> Response {
        let client = Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .local_address(self.source)
            // A GET stream stays open for a whole test.
            .timeout(if self.method == Method::GET {
                PATIENCE * 3
            } else {
                PATIENCE
            })
            .build()
            .unwrap();
        client
            .request(self.method.clone(), url)
            .headers(self.headers.clone())
            .body(self.body.clone())
            .send()
            .await
            .unwrap()
    }

    /// Sends it, and reads the whole reply.
    pub async fn send(&self, url: &str) -> Reply {
        let response = self.open(url).await;
        Reply {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await.unwrap(),
        }
    }
}

impl Reply {
    /// A header's value, or nothing.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    /// The JSON body, or each message of an event stream.
    pub fn messages(&self) -> Vec<Value> {
        let parse = |json: &str| {
            serde_json::from_str(json).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
        };
        if !self.header("content-type").starts_with("text/event-stream") {
            return vec![parse(&self.text)];
        }
        self.text
            .lines()
            .filter_map(|line| line.strip_prefix("data:"))
            .filter(|data| !data.trim().is_empty())
            .map(parse)
            .collect()
    }

    /// The last message.
    pub fn json(&self) -> Value {
        self.messages()
            .pop()
            .unwrap_or_else(|| panic!("no message: {self:?}"))
    }

    /// The text of a tool result's first block.
    pub fn tool_text(&self) -> String {
        self.json()["result"]["content"][0]["text"]
            .as_str()
            .unwrap_or_else(|| panic!("no text: {self:?}"))
            .to_owned()
    }
}
