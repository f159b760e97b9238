//! What these tests share.

pub(super) mod mock;
pub(super) mod mock_stdio_server;
pub(super) mod official;

use std::path::PathBuf;

use mcp_edge_e2e::{Edge, Reply, Request, binary};
use serde_json::{Value, json};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Era {
    Legacy,
    Modern,
}

impl Era {
    pub(super) const BOTH: [Self; 2] = [Self::Legacy, Self::Modern];

    pub(super) fn other(self) -> Self {
        if self == Self::Legacy {
            Self::Modern
        } else {
            Self::Legacy
        }
    }

    pub(super) fn request(self, method: &str, params: Value) -> Request {
        match self {
            Self::Legacy => Request::legacy(method, params),
            Self::Modern => Request::modern(method, params),
        }
    }

    pub(super) fn call(self, tool: &str, arguments: Value) -> Request {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// A call whose reply is an event stream that begins with a progress report.
    pub(super) fn watched_call(self, tool: &str, arguments: Value) -> Request {
        self.request(
            "tools/call",
            json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": "p"}}),
        )
    }
}

pub(super) fn initialize() -> Request {
    initialize_with("2025-11-25", json!({"sampling": {}}))
}

pub(super) fn initialize_with(revision: &str, capabilities: Value) -> Request {
    let client = json!({"name": "e2e", "version": "1"});
    Request::legacy(
        "initialize",
        json!({"protocolVersion": revision, "capabilities": capabilities, "clientInfo": client}),
    )
}

/// A legacy client in a session.
pub(super) struct Client {
    pub(super) id: String,
    key: Option<String>,
}

impl Client {
    pub(super) async fn open(edge: &Edge, key: Option<&str>, handshake: Request) -> Self {
        let mut client = Self {
            id: String::new(),
            key: key.map(str::to_owned),
        };
        client.id = client
            .with(handshake)
            .send(&edge.url)
            .await
            .header("mcp-session-id")
            .to_owned();
        assert!((1..=1024).contains(&client.id.len()));
        client
    }

    pub(super) fn with(&self, request: Request) -> Request {
        self.key
            .iter()
            .fold(request, |request, key| request.header("authorization", key))
            .header("mcp-session-id", &self.id)
    }

    pub(super) async fn call(&self, edge: &Edge, tool: &str, arguments: Value) -> Value {
        tool_json(
            &self
                .with(Era::Legacy.call(tool, arguments))
                .send(&edge.url)
                .await,
        )
    }

    pub(super) async fn listen(&self, edge: &Edge) -> Events {
        Events::open(
            self.with(Request::bare("GET").header("accept", "text/event-stream")),
            edge,
        )
        .await
    }
}

pub(super) fn notification(method: &str, params: Value) -> Request {
    Request::post(json!({"jsonrpc": "2.0", "method": method, "params": params}))
}

/// The JSON in a tool result's text.
pub(super) fn tool_json(reply: &Reply) -> Value {
    serde_json::from_str(&reply.tool_text())
        .unwrap_or_else(|_| panic!("the tool failed: {reply:?}"))
}

/// Asserts that a tool call was not run, because the server's state was reset.
#[track_caller]
pub(super) fn assert_reset(reply: &Reply) {
    assert_eq!(reply.json()["result"]["isError"], true, "{reply:?}");
    mcp_edge_e2e::assert_contains_all(&reply.tool_text(), &["state was reset", "not run"]);
}

pub(super) async fn get_json(edge: &Edge, path: &str) -> Value {
    Request::bare("GET").send(&edge.at(path)).await.json()
}

/// An event stream, read as it comes. Dropping it closes the connection.
pub(super) struct Events {
    pub(super) status: u16,
    /// `None` for a reply that is one JSON text.
    response: Option<reqwest::Response>,
    unread: String,
}

impl Events {
    pub(super) async fn open(request: Request, edge: &Edge) -> Self {
        let response = request.open(&edge.url).await;
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self::from_response(response).await
    }

    /// A JSON reply counts as a stream of one event.
    pub(super) async fn from_response(response: reqwest::Response) -> Self {
        let status = response.status().as_u16();
        if response
            .headers()
            .get("content-type")
            .is_some_and(|value| value == "text/event-stream")
        {
            return Self {
                status,
                response: Some(response),
                unread: String::new(),
            };
        }
        let json = response.text().await.unwrap();
        Self {
            status,
            response: None,
            unread: if json.is_empty() {
                json
            } else {
                format!("data:{json}\n")
            },
        }
    }

    pub(super) async fn next(&mut self) -> Value {
        self.try_next().await.expect("the stream has ended")
    }

    /// The next message, or `None` at the end of the stream.
    pub(super) async fn try_next(&mut self) -> Option<Value> {
        loop {
            while let Some(end) = self.unread.find('\n') {
                let line: String = self.unread.drain(..=end).collect();
                if let Some(data) = line.strip_prefix("data:") {
                    return Some(serde_json::from_str(data).unwrap());
                }
            }
            let chunk = self.response.as_mut()?.chunk().await.unwrap()?;
            self.unread.push_str(str::from_utf8(&chunk).unwrap());
        }
    }

    /// The response, past any notifications.
    pub(super) async fn response(&mut self) -> Value {
        loop {
            let message = self.next().await;
            if message["method"].is_null() {
                return message;
            }
        }
    }
}

/// A key file, and the `Authorization` values of its two keys.
pub(super) struct Keys {
    pub(super) alice: String,
    pub(super) bob: String,
    file: PathBuf,
    _directory: TempDir,
}

impl Keys {
    pub(super) async fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("keys.json");
        let add = async |name| {
            let output = binary()
                .args(["key", "new", name, "--api-keys"])
                .arg(&file)
                .output()
                .await
                .unwrap();
            String::from_utf8(output.stdout).unwrap().trim().to_owned()
        };
        Self {
            alice: add("alice").await,
            bob: add("bob").await,
            file,
            _directory: directory,
        }
    }

    pub(super) fn arguments(&self) -> [&str; 2] {
        ["--api-keys", self.file.to_str().unwrap()]
    }
}
