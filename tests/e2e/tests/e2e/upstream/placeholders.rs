//! The escape for a literal `{caller}` or `{claim.NAME}`.

use mcp_edge_e2e::{ConfigFile, Edge, Request, assert_contains_all, python};
use serde_json::json;

use super::support::{Era, mock::Mock, mock_stdio_server};

#[tokio::test]
async fn doubled_braces_reach_a_child_as_literal_text() {
    let file = ConfigFile::new("contents");
    let directory = file.path.with_file_name("{caller}");
    std::fs::create_dir(&directory).unwrap();
    std::fs::rename(&file.path, directory.join("value")).unwrap();
    let escaped = file.path.with_file_name("{{caller}}");
    let config = format!(
        r#"[upstream]
        cwd = {escaped:?}
        env.TEXT = '{{{{caller}}}} {{{{claim.email}}}} {{"a":{{"b":1}}}}'
        env.FROM_FILE = {{ file = {:?}, prefix = '{{{{caller}}}} ' }}"#,
        escaped.join("value")
    );
    let script = python("upstream/mock_stdio_server.py");
    let mut child = tokio::process::Command::new("env");
    child
        .arg("ARGUMENT={{caller}}")
        .arg(script.as_std().get_program())
        .args(script.as_std().get_args());
    let edge = Edge::builder().config(&config).child(child).start().await;
    let state = mock_stdio_server::state(&edge).await;
    assert_eq!(
        state["env"]["TEXT"],
        r#"{caller} {claim.email} {"a":{"b":1}}"#
    );
    assert_eq!(state["env"]["FROM_FILE"], "{caller} contents");
    assert_eq!(state["env"]["ARGUMENT"], "{caller}");
    assert_eq!(state["cwd"], directory.to_str().unwrap());
}

#[tokio::test]
async fn doubled_braces_reach_an_http_server_as_literal_text() {
    let mock = Mock::start(Era::Modern).await;
    let config = format!(
        "[upstream]\nurl = '{}?a={{{{caller}}}}'\nheaders.X-Format = '{{{{claim.a}}}}'",
        mock.url
    );
    let edge = Edge::builder().config(&config).start().await;
    Request::call("echo", json!({})).send(&edge.url).await;
    let seen = mock.last("tools/call");
    assert_eq!(
        [seen.uri.query().unwrap(), seen.header("x-format")],
        ["a={caller}", "{claim.a}"]
    );
}

#[tokio::test]
async fn startup_error_names_the_escape() {
    for table in [
        "command = ['cat', '{caller}']",
        "command = ['cat']\nenv.A = '{caller}'",
    ] {
        let refusal = Edge::builder()
            .config(&format!("[upstream]\n{table}"))
            .refusal()
            .await;
        assert_contains_all(
            &refusal,
            &["double the braces, as in {{caller}} or {{claim.NAME}}"],
        );
    }
}
