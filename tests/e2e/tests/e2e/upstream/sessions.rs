//! The sessions that we open with a legacy upstream for modern clients.

use futures_util::future::join_all;
use mcp_edge_e2e::{Edge, Request};
use serde_json::json;

use super::support::{
    Era, Events, assert_reset,
    mock::{Answer, Mock},
    tool_json,
};

async fn start(settings: &str) -> (Mock, Edge) {
    let mock = Mock::start(Era::Legacy).await;
    let edge = mock
        .edge()
        .config(&format!("[upstream]\n{settings}"))
        .start()
        .await;
    (mock, edge)
}

/// The session in which a call from this address, with this token if any, arrives.
async fn session_of(mock: &Mock, edge: &Edge, host: u8, token: Option<&str>) -> String {
    let call = Request::call("echo", json!({})).from_host(host);
    let call = token.into_iter().fold(call, |call, token| {
        call.header("authorization", &format!("Bearer {token}"))
    });
    assert_eq!(
        tool_json(&call.send(&edge.url).await)["method"],
        "tools/call"
    );
    mock.last("tools/call").session().to_owned()
}

#[tokio::test]
async fn there_is_one_for_each_credential_else_for_each_address() {
    let (mock, edge) = start("").await;
    let session = async |host, token| session_of(&mock, &edge, host, token).await;
    assert_eq!(session(1, None).await, session(1, None).await);
    assert_ne!(session(1, None).await, session(2, None).await);
    assert_eq!(session(1, Some("a")).await, session(2, Some("a")).await);
    assert_ne!(session(1, Some("a")).await, session(1, Some("b")).await);
    assert_ne!(session(1, Some("a")).await, session(1, None).await);
}

#[tokio::test]
async fn sharing_is_a_setting() {
    let (mock, edge) = start("shared = true").await;
    assert_eq!(
        session_of(&mock, &edge, 1, None).await,
        session_of(&mock, &edge, 2, None).await
    );
    assert_ne!(
        session_of(&mock, &edge, 1, Some("a")).await,
        session_of(&mock, &edge, 1, None).await
    );
}

#[tokio::test]
async fn any_header_but_a_per_request_one_makes_another_session() {
    for settings in ["", "shared = true"] {
        let (mock, edge) = start(settings).await;
        let session = async |headers: &[(&str, &str)]| {
            let call = headers
                .iter()
                .fold(Request::call("echo", json!({})), |call, (name, value)| {
                    call.header(name, value)
                });
            call.send(&edge.url).await;
            mock.last("tools/call").session().to_owned()
        };
        let first = session(&[("x-api-key", "a"), ("x-request-id", "1")]).await;
        assert_eq!(
            session(&[("cf-ray", "2"), ("traceparent", "3"), ("x-api-key", "a")]).await,
            first
        );
        assert_ne!(session(&[("x-api-key", "b")]).await, first);
        assert_ne!(session(&[]).await, first);

        let listen = Request::modern(
            "subscriptions/listen",
            json!({"notifications": {"resourceSubscriptions": ["a:1"]}}),
        );
        let _keyless = Events::open(listen.clone(), &edge).await;
        assert_eq!(
            [
                mock.last("GET").header("x-api-key"),
                mock.last("resources/subscribe").header("x-api-key")
            ],
            [""; 2]
        );
        let _keyed = Events::open(listen.header("x-api-key", "a"), &edge).await;
        assert_eq!(
            [
                mock.last("GET").session(),
                mock.last("GET").header("x-request-id")
            ],
            [&first, ""]
        );
    }
}

#[tokio::test]
async fn a_credential_that_the_upstream_never_sees_joins_no_addresses() {
    let (mock, edge) = start("headers.Authorization = 'Bearer ours'").await;
    assert_ne!(
        session_of(&mock, &edge, 1, Some("any")).await,
        session_of(&mock, &edge, 2, Some("any")).await
    );
}

#[tokio::test]
async fn at_the_cap_the_longest_unused_is_closed_but_never_a_busy_one() {
    let (mock, edge) = start("max_sessions = 2").await;
    let (first, second) = (
        session_of(&mock, &edge, 1, None).await,
        session_of(&mock, &edge, 2, None).await,
    );
    session_of(&mock, &edge, 3, None).await;
    mock.ends_session(&first).await;
    assert!(mock.has_session(&second));

    let hold = |host| {
        Events::open(
            Era::Modern.watched_call("hold", json!({})).from_host(host),
            &edge,
        )
    };
    let _busy = (hold(2).await, hold(3).await);
    assert_eq!(
        Request::call("echo", json!({}))
            .send(&edge.url)
            .await
            .status,
        503
    );
}

#[tokio::test]
async fn an_idle_one_is_closed() {
    let (mock, edge) = start("idle_timeout = '300ms'").await;
    let first = session_of(&mock, &edge, 1, None).await;
    mock.ends_session(&first).await;
    assert_reset(
        &Request::call("echo", json!({}))
            .from_host(1)
            .send(&edge.url)
            .await,
    );
    assert_ne!(session_of(&mock, &edge, 1, None).await, first);
}

#[tokio::test]
async fn they_are_closed_when_we_stop() {
    let (mock, mut edge) = start("").await;
    let session = session_of(&mock, &edge, 1, None).await;
    edge.process.terminate();
    assert!(edge.process.exit().await.success());
    mock.ends_session(&session).await;
}

#[tokio::test]
async fn a_lost_one_costs_one_handshake_for_all_who_wait() {
    let (mock, edge) = start("stateless = true").await;
    session_of(&mock, &edge, 1, None).await;
    mock.restart(&[Era::Legacy]);
    join_all((0..30).map(|_| session_of(&mock, &edge, 1, None))).await;
    assert_eq!(mock.seen("initialize").len(), 1);
}

#[tokio::test]
async fn a_400_means_a_lost_one_only_if_every_request_gets_it() {
    let refusal = || {
        Answer::json(
            400,
            r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"Bad."}}"#,
        )
    };
    let (mock, edge) = start("").await;
    let first = session_of(&mock, &edge, 1, None).await;

    mock.script(move |seen| {
        if seen.is("x/bad") {
            refusal()
        } else {
            Answer::Usual
        }
    });
    assert_eq!(
        Request::modern("x/bad", json!({}))
            .send(&edge.url)
            .await
            .json()["error"]["message"],
        "Bad."
    );
    assert_eq!(mock.seen("x/bad").len(), 1);
    assert_eq!(session_of(&mock, &edge, 1, None).await, first);

    let lost = first.clone();
    mock.script(move |seen| {
        if seen.session() == lost {
            refusal()
        } else {
            Answer::Usual
        }
    });
    assert_reset(
        &Request::call("echo", json!({}))
            .from_host(1)
            .send(&edge.url)
            .await,
    );
    assert_ne!(session_of(&mock, &edge, 1, None).await, first);
}
