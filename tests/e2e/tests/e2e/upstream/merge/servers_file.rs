//! The JSON files of clients.

use mcp_edge_e2e::{ConfigFile, ProcessOutput, assert_contains_all, binary, run};

use super::*;

async fn show(json: &str, more: &[&str]) -> ProcessOutput {
    let file = ConfigFile::new(json);
    run(binary()
        .args(["config", "--servers"])
        .arg(&file.path)
        .args(more)
        .env("TOOLS", "tools.example.com"))
    .await
}

#[tokio::test]
async fn a_file_is_read_as_each_client_writes_it() {
    let servers = r#"{
        // A comment.
        "local": {"type": "stdio", "command": "${UNSET:-npx}", "args": ["-y", 7,], "env": {"KEY": "secret"}, "cwd": "/srv"},
        "gemini": {"httpUrl": "https://${env:TOOLS}/mcp", "headers": {"X-Key": "secret"}, "excludeTools": ["rm"], "trust": true},
        /* Another. */ "old": {"type": "sse", "url": "https://${TOOLS}/sse"},
        "off": {"disabled": true, "command": "${input:never}"},
    }"#;
    let amendment = ConfigFile::new("[servers.local]\nshared = true");
    for file in [
        format!("\u{feff}{{\"theme\": 1, \"mcpServers\": {servers}}}"),
        format!("{{\"servers\": {servers},}}").replace('\n', "\r\n"),
    ] {
        let shown = show(&file, &["--config", amendment.path.to_str().unwrap()])
            .await
            .success();
        let local =
            "command = [\"npx\", \"<hidden>\", \"<hidden>\"]\ncwd = \"/srv\"\nshared = true";
        let old = "url = \"https://<hidden>/sse\"\ncommand = []\nprotocol = \"sse\"";
        assert_contains_all(
            &shown,
            &[
                local,
                old,
                "https://<hidden>/mcp",
                "exclude = [\"rm\"]",
                "x-key = \"<hidden>\"",
                "disabled = true",
            ],
        );
        assert!(!shown.contains("secret"));
    }
}

#[tokio::test]
async fn a_fault_names_the_server_and_the_cause_but_no_value() {
    for (entry, cause) in [
        (
            json!({"command": "x", "env": {"KEY": "hunter2${UNSET}"}}),
            "env.KEY: the variable UNSET is not set",
        ),
        (
            json!({"url": "https://example.com", "headers": {"X-Key": "${input:key}"}}),
            "${input:",
        ),
        (json!({"command": "x", "args": "--key hunter2"}), "in args"),
        (json!({"url": "hunter2"}), "http://"),
        (json!({"type": "ws", "url": "https://example.com"}), "type"),
        (json!({}), "neither"),
    ] {
        let error = show(
            &json!({"mcpServers": {"my server": entry}}).to_string(),
            &[],
        )
        .await
        .failure();
        assert_contains_all(&error, &["server \"my server\"", cause]);
        assert!(!error.contains("hunter2"));
    }
    assert_contains_all(
        &show("{\n\"mcpServers\": {", &[]).await.failure(),
        &["is not JSON", "line 2"],
    );
    assert_contains_all(&show("{}", &[]).await.failure(), &["has no servers"]);
    assert_contains_all(
        &merging(&[r#"{"mcpServers": {"a": {"command": "x"}}}"#])
            .refusal()
            .await,
        &["--servers"],
    );
}
