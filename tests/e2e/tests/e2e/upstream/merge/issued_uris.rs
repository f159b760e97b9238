//! Web links in results, and our URIs in arguments.

use super::{super::support::*, *};

const LINKS: [&str; 5] = [
    "https://example.com/report.pdf",
    "https://example.com/listed",
    "https://example.com/pages/1",
    "https://example.com/pages/1/export.pdf",
    "temp://returned",
];

async fn start_server() -> Mock {
    let schema =
        json!({"type": "object", "properties": {"uri": {"type": "string", "x-mcp-header": "Uri"}}});
    let templates = ["notes://{id}", "https://example.com/pages/{id}", "{+uri}"];
    let capabilities = json!({"tools": {}, "prompts": {}, "resources": {}});
    serving(json!({
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": capabilities},
        "tools/list": {"tools": [tools(&["open"])[0], {"name": "mirror", "inputSchema": schema}]},
        "tools/call": {"content": LINKS.map(|uri| json!({"type": "resource_link", "uri": uri, "name": "link"}))},
        "prompts/list": {"prompts": [{"name": "open"}]},
        "resources/list": {"resources": [{"uri": "file:///a.md"}, {"uri": LINKS[1]}]},
        "resources/templates/list": {"resourceTemplates": templates.map(|uri| json!({"uriTemplate": uri}))},
        "resources/read": {"contents": [{"uri": LINKS[0], "text": ""}]},
    }))
    .await
}

#[tokio::test]
async fn prefixes_a_web_link_only_if_its_server_lists_it() {
    let mock = start_server().await;
    let edge = merging(&[&remote("docs", &mock)]).start().await;
    let expected: Vec<_> = ["", "docs+", "docs+", "", "docs+"]
        .iter()
        .zip(LINKS)
        .map(|(prefix, uri)| format!("{prefix}{uri}"))
        .collect();
    for era in Era::BOTH {
        let response = era
            .call("docs_open", json!({}))
            .send(&edge.url)
            .await
            .json();
        let blocks = response["result"]["content"].as_array().unwrap();
        assert_eq!(
            blocks
                .iter()
                .map(|block| block["uri"].as_str().unwrap())
                .collect::<Vec<_>>(),
            expected
        );
    }
    let uri = format!("docs+{}", LINKS[0]);
    let response = Request::modern("resources/read", json!({"uri": uri}))
        .send(&edge.url)
        .await
        .json();
    assert_eq!(response["result"]["contents"][0]["uri"], uri);
}

#[tokio::test]
async fn unprefixes_exactly_the_issued_uris_at_any_depth() {
    let mock = start_server().await;
    let edge = merging(&[&remote("mongodb", &mock), &remote("other", &mock)])
        .start()
        .await;
    let build_arguments = |prefix: &str| {
        let unchanged = [
            "mongodb+srv://cluster.example.com/db",
            "mongodb+file:///unlisted.md",
            "other+file:///a.md",
            "see mongodb+file:///a.md",
            "MONGODB+file:///a.md",
        ];
        let nested = json!([{"uris": [1, format!("{prefix}notes://7")]}]);
        json!({"listed": format!("{prefix}file:///a.md"), "nested": nested, "unchanged": unchanged})
    };
    for era in Era::BOTH {
        for method in ["tools/call", "prompts/get"] {
            let params = json!({"name": "mongodb_open", "arguments": build_arguments("mongodb+")});
            era.request(method, params).send(&edge.url).await;
            assert_eq!(
                mock.last(method).message["params"]["arguments"],
                build_arguments("")
            );
        }
    }
    let arguments = r#"{"n":0.10,"uri":"mongodb\u002Bfile:\/\/\/a.md"}"#;
    let params = format!(r#"{{"name":"mongodb_open","arguments":{arguments}}}"#);
    Request::post(format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#
    ))
    .send(&edge.url)
    .await;
    mcp_edge_e2e::assert_contains_all(
        &mock.last("tools/call").body,
        &[r#"{"n":0.10,"uri":"file:///a.md"}"#],
    );
}

#[tokio::test]
async fn unprefixes_a_returned_uri_only_for_its_caller() {
    let mock = start_server().await;
    let keys = Keys::new().await;
    let edge = merging(&[&remote("docs", &mock)])
        .args(&keys.arguments())
        .start()
        .await;
    // Each call returns the link, so a caller's first call precedes it.
    for (key, expected) in [
        (&keys.alice, "docs+temp://returned"),
        (&keys.alice, "temp://returned"),
        (&keys.bob, "docs+temp://returned"),
    ] {
        Request::call("docs_open", json!({"uri": "docs+temp://returned"}))
            .header("authorization", key)
            .send(&edge.url)
            .await;
        assert_eq!(
            mock.last("tools/call").message["params"]["arguments"]["uri"],
            expected
        );
    }
}

#[tokio::test]
async fn unprefixes_the_header_that_mirrors_an_argument() {
    let mock = start_server().await;
    let edge = merging(&[&remote("docs", &mock)]).start().await;
    let uri = "docs+file:///a.md";
    Request::call("docs_mirror", json!({"uri": uri}))
        .header("mcp-param-uri", uri)
        .send(&edge.url)
        .await;
    assert_eq!(
        mock.last("tools/call").header("mcp-param-uri"),
        "file:///a.md"
    );
}

#[tokio::test]
async fn lists_no_resources_for_a_call_without_uris() {
    let mock = Mock::start(Era::Modern).await;
    let edge = merging(&[&remote("docs", &mock)]).start().await;
    Request::call("docs_echo", json!({"sum": "1+1", "path": "file:///a.md"}))
        .send(&edge.url)
        .await;
    assert_eq!(
        ["tools/call", "resources/list"].map(|method| mock.seen(method).len()),
        [1, 0]
    );
}
