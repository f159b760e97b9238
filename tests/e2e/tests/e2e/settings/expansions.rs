//! The value of a servers file's variable is never printed.

use axum::{Router, http::Uri, response::Redirect};
use mcp_edge_e2e::{ConfigFile, Edge, Request, assert_contains_all, binary, run};
use serde_json::json;

const TOKEN: &str = "t0ken-value";

#[tokio::test]
async fn config_hides_expanded_variables_in_every_setting() {
    let servers = json!({"mcpServers": {
        "a": {"url": "https://host.example/s/${TOKEN}/v${N}/mcp"},
        "b": {"url": "${WHOLE_URL}"},
        "c": {"command": "/opt/${TOKEN}/run", "cwd": "/srv/${TOKEN}", "excludeTools": ["${TOKEN}_*"]},
    }});
    let file = ConfigFile::new(&servers.to_string());
    let mut command = binary();
    command
        .args(["config", "--servers"])
        .arg(&file.path)
        .env("TOKEN", TOKEN)
        .env("N", "7");
    let output = run(command.env("WHOLE_URL", format!("https://other.example/{TOKEN}?a=1")))
        .await
        .success();
    let expected = [
        r#"url = "https://host.example/s/<hidden>/v<hidden>/mcp""#,
        r#"url = "<hidden>?<hidden>""#,
        r#"command = ["/opt/<hidden>/run"]"#,
        r#"cwd = "/srv/<hidden>""#,
        r#"exclude = ["<hidden>_*"]"#,
    ];
    assert_contains_all(&output, &expected);
    assert!(!output.contains(TOKEN));
}

#[tokio::test]
async fn log_and_errors_hide_expanded_variables() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/s/${{ID}}/mcp", listener.local_addr().unwrap());
    let redirect = async |uri: Uri| Redirect::to(&format!("{uri}/moved"));
    tokio::spawn(axum::serve(listener, Router::new().fallback(redirect)).into_future());
    let file = ConfigFile::new(&json!({"mcpServers": {"a": {"url": url}}}).to_string());
    for format in ["text", "json"] {
        let arguments = [
            "--servers",
            file.path.to_str().unwrap(),
            "--log-format",
            format,
        ];
        let edge = Edge::builder()
            .args(&arguments)
            .env("ID", TOKEN)
            .start()
            .await;
        Request::modern("tools/list", json!({}))
            .send(&edge.url)
            .await;
        assert_contains_all(
            &edge.process.wait_for_line("the upstream redirects").await,
            &["/s/<hidden>/mcp/moved"],
        );
    }

    let file =
        ConfigFile::new(&json!({"mcpServers": {"a": {"command": "/opt/${ID}/run"}}}).to_string());
    let edge = Edge::builder()
        .args(&["--servers", file.path.to_str().unwrap()])
        .env("ID", TOKEN)
        .start()
        .await;
    assert_contains_all(
        &edge.process.wait_for_line("/opt/").await,
        &["/opt/<hidden>/run"],
    );
}
