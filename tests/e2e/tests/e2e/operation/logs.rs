//! The log and the audit.

use std::process::Stdio;

use mcp_edge_e2e::{Edge, Keys, PATIENCE, Request, binary};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::calls::{echo, streamed_wait};

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[tokio::test]
async fn an_audit_line_tells_each_call_without_its_arguments() {
    let keys = Keys::default();
    let key = keys.add("ci", &[]).await;
    let config = "policy = { anonymous_tools = ['countdown'], deny = [{ tools = ['whoami'] }] }
                  rate_limit.names.echo = '1/h'";
    let flags = [
        "--audit",
        "--log-format",
        "json",
        "--log-level",
        "error",
        "--api-keys",
        &keys.path,
    ];
    let edge = Edge::builder().config(config).args(&flags).start().await;

    let signed = |request: Request| request.header("authorization", &key);
    let traced = Request::call("echo", json!({"text": "private"}))
        .header("traceparent", &format!("00-{TRACE_ID}-00f067aa0ba902b7-01"));
    let cases = [
        (
            signed(traced),
            "principal key:ci",
            "echo",
            "ok",
            json!(TRACE_ID),
        ),
        (
            signed(echo()),
            "principal key:ci",
            "echo",
            "throttled",
            Value::Null,
        ),
        (
            signed(Request::call("whoami", json!({}))),
            "principal key:ci",
            "whoami",
            "refused",
            Value::Null,
        ),
        (
            streamed_wait(1).from_host(2),
            "address 127.0.0.2",
            "countdown",
            "ok",
            Value::Null,
        ),
    ];
    for (request, caller, name, outcome, trace_id) in cases {
        request.send(&edge.url).await;
        let line = edge
            .process
            .wait_for_line(&format!(r#""name":"{name}","outcome":"{outcome}""#))
            .await;
        let line: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(
            (&line["caller"], &line["trace_id"]),
            (&json!(caller), &trace_id)
        );
        assert!(
            line["method"] == "tools/call" && line["duration_ms"].is_number(),
            "{line}"
        );
    }
    assert!(!edge.process.output().contains("private"));
}

#[tokio::test]
async fn the_log_is_json_on_request_and_has_no_calls_by_default() {
    let mut edge = Edge::start(&["--log-format", "json"]).await;
    echo().send(&edge.url).await;
    echo().header("host", "a.example").send(&edge.url).await;
    edge.process.terminate();
    edge.process.exit().await;
    let line: Value = serde_json::from_str(&edge.process.wait_for_line("a.example").await).unwrap();
    assert!(
        line["level"] == "WARN" && line["timestamp"].is_string(),
        "{line}"
    );
    assert!(!edge.process.output().contains("outcome"));
}

#[tokio::test]
async fn a_stalled_reader_stalls_neither_serving_nor_the_exit() {
    let mut command = binary();
    command.args(["--listen", "127.0.0.1:0", "--audit", "--rate-limit", "off"]);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut banner = BufReader::new(child.stdout.take().unwrap()).lines();
    let url = banner
        .next_line()
        .await
        .unwrap()
        .unwrap()
        .replace("mcp-edge serves ", "");

    // These audit lines are about twice what a pipe holds.
    let request = Request::call(&"n".repeat(256), json!({}));
    for _ in 0..350 {
        assert_eq!(request.send(&url).await.json()["id"], 1);
    }
    kill_process(
        Pid::from_raw(child.id().unwrap().try_into().unwrap()).unwrap(),
        Signal::TERM,
    )
    .unwrap();
    assert_eq!(
        tokio::time::timeout(PATIENCE, child.wait())
            .await
            .unwrap()
            .unwrap()
            .code(),
        Some(0)
    );
}
