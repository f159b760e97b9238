//! A REST API as tools.

mod aliases;
mod credentials;
mod documents;
mod real_servers;
mod redaction;
mod redirects;
mod requests;
mod results;
mod schemas;
mod styles;

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, Bytes},
    http::{HeaderMap, Method, Response, Uri},
};
use mcp_edge_e2e::{ConfigFile, Edge, EdgeBuilder, Request};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// A request as the API got it.
#[derive(Clone, Debug)]
struct Seen {
    /// The method and the target.
    line: String,
    headers: HeaderMap,
    body: Bytes,
}

type Script = Box<dyn Fn(&Seen) -> Response<Body> + Send>;

/// An API that keeps each request, and answers as it is told.
struct Api {
    url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    script: Arc<Mutex<Script>>,
    file: ConfigFile,
}

fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Response<Body> {
    let response = headers
        .iter()
        .fold(Response::builder().status(status), |it, (name, value)| {
            it.header(*name, *value)
        });
    response.body(body.into()).unwrap()
}

fn openapi(paths: Value) -> Value {
    json!({"openapi": "3.0.3", "info": {"title": "Test", "version": "1"}, "paths": paths})
}

impl Seen {
    fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

impl Api {
    async fn start(description: impl ToString) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let script: Script = Box::new(|_| reply(200, &[], "ok"));
        let (url, file) = (
            format!("http://{}", listener.local_addr().unwrap()),
            ConfigFile::new(&description.to_string()),
        );
        let this = Self {
            url,
            seen: Arc::default(),
            script: Arc::new(script.into()),
            file,
        };
        let (all, script) = (Arc::clone(&this.seen), Arc::clone(&this.script));
        let answer = async move |method: Method, target: Uri, headers: HeaderMap, body: Bytes| {
            let seen = Seen {
                line: format!("{method} {target}"),
                headers,
                body,
            };
            all.lock().push(seen.clone());
            script.lock()(&seen)
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        this
    }

    fn script(&self, script: impl Fn(&Seen) -> Response<Body> + Send + 'static) {
        *self.script.lock() = Box::new(script);
    }

    /// The keys of its table.
    fn table(&self) -> String {
        format!(
            "openapi = '{}'\nurl = '{}'\n",
            self.file.path.display(),
            self.url
        )
    }

    /// With `settings` in `[upstream]`.
    fn edge(&self, settings: &str) -> EdgeBuilder {
        Edge::builder().config(&format!("[upstream]\n{}{settings}", self.table()))
    }

    /// The request that a call makes.
    async fn request(&self, edge: &Edge, call: Request) -> Seen {
        self.seen.lock().clear();
        let reply = call.send(&edge.url).await;
        self.seen
            .lock()
            .pop()
            .unwrap_or_else(|| panic!("the API was not called: {reply:?}"))
    }

    /// The text of a call that fails without reaching the API.
    async fn refusal(&self, edge: &Edge, call: Request) -> String {
        self.seen.lock().clear();
        let reply = call.send(&edge.url).await;
        assert!(
            reply.json()["result"]["isError"] == true && self.seen.lock().is_empty(),
            "{reply:?}"
        );
        reply.tool_text()
    }
}

/// Each tool by its name.
async fn tools(edge: &Edge) -> Value {
    let list = Request::modern("tools/list", json!({}))
        .send(&edge.url)
        .await
        .json();
    let tools = list["result"]["tools"]
        .as_array()
        .unwrap_or_else(|| panic!("{list}"));
    tools
        .iter()
        .map(|tool| (tool["name"].as_str().unwrap(), tool.clone()))
        .collect()
}

fn keys(object: &Value) -> Vec<&str> {
    object
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .collect()
}

fn body(media_type: &str, schema: Value) -> Value {
    json!({"required": true, "content": {media_type: {"schema": schema}}})
}
