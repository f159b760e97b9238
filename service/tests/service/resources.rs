//! Resources and templates.

use std::time::Duration;

use mcp_edge_service::{CacheHints, McpService, Resource};
use serde_json::json;

use crate::support::{Answer, Text, legacy, modern, server};

fn service() -> McpService {
    let logo = Resource::new("test://logo", "logo", async || vec![0, 255]);
    server()
        .resource(
            logo.mime_type("image/png")
                .cache(CacheHints::public(Duration::from_secs(60))),
        )
        .resource(Resource::new(
            "test://notes/index",
            "index",
            async || "exact",
        ))
        .resource(Resource::template(
            "test://notes/{text}",
            "note",
            async |Text { text }| (text != "gone").then_some(text),
        ))
        .resource(Resource::template(
            "test://{+text}",
            "any",
            async || "general",
        ))
        .build()
        .unwrap()
}

async fn read(uri: &str) -> Answer {
    modern("resources/read", json!({"uri": uri}))
        .send(&service())
        .await
}

#[tokio::test]
async fn bytes_are_sent_as_a_blob() {
    let expected = json!([{"uri": "test://logo", "mimeType": "image/png", "blob": "AP8="}]);
    assert_eq!(read("test://logo").await.result()["contents"], expected);
}

#[tokio::test]
async fn the_most_specific_resource_serves_with_its_variables_decoded() {
    for (uri, text) in [
        ("test://notes/index", "exact"),
        ("test://notes/a%20b", "a b"),
        ("test://notes/a/b", "general"),
    ] {
        assert_eq!(
            read(uri).await.result()["contents"],
            json!([{"uri": uri, "text": text}])
        );
    }
}

#[tokio::test]
async fn a_read_is_private_and_stale_unless_it_says_otherwise() {
    for (uri, scope, ttl) in [
        ("test://notes/index", "private", 0),
        ("test://logo", "public", 60_000),
    ] {
        let answer = read(uri).await;
        assert_eq!(
            (&answer.result()["cacheScope"], &answer.result()["ttlMs"]),
            (&json!(scope), &json!(ttl))
        );
    }
}

#[tokio::test]
async fn an_unknown_resource_has_the_code_of_the_clients_era() {
    for uri in ["other://x", "test://notes/gone", "test://notes/%ff"] {
        let answer = read(uri).await;
        answer.assert_error(200, -32602, "not found");
        assert_eq!(answer.response["error"]["data"]["uri"], uri);
        let rpc = legacy("2025-11-25", "resources/read", json!({"uri": uri}));
        rpc.send(&service())
            .await
            .assert_error(200, -32002, "not found");
    }
}

#[test]
fn a_uri_that_cannot_be_served_stops_the_build() {
    let cases = [
        (
            Resource::new("test://{id}", "", async || ""),
            "Resource::template",
        ),
        (Resource::new("readme", "", async || ""), "no scheme"),
        (
            Resource::template("test://{id", "", async || ""),
            "never closed",
        ),
    ];
    for (resource, cause) in cases {
        assert!(
            server()
                .resource(resource)
                .build()
                .unwrap_err()
                .to_string()
                .contains(cause),
            "{cause}"
        );
    }
}
