//! `mcp-edge check`.

use std::sync::Arc;

use axum::Router;
use mcp_edge_e2e::{Edge, Keys, assert_contains_all, binary, free_port, run};
use rmcp::transport::streamable_http_server::{
    StreamableHttpService, session::local::LocalSessionManager,
};
use serde_json::Value;
use tokio::{net::TcpListener, process::Command};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

fn check(url: &str) -> Command {
    let mut command = binary();
    command.args(["check", url]);
    command
}

#[tokio::test]
async fn it_passes_on_us_and_calls_no_tool() {
    let upstream = Edge::start(&[]).await;
    for flags in [&[][..], &["--upstream", &upstream.url]] {
        let mut edge = Edge::builder().args(&["--audit"]).args(flags).start().await;
        let report = run(&mut check(&edge.at(""))).await.success();
        assert_contains_all(
            &report,
            &[
                "ok    1 host",
                "ok    8 authorization",
                "ok    envelope",
                "ok    2025-11-25",
            ],
        );

        edge.process.terminate();
        edge.process.exit().await;
        assert_contains_all(&edge.process.output(), &[r#"method="server/discover""#]);
        assert!(!edge.process.output().contains(r#"method="tools/call""#));
    }
}

#[tokio::test]
async fn it_names_the_fixes_for_a_plain_server() {
    struct Plain;
    impl rmcp::ServerHandler for Plain {}
    let service = StreamableHttpService::new(
        || Ok(Plain),
        Arc::new(LocalSessionManager::default()),
        Default::default(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route_service("/mcp", service)).into_future());

    let text = run(&mut check(&url)).await;
    assert_eq!(text.code, Some(1));
    assert_contains_all(
        &text.stdout,
        &["FAIL  2 card", "Fix: serve /health", "ok    2025-11-25"],
    );

    let report: Value = serde_json::from_str(&run(check(&url).arg("--json")).await.stdout).unwrap();
    assert_eq!(report["ok"], false);
    for finding in report["checks"].as_array().unwrap() {
        assert_eq!(
            finding["ok"] == false,
            finding["fix"].is_string() && finding["found"].is_string(),
            "{finding}"
        );
    }
}

#[tokio::test]
async fn it_compares_the_commit() {
    let edge = Edge::builder()
        .config(&format!("health.commit = '{COMMIT}'"))
        .start()
        .await;
    for commit in [COMMIT, &COMMIT[..7]] {
        assert_eq!(
            run(check(&edge.url).args(["--commit", commit, "--json"]))
                .await
                .json()["ok"],
            true
        );
    }
    let other = run(check(&edge.url).args(["--commit", "fedcba9"])).await;
    assert_eq!(other.code, Some(1));
    assert_contains_all(&other.stdout, &["FAIL  commit", COMMIT]);
}

#[tokio::test]
async fn it_waits_for_the_commit_to_appear() {
    let address = format!("127.0.0.1:{}", free_port());
    let url = format!("http://{address}/mcp");
    assert_contains_all(
        &run(&mut check(&url)).await.stdout,
        &["FAIL  the server answers", "0 of 1"],
    );

    let old = TcpListener::bind(&address).await.unwrap();
    let rollout = async {
        drop((old.accept().await.unwrap(), old));
        Edge::builder()
            .config(&format!("health.commit = '{COMMIT}'"))
            .args(&["--listen", &address])
            .start()
            .await
    };
    let mut command = check(&url);
    let (waited, _edge) = tokio::join!(
        run(command.args(["--commit", COMMIT, "--wait", "1m"])),
        rollout
    );
    assert_contains_all(&waited.success(), &["ok    commit"]);
}

#[tokio::test]
async fn it_takes_a_credential_from_a_variable() {
    let keys = Keys::default();
    let key = keys.add("ci", &[]).await;
    let edge = Edge::start(&["--api-keys", &keys.path]).await;

    let without = run(&mut check(&edge.url)).await;
    assert_eq!(without.code, Some(1));
    assert_contains_all(&without.stdout, &["401", "MCP_EDGE_AUTHORIZATION"]);
    run(check(&edge.url).env("MCP_EDGE_AUTHORIZATION", &key))
        .await
        .success();
    run(check(&edge.url)
        .args(["--credential-env", "CI_KEY"])
        .env("CI_KEY", &key))
    .await
    .success();
    assert_contains_all(
        &run(check(&edge.url).args(["--credential-env", "UNSET_KEY"]))
            .await
            .failure(),
        &["UNSET_KEY"],
    );
}
