//! A revoked key keeps nothing, and the next key of its name gets nothing of it.

use mcp_edge_e2e::{Edge, Keys, Request, assert_contains_all, wait_until};
use serde_json::json;

use super::support::{Era, Events, initialize, mock::Mock, mock_stdio_server, tool_json};

async fn renew(keys: &Keys, edge: &Edge) -> String {
    keys.command(&["revoke", "temp"]).await.success();
    let key = keys.add("temp", &["--reuse-name"]).await;
    let ping = Request::legacy("ping", json!({})).header("authorization", &key);
    let is_known = async || (!matches!(ping.send(&edge.url).await.status, 401 | 429)).then_some(());
    wait_until("the new key is known", is_known).await;
    key
}

#[tokio::test]
async fn its_streams_and_its_child_end_and_the_place_is_free() {
    let keys = Keys::default();
    let old = keys.add("temp", &[]).await;
    let edge = mock_stdio_server::with(&[])
        .args(&["--audit", "--api-keys", &keys.path])
        .config("upstream.max_children = 1")
        .start()
        .await;
    let child_of = async |key: &str| {
        tool_json(
            &Request::call("state", json!({}))
                .header("authorization", key)
                .send(&edge.url)
                .await,
        )["pids"][0]
            .clone()
    };
    let child = child_of(&old).await;
    let listen = Request::modern(
        "subscriptions/listen",
        json!({"notifications": {"toolsListChanged": true}}),
    );
    let mut streams = Vec::new();
    for request in [listen, Era::Modern.watched_call("hold", json!({}))] {
        streams.push(Events::open(request.header("authorization", &old), &edge).await);
    }

    let new = renew(&keys, &edge).await;
    for mut stream in streams {
        assert_contains_all(&stream.response().await.to_string(), &["revoked"]);
    }
    assert_contains_all(
        &edge.process.wait_for_line("name=\"hold\"").await,
        &["outcome=\"error\""],
    );
    mock_stdio_server::ended(&child).await;
    assert_ne!(child_of(&new).await, child);
}

#[tokio::test]
async fn its_sessions_are_not_inherited() {
    let (keys, mock) = (Keys::default(), Mock::start(Era::Legacy).await);
    let old = keys.add("temp", &[]).await;
    let edge = mock.edge().args(&["--api-keys", &keys.path]).start().await;
    let send = async |request: Request, key: &str| {
        request.header("authorization", key).send(&edge.url).await
    };
    let own = send(initialize(), &old)
        .await
        .header("mcp-session-id")
        .to_owned();
    let standing = Request::bare("GET")
        .header("mcp-session-id", &own)
        .header("authorization", &old)
        .open(&edge.url)
        .await;
    send(Request::call("echo", json!({})), &old).await;
    let ours = mock.last("tools/call").session().to_owned();

    let new = renew(&keys, &edge).await;
    assert_eq!(standing.text().await.unwrap(), "");
    mock.ends_session(&ours).await;
    assert_eq!(
        send(
            Era::Legacy
                .call("echo", json!({}))
                .header("mcp-session-id", &own),
            &new
        )
        .await
        .status,
        404
    );
}

#[tokio::test]
async fn a_call_that_its_child_was_running_says_why_it_ended() {
    let keys = Keys::default();
    let key = keys.add("temp", &[]).await;
    let edge = mock_stdio_server::with(&[])
        .args(&["--api-keys", &keys.path])
        .start()
        .await;
    let send = async |tool| {
        Request::call(tool, json!({}))
            .header("authorization", &key)
            .send(&edge.url)
            .await
    };
    let revoke = async {
        wait_until("eight calls", async || {
            tool_json(&send("state").await)["held"].get(7).map(drop)
        })
        .await;
        keys.command(&["revoke", "temp"]).await.success();
    };
    for reply in tokio::join!(
        futures_util::future::join_all(["hold"; 8].map(send)),
        revoke
    )
    .0
    {
        assert!(
            reply.status == 401 && reply.text.contains("revoked"),
            "{reply:?}"
        );
    }
}
