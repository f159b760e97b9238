//! The scriptable child, `tests/python/upstream/mock_stdio_server.py`.

use mcp_edge_e2e::{Edge, EdgeBuilder, Request, python, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Era, tool_json};

pub(crate) fn with(options: &[&str]) -> EdgeBuilder {
    let mut child = python("upstream/mock_stdio_server.py");
    child.args(options);
    Edge::builder().args(&["--rate-limit", "off"]).child(child)
}

pub(crate) async fn of_era(era: Era) -> Edge {
    with(if era == Era::Modern {
        &["--modern"]
    } else {
        &[]
    })
    .start()
    .await
}

/// One child for all clients, so that a modern one can inspect what a legacy one has sent.
pub(crate) async fn shared(era: Era) -> Edge {
    with(if era == Era::Modern {
        &["--modern"]
    } else {
        &[]
    })
    .config("upstream.shared = true")
    .start()
    .await
}

pub(crate) async fn call(edge: &Edge, tool: &str, arguments: Value) -> Value {
    tool_json(&Request::call(tool, arguments).send(&edge.url).await)
}

/// Its `pids`, the messages that it has `seen` and `held`, and its `env`.
pub(crate) async fn state(edge: &Edge) -> Value {
    call(edge, "state", json!({})).await
}

/// Has it write a message of its own.
pub(crate) async fn say(edge: &Edge, mut message: Value) {
    message["jsonrpc"] = json!("2.0");
    call(
        edge,
        "write",
        json!({"to": "stdout", "text": message.to_string()}),
    )
    .await;
}

/// The messages of this method that it has got so far.
pub(crate) async fn seen(edge: &Edge, method: &str) -> Vec<Value> {
    state(edge).await["seen"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|seen| seen["method"] == method)
        .cloned()
        .collect()
}

/// Waits until it holds `count` requests, and returns them.
pub(crate) async fn holding(edge: &Edge, count: usize) -> Vec<Value> {
    let held = async || {
        state(edge).await["held"]
            .as_array()
            .filter(|held| held.len() == count)
            .cloned()
    };
    wait_until("the child holds the calls", held).await
}

/// A zombie counts as ended, since a container's first process may never reap it.
pub(crate) async fn is_running(pid: &Value) -> bool {
    let output = Command::new("ps")
        .args(["-o", "stat=", "-p", &pid.to_string()])
        .output()
        .await
        .unwrap();
    output
        .stdout
        .trim_ascii()
        .first()
        .is_some_and(|&state| state != b'Z')
}

pub(crate) async fn ended(pid: &Value) {
    wait_until("the process ends", async || {
        (!is_running(pid).await).then_some(())
    })
    .await;
}

pub(crate) fn kill(pid: &Value) {
    signal(pid, Signal::KILL);
}

pub(crate) fn signal(pid: &Value, signal: Signal) {
    kill_process(
        Pid::from_raw(pid.as_i64().unwrap().try_into().unwrap()).unwrap(),
        signal,
    )
    .unwrap();
}
