//! Several servers behind one endpoint.

mod access;
mod aliases;
mod children;
mod issued_uris;
mod lists;
mod outages;
mod real_servers;
mod routing;
mod servers_file;

use mcp_edge_e2e::{Edge, EdgeBuilder, Request, python};
use serde_json::{Value, json};
use tokio::process::Command;

use super::support::{
    Era,
    mock::{Answer, Mock, Seen},
};

pub(super) fn words(command: &Command) -> Vec<&str> {
    let command = command.as_std();
    [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(|word| word.to_str().unwrap())
        .collect()
}

fn tools(names: &[&str]) -> Value {
    names
        .iter()
        .map(|name| json!({"name": name, "inputSchema": {"type": "object"}}))
        .collect()
}

/// The table of a mock stdio server that lists its tools.
pub(super) fn build_child_table(name: &str, options: &[&str]) -> String {
    let mut child = python("upstream/mock_stdio_server.py");
    child
        .args(options)
        .arg("--tools")
        .arg(tools(&["echo", "state", "write", "hold", "ask"]).to_string());
    format!("[servers.{name}]\ncommand = {}\n", json!(words(&child)))
}

pub(super) fn remote(name: &str, mock: &Mock) -> String {
    format!("[servers.{name}]\nurl = '{}'\n", mock.url)
}

fn merging(tables: &[&str]) -> EdgeBuilder {
    Edge::builder().config(&tables.join("\n"))
}

fn result(seen: &Seen, result: Value) -> Answer {
    Answer::json(
        200,
        json!({"jsonrpc": "2.0", "id": seen.message["id"], "result": result}),
    )
}

/// A modern server that answers each method of `results` with its value, and leaves a listen open.
async fn serving(results: Value) -> Mock {
    let mock = Mock::start(Era::Modern).await;
    mock.script(move |seen| {
        match results.get(seen.message["method"].as_str().unwrap_or_default()) {
            Some(given) => result(seen, given.clone()),
            None => Answer::Usual,
        }
    });
    mock
}

pub(super) async fn names(request: Request, edge: &Edge) -> Vec<String> {
    let list = request.send(&edge.url).await.json();
    let tools = list["result"]["tools"]
        .as_array()
        .unwrap_or_else(|| panic!("{list}"));
    tools
        .iter()
        .map(|tool| tool["name"].as_str().unwrap().to_owned())
        .collect()
}

pub(super) fn list() -> Request {
    Request::modern("tools/list", json!({}))
}

pub(super) fn listen(interests: Value) -> Request {
    Request::modern("subscriptions/listen", json!({"notifications": interests}))
}
