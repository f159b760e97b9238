//! The URI limit holds for what a client subscribes to, and for what a server defines and updates.

use mcp_edge_service::{Call, Resource, Tool, layers::envelope::MAX_URI_SIZE};
use serde_json::json;

use crate::support::{call, modern, server, serving};

fn build_uri(size: usize) -> String {
    format!("a:{}", "/".repeat(size - 2))
}

#[tokio::test]
async fn rejects_a_listen_stream_on_an_oversized_uri() {
    let listen = modern(
        "subscriptions/listen",
        json!({"notifications": {"resourceSubscriptions": [build_uri(400_000)]}}),
    );
    assert_eq!(listen.open(&server().build().unwrap()).await.status, 400);
}

#[tokio::test]
async fn drops_a_published_update_of_an_oversized_uri() {
    let mut server = server();
    let live = server.live();
    let listen = modern(
        "subscriptions/listen",
        json!({"notifications": {"resourceSubscriptions": ["a:"]}}),
    );
    let mut stream = listen.open(&server.build().unwrap()).await;
    stream.next().await.unwrap();
    live.resource_updated(&build_uri(MAX_URI_SIZE + 1));
    live.resource_updated(&build_uri(MAX_URI_SIZE));
    assert_eq!(
        stream.next().await.unwrap()["params"]["uri"]
            .as_str()
            .unwrap()
            .len(),
        MAX_URI_SIZE
    );
}

#[tokio::test]
async fn drops_a_relayed_update_of_an_oversized_uri() {
    let relay = async |call: Call| {
        for size in [MAX_URI_SIZE + 1, MAX_URI_SIZE] {
            call.notify(
                "notifications/resources/updated",
                &json!({"uri": build_uri(size)}),
            )
            .await;
        }
    };
    let answer = call("relay", json!({}))
        .send(&serving(Tool::new("relay", "", relay)))
        .await;
    let sizes = answer
        .notifications
        .iter()
        .map(|update| update["params"]["uri"].as_str().unwrap().len());
    assert_eq!(Vec::from_iter(sizes), [MAX_URI_SIZE]);
}

#[test]
fn rejects_the_definition_of_a_resource_that_no_client_could_read() {
    let error = server()
        .resource(Resource::new(
            build_uri(MAX_URI_SIZE + 1),
            "long",
            async || "",
        ))
        .build()
        .unwrap_err();
    assert!(
        error.to_string().contains("longer than 16384 bytes"),
        "{error}"
    );
}
