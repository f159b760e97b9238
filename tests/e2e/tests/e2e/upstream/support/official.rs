//! The official TypeScript client.

use mcp_edge_e2e::{Process, node};
use serde_json::Value;
use tokio::process::Command;

/// One of the reference servers.
pub(crate) fn packaged(name: &str) -> Command {
    node(&format!(
        "node_modules/@modelcontextprotocol/{name}/dist/index.js"
    ))
}

/// Starts an HTTP server that prints its URL.
pub(crate) async fn serve(command: &mut Command) -> (Process, String) {
    let server = Process::spawn(command);
    let url = server.wait_for_line("http").await.replace("serving ", "");
    (server, url)
}

/// Makes `calls` in the legacy and in the pinned modern mode, and returns the report of each.
pub(crate) async fn use_in_both_eras(url: &str, calls: Value, options: &[&str]) -> [Value; 2] {
    let mut client = Process::spawn(
        node("upstream/client.ts")
            .arg(url)
            .arg(calls.to_string())
            .args(options),
    );
    assert!(client.exit().await.success());
    let reports: [Value; 2] =
        serde_json::from_str(&client.wait_for_line(r#"[{"version""#).await).unwrap();
    assert_eq!(
        [&reports[0]["version"], &reports[1]["version"]],
        ["2025-11-25", "2026-07-28"]
    );
    reports
}

/// Asserts that a report's call succeeded, with `expected` in its text.
#[track_caller]
pub(crate) fn assert_answered(report: &Value, call: usize, expected: &str) {
    let result = &report["results"][call];
    assert!(
        result["isError"] == false && result["text"].as_str().unwrap().contains(expected),
        "{report}"
    );
}
