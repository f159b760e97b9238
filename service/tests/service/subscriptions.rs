//! `subscriptions/listen`.

use std::collections::BTreeSet;

use mcp_edge_service::{CancellationToken, Live, McpService, Prompt, Resource, Server};
use serde_json::{Value, json};

use crate::support::{Rpc, Stream, echo, modern, server, with_timeout};

const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

fn live(mut server: Server) -> (Live, McpService) {
    (server.live(), server.build().unwrap())
}

fn listen(interests: &Value) -> Rpc {
    modern("subscriptions/listen", json!({"notifications": interests}))
}

async fn acknowledged(interests: Value, service: &McpService) -> Stream {
    let mut stream = listen(&interests).open(service).await;
    let first = stream.next().await.unwrap();
    assert_eq!(first["method"], "notifications/subscriptions/acknowledged");
    assert_eq!(
        first["params"],
        json!({"notifications": interests, "_meta": {SUBSCRIPTION_ID: 1}})
    );
    stream
}

#[tokio::test]
async fn each_stream_gets_only_what_it_asked_for() {
    let (live, service) = live(server());
    let mut one = acknowledged(
        json!({"toolsListChanged": true, "resourceSubscriptions": ["test://a"]}),
        &service,
    )
    .await;
    let mut two = acknowledged(
        json!({"promptsListChanged": true, "resourcesListChanged": true}),
        &service,
    )
    .await;
    live.resource_updated("test://b");
    live.add_prompt(Prompt::new("new", "", async || ""))
        .unwrap();
    live.add_tool(echo()).unwrap();
    live.add_resource(Resource::new("test://a", "a", async || ""))
        .unwrap();
    live.resource_updated("test://a");

    assert_eq!(
        one.next().await.unwrap()["method"],
        "notifications/tools/list_changed"
    );
    let updated = one.next().await.unwrap();
    assert_eq!(updated["method"], "notifications/resources/updated");
    assert_eq!(
        updated["params"],
        json!({"uri": "test://a", "_meta": {SUBSCRIPTION_ID: 1}})
    );
    assert_eq!(
        two.next().await.unwrap()["method"],
        "notifications/prompts/list_changed"
    );
    assert_eq!(
        two.next().await.unwrap()["method"],
        "notifications/resources/list_changed"
    );
}

#[tokio::test]
async fn a_server_that_never_changes_acknowledges_nothing() {
    let mut stream = listen(&json!({"toolsListChanged": true}))
        .open(&server().build().unwrap())
        .await;
    assert_eq!(
        stream.next().await.unwrap()["params"]["notifications"],
        json!({})
    );
}

#[tokio::test]
async fn a_malformed_or_oversized_filter_is_refused() {
    let many: Vec<_> = (0..1001).map(|n| format!("test://{n}")).collect();
    for interests in [
        json!(null),
        json!({"toolsListChanged": "yes"}),
        json!({"resourceSubscriptions": many}),
    ] {
        listen(&interests)
            .send(&live(server()).1)
            .await
            .assert_error(200, -32602, "params.notifications");
    }
}

#[tokio::test]
async fn open_streams_are_capped_and_a_closed_one_frees_its_place() {
    let (_, service) = live(server().max_subscriptions(1));
    let open = acknowledged(json!({}), &service).await;
    let refused = listen(&json!({})).send(&service).await;
    refused.assert_error(503, -32603, "Too many");
    assert_eq!(refused.headers["retry-after"], "1");
    drop(open);
    acknowledged(json!({}), &service).await;
}

#[tokio::test(start_paused = true)]
async fn a_listen_without_an_id_opens_nothing() {
    assert_eq!(
        with_timeout(listen(&json!({})).without_id().send(&live(server()).1))
            .await
            .status,
        202
    );
}

#[tokio::test]
async fn a_reader_that_fell_behind_hears_of_all_that_it_may_have_missed() {
    let (live, service) = live(server());
    let mut stream = acknowledged(
        json!({"toolsListChanged": true, "resourceSubscriptions": ["test://a"]}),
        &service,
    )
    .await;
    live.add_tool(echo()).unwrap();
    live.resource_updated("test://a");
    (0..10_000).for_each(|_| live.resource_updated("test://noise"));

    let heard = [stream.next().await.unwrap(), stream.next().await.unwrap()];
    let methods = BTreeSet::from_iter(
        heard
            .iter()
            .map(|message| message["method"].as_str().unwrap()),
    );
    assert_eq!(
        methods,
        [
            "notifications/resources/updated",
            "notifications/tools/list_changed"
        ]
        .into()
    );
}

#[tokio::test]
async fn the_drain_ends_a_stream_with_a_result() {
    let drain = CancellationToken::new();
    let stream = acknowledged(json!({}), &live(server()).1.drain_on(drain.clone())).await;
    drain.cancel();
    let answer = stream.finish().await;
    assert_eq!(answer.result()["resultType"], "complete");
    assert_eq!(answer.result()["_meta"][SUBSCRIPTION_ID], 1);
}
