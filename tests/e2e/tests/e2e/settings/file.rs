//! The config file, and `mcp-edge config`.

use mcp_edge_e2e::{ConfigFile, Edge, Keys, assert_contains_all, run};
use serde_json::json;

use crate::calls::{echo, get};

const EXAMPLE: &str = include_str!("../../../../../bin/mcp-edge.example.toml");

#[tokio::test]
async fn the_example_sets_every_field_of_the_three_documents() {
    let config = EXAMPLE
        .replace("#commit", "commit")
        .replace("#public_url", "public_url");
    let edge = Edge::builder()
        .config(&config.replace("\"mcp-edge\"", "\"weather\""))
        .start()
        .await;
    let card = json!({
        "$schema": "https://static.modelcontextprotocol.io/schemas/v1/server-card.schema.json",
        "name": "com.example/weather",
        "version": "1.2.0",
        "title": "Example Weather",
        "description": "Forecasts, warnings and past observations.",
        "websiteUrl": "https://docs.example.com",
        "repository": {"url": "https://github.com/example/weather", "source": "github"},
        "icons": [
            {"src": "https://example.com/icon.png", "mimeType": "image/png", "sizes": ["48x48"], "theme": "light"},
        ],
        "remotes": [{
            "type": "streamable-http",
            "url": "https://mcp.example.com/mcp",
            "supportedProtocolVersions": ["2026-07-28", "2025-11-25"],
            "headers": [{
                "name": "Authorization",
                "description": "Your API key.",
                "format": "string",
                "isRequired": true,
                "isSecret": true,
                "placeholder": "ApiKey <orgId>:<64-hex>",
            }],
        }],
    });
    let metadata = json!({
        "resource": "https://mcp.example.com/mcp",
        "authorization_servers": [],
        "bearer_methods_supported": ["header"],
        "resource_name": "Example Weather",
        "resource_documentation": "https://docs.example.com/",
    });
    let health =
        json!({"ok": true, "service": "weather", "protocol": "2026-07-28", "commit": "0f3c9a1"});
    assert_eq!(get(&edge.at("/mcp/server-card")).await.json(), card);
    assert_eq!(
        get(&edge.at("/.well-known/oauth-protected-resource/mcp"))
            .await
            .json(),
        metadata
    );
    assert_eq!(get(&edge.at("/health")).await.json(), health);
}

#[tokio::test]
async fn the_example_serves_as_it_is_and_shows_the_defaults() {
    let edge = Edge::builder().config(EXAMPLE).start().await;
    assert_eq!(echo().send(&edge.url).await.tool_text(), "hello");

    let example = run(&mut ConfigFile::new(EXAMPLE).show()).await.success();
    let defaults = run(&mut ConfigFile::new("").show()).await.success();
    assert_contains_all(
        &example,
        &defaults
            .lines()
            .filter(|line| !line.ends_with("[]"))
            .collect::<Vec<_>>(),
    );
    assert_eq!(
        run(&mut ConfigFile::new(&example).show()).await.success(),
        example
    );
}

#[tokio::test]
async fn a_fault_names_the_file_the_line_and_the_fix() {
    let cases = [
        ("alow_hosts = []", "allow_hosts"),
        ("[limits]\nbody = '1MiB'", "body_size"),
        ("[limits]\nbody_timeout = 30", "such as 500ms"),
        ("[limits]\ncall_timeout = '0s'", "such as 30s"),
        ("[limits]\ncalls = 0", "above zero"),
        ("allow_hosts = 'a.example'", "a list in brackets"),
        ("require_auth = 'yes'", "true or false"),
        (
            "allow_origins = [\n'https://a.example',\n'a.example']",
            "https://",
        ),
        ("[rate_limit]\ndefault = 100", "/s"),
        ("[rate_limit.names]\necho = 5", "/s"),
        ("[health]\nprotocol = 2026-07-28", "in quotes"),
        (
            "[card]\ntitle = 'a'\nname = 'weather'",
            "com.example/weather",
        ),
        ("[oauth]\nissuer = 'http://auth.example'", "https"),
        ("workers = 1\nlisten = 127.0.0.1:8080", "quot"),
    ];
    for (toml, fix) in cases {
        let error = Edge::builder()
            .config(&format!("# Settings\n{toml}\n"))
            .refusal()
            .await;
        assert_contains_all(
            &error,
            &[
                &format!("mcp-edge.toml, line {}:", toml.lines().count() + 1),
                fix,
            ],
        );
    }
}

#[tokio::test]
async fn flags_win_over_variables_and_both_over_the_file() {
    let file = ConfigFile::new(
        "allow_hosts = ['a.example']\nworkers = 3\nrate_limit.default = '1/s'\nlog.level = 'error'",
    );
    let mut command = file.show();
    command
        .args(["--rate-limit", "2/min"])
        .env("ALLOWED_HOSTS", "b.example")
        .env("MCP_EDGE_LOG", "debug");
    let shown = run(&mut command).await.success();
    assert_contains_all(
        &shown,
        &[
            r#"allow_hosts = ["b.example"]"#,
            "workers = 3",
            r#""2/min""#,
            r#"level = "debug""#,
        ],
    );
    assert_contains_all(
        &run(command.args(["--log-level", "warn"])).await.success(),
        &[r#"level = "warn""#],
    );
}

#[tokio::test]
async fn a_relative_path_starts_at_the_file() {
    let (file, keys) = (ConfigFile::new("api_keys = 'keys.json'"), Keys::default());
    keys.add("ci", &[]).await;
    std::fs::copy(&keys.path, file.path.with_file_name("keys.json")).unwrap();
    assert_contains_all(
        &run(&mut file.show()).await.success(),
        &["require_auth = true"],
    );
}

#[tokio::test]
async fn other_paths_move_the_card_and_documents_can_be_left_out() {
    let config = "paths = ['/v1', '/v1/']\nhealth.enabled = false\nmetadata.enabled = false";
    let edge = Edge::builder().config(config).start().await;
    for (path, status) in [("/v1", 200), ("/v1/", 200), ("/mcp", 404)] {
        assert_eq!(echo().send(&edge.at(path)).await.status, status, "{path}");
    }
    for (path, status) in [
        ("/v1/server-card", 200),
        ("/health", 404),
        ("/.well-known/oauth-protected-resource", 404),
    ] {
        assert_eq!(get(&edge.at(path)).await.status, status, "{path}");
    }
}
