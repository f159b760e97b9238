//! A key's life: its expiry, its rotation, and the header that it comes in.

use mcp_edge_e2e::{Edge, Keys, Request, assert_contains_all, python, wait_until};
use serde_json::json;

async fn refusal(edge: &Edge, key: &str) -> String {
    let refused = async || {
        let reply = Request::modern("server/discover", json!({}))
            .header("authorization", key)
            .send(&edge.url)
            .await;
        (reply.status == 401).then_some(reply.text)
    };
    wait_until("the key is refused", refused).await
}

#[tokio::test]
async fn a_rotated_key_keeps_its_child_and_its_budget_and_the_old_secret_ends() {
    let keys = Keys::default();
    let old = keys
        .add("ci", &["--scope", "read", "--rate-limit", "3/h"])
        .await;
    let edge = Edge::builder()
        .args(&["--api-keys", &keys.path])
        .child(python("upstream/mock_stdio_server.py"))
        .start()
        .await;
    let state = async |key: &str| {
        Request::call("state", json!({}))
            .header("authorization", key)
            .send(&edge.url)
            .await
    };
    let pid = |text: String| text.parse::<serde_json::Value>().unwrap()["pids"].take();
    let first = pid(state(&old).await.tool_text());

    let new = keys
        .command(&["rotate", "ci", "--overlap", "1h"])
        .await
        .success()
        .trim()
        .to_owned();
    edge.process.wait_for_line("reloaded the API keys").await;
    assert_eq!(pid(state(&old).await.tool_text()), first);
    assert_contains_all(
        &keys.command(&["list"]).await.success(),
        &["3/h", "read", "an old secret works until"],
    );

    let newest = keys
        .command(&["rotate", "ci"])
        .await
        .success()
        .trim()
        .to_owned();
    for key in [&old, &new] {
        refusal(&edge, key).await;
    }
    assert_eq!(pid(state(&newest).await.tool_text()), first);
    assert_contains_all(&state(&newest).await.tool_text(), &["rate limit"]);
}

#[tokio::test]
async fn a_key_expires_and_so_does_an_overlap() {
    let keys = Keys::default();
    let (brief, old) = (
        keys.add("brief", &["--expires", "1s"]).await,
        keys.add("ci", &["--expires", "90d"]).await,
    );
    keys.command(&["rotate", "ci", "--overlap", "2s"])
        .await
        .success();
    let edge = Edge::start(&["--api-keys", &keys.path, "--rate-limit", "off"]).await;
    assert_contains_all(&refusal(&edge, &brief).await, &["key brief has expired"]);
    assert_contains_all(&refusal(&edge, &old).await, &["key ci has been replaced"]);
    assert_contains_all(
        &keys.command(&["rotate", "brief"]).await.failure(),
        &["new expiry"],
    );
    assert!(!keys.command(&["list"]).await.success().contains("never"));
}

#[tokio::test]
async fn a_key_may_come_in_another_header() {
    let keys = Keys::default();
    let key = keys.add("ci", &[]).await;
    let edge = Edge::builder()
        .config("api_key_header = 'X-API-Key'")
        .args(&["--api-keys", &keys.path])
        .start()
        .await;
    for (value, status) in [
        (&*key, 200),
        (key.trim_start_matches("ApiKey "), 200),
        ("other", 401),
    ] {
        assert_eq!(
            Request::call("whoami", json!({}))
                .header("x-api-key", value)
                .send(&edge.url)
                .await
                .status,
            status
        );
    }
}
