//! What a start prints and publishes.

use mcp_edge_e2e::{Edge, Keys, assert_contains_all, binary, root, run};
use serde_json::Value;
use tokio::process::Command;

use crate::calls::{echo, get};

async fn run_printed_curl(edge: &Edge, authorization: &str) -> Value {
    let curl = edge.process.wait_for_line("curl ").await;
    run(Command::new("sh")
        .args(["-c", &curl])
        .env("MCP_EDGE_AUTHORIZATION", authorization))
    .await
    .json()
}

#[tokio::test]
async fn the_printed_curl_line_works() {
    let keys = Keys::default();
    let key = keys.add("ci", &[]).await;
    for flags in [
        &[][..],
        &["--listen", "127.0.0.2:0", "--workers", "1"],
        &["--api-keys", &keys.path],
    ] {
        let edge = Edge::start(flags).await;
        assert_eq!(
            run_printed_curl(&edge, &key).await["result"]["content"][0]["text"],
            "hello",
            "{flags:?}"
        );
    }
}

#[tokio::test]
async fn the_printed_curl_line_lists_an_upstreams_tools() {
    let upstream = Edge::start(&[]).await;
    let edge = Edge::start(&["--upstream", &upstream.url]).await;
    assert_eq!(
        run_printed_curl(&edge, "").await["result"]["tools"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
}

#[tokio::test]
async fn the_public_url_is_given_or_inferred_and_the_start_says_which() {
    let cases: [(&[&str], &str, &str); 6] = [
        (&[], "http://localhost:PORT/mcp", "the default"),
        (
            &["--allow-host", "a.example"],
            "https://a.example/mcp",
            "the one allowed host",
        ),
        (
            &["--allow-host", "a.example,b.example"],
            "http://localhost:PORT/mcp",
            "the default",
        ),
        (
            &["--allow-host", "*.example.com"],
            "http://localhost:PORT/mcp",
            "the default",
        ),
        (
            &["--public-url", "https://a.example"],
            "https://a.example/mcp",
            "as configured",
        ),
        (
            &["--public-url", "https://A.example:443/v1/"],
            "https://A.example:443/v1/",
            "as configured",
        ),
    ];
    for (flags, url, choice) in cases {
        let edge = Edge::start(flags).await;
        let url = url.replace("PORT", edge.address().rsplit(':').next().unwrap());
        assert_contains_all(
            &edge.process.wait_for_line("Public URL").await,
            &[&url, choice],
        );
        assert_eq!(
            get(&edge.at("/mcp/server-card")).await.json()["remotes"][0]["url"],
            url
        );
        assert_eq!(
            get(&edge.at("/.well-known/oauth-protected-resource"))
                .await
                .json()["resource"],
            url
        );
    }
}

#[tokio::test]
async fn the_public_url_allows_its_host() {
    let edge = Edge::start(&["--public-url", "https://a.example"]).await;
    assert_eq!(
        echo()
            .header("host", "a.example")
            .send(&edge.url)
            .await
            .status,
        200
    );
}

#[tokio::test]
async fn health_reports_the_commit_of_the_build() {
    let head = run(Command::new("git")
        .args(["rev-parse", "HEAD"])
        .current_dir(root()))
    .await;
    let of_checkout = if head.code == Some(0) {
        head.stdout.trim()
    } else {
        "unknown"
    };
    let commit = option_env!("MCP_EDGE_COMMIT")
        .filter(|commit| !commit.is_empty())
        .unwrap_or(of_checkout);
    let edge = Edge::start(&[]).await;
    assert_eq!(get(&edge.at("/health")).await.json()["commit"], commit);
    assert_contains_all(&run(binary().arg("--version")).await.success(), &[commit]);
}

#[tokio::test]
async fn an_address_in_use_names_its_flag() {
    let edge = Edge::start(&[]).await;
    for flag in ["--listen", "--admin-listen"] {
        assert_contains_all(
            &Edge::builder()
                .args(&[flag, edge.address()])
                .refusal()
                .await,
            &[edge.address(), flag],
        );
    }
}

#[tokio::test]
async fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert_contains_all(
            &run(binary().args(["completions", shell])).await.success(),
            &["allow-host", "revoke"],
        );
    }
}
