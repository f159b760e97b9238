//! A strict HTTP server of one era, which records what it gets and can be told to misbehave.
//!
//! Its tool `hold` never answers. Any other request is answered with itself.

use std::{collections::HashSet, convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use mcp_edge_e2e::{Edge, EdgeBuilder, wait_until};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc};

use super::Era;

pub(crate) struct Mock {
    pub(crate) url: String,
    server: Arc<Mutex<Server>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) verb: Method,
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
    pub(crate) message: Value,
}

pub(crate) enum Answer {
    Usual,
    Silence,
    With(Response),
}

struct Server {
    eras: Vec<Era>,
    sessions: HashSet<String>,
    opened: usize,
    seen: Vec<Seen>,
    streams: Vec<mpsc::UnboundedSender<Value>>,
    script: Script,
}

type Script = Box<dyn Fn(&Seen) -> Answer + Send>;

impl Mock {
    pub(crate) async fn start(era: Era) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").await.unwrap(), era)
    }

    pub(crate) fn on(listener: TcpListener, era: Era) -> Self {
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let server = Arc::new(Mutex::new(Server {
            eras: vec![era],
            sessions: HashSet::new(),
            opened: 0,
            seen: Vec::new(),
            streams: Vec::new(),
            script: Box::new(|_| Answer::Usual),
        }));
        tokio::spawn(
            axum::serve(
                listener,
                Router::new().fallback(handle).with_state(server.clone()),
            )
            .into_future(),
        );
        Self { url, server }
    }

    pub(crate) fn edge(&self) -> EdgeBuilder {
        Edge::builder().args(&["--rate-limit", "off", "--upstream", &self.url])
    }

    /// Has `script` decide on each request from now on.
    pub(crate) fn script(&self, script: impl Fn(&Seen) -> Answer + Send + 'static) {
        self.server.lock().script = Box::new(script);
    }

    /// Loses its sessions, streams and records, and serves these eras from now on.
    pub(crate) fn restart(&self, eras: &[Era]) {
        let mut server = self.server.lock();
        server.eras = eras.to_vec();
        server.sessions.clear();
        server.streams.clear();
        server.seen.clear();
    }

    /// The requests so far with this JSON-RPC or HTTP method.
    pub(crate) fn seen(&self, method: &str) -> Vec<Seen> {
        self.server
            .lock()
            .seen
            .iter()
            .filter(|seen| seen.is(method))
            .cloned()
            .collect()
    }

    pub(crate) async fn first(&self, method: &str) -> Seen {
        wait_until(method, async || self.seen(method).into_iter().next()).await
    }

    pub(crate) fn last(&self, method: &str) -> Seen {
        self.seen(method)
            .pop()
            .unwrap_or_else(|| panic!("no {method} has come"))
    }

    pub(crate) async fn ends_session(&self, id: &str) {
        wait_until("the session's end", async || {
            (!self.has_session(id)).then_some(())
        })
        .await;
    }

    pub(crate) fn has_session(&self, id: &str) -> bool {
        self.server.lock().sessions.contains(id)
    }

    /// Sends a message on every open stream.
    pub(crate) fn say(&self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        self.server
            .lock()
            .streams
            .retain(|stream| stream.send(message.clone()).is_ok());
    }

    pub(crate) async fn streams_close(&self) {
        let are_closed = async || {
            self.server
                .lock()
                .streams
                .iter()
                .all(|stream| stream.is_closed())
                .then_some(())
        };
        wait_until("the upstream's streams close", are_closed).await;
    }
}

impl Seen {
    pub(crate) fn is(&self, method: &str) -> bool {
        self.message["method"] == method || self.verb == method
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn session(&self) -> &str {
        self.header("mcp-session-id")
    }
}

impl Answer {
    pub(crate) fn raw(status: u16, content_type: &'static str, body: impl ToString) -> Self {
        Self::With(raw(status, content_type, body))
    }

    pub(crate) fn json(status: u16, body: impl ToString) -> Self {
        Self::raw(status, "application/json", body)
    }

    pub(crate) fn header(mut self, name: &'static str, value: &str) -> Self {
        if let Self::With(response) = &mut self {
            response.headers_mut().append(name, value.parse().unwrap());
        }
        self
    }
}

async fn handle(
    State(server): State<Arc<Mutex<Server>>>,
    verb: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let seen = Seen {
        verb,
        uri,
        headers,
        message: serde_json::from_str(&body).unwrap_or_default(),
        body,
    };
    let answer = {
        let mut server = server.lock();
        server.seen.push(seen.clone());
        (server.script)(&seen)
    };
    match answer {
        Answer::Usual => server.lock().answer(&seen),
        Answer::Silence => std::future::pending().await,
        Answer::With(response) => response,
    }
}

impl Server {
    fn answer(&mut self, seen: &Seen) -> Response {
        let (id, params) = (&seen.message["id"], &seen.message["params"]);
        let era = if seen.header("mcp-protocol-version") == "2026-07-28" {
            Era::Modern
        } else {
            Era::Legacy
        };
        let refuse = |status, code| {
            raw(
                status,
                "application/json",
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "No."}}),
            )
        };
        let result = |mut result: Value| {
            if era == Era::Modern {
                result["resultType"] = json!("complete");
            }
            raw(
                200,
                "application/json",
                json!({"jsonrpc": "2.0", "id": id, "result": result}),
            )
        };
        let info = json!({"name": "Mock Server", "version": "4.5.6", "description": "Stands in. ".repeat(20)});
        let capabilities =
            json!({"tools": {"listChanged": true}, "resources": {"subscribe": true}});

        match era {
            _ if seen.uri.path() != "/mcp" => raw(404, "text/html", "<h1>Not found</h1>"),
            Era::Modern if !self.eras.contains(&era) => refuse(400, -32000),
            Era::Legacy if !self.eras.contains(&era) => refuse(400, -32022),
            Era::Modern if !id.is_null() && seen.message["method"] != seen.header("mcp-method") => {
                refuse(400, -32020)
            }
            Era::Modern if seen.is("server/discover") => result(json!({
                "supportedVersions": ["2026-07-28"],
                "capabilities": capabilities,
                "_meta": {"io.modelcontextprotocol/serverInfo": info},
            })),
            Era::Legacy if seen.is("initialize") => {
                self.opened += 1;
                let session = format!("session.{}", self.opened);
                self.sessions.insert(session.clone());
                let accepted = json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info});
                ([("mcp-session-id", session)], result(accepted)).into_response()
            }
            Era::Legacy if !self.sessions.contains(seen.session()) => refuse(404, -32001),
            _ if seen.is("DELETE") => {
                self.sessions.remove(seen.session());
                StatusCode::OK.into_response()
            }
            _ if seen.is("GET") => self.stream(None),
            _ if id.is_null() || seen.message["method"].is_null() => {
                StatusCode::ACCEPTED.into_response()
            }
            _ if params["name"] == "hold" => {
                let params =
                    json!({"progressToken": params["_meta"]["progressToken"], "progress": 1});
                self.stream(Some(
                    json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}),
                ))
            }
            _ if seen.is("subscriptions/listen") => {
                let params = json!({"notifications": params["notifications"]});
                let method = "notifications/subscriptions/acknowledged";
                self.stream(Some(
                    json!({"jsonrpc": "2.0", "method": method, "params": params}),
                ))
            }
            _ if seen.is("tools/list") => {
                let tools = json!([{"name": "echo", "inputSchema": {"type": "object"}}]);
                result(json!({"tools": tools, "ttlMs": 0, "cacheScope": "private"}))
            }
            _ => {
                result(json!({"content": [{"type": "text", "text": seen.body}], "x-unknown": [1]}))
            }
        }
    }

    fn stream(&mut self, first: Option<Value>) -> Response {
        let (sender, mut messages) = mpsc::unbounded_channel();
        first
            .into_iter()
            .for_each(|first| sender.send(first).unwrap());
        self.streams.push(sender);
        let event = |message| Ok::<_, Infallible>(format!("data: {message}\n\n"));
        let events = futures_util::stream::poll_fn(move |cx| {
            messages.poll_recv(cx).map(|message| message.map(event))
        });
        (
            [("content-type", "text/event-stream")],
            Body::from_stream(events),
        )
            .into_response()
    }
}

fn raw(status: u16, content_type: &'static str, body: impl ToString) -> Response {
    (
        StatusCode::from_u16(status).unwrap(),
        [("content-type", content_type)],
        body.to_string(),
    )
        .into_response()
}
