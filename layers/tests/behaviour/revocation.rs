//! What becomes of open requests when their credential is revoked or expires.

use std::{
    convert::Infallible,
    future::pending,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response, request::Builder};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use mcp_edge_layers::{
    Authenticate, CallerSource, Credential, Message, Principal, Revocation, Verification,
};
use serde_json::json;
use tokio::time::timeout;
use tower::{Layer, ServiceExt, service_fn};

use crate::fixtures::{post, stack};

const HOUR: Duration = Duration::from_secs(3600);

/// The status and the whole body, unless the reply goes on for an hour. The method `silent` has no reply at all.
async fn reply(principal: &Principal, head: Builder, method: &str) -> Option<(u16, String)> {
    let endless = service_fn(async |request: Request<Full<Bytes>>| {
        if request
            .extensions()
            .get::<Message>()
            .is_some_and(|message| message.method() == "silent")
        {
            pending::<()>().await;
        }
        let body = StreamBody::new(stream::pending::<Result<Frame<Bytes>, Infallible>>());
        Response::builder()
            .header("content-type", "text/event-stream")
            .body(body)
    });
    let principal = principal.clone();
    let verify = move |_: &Credential| Verification::Verified(principal.clone());
    let stack = stack().authenticate(Authenticate::new(CallerSource::everyone()).verifier(verify));
    let stack = stack.methods(mcp_edge_layers::MethodGuard::with_sessions());
    let body = if method.is_empty() {
        String::new()
    } else {
        json!({"jsonrpc": "2.0", "id": 7, "method": method}).to_string()
    };
    let request = head
        .header("authorization", "Bearer any")
        .body(Full::<Bytes>::from(body))
        .unwrap();
    let whole = async {
        let response = stack.layer(endless).oneshot(request).await.unwrap();
        (
            response.status().as_u16(),
            String::from_utf8(response.collect().await.unwrap().to_bytes().into()).unwrap(),
        )
    };
    timeout(HOUR, whole).await.ok()
}

fn get() -> Builder {
    post().method("GET").header("mcp-session-id", "1")
}

#[tokio::test(start_paused = true)]
async fn revocation_ends_every_open_request_with_the_cause() {
    for (head, method, status) in [
        (post(), "subscriptions/listen", 200),
        (post(), "work", 200),
        (post(), "silent", 401),
    ] {
        let revocation = Revocation::new();
        let principal = Principal::new("p").with_revocation(revocation.clone());
        let revoke = async {
            tokio::time::sleep(HOUR / 2).await;
            revocation.revoke();
        };
        let (ended, text) = tokio::join!(reply(&principal, head, method), revoke)
            .0
            .unwrap();
        assert!(
            ended == status && text.contains("revoked") && text.contains(r#""id":7"#),
            "{method}: {text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn expiry_ends_standing_streams_only() {
    let principal = Principal::new("p").with_expiry(SystemTime::now() + HOUR / 2);
    assert!(
        reply(&principal, post(), "subscriptions/listen")
            .await
            .unwrap()
            .1
            .contains("expired")
    );
    assert_eq!(
        reply(&principal, get(), "").await,
        Some((200, String::new()))
    );
    assert_eq!(
        [
            reply(&principal, post(), "work").await,
            reply(&principal, post(), "silent").await
        ],
        [None, None]
    );

    let lasting = Principal::new("p")
        .with_expiry(SystemTime::now() + 2 * HOUR)
        .with_revocation(Revocation::new());
    assert_eq!(reply(&lasting, get(), "").await, None);
}

#[tokio::test(start_paused = true)]
async fn with_no_envelope_a_listen_stream_expires_and_a_revoked_json_reply_stops() {
    let revocation = Revocation::new();
    let principal = Principal::new("p")
        .with_revocation(revocation.clone())
        .with_expiry(SystemTime::now());
    let verify = move |_: &Credential| Verification::Verified(principal.clone());
    let authenticate = Authenticate::new(CallerSource::everyone()).verifier(verify);
    for (method, media_type) in [
        ("subscriptions/listen", "text/event-stream"),
        ("tools/call", "application/json"),
    ] {
        let endless = service_fn(async |_: Request<Full<Bytes>>| {
            let body = StreamBody::new(stream::pending::<Result<Frame<Bytes>, Infallible>>());
            Response::builder()
                .header("content-type", media_type)
                .body(body)
        });
        let request = post()
            .header("authorization", "Bearer any")
            .header("mcp-method", method)
            .body(Full::default());
        let response = authenticate
            .layer(endless)
            .oneshot(request.unwrap())
            .await
            .unwrap();
        if method == "tools/call" {
            revocation.revoke();
        }
        assert!(timeout(HOUR, response.collect()).await.is_ok(), "{method}");
    }
}
