//! A server on the HTTP+SSE transport of 2024-11-05.

use mcp_edge_e2e::{Edge, Request, node};
use serde_json::json;

use super::support::{
    Era,
    mock::{Answer, Mock},
    official::{assert_answered, serve, use_in_both_eras},
};

#[tokio::test]
async fn it_is_detected_or_pinned_and_serves_both_eras() {
    let (_server, url) = serve(node("upstream/everything-http.ts").arg("sse")).await;
    for protocol in ["", "protocol = 'sse'"] {
        let edge = Edge::builder()
            .config(&format!("[upstream]\nurl = '{url}'\n{protocol}"))
            .start()
            .await;
        let calls = json!([
            {"name": "trigger-elicitation-request", "arguments": {}},
            {"name": "trigger-long-running-operation", "arguments": {"duration": 0.2, "steps": 2}},
        ]);
        for report in use_in_both_eras(&edge.url, calls, &[]).await {
            assert_answered(&report, 0, "Ada");
            assert_answered(&report, 1, "completed");
        }
    }
}

#[tokio::test]
async fn an_endpoint_at_another_origin_gets_nothing() {
    let (mock, other) = (
        Mock::start(Era::Legacy).await,
        Mock::start(Era::Legacy).await,
    );
    let event = format!("event: endpoint\ndata: {}\n\n", other.url);
    mock.script(move |_| Answer::raw(200, "text/event-stream", &event));
    let edge = Edge::builder()
        .config(&format!(
            "[upstream]\nurl = '{}'\nprotocol = 'sse'",
            mock.url
        ))
        .start()
        .await;
    assert!(
        Request::call("echo", json!({}))
            .send(&edge.url)
            .await
            .tool_text()
            .contains("another origin")
    );
    assert!(other.seen("POST").is_empty());
}
