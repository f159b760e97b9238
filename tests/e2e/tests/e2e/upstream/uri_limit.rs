//! The URI limit holds in front of another server, in both directions.

use mcp_edge_e2e::{Request, assert_contains_all};
use serde_json::json;

use super::support::{Era, Events, mock::Mock, mock_stdio_server};

const MAX_URI_SIZE: usize = 16 << 10;

fn build_uri(size: usize) -> String {
    format!("a:{}", "/".repeat(size - 2))
}

fn build_listen_request(uri: &str) -> Request {
    Request::modern(
        "subscriptions/listen",
        json!({"notifications": {"resourceSubscriptions": [uri]}}),
    )
}

#[tokio::test]
async fn rejects_an_oversized_uri_before_it_is_forwarded_or_translated() {
    let uri = build_uri(400_000);
    for era in [Era::Modern, Era::Legacy] {
        let mock = Mock::start(era).await;
        let edge = mock.edge().start().await;
        let requests = [
            build_listen_request(&uri),
            Request::legacy("resources/subscribe", json!({"uri": uri})),
            Request::modern(
                "completion/complete",
                json!({"ref": {"type": "ref/resource", "uri": uri}}),
            ),
        ];
        for request in requests {
            let response = request.open(&edge.url).await;
            assert_eq!(response.status(), 400);
            assert_contains_all(
                &response.text().await.unwrap(),
                &["The URI is longer than 16384 bytes"],
            );
        }
    }
}

#[tokio::test]
async fn drops_an_update_of_an_oversized_uri_from_a_child() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let mut stream = Events::open(build_listen_request("a:"), &edge).await;
    assert_eq!(
        stream.next().await["method"],
        "notifications/subscriptions/acknowledged"
    );
    for size in [MAX_URI_SIZE + 1, MAX_URI_SIZE] {
        let update = json!({"method": "notifications/resources/updated", "params": {"uri": build_uri(size)}});
        mock_stdio_server::say(&edge, update).await;
    }
    assert_eq!(
        stream.next().await["params"]["uri"].as_str().unwrap().len(),
        MAX_URI_SIZE
    );
    edge.process
        .wait_for_line("dropped a resource update")
        .await;
}
