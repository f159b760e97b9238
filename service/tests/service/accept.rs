//! The choice between JSON and an event stream.

use mcp_edge_service::{Call, McpService, Tool};
use serde_json::json;

use crate::support::{call, legacy, legacy_call, modern, serving};

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";

fn service() -> McpService {
    serving(Tool::new(
        "work",
        "Reports progress.",
        async |call: Call| {
            call.progress(1, None, None).await;
            "done"
        },
    ))
}

#[tokio::test]
async fn every_accept_that_admits_a_form_is_served_in_one_that_it_admits() {
    // The header, the form of a plain reply, and the form of one with progress.
    let cases = [
        (None, JSON, EVENTS),
        (Some("*/*"), JSON, EVENTS),
        (Some("application/json, text/event-stream"), JSON, EVENTS),
        (Some("application/json"), JSON, JSON),
        (Some("application/*"), JSON, JSON),
        (Some("*/*, text/event-stream;q=0"), JSON, JSON),
        (Some("text/event-stream"), EVENTS, EVENTS),
        (Some("TEXT/*; q=0.5"), EVENTS, EVENTS),
    ];
    let service = service();
    for (accept, plain, with_progress) in cases {
        for rpc in [call("work", json!({})), legacy_call("work", json!({}))] {
            let rpc = accept
                .iter()
                .fold(rpc.without_header("accept"), |rpc, accept| {
                    rpc.header("accept", accept)
                });
            for (rpc, form) in [(rpc.clone(), plain), (rpc.with_progress(), with_progress)] {
                let answer = rpc.send(&service).await;
                assert_eq!(answer.headers["content-type"], form, "{accept:?}");
                assert_eq!(answer.text(), "done");
            }
        }
    }
}

#[tokio::test]
async fn an_accept_that_admits_neither_form_is_406() {
    let answer = call("work", json!({}))
        .header("accept", "text/html")
        .send(&service())
        .await;
    answer.assert_error(406, -32600, "Send Accept");
    assert_eq!(answer.response["id"], 1);
}

#[tokio::test]
async fn a_refusal_is_json_even_for_a_client_that_takes_only_events() {
    let answer = modern("no/such", json!({}))
        .header("accept", EVENTS)
        .send(&service())
        .await;
    answer.assert_error(404, -32601, "not found");
    assert_eq!(answer.headers["content-type"], JSON);
}

#[tokio::test]
async fn listening_needs_a_client_that_takes_events() {
    let params = json!({"notifications": {}});
    let rpc = modern("subscriptions/listen", params.clone());
    rpc.header("accept", JSON)
        .send(&service())
        .await
        .assert_error(406, -32600, EVENTS);
    let rpc = legacy("2025-11-25", "subscriptions/listen", params);
    rpc.header("accept", JSON)
        .send(&service())
        .await
        .assert_error(200, -32601, "not found");
}
