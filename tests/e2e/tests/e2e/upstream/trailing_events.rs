//! Events that follow the response on a forwarded stream.

use std::convert::Infallible;

use axum::{body::Body, response::IntoResponse};
use futures_util::stream;
use mcp_edge_e2e::{Keys, Request};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::support::{
    Client, Era, initialize,
    mock::{Answer, Mock},
};

const RESPONSE: &str =
    "data: {\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"tools\":[],\"content\":[]}}\n\n";
const LIST_CHANGED: &str =
    "data: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/tools/list_changed\"}\n\n";

/// Answers the next request of `method` with a stream that has its response, and returns the sender of the rest.
fn script_open_stream(mock: &Mock, method: &'static str) -> UnboundedSender<&'static str> {
    let (sender, receiver) = unbounded_channel();
    sender.send(RESPONSE).unwrap();
    let receiver = Mutex::new(Some(receiver));
    mock.script(move |seen| {
        let Some(mut receiver) = receiver.lock().take_if(|_| seen.is(method)) else {
            return Answer::Usual;
        };
        let events = stream::poll_fn(move |cx| {
            receiver
                .poll_recv(cx)
                .map(|event| event.map(Ok::<_, Infallible>))
        });
        Answer::With(
            (
                [("content-type", "text/event-stream")],
                Body::from_stream(events),
            )
                .into_response(),
        )
    });
    sender
}

async fn open_and_read_response(request: Request, url: &str) -> reqwest::Response {
    let mut stream = request.open(url).await;
    let chunk = stream.chunk().await.unwrap().unwrap();
    let response: Value = serde_json::from_slice(chunk.strip_prefix(b"data:").unwrap()).unwrap();
    assert_eq!(response["id"], 1);
    stream
}

#[tokio::test]
async fn notification_after_response_arrives() {
    for era in Era::BOTH {
        for config in ["", "upstream.headers.X-Key = 'hunter2'"] {
            let mock = Mock::start(era).await;
            let edge = mock.edge().config(config).start().await;
            let mut request = era.call("echo", json!({}));
            if era == Era::Legacy {
                request = Client::open(&edge, None, initialize()).await.with(request);
            }
            let sender = script_open_stream(&mock, "tools/call");
            let stream = open_and_read_response(request, &edge.url).await;
            sender.send(LIST_CHANGED).unwrap();
            drop(sender);
            assert_eq!(stream.text().await.unwrap(), LIST_CHANGED);
        }
    }
}

#[tokio::test]
async fn timeout_revocation_and_policy_add_no_second_response() {
    let mock = Mock::start(Era::Modern).await;
    let list_tools = || Request::modern("tools/list", json!({}));

    let edge = mock
        .edge()
        .config("limits.call_timeout = '2s'")
        .start()
        .await;
    let _sender = script_open_stream(&mock, "tools/list");
    assert_eq!(
        open_and_read_response(list_tools(), &edge.url)
            .await
            .text()
            .await
            .unwrap(),
        ""
    );

    let edge = mock
        .edge()
        .config("[[policy.deny]]\ntools = ['rm']")
        .start()
        .await;
    let sender = script_open_stream(&mock, "tools/list");
    let stream = open_and_read_response(list_tools(), &edge.url).await;
    sender
        .send("data: not JSON\n\n")
        .and(sender.send(LIST_CHANGED))
        .unwrap();
    drop(sender);
    assert_eq!(stream.text().await.unwrap().trim(), LIST_CHANGED.trim());

    let keys = Keys::default();
    let key = keys.add("alice", &[]).await;
    keys.add("bob", &[]).await;
    let edge = mock.edge().args(&["--api-keys", &keys.path]).start().await;
    let _sender = script_open_stream(&mock, "tools/list");
    let stream =
        open_and_read_response(list_tools().header("authorization", &key), &edge.url).await;
    keys.command(&["revoke", "alice"]).await.success();
    assert_eq!(stream.text().await.unwrap(), "");
}

#[tokio::test]
async fn reload_does_not_renew_an_answered_subscription() {
    let mock = Mock::start(Era::Modern).await;
    let edge = mock.edge().config("").start().await;
    let _sender = script_open_stream(&mock, "subscriptions/listen");
    let listen = Request::modern(
        "subscriptions/listen",
        json!({"notifications": {"toolsListChanged": true}}),
    );
    let stream = open_and_read_response(listen, &edge.url).await;
    edge.reload("upstream.headers.X-Tenant = 'acme'").await;
    assert_eq!(stream.text().await.unwrap(), "");
    assert_eq!(mock.seen("subscriptions/listen").len(), 1);
}
