//! Calls to the built-in server that many tests make.

use mcp_edge_e2e::{Edge, Request};
use serde_json::{Value, json};

pub(crate) const ERAS: [fn(&str, Value) -> Request; 2] = [Request::modern, Request::legacy];

pub(crate) fn echo() -> Request {
    Request::call("echo", json!({"text": "hello"}))
}

pub(crate) fn whoami(authorization: &str) -> Request {
    Request::call("whoami", json!({})).header("authorization", authorization)
}

/// A call that takes `delay_ms`. Its reply is a stream, which opens once the call is running.
pub(crate) fn streamed_wait(delay_ms: u64) -> Request {
    let arguments = json!({"steps": 1, "delay_ms": delay_ms});
    Request::modern(
        "tools/call",
        json!({"name": "countdown", "arguments": arguments, "_meta": {"progressToken": 1}}),
    )
}

/// A call that sends nothing for a minute.
pub(crate) fn silent_wait() -> Request {
    Request::call("countdown", json!({"steps": 1, "delay_ms": 60_000}))
}

pub(crate) fn listen() -> Request {
    Request::modern(
        "subscriptions/listen",
        json!({"notifications": {"toolsListChanged": true}}),
    )
}

pub(crate) async fn get(url: &str) -> mcp_edge_e2e::Reply {
    Request::bare("GET").send(url).await
}

/// Whether a call that passed every other check got past the rate limit.
pub(crate) async fn is_admitted(request: &Request, edge: &Edge) -> bool {
    let reply = request.send(&edge.url).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    let is_throttled = !reply.header("retry-after").is_empty();
    assert_eq!(
        reply.json()["result"]["isError"] == true,
        is_throttled,
        "{reply:?}"
    );
    !is_throttled
}

/// The last message of an event stream, once it has ended.
pub(crate) async fn last_message(stream: reqwest::Response) -> Value {
    let text = stream.text().await.unwrap();
    serde_json::from_str(
        text.lines()
            .rev()
            .find_map(|line| line.strip_prefix("data:"))
            .unwrap(),
    )
    .unwrap()
}
