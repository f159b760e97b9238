//! What tells an operator why a call failed.

use mcp_edge_e2e::{
    ConfigFile, Edge, Request, assert_contains_all, binary, free_port, run, wait_until,
};
use serde_json::json;

use super::{merge::build_child_table as table, support::*};

fn config() -> String {
    let down = format!(
        "[servers.down]\nurl = 'http://127.0.0.1:{}/mcp'\n",
        free_port()
    );
    let rules = "[[policy.deny]]\ntools = ['a_wr*', 'a_typo', 'down_drop*']\n[[policy.require]]\nscope = 'admin'\ntools = ['a_ask']\n";
    format!(
        "{}exclude = ['hold']\n{down}{rules}[rate_limit.names]\na_gone = '1/h'",
        table("a", &[])
    )
}

#[tokio::test]
async fn the_audit_names_the_layer_the_rule_and_whose_failure_it_was() {
    let keys = Keys::new().await;
    let edge = Edge::builder()
        .config(&config())
        .args(&keys.arguments())
        .args(&["--audit"])
        .start()
        .await;
    let wrong = format!("ApiKey alice:{}", "7".repeat(64));
    for (tool, key) in [
        ("a_echo", &wrong),
        ("a_write", &keys.alice),
        ("down_echo", &keys.alice),
    ] {
        Request::call(tool, json!({}))
            .header("authorization", key)
            .send(&edge.url)
            .await;
    }
    let line = async |text| edge.process.wait_for_line(text).await;
    assert_contains_all(
        &line("layer=\"Authenticate\"").await,
        &["refusal", "127.0.0.1", "unknown or has been revoked"],
    );
    assert_contains_all(
        &line("layer=\"Policy\"").await,
        &[
            "key:alice",
            "a_write",
            "127.0.0.1",
            "the rule that denies a_wr*",
        ],
    );
    assert_contains_all(
        &line("name=\"down_echo\"").await,
        &["upstream_error", "The server down cannot be reached"],
    );
    assert!(!edge.process.output().contains(&"7".repeat(64)));
}

#[tokio::test]
async fn a_childs_lines_name_it_and_the_metrics_count_it() {
    let keys = Keys::new().await;
    let edge = Edge::builder()
        .config(&table("a", &[]))
        .args(&keys.arguments())
        .args(&["--admin-listen", "127.0.0.1:0"])
        .start()
        .await;
    let client = Client::open(&edge, Some(&keys.alice), initialize()).await;
    client
        .with(Request::legacy("tools/list", json!({})))
        .send(&edge.url)
        .await;
    let pid = client.call(&edge, "a_state", json!({})).await["pids"][0].take();
    client
        .call(
            &edge,
            "a_write",
            json!({"to": "stderr", "text": "a complaint"}),
        )
        .await;
    assert_contains_all(
        &edge.process.wait_for_line("a complaint").await,
        &["server=\"a\"", &format!("pid={pid}"), "key:alice"],
    );

    mock_stdio_server::kill(&pid);
    edge.process.wait_for_line("the child ended").await;
    assert_reset(
        &client
            .with(Era::Legacy.call("a_state", json!({})))
            .send(&edge.url)
            .await,
    );
    let url = edge.admin("/metrics").await;
    let metrics = async || {
        Some(Request::bare("GET").send(&url).await.text)
            .filter(|it| it.contains("children{server=\"a\"} 2"))
    };
    let counts = [
        "mcp_edge_sessions 1",
        "restarts_total{server=\"a\"} 1",
        "tool_duration_seconds_count{name=\"a_state\"} 2",
    ];
    assert_contains_all(&wait_until("two children run", metrics).await, &counts);
}

#[tokio::test]
async fn tools_shows_what_a_key_gets_and_why_not_the_rest() {
    let (keys, file) = (Keys::new().await, ConfigFile::new(&config()));
    let shown = run(binary()
        .args(["tools", "--as", "alice", "--config"])
        .arg(&file.path)
        .args(keys.arguments()))
    .await;
    assert_eq!(shown.code, Some(1));
    let shown = shown.stdout;
    let lines = [
        "tool      a_echo",
        "tool      a_state",
        "hidden    tool a_write: the rule that denies a_wr*",
        "hidden    tool a_ask: it needs the scope admin",
        "hidden    tool a_hold: include or exclude leaves it out",
        "unlisted  server down: The server behind this endpoint cannot be reached",
        "unused    [[policy.deny]] tools \"a_typo\" matches nothing",
        "unused    [rate_limit.names] \"a_gone\" matches nothing",
    ];
    assert_contains_all(&shown, &lines);
    assert_eq!(shown.lines().count(), lines.len());

    let mock = mock::Mock::start(Era::Modern).await;
    assert_contains_all(
        &run(binary().args(["tools", "--upstream", &mock.url]))
            .await
            .success(),
        &["tool      echo"],
    );
}

#[tokio::test]
async fn tools_shows_a_tool_whose_method_is_closed_as_hidden() {
    let mock = mock::Mock::start(Era::Modern).await;
    let file = ConfigFile::new("[[policy.allow]]\nmethods = ['skills/*']");
    let output = run(binary()
        .args(["tools", "--upstream", &mock.url, "--config"])
        .arg(&file.path))
    .await
    .success();
    assert_contains_all(&output, &["hidden    tool echo: tools/call is closed"]);
}

#[tokio::test]
async fn check_says_once_that_the_upstream_is_down() {
    let edge = Edge::start(&[
        "--upstream",
        &format!("http://127.0.0.1:{}/mcp", free_port()),
    ])
    .await;
    let report = run(binary().args(["check", &edge.url])).await.stdout;
    let failures: Vec<_> = report
        .lines()
        .filter(|line| line.starts_with("FAIL"))
        .collect();
    assert!(
        matches!(failures[..], [only] if only.contains("cannot be reached")),
        "{report}"
    );
}

#[tokio::test]
async fn a_stores_error_is_logged_whole() {
    let port = free_port().to_string();
    let mut command = tokio::process::Command::new("sh");
    let script = r#"exec "$(command -v valkey-server || command -v redis-server)" --bind 127.0.0.1 --save "" --port "$0""#;
    let store = mcp_edge_e2e::Process::spawn(command.args(["-c", script, &port]));
    store.wait_for_line("Ready to accept").await;
    let edge = Edge::start(&["--shared-limits", &format!("redis://127.0.0.1:{port}/99")]).await;
    Request::call("whoami", json!({})).send(&edge.url).await;
    assert_contains_all(
        &edge.process.wait_for_line("limits alone").await,
        &["DB index is out of range"],
    );
}

#[tokio::test]
async fn a_reason_does_not_repeat_what_the_name_hides() {
    let edge = Edge::start(&["--audit"]).await;
    Request::call("https://u:hunter2@h/y#token=hunter2", json!({}))
        .send(&edge.url)
        .await;
    let line = edge.process.wait_for_line("Unknown tool").await;
    assert!(
        line.contains("https://h/y") && !line.contains("hunter2"),
        "{line}"
    );
}
