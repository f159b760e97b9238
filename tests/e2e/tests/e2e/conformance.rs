//! The official conformance suite, against the `conformance` example: directly, and behind `--upstream`.

use mcp_edge_e2e::{Edge, Process, example, node, root};

/// The suite does not score these, so its requirements would pass without them.
const UNSCORED: [&str; 3] = [
    "json-schema-2020-12",
    "http-header-validation",
    "http-custom-header-server-validation",
];

async fn fixtures() -> (Process, String) {
    let server = Process::spawn(example("conformance").arg("127.0.0.1:0"));
    let url = server.wait_for_line("http://").await;
    (server, url)
}

/// The suite fails for any failure that is not listed as expected, and for any listed one that passes.
async fn suite(url: &str, arguments: &[&str]) {
    let mut command = node("node_modules/@modelcontextprotocol/conformance/dist/index.js");
    let output = command
        .args(["server", "--url", url])
        .args(arguments)
        .output()
        .await
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{arguments:?}\n{report}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

async fn passes_both_revisions(url: &str) {
    suite(url, &["--requirements", "2026-07-28"]).await;
    for scenario in UNSCORED {
        suite(
            url,
            &["--spec-version", "2026-07-28", "--scenario", scenario],
        )
        .await;
    }
    let expected = root().join("tests/conformance/expected-failures-2025-11-25.yml");
    suite(
        url,
        &[
            "--requirements",
            "2025-11-25",
            "--expected-failures",
            expected.to_str().unwrap(),
        ],
    )
    .await;
}

#[tokio::test]
async fn the_example_passes() {
    let (_server, url) = fixtures().await;
    passes_both_revisions(&url).await;
}

#[tokio::test]
async fn with_sessions_the_example_has_no_expected_failure() {
    let server = Process::spawn(example("conformance").args(["127.0.0.1:0", "--sessions"]));
    let url = server.wait_for_line("http://").await;
    suite(&url, &["--requirements", "2025-11-25"]).await;
    suite(&url, &["--requirements", "2026-07-28"]).await;
}

#[tokio::test]
async fn the_example_passes_behind_the_binary() {
    let (_server, url) = fixtures().await;
    let edge = Edge::start(&["--upstream", &url, "--client-info", "optional"]).await;
    passes_both_revisions(&edge.url).await;
}

#[tokio::test]
async fn the_example_passes_as_a_child_of_the_binary() {
    let mut child = example("conformance");
    child.arg("stdio");
    let edge = Edge::builder()
        .args(&["--client-info", "optional"])
        .config("upstream.roots = true")
        .child(child)
        .start()
        .await;
    suite(&edge.url, &["--requirements", "2025-11-25"]).await;
    suite(&edge.url, &["--requirements", "2026-07-28"]).await;
}
