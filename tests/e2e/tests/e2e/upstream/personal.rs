//! Each caller's own files, variables and headers.

use std::fs;

use mcp_edge_e2e::{Edge, Request, assert_contains_all};
use serde_json::json;
use tempfile::TempDir;

use super::{
    merge::{remote, words},
    support::{
        Era, Keys,
        mock::{Answer, Mock},
        official::packaged,
    },
};

#[tokio::test]
async fn two_keys_have_their_own_graphs_and_their_own_tokens() {
    let (keys, directory, mock) = (
        Keys::new().await,
        TempDir::new().unwrap(),
        Mock::start(Era::Legacy).await,
    );
    let root = directory.path().display();
    fs::write(directory.path().join("alice.token"), "of-alice\n").unwrap();
    let config = format!(
        "[servers.memory]\ncommand = {}\nenv.MEMORY_FILE_PATH = '{root}/{{caller}}.jsonl'\n{}\
         headers.Authorization = {{ file = '{root}/{{caller}}.token', prefix = 'Bearer ' }}",
        json!(words(&packaged("server-memory"))),
        remote("tracker", &mock)
    );
    let edge = Edge::builder()
        .config(&config)
        .args(&keys.arguments())
        .start()
        .await;
    let call = async |key, tool, arguments| {
        Request::call(tool, arguments)
            .header("authorization", key)
            .send(&edge.url)
            .await
            .tool_text()
    };

    for (key, name) in [(&keys.alice, "Ada"), (&keys.bob, "Grace")] {
        call(
            key,
            "memory_create_entities",
            json!({"entities": [{"name": name, "entityType": "x", "observations": []}]}),
        )
        .await;
    }
    let graph = call(&keys.alice, "memory_read_graph", json!({})).await;
    assert!(graph.contains("Ada") && !graph.contains("Grace"), "{graph}");
    assert_contains_all(
        &fs::read_to_string(directory.path().join("bob.jsonl")).unwrap(),
        &["Grace"],
    );

    call(&keys.alice, "tracker_echo", json!({})).await;
    let refusal = call(&keys.bob, "tracker_echo", json!({})).await;
    assert!(
        refusal.contains("needs a secret of yours") && !refusal.contains("Retry"),
        "{refusal}"
    );
    fs::write(directory.path().join("bob.token"), "of-bob").unwrap();
    call(&keys.bob, "tracker_echo", json!({})).await;
    let seen = mock.seen("tools/call");
    assert_eq!(
        seen.iter()
            .map(|it| it.header("authorization"))
            .collect::<Vec<_>>(),
        ["Bearer of-alice", "Bearer of-bob"]
    );
    assert_ne!(seen[0].session(), seen[1].session());
}

#[tokio::test]
async fn a_client_cannot_forge_our_header_and_one_with_no_identity_is_told() {
    let (keys, mock) = (Keys::new().await, Mock::start(Era::Modern).await);
    let config = |header| {
        format!(
            "api_key_header = 'X-API-Key'\n[policy]\nanonymous_tools = ['echo']\n[upstream.headers]\nX-User = '{header}'"
        )
    };
    let edge = mock
        .edge()
        .config(&config("{caller}"))
        .args(&keys.arguments())
        .start()
        .await;
    let forged = || {
        Request::call("echo", json!({}))
            .header("x-user", "bob")
            .header("x_user", "bob")
            .header("connection", "x-user")
    };

    assert_contains_all(
        &forged().send(&edge.url).await.tool_text(),
        &["must know who is calling"],
    );
    forged()
        .header("x-api-key", &keys.alice)
        .send(&edge.url)
        .await;
    let seen = mock.last("tools/call");
    assert_eq!(
        ["x-user", "x_user", "x-api-key", "authorization"].map(|name| seen.header(name)),
        ["alice", "", "", ""]
    );

    edge.reload(&config("{claim.email}")).await;
    assert_contains_all(
        &forged()
            .header("x-api-key", &keys.alice)
            .send(&edge.url)
            .await
            .tool_text(),
        &["the claim email"],
    );
    assert_eq!(mock.seen("tools/call").len(), 1);
}

#[tokio::test]
async fn such_a_server_needs_principals_and_cannot_be_shared() {
    let (keys, table) = (
        Keys::new().await,
        "[upstream]\ncommand = ['cat']\ncwd = '/srv/{caller}'",
    );
    assert_contains_all(
        &Edge::builder().config(table).refusal().await,
        &["nothing verifies a caller"],
    );
    let shared = Edge::builder()
        .config(&format!("{table}\nshared = true"))
        .args(&keys.arguments());
    assert_contains_all(&shared.refusal().await, &["cannot be shared"]);
}

#[tokio::test]
async fn a_placeholder_that_would_stay_text_stops_the_start() {
    for table in [
        "command = ['cat', '/srv/{caller}']",
        "command = ['cat']\nenv.A = { env = 'HOME', prefix = '{caller}' }",
    ] {
        assert_contains_all(
            &Edge::builder()
                .config(&format!("[upstream]\n{table}"))
                .refusal()
                .await,
            &["has no effect"],
        );
    }
}

#[tokio::test]
async fn a_personal_reply_is_private_and_one_stale_token_leaves_the_server_ready() {
    let (keys, mock) = (Keys::new().await, Mock::start(Era::Modern).await);
    mock.script(|seen| match seen.header("authorization") {
        "bob" => Answer::json(401, json!({})),
        _ if seen.is("tools/list") => {
            let result =
                json!({"resultType": "complete", "tools": [], "ttlMs": 9, "cacheScope": "public"});
            Answer::json(
                200,
                json!({"jsonrpc": "2.0", "id": seen.message["id"], "result": result}),
            )
        }
        _ => Answer::Usual,
    });
    let list = |key| Request::modern("tools/list", json!({})).header("authorization", key);
    let edge = mock
        .edge()
        .config("upstream.headers.Authorization = '{caller}'")
        .args(&keys.arguments())
        .start()
        .await;
    assert_eq!(
        list(&keys.alice).send(&edge.url).await.json()["result"]["cacheScope"],
        "private"
    );

    let edge = Edge::builder().config(&format!(
        "{}headers.Authorization = '{{caller}}'",
        remote("a", &mock)
    ));
    let edge = edge
        .args(&keys.arguments())
        .args(&["--admin-listen", "0"])
        .start()
        .await;
    list(&keys.bob).send(&edge.url).await;
    assert_eq!(
        Request::bare("GET")
            .send(&edge.admin("/ready").await)
            .await
            .status,
        200
    );
}
