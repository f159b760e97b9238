//! Who gets in, and what principals share.

use mcp_edge_e2e::{Edge, Request, wait_until};
use serde_json::{Value, json};

use super::support::{Era, Keys, initialize, mock::Mock, mock_stdio_server, tool_json};

fn state_as(key: &str) -> Request {
    Request::call("state", json!({})).header("authorization", key)
}

async fn child_of(edge: &Edge, key: &str) -> Value {
    tool_json(&state_as(key).send(&edge.url).await)["pids"][0].clone()
}

#[tokio::test]
async fn a_server_without_authentication_is_exposed_only_on_request() {
    let (keys, mock) = (Keys::new().await, Mock::start(Era::Modern).await);
    let exposed = ["--allow-host", "mcp.example.com"];
    let with_secret = || mock.edge().config("[upstream.headers]\nX-Key = 'secret'");
    for edge in [mock_stdio_server::with(&[]), with_secret()] {
        let output = edge.args(&exposed).refusal().await;
        assert!(
            output.contains("--allow-anonymous") && output.contains("mcp.example.com"),
            "{output}"
        );
    }
    for (edge, status) in [
        (
            mock_stdio_server::with(&[]).args(&["--allow-anonymous"]),
            200,
        ),
        (with_secret().args(&["--allow-anonymous"]), 200),
        (mock_stdio_server::with(&[]).args(&keys.arguments()), 401),
        (mock.edge(), 200),
    ] {
        let edge = edge.args(&exposed).start().await;
        assert_eq!(
            Request::call("echo", json!({}))
                .send(&edge.url)
                .await
                .status,
            status
        );
    }
}

#[tokio::test]
async fn a_session_id_works_only_for_the_principal_who_opened_it() {
    let (keys, mock) = (Keys::new().await, Mock::start(Era::Legacy).await);
    let config = format!("[upstream]\nsession_key = '{}'", "k".repeat(32));
    let instance = || mock.edge().args(&keys.arguments()).config(&config).start();
    let (edge, second) = (instance().await, instance().await);
    let opened = initialize()
        .header("authorization", &keys.alice)
        .send(&edge.url)
        .await;
    let session = opened.header("mcp-session-id");
    let send = async |request: Request, key: &str, session: &str, edge: &Edge| {
        request
            .header("authorization", key)
            .header("mcp-session-id", session)
            .send(&edge.url)
            .await
            .status
    };
    let call = || Era::Legacy.call("echo", json!({}));

    assert_eq!(send(call(), &keys.alice, session, &edge).await, 200);
    let upstreams_id = mock.last("tools/call").session().to_owned();
    for request in [call(), Request::bare("GET"), Request::bare("DELETE")] {
        assert_eq!(send(request.clone(), &keys.bob, session, &edge).await, 404);
        assert_eq!(send(request, &keys.bob, &upstreams_id, &edge).await, 404);
    }
    assert_eq!(send(call(), &keys.alice, session, &second).await, 200);
    assert_eq!(mock.seen("tools/call").len(), 2);
}

#[tokio::test]
async fn an_anonymous_session_goes_on_for_the_first_principal_alone() {
    let (keys, mock) = (Keys::new().await, Mock::start(Era::Legacy).await);
    let edge = mock
        .edge()
        .args(&keys.arguments())
        .config("policy.anonymous_tools = ['echo']")
        .start()
        .await;
    let session = initialize()
        .send(&edge.url)
        .await
        .header("mcp-session-id")
        .to_owned();
    let anonymous = Request::bare("GET")
        .header("mcp-session-id", &session)
        .open(&edge.url)
        .await;
    let (alice, bob) = (Some(&keys.alice), Some(&keys.bob));
    for (key, status) in [
        (None, 200),
        (alice, 200),
        (bob, 404),
        (None, 404),
        (alice, 200),
    ] {
        let call = Era::Legacy
            .call("echo", json!({}))
            .header("mcp-session-id", &session);
        let call = key
            .into_iter()
            .fold(call, |call, key| call.header("authorization", key));
        assert_eq!(call.send(&edge.url).await.status, status);
    }
    assert_eq!(
        (anonymous.status().as_u16(), anonymous.text().await.unwrap()),
        (200, String::new())
    );
}

#[tokio::test]
async fn a_stale_session_id_is_ignored_where_no_session_is_needed() {
    let (keys, mock) = (Keys::new().await, Mock::start(Era::Legacy).await);
    mock.restart(&Era::BOTH);
    let edge = mock.edge().args(&keys.arguments()).start().await;
    let stale = |request: Request| {
        request
            .header("authorization", &keys.alice)
            .header("mcp-session-id", "stale.id")
    };
    let reply = stale(initialize()).send(&edge.url).await;
    assert!(
        reply.status == 200 && !reply.header("mcp-session-id").is_empty(),
        "{reply:?}"
    );
    assert_eq!(mock.last("initialize").session(), "");
    assert_eq!(
        stale(Request::call("echo", json!({})))
            .send(&edge.url)
            .await
            .status,
        200
    );
}

#[tokio::test]
async fn each_principal_has_a_child_of_its_own_unless_they_share() {
    let keys = Keys::new().await;
    for shared in [false, true] {
        let edge = mock_stdio_server::with(&[])
            .args(&keys.arguments())
            .config(&format!("upstream.shared = {shared}"))
            .start()
            .await;
        let alices = child_of(&edge, &keys.alice).await;
        assert_eq!(child_of(&edge, &keys.bob).await == alices, shared);
        assert_eq!(child_of(&edge, &keys.alice).await, alices);
    }
}

#[tokio::test]
async fn children_are_capped_and_end_when_idle() {
    let keys = Keys::new().await;
    let config = "[upstream]\nmax_children = 1\nidle_timeout = '1s'";
    let edge = mock_stdio_server::with(&[])
        .args(&keys.arguments())
        .config(config)
        .start()
        .await;
    let held = Era::Modern
        .watched_call("hold", json!({}))
        .header("authorization", &keys.alice)
        .open(&edge.url)
        .await;
    let alices = child_of(&edge, &keys.alice).await;

    let refused = state_as(&keys.bob).send(&edge.url).await;
    assert_eq!((refused.status, refused.header("retry-after")), (503, "1"));

    drop(held);
    mock_stdio_server::ended(&alices).await;
    wait_until("room", async || {
        (state_as(&keys.bob).send(&edge.url).await.status == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_idle_child_makes_room_for_the_next_principal() {
    let keys = Keys::new().await;
    let edge = mock_stdio_server::with(&[])
        .args(&keys.arguments())
        .config("upstream.max_children = 1")
        .start()
        .await;
    let alices = child_of(&edge, &keys.alice).await;
    assert_ne!(child_of(&edge, &keys.bob).await, alices);
    mock_stdio_server::ended(&alices).await;
    edge.process.wait_for_line("to make room").await;
}
