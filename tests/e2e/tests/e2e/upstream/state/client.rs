//! A client of either era that answers each question with its own label, and records what it is sent.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use mcp_edge_e2e::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::Gateway;
use crate::upstream::support::{Era, Events, initialize_with, notification};

pub(super) struct Client {
    peer: Arc<Peer>,
    prefix: &'static str,
    /// The `name` in its `clientInfo`.
    name: String,
    next_id: AtomicU64,
    /// Reads the GET stream.
    _reader: JoinSet<()>,
}

struct Peer {
    label: String,
    url: String,
    authorization: Option<String>,
    /// `None` for a modern client.
    session_id: Option<String>,
    /// The server's requests and notifications.
    received: Mutex<Vec<Value>>,
}

/// A call whose reply has begun.
pub(super) struct PendingCall<'a> {
    client: &'a Client,
    id: u64,
    params: Value,
    events: Events,
}

/// The result of a call.
#[derive(Debug)]
pub(super) struct ToolResult {
    pub(super) status: u16,
    pub(super) is_error: bool,
    /// All its text, or the message of its error.
    pub(super) text: String,
    /// The JSON in its first block, if that has any.
    pub(super) report: Value,
}

impl Gateway {
    /// `label` is the `owner` of its calls, and its answer to each question.
    pub(super) async fn connect(
        &self,
        era: Era,
        authorization: Option<&str>,
        name: &str,
        label: &str,
    ) -> Client {
        let mut peer = Peer {
            label: label.into(),
            url: self.edge.url.clone(),
            authorization: authorization.map(str::to_owned),
            session_id: None,
            received: Mutex::default(),
        };
        if era == Era::Legacy {
            let handshake =
                peer.authorize(initialize_with("2025-11-25", json!({"elicitation": {}})));
            let session_id = mcp_edge_e2e::wait_until("a session", async || {
                Some(
                    handshake
                        .send(&peer.url)
                        .await
                        .header("mcp-session-id")
                        .to_owned(),
                )
                .filter(|id| !id.is_empty())
            });
            peer.session_id = Some(session_id.await);
        }
        let peer = Arc::new(peer);
        let mut reader = JoinSet::new();
        if era == Era::Legacy {
            let stream = peer.authorize(Request::bare("GET").header("accept", "text/event-stream"));
            let mut events = Events::open(stream, &self.edge).await;
            let peer = Arc::clone(&peer);
            reader.spawn(async move {
                while let Some(message) = events.try_next().await {
                    peer.receive(message).await;
                }
            });
        }
        Client {
            peer,
            prefix: self.prefix,
            name: name.into(),
            next_id: AtomicU64::new(1),
            _reader: reader,
        }
    }

    /// A client that has the key `alice`.
    pub(super) async fn connect_alice(&self, era: Era, label: &str) -> Client {
        self.connect(era, Some(&self.keys.alice), "app", label)
            .await
    }
}

impl Peer {
    fn authorize(&self, mut request: Request) -> Request {
        for (name, value) in [
            ("authorization", &self.authorization),
            ("mcp-session-id", &self.session_id),
        ] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        request
    }

    fn build_answer(&self) -> Value {
        json!({"action": "accept", "content": {"from": self.label}})
    }

    async fn receive(&self, message: Value) {
        self.received.lock().push(message.clone());
        if !message["id"].is_null() {
            let response =
                json!({"jsonrpc": "2.0", "id": message["id"], "result": self.build_answer()});
            self.authorize(Request::post(response))
                .send(&self.url)
                .await;
        }
    }
}

impl Client {
    /// The member `key` of the parameters of each message with this method that it has been sent.
    pub(super) fn get_received(&self, method: &str, key: &str) -> Vec<Value> {
        let received = self.peer.received.lock();
        received
            .iter()
            .filter(|it| it["method"] == method)
            .map(|it| it["params"][key].clone())
            .collect()
    }

    pub(super) fn get_questions(&self) -> Vec<Value> {
        self.get_received("elicitation/create", "message")
    }

    pub(super) fn get_logs(&self) -> Vec<Value> {
        self.get_received("notifications/message", "data")
    }

    /// A request in its era and its session.
    pub(super) fn build_request(&self, id: u64, method: &str, mut params: Value) -> Request {
        let request = if self.peer.session_id.is_some() {
            Request::post(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
        } else {
            let meta = &mut params["_meta"];
            meta["io.modelcontextprotocol/clientInfo"] = json!({"name": self.name, "version": "1"});
            meta["io.modelcontextprotocol/clientCapabilities"] = json!({"elicitation": {}});
            meta["io.modelcontextprotocol/logLevel"] = json!("info");
            Request::modern(method, params)
        };
        self.peer.authorize(request)
    }

    async fn open(&self, id: u64, params: &Value) -> Events {
        Events::from_response(
            self.build_request(id, "tools/call", params.clone())
                .open(&self.peer.url)
                .await,
        )
        .await
    }

    /// Returns once the server has begun the call, or it has failed.
    pub(super) async fn start(&self, tool: &str, mut arguments: Value) -> PendingCall<'_> {
        arguments["owner"] = json!(self.peer.label);
        let name = format!("{}{tool}", self.prefix);
        let params = json!({"name": name, "arguments": arguments, "_meta": {"progressToken": 1}});
        let id = self.next_id.fetch_add(1, Relaxed);
        PendingCall {
            client: self,
            id,
            events: self.open(id, &params).await,
            params,
        }
    }

    pub(super) async fn call(&self, tool: &str, arguments: Value) -> ToolResult {
        self.start(tool, arguments).await.finish().await
    }

    /// The number of calls that the server has had on this client's connection, this one included.
    pub(super) async fn count_calls(&self) -> u64 {
        let result = self.call("work", json!({})).await;
        result.report["count"]
            .as_u64()
            .unwrap_or_else(|| panic!("{result:?}"))
    }
}

impl PendingCall<'_> {
    /// The response of the current round, or null if the stream ends without one.
    pub(super) async fn read_response(&mut self) -> Value {
        while let Some(message) = self.events.try_next().await {
            if message["method"].is_null() {
                return message;
            }
            self.client.peer.receive(message).await;
        }
        Value::Null
    }

    pub(super) async fn finish(mut self) -> ToolResult {
        let peer = &self.client.peer;
        loop {
            let response = self.read_response().await;
            let result = &response["result"];
            let Some(requests) = result["inputRequests"].as_object() else {
                return ToolResult::new(self.events.status, &response);
            };
            peer.received.lock().extend(requests.values().cloned());
            self.params["inputResponses"] = requests
                .keys()
                .map(|key| (key.clone(), peer.build_answer()))
                .collect();
            self.params["requestState"] = result["requestState"].clone();
            self.events = self.client.open(self.id, &self.params).await;
        }
    }

    /// Cancels it once the server has begun it. Returns its result if it had failed before.
    pub(super) async fn cancel(mut self) -> Option<ToolResult> {
        while let Some(message) = self.events.try_next().await {
            if message["method"].is_null() {
                return Some(ToolResult::new(self.events.status, &message));
            }
            let has_begun = message["method"] == "notifications/progress";
            self.client.peer.receive(message).await;
            if has_begun {
                break;
            }
        }
        let peer = &self.client.peer;
        peer.session_id.as_ref()?;
        peer.authorize(notification(
            "notifications/cancelled",
            json!({"requestId": self.id}),
        ))
        .send(&peer.url)
        .await;
        let response = self.read_response().await;
        response
            .is_object()
            .then(|| ToolResult::new(self.events.status, &response))
    }
}

impl ToolResult {
    fn new(status: u16, response: &Value) -> Self {
        let blocks = response["result"]["content"]
            .as_array()
            .into_iter()
            .flatten();
        let texts: Vec<_> = blocks
            .map(|block| &block["text"])
            .chain([&response["error"]["message"]])
            .collect();
        let texts: Vec<_> = texts.into_iter().filter_map(Value::as_str).collect();
        Self {
            status,
            is_error: !response["result"].is_object() || response["result"]["isError"] == true,
            report: texts
                .first()
                .and_then(|text| text.parse().ok())
                .unwrap_or_default(),
            text: texts.join("\n"),
        }
    }

    pub(super) fn announces_reset(&self) -> bool {
        self.text.contains("state was reset")
    }

    #[track_caller]
    pub(super) fn assert_reset(&self) {
        assert!(
            self.status == 200 && self.is_error && self.announces_reset(),
            "{self:?}"
        );
    }
}
