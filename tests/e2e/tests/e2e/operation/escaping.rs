//! Control characters in the log, the audit and the output of each command.

use std::fs;

use mcp_edge_e2e::{ConfigFile, Edge, Keys, Request, assert_contains_all, binary, run};
use serde_json::{Value, json};

const RAW: &str = "a\u{9b}\u{7f}\u{2028}\u{202e}z";
const ESCAPED: &str = r"a\u009b\u007f\u2028\u202ez";

#[tokio::test]
async fn escapes_a_name_in_the_json_audit_and_keeps_its_value() {
    let edge = Edge::start(&["--audit", "--log-format", "json"]).await;
    Request::legacy("tools/call", json!({"name": RAW}))
        .send(&edge.url)
        .await;
    let line = edge.process.wait_for_line("mcp_edge::audit").await;
    assert_contains_all(&line, &[&format!(r#""name":"{ESCAPED}""#)]);
    assert_eq!(line.parse::<Value>().unwrap()["name"], RAW);
}

#[tokio::test]
async fn escapes_an_error_in_both_log_formats() {
    for format in ["text", "json"] {
        let edge = Edge::builder()
            .config("workers = 1")
            .args(&["--log-format", format])
            .start()
            .await;
        let line = edge
            .reload(&format!(r#"api_keys = "{ESCAPED}\nforged""#))
            .await;
        assert_contains_all(&line, &[&format!(r"{ESCAPED}\nforged")]);
    }
}

#[tokio::test]
async fn escapes_a_fatal_error_and_a_usage_error() {
    assert_contains_all(
        &run(binary().args(["key", "list", "--api-keys", RAW]))
            .await
            .failure(),
        &[ESCAPED],
    );
    assert_contains_all(
        &run(binary().args(["--workers", "a\u{9b}\u{202e}z"]))
            .await
            .stderr,
        &[r"a\u009b\u202ez"],
    );
}

#[tokio::test]
async fn escapes_the_fields_of_key_list() {
    let keys = Keys::default();
    let key = json!({"name": RAW, "org_id": RAW, "scopes": [RAW], "created": 0, "sha256": "0".repeat(64)});
    fs::write(&keys.path, json!({"version": 3, "keys": [key]}).to_string()).unwrap();
    assert_eq!(
        keys.command(&["list"])
            .await
            .success()
            .matches(ESCAPED)
            .count(),
        3
    );
}

#[tokio::test]
async fn escapes_the_strings_that_config_prints() {
    // With a backslash, TOML prefers a literal string, which has no escapes.
    let quota = format!(r#""C:\\{ESCAPED}" = "1/s""#);
    let config = ConfigFile::new(&format!("[rate_limit.names]\n{quota}"));
    assert_contains_all(&run(&mut config.show()).await.success(), &[&quota]);
}
