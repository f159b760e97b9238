//! With credentials required, no child's argument may lead to a key, config or secret file.

use std::{fs, os::unix::fs::symlink, path::Path};

use mcp_edge_e2e::{Edge, Keys, ProcessOutput, assert_contains_all, binary, run};
use serde_json::json;
use tempfile::TempDir;

/// A directory with `private/keys.json`, `public/`, `etc/`, `secrets/token`, and `link` to `private`.
async fn create_layout() -> TempDir {
    let root = TempDir::new().unwrap();
    for name in ["private", "public", "etc", "secrets"] {
        fs::create_dir(root.path().join(name)).unwrap();
    }
    fs::write(root.path().join("secrets/token"), "0123456789").unwrap();
    symlink("private", root.path().join("link")).unwrap();
    run(binary()
        .args(["key", "new", "a", "--api-keys", "private/keys.json"])
        .current_dir(&root))
    .await
    .success();
    root
}

/// Runs `mcp-edge config` in `root`, with `toml` in `etc/config.toml`.
async fn validate_config(root: &Path, toml: &str, arguments: &[&str]) -> ProcessOutput {
    fs::write(root.join("etc/config.toml"), toml).unwrap();
    let mut command = binary();
    command
        .args(["config", "--config", "etc/config.toml"])
        .args(arguments);
    run(command.current_dir(root).env("HOME", root)).await
}

#[tokio::test]
async fn rejects_each_spelling_of_a_directory_with_the_key_file() {
    let root = create_layout().await;
    let validate = async |command: &[&str]| {
        validate_config(
            root.path(),
            "",
            &[&["--api-keys", "private/keys.json", "--"], command].concat(),
        )
        .await
    };
    let url = format!("file://{}/private", root.path().display());
    for argument in [
        ".",
        "/",
        "private/",
        "private/keys.json",
        "public/../private",
        "link",
        "~",
        "~/private",
        "--root=private",
        "-d./private",
        "public,private",
        "./private:/data:ro",
        "type=bind,src=private,dst=/data",
        &url,
    ] {
        let error = validate(&["server", "public", argument]).await.failure();
        assert_contains_all(
            &error,
            &[
                "argument 2 of upstream.command",
                "the key file",
                "trusted = true in [upstream]",
            ],
        );
    }
    assert_contains_all(
        &validate(&["sh", "-c", "server \"$HOME/private\""])
            .await
            .failure(),
        &["the key file"],
    );
    for argument in [
        "public",
        "priv",
        "private/other.json",
        "",
        "sqlite:///:memory:",
        "https://a.example/",
        "a / b",
    ] {
        validate(&["server", argument]).await.success();
    }
    validate_config(root.path(), "", &["--", "server", "."])
        .await
        .success();
}

#[tokio::test]
async fn rejects_each_kind_of_protected_file() {
    let root = create_layout().await;
    symlink("../private/keys.json", root.path().join("public/keys.json")).unwrap();
    let keys = "api_keys = '../private/keys.json'";
    let other_server = "[servers.b]\nurl = 'https://b.example/mcp'\nheaders.X-Key.file";
    for (settings, table, expected) in [
        (
            keys.into(),
            "command = ['server', 'etc']",
            "the config file",
        ),
        (
            keys.into(),
            "command = ['server', '.']\ncwd = '../link'",
            "the key file",
        ),
        (
            "api_keys = '../public/keys.json'".into(),
            "command = ['server', 'public']",
            "the key file",
        ),
        (
            format!("{keys}\ntls = {{ certificate = 'c', key = '../secrets/token' }}"),
            "command = ['server', 'secrets']",
            "the TLS key",
        ),
        (
            format!("{keys}\n{other_server} = '../secrets/token'"),
            "command = ['server', 'secrets']",
            "a secret's file",
        ),
        (
            format!("{keys}\n{other_server} = '../secrets/{{caller}}/key'"),
            "command = ['server', 'secrets']",
            "a secret's file",
        ),
        (
            format!("{keys}\n{other_server} = '../secrets/{{caller}}/key'"),
            "command = ['server', 'secrets/ada']",
            "a secret's file",
        ),
        (
            format!("{keys}\n{other_server} = '../secrets/{{caller}}/key'"),
            "command = ['server', '.']\ncwd = '../secrets/{caller}'",
            "a secret's file",
        ),
    ] {
        let error = validate_config(
            root.path(),
            &format!("{settings}\n[servers.a]\n{table}"),
            &[],
        )
        .await
        .failure();
        assert_contains_all(&error, &["servers.a.command", expected]);
    }
    let toml = format!(
        "{keys}\n{other_server} = '../secrets/{{caller}}'\n[servers.a]\ncommand = ['server', '.']\ncwd = '../public/{{caller}}'"
    );
    validate_config(root.path(), &toml, &[]).await.success();
}

#[tokio::test]
async fn trusted_table_admits_a_server_of_a_servers_file() {
    let root = create_layout().await;
    let servers = json!({"mcpServers": {"files": {"command": "uv", "args": ["--directory", "public"], "trust": true}}});
    fs::write(root.path().join("public/.mcp.json"), servers.to_string()).unwrap();
    let arguments = [
        "--servers",
        "public/.mcp.json",
        "--api-keys",
        "private/keys.json",
    ];
    let error = validate_config(root.path(), "", &arguments).await.failure();
    assert_contains_all(
        &error,
        &[
            "the servers file, public/.mcp.json",
            "trusted = true in [servers.files]",
        ],
    );
    validate_config(root.path(), "servers.files.trusted = true", &arguments)
        .await
        .success();
}

#[tokio::test]
async fn start_and_reload_fail() {
    let keys = Keys::default();
    keys.add("a", &[]).await;
    let unsafe_table = format!(
        "[upstream]\ncommand = ['cat', '-', {:?}]",
        Path::new(&keys.path).parent().unwrap()
    );
    let build_edge = |toml: &str| {
        Edge::builder()
            .config(toml)
            .args(&["--api-keys", &keys.path])
    };
    assert_contains_all(
        &build_edge(&unsafe_table).refusal().await,
        &["the key file"],
    );
    let edge = build_edge("").start().await;
    assert_contains_all(
        &edge.reload(&unsafe_table).await,
        &["the settings stay", "the key file"],
    );
}
