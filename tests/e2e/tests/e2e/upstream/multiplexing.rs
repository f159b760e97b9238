//! Many callers on one child or one session of ours.

use std::collections::HashSet;

use futures_util::future::join_all;
use mcp_edge_e2e::{Edge, wait_until};
use serde_json::{Value, json};

use super::support::{Era, Events, mock::Mock, mock_stdio_server, notification, tool_json};

async fn cancel(edge: &Edge, host: u8) {
    let cancellation = notification("notifications/cancelled", json!({"requestId": 1}));
    assert_eq!(
        cancellation.from_host(host).send(&edge.url).await.status,
        202
    );
}

/// Waits for the child to be told of a cancellation, and returns the id of each.
async fn cancelled_ids(edge: &Edge) -> Vec<Value> {
    let seen = async || {
        Some(mock_stdio_server::seen(edge, "notifications/cancelled").await)
            .filter(|seen| !seen.is_empty())
    };
    wait_until("a cancellation", seen)
        .await
        .iter()
        .map(|seen| seen["params"]["requestId"].clone())
        .collect()
}

#[tokio::test]
async fn two_hundred_calls_with_one_id_and_token_each_get_their_own_from_a_child() {
    for era in Era::BOTH {
        let edge = mock_stdio_server::shared(era).await;
        let call = async |n: usize| {
            Era::BOTH[n % 2]
                .watched_call("hold", json!({"n": n}))
                .send(&edge.url)
                .await
        };
        let (replies, _) = tokio::join!(join_all((0..200).map(call)), async {
            mock_stdio_server::holding(&edge, 200).await;
            mock_stdio_server::call(&edge, "release", json!({})).await
        });
        for (n, reply) in replies.iter().enumerate() {
            let [progress, response] = &reply.messages()[..] else {
                panic!("{reply:?}")
            };
            assert_eq!(
                progress["params"],
                json!({"progressToken": "p", "progress": n})
            );
            assert_eq!(
                (
                    &response["id"],
                    &tool_json(reply)["params"]["arguments"]["n"]
                ),
                (&json!(1), &json!(n))
            );
        }
    }
}

#[tokio::test]
async fn two_hundred_calls_with_one_id_get_fresh_ids_in_one_session() {
    let mock = Mock::start(Era::Legacy).await;
    let edge = mock.edge().start().await;
    let call = async |n: usize| {
        Era::Modern
            .watched_call("echo", json!({"n": n}))
            .send(&edge.url)
            .await
    };
    for (n, reply) in join_all((0..200).map(call)).await.iter().enumerate() {
        assert_eq!(
            (
                &reply.json()["id"],
                &tool_json(reply)["params"]["arguments"]["n"]
            ),
            (&json!(1), &json!(n))
        );
    }
    let seen = mock.seen("tools/call");
    for pointer in ["/id", "/params/_meta/progressToken"] {
        let distinct: HashSet<_> = seen
            .iter()
            .map(|seen| seen.message.pointer(pointer).unwrap().as_u64())
            .collect();
        assert_eq!(distinct.len(), 200);
    }
    assert_eq!(mock.seen("notifications/initialized").len(), 1);
}

#[tokio::test]
async fn a_closed_stream_cancels_its_call_and_the_late_reply_is_dropped() {
    for era in Era::BOTH {
        let edge = mock_stdio_server::shared(era).await;
        let leaving = Events::open(era.other().watched_call("hold", json!({"n": 1})), &edge).await;
        let mut staying =
            Events::open(era.other().watched_call("hold", json!({"n": 2})), &edge).await;
        drop(leaving);
        assert_eq!(
            cancelled_ids(&edge).await,
            [mock_stdio_server::holding(&edge, 2).await[0]["id"].clone()]
        );

        assert_eq!(
            mock_stdio_server::call(&edge, "release", json!({})).await,
            Value::Null
        );
        assert!(
            staying.response().await["result"]["content"][0]["text"]
                .as_str()
                .unwrap()
                .contains(r#""n": 2"#)
        );
        assert_eq!(
            mock_stdio_server::call(&edge, "echo", json!({"n": 3})).await["params"]["arguments"]["n"],
            3
        );
    }
}

#[tokio::test]
async fn a_legacy_client_cancels_its_own_call_and_no_other() {
    let edge = mock_stdio_server::with(&[])
        .config("upstream.shared = true")
        .start()
        .await;
    let hold = |host| {
        Events::open(
            Era::Legacy.watched_call("hold", json!({})).from_host(host),
            &edge,
        )
    };
    let (mut cancelled, others) = (hold(2).await, [hold(3).await, hold(4).await, hold(4).await]);
    // The first has no call, and the second has two with this id.
    for host in [5, 4, 2] {
        cancel(&edge, host).await;
    }
    assert_eq!(cancelled.response().await["result"]["isError"], true);
    assert_eq!(
        cancelled_ids(&edge).await,
        [mock_stdio_server::holding(&edge, 4).await[0]["id"].clone()]
    );

    mock_stdio_server::call(&edge, "release", json!({})).await;
    for mut other in others {
        assert_eq!(other.response().await["result"]["x-unknown"], json!([1]));
    }
}

#[tokio::test]
async fn a_cancellation_dressed_as_a_request_does_not_reach_the_child() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let reply = mcp_edge_e2e::Request::legacy("notifications/cancelled", json!({"requestId": 3}))
        .send(&edge.url)
        .await;
    assert_eq!(reply.json()["error"]["code"], -32601);
    assert!(
        mock_stdio_server::seen(&edge, "notifications/cancelled")
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn a_closed_stream_becomes_a_legacy_upstreams_cancellation() {
    let mock = Mock::start(Era::Legacy).await;
    let edge = mock.edge().start().await;
    let mut events = Events::open(Era::Modern.watched_call("hold", json!({})), &edge).await;
    assert_eq!(events.next().await["params"]["progressToken"], "p");
    drop(events);
    let (cancellation, call) = (
        mock.first("notifications/cancelled").await,
        mock.last("tools/call"),
    );
    assert_eq!(
        (
            &cancellation.message["params"]["requestId"],
            cancellation.session()
        ),
        (&call.message["id"], call.session())
    );
}

#[tokio::test]
async fn a_legacy_cancellation_closes_a_modern_upstreams_stream() {
    let mock = Mock::start(Era::Modern).await;
    let edge = mock.edge().start().await;
    let mut events = Events::open(Era::Legacy.watched_call("hold", json!({})), &edge).await;
    assert_eq!(events.next().await["params"]["progressToken"], "p");
    cancel(&edge, 1).await;
    mock.streams_close().await;
    assert!(mock.seen("notifications/cancelled").is_empty());
}
