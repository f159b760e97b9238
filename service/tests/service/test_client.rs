//! The test client gets what a client gets over HTTP.

use mcp_edge_service::{Call, LogLevel, Result, Sessions, Tool, layers::Revision, testing::Client};
use serde_json::json;

use crate::support::{LEGACY_REVISIONS, Text, legacy, serving};

async fn ask(call: Call) -> Result<String> {
    call.log(LogLevel::Debug, "debug").await;
    call.log(LogLevel::Info, call.message().revision().as_str())
        .await;
    Ok(call
        .elicit::<Text>("text", "Which text?")?
        .ok_or("declined")?
        .text)
}

#[tokio::test]
async fn a_legacy_client_has_no_session_on_a_stateless_service() {
    let service = serving(Tool::new("ask", "", ask));
    for revision in LEGACY_REVISIONS {
        let expected = legacy(revision, "tools/call", json!({"name": "ask"}))
            .send(&service)
            .await;
        expected.assert_failure("only in a session");
        let mut client = Client::of_revision(&service, Revision::named(revision).unwrap());
        let answer = client
            .accept(json!({"text": "hi"}))
            .call("ask", json!({}))
            .await
            .unwrap();
        assert_eq!(&answer.result, expected.result());
        assert_eq!(answer.logs, [json!({"level": "info", "data": revision})]);
    }
}

#[tokio::test]
async fn a_legacy_client_is_asked_in_a_session_and_over_stdio() {
    let service = serving(Tool::new("ask", "", ask));
    for mut client in [
        Client::legacy(&service).over_stdio(),
        Client::legacy(&service.sessions(Sessions::new())),
    ] {
        assert_eq!(
            client
                .accept(json!({"text": "hi"}))
                .call("ask", json!({}))
                .await
                .unwrap()
                .text(),
            "hi"
        );
    }
}
