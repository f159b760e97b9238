//! Change notifications, for a client that listens in the modern way.

use mcp_edge_e2e::{Edge, Request, wait_until};
use serde_json::{Value, json};

use super::support::{
    Era, Events,
    mock::{Answer, Mock},
    mock_stdio_server,
};

const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

/// Opens a stream, and returns it with what was accepted.
async fn listen(edge: &Edge, interests: Value) -> (Events, Value) {
    let request = Request::modern("subscriptions/listen", json!({"notifications": interests}));
    let mut events = Events::open(request, edge).await;
    let accepted =
        expect(&mut events, "notifications/subscriptions/acknowledged").await["notifications"]
            .clone();
    (events, accepted)
}

async fn expect(events: &mut Events, method: &str) -> Value {
    let message = events.next().await;
    assert_eq!(
        (
            &message["method"],
            &message["params"]["_meta"][SUBSCRIPTION_ID]
        ),
        (&json!(method), &json!(1))
    );
    message["params"].clone()
}

fn updated(uri: &str) -> Value {
    json!({"method": "notifications/resources/updated", "params": {"uri": uri}})
}

/// `say` has the upstream send a message, and `count` counts those of a method that it got.
async fn follow_a_legacy_upstream(
    edge: &Edge,
    say: impl AsyncFn(Value),
    count: impl AsyncFn(&str) -> usize,
) {
    let wanted = json!({"toolsListChanged": true, "promptsListChanged": true, "resourceSubscriptions": ["a:1"]});
    let (mut all, accepted) = listen(edge, wanted).await;
    assert_eq!(
        accepted,
        json!({"toolsListChanged": true, "resourceSubscriptions": ["a:1"]}),
        "it has no prompts"
    );
    let (mut one, _) = listen(edge, json!({"resourceSubscriptions": ["a:1"]})).await;
    assert_eq!(count("resources/subscribe").await, 1);

    for message in [
        json!({"method": "notifications/tools/list_changed"}),
        updated("a:2"),
        updated("a:1"),
    ] {
        say(message).await;
    }
    expect(&mut all, "notifications/tools/list_changed").await;
    for events in [&mut all, &mut one] {
        assert_eq!(
            expect(events, "notifications/resources/updated").await["uri"],
            "a:1"
        );
    }

    drop(all);
    say(updated("a:1")).await;
    expect(&mut one, "notifications/resources/updated").await;
    assert_eq!(count("resources/unsubscribe").await, 0);
    drop(one);
    wait_until("the subscription ends", async || {
        (count("resources/unsubscribe").await == 1).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_legacy_childs_changes_reach_those_who_asked() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let count = async |method: &str| mock_stdio_server::seen(&edge, method).await.len();
    follow_a_legacy_upstream(
        &edge,
        async |message| mock_stdio_server::say(&edge, message).await,
        count,
    )
    .await;
}

#[tokio::test]
async fn a_legacy_sessions_changes_reach_those_who_asked() {
    let mock = Mock::start(Era::Legacy).await;
    let edge = mock.edge().start().await;
    follow_a_legacy_upstream(
        &edge,
        async |message| mock.say(message),
        async |method| mock.seen(method).len(),
    )
    .await;
}

#[tokio::test]
async fn a_stream_ends_with_its_session_and_the_next_one_works() {
    let mock = Mock::start(Era::Legacy).await;
    let edge = mock.edge().start().await;
    for _ in 0..2 {
        let (mut events, _) = listen(&edge, json!({"toolsListChanged": true})).await;
        mock.say(json!({"method": "notifications/tools/list_changed"}));
        expect(&mut events, "notifications/tools/list_changed").await;
        mock.restart(&[Era::Legacy]);
        assert_eq!(
            events.response().await["result"]["_meta"][SUBSCRIPTION_ID],
            1
        );
    }
}

#[tokio::test]
async fn a_modern_child_serves_each_stream_itself() {
    let edge = mock_stdio_server::of_era(Era::Modern).await;
    let (mut first, _) = listen(&edge, json!({"resourceSubscriptions": ["a:0"]})).await;
    let (mut second, _) = listen(&edge, json!({"resourceSubscriptions": ["a:1"]})).await;
    let held = mock_stdio_server::holding(&edge, 2).await;
    for (n, request) in held.iter().enumerate() {
        let mut message = updated(&format!("a:{n}"));
        message["params"]["_meta"][SUBSCRIPTION_ID] = request["id"].clone();
        mock_stdio_server::say(&edge, message).await;
    }
    assert_eq!(
        expect(&mut first, "notifications/resources/updated").await["uri"],
        "a:0"
    );
    assert_eq!(
        expect(&mut second, "notifications/resources/updated").await["uri"],
        "a:1"
    );
}

#[tokio::test]
async fn a_modern_child_can_end_a_stream() {
    let edge = mock_stdio_server::of_era(Era::Modern).await;
    let (mut events, _) = listen(&edge, json!({"toolsListChanged": true})).await;
    let id = mock_stdio_server::holding(&edge, 1).await[0]["id"].clone();
    mock_stdio_server::say(
        &edge,
        json!({"method": "notifications/cancelled", "params": {"requestId": id}}),
    )
    .await;
    assert_eq!(
        events.response().await["result"]["_meta"][SUBSCRIPTION_ID],
        1
    );
}

#[tokio::test]
async fn a_change_that_follows_a_translated_response_arrives() {
    let mock = Mock::start(Era::Legacy).await;
    mock.script(|seen| {
        if !seen.is("tools/call") {
            return Answer::Usual;
        }
        let response =
            json!({"jsonrpc": "2.0", "id": seen.message["id"], "result": {"content": []}});
        let change = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
        Answer::raw(
            200,
            "text/event-stream",
            format!("data: {response}\n\ndata: {change}\n\n"),
        )
    });
    let edge = mock.edge().start().await;
    let listen = Era::Modern.request(
        "subscriptions/listen",
        json!({"notifications": {"toolsListChanged": true}}),
    );
    let mut changes = Events::open(listen, &edge).await;
    assert_eq!(
        changes.next().await["method"],
        "notifications/subscriptions/acknowledged"
    );
    assert_eq!(
        Era::Modern
            .call("echo", json!({}))
            .send(&edge.url)
            .await
            .json()["result"]["content"],
        json!([])
    );
    assert_eq!(
        changes.next().await["method"],
        "notifications/tools/list_changed"
    );
}
