//! A result is `private` if a principal or a rule decided on its request.

use mcp_edge_e2e::{Edge, Request};
use serde_json::json;

use super::support::{
    Era, Keys,
    mock::{Answer, Mock},
};

const CACHEABLE_METHODS: [&str; 6] = [
    "resources/read",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "server/discover",
];

/// A server whose results are all public, as JSON or a stream, with `padding_size` bytes before `cacheScope`.
async fn start_public_server(is_stream: bool, padding_size: usize) -> Mock {
    let mock = Mock::start(Era::Modern).await;
    mock.script(move |seen| {
        if !CACHEABLE_METHODS.iter().any(|method| seen.is(method)) {
            return Answer::Usual;
        }
        let result = json!({
            "a-padding": {"cacheScope": "public", "text": "x".repeat(if seen.is("resources/read") { padding_size } else { 0 })},
            "cacheScope": "public", "ttlMs": 60_000, "resultType": "complete", "supportedVersions": ["2026-07-28"],
            "capabilities": {"tools": {}, "prompts": {}, "resources": {}},
            "contents": [], "tools": [], "prompts": [], "resources": [], "resourceTemplates": [],
        });
        let response = json!({"jsonrpc": "2.0", "id": seen.message["id"], "result": result});
        match is_stream {
            true => Answer::raw(200, "text/event-stream", format!("data: {response}\n\n")),
            false => Answer::json(200, response),
        }
    });
    mock
}

fn build_request(method: &str) -> Request {
    Request::modern(
        method,
        if method == "resources/read" {
            json!({"uri": "mcp-edge://about"})
        } else {
            json!({})
        },
    )
}

#[tokio::test]
async fn forwarded_result_is_private_for_a_principal() {
    let keys = Keys::new().await;
    for (is_stream, padding_size) in [(false, 0), (true, 0), (false, 2 << 20), (true, 2 << 20)] {
        let mock = start_public_server(is_stream, padding_size).await;
        let edge = mock.edge().args(&keys.arguments()).start().await;
        for method in CACHEABLE_METHODS {
            let reply = build_request(method)
                .header("authorization", &keys.alice)
                .send(&edge.url)
                .await
                .json();
            assert_eq!(
                reply["result"]["cacheScope"], "private",
                "{method} {is_stream} {padding_size}"
            );
            assert_eq!(reply["result"]["a-padding"]["cacheScope"], "public");
        }
    }
}

#[tokio::test]
async fn anonymous_read_is_private_only_if_a_rule_decided() {
    let mock = start_public_server(false, 0).await;
    for table in ["[upstream]", "[servers.a]\nprefix = ''"] {
        for (policy, expected) in [
            ("", "public"),
            ("[[policy.deny]]\nresources = ['file:///etc/*']", "private"),
        ] {
            let edge = Edge::builder()
                .config(&format!("{table}\nurl = '{}'\n{policy}", mock.url))
                .start()
                .await;
            let reply = build_request("resources/read").send(&edge.url).await.json();
            assert_eq!(reply["result"]["cacheScope"], expected, "{table} {policy}");
        }
    }
}

#[tokio::test]
async fn built_in_and_merged_results_are_private_for_a_principal() {
    let keys = Keys::new().await;
    let mock = start_public_server(false, 0).await;
    for config in [
        String::new(),
        format!("[servers.a]\nprefix = ''\nurl = '{}'", mock.url),
    ] {
        let edge = Edge::builder()
            .config(&config)
            .args(&keys.arguments())
            .start()
            .await;
        for method in CACHEABLE_METHODS {
            let reply = build_request(method)
                .header("authorization", &keys.alice)
                .send(&edge.url)
                .await
                .json();
            assert_eq!(
                reply["result"]["cacheScope"], "private",
                "{method} {config}"
            );
        }
    }
}
