//! Changing results and lists.

use std::time::Duration;

use mcp_edge_service::{
    CacheHints, Call, Content, McpService, Outcome, ToolResult,
    middleware::{Next, from_fn},
    testing::Client,
};
use serde_json::{Value, json};
use tower::service_fn;

const RESULT: &str = r#"{
    "content": [
        {"type": "text", "text": "a secret", "_meta": {"vendor/id": "secret"}},
        {"type": "resource", "resource": {"uri": "a:secret", "text": "\ud800 secret"}},
        {"type": "chart", "y": 0.10}
    ],
    "structuredContent": {"secret": ["secret", 123456789012345678901234567890]},
    "vendorMember": 1e400,
    "_meta": {"vendor/trace": "t"}
}"#;

type Map = fn(Outcome) -> Outcome;

fn hide_secret(text: &str) -> String {
    text.replace("secret", "***")
}

/// The result that a modern client gets if the handler returns `json` and the middleware applies `map`.
async fn fetch_mapped(method: &str, json: &'static str, map: Map) -> Result<Value, String> {
    let handler = service_fn(async move |_: Call| {
        Ok::<_, mcp_edge_service::Error>(Outcome::parse(json).unwrap())
    });
    let layer = from_fn(async move |call: Call, next: Next| Ok(map(next.run(call).await?)));
    let service = McpService::new(handler).layer_calls(layer);
    let answer = Client::new(&service)
        .request(method, json!({"name": "a"}))
        .await;
    answer
        .map(|answer| answer.result)
        .map_err(|error| error.to_string())
}

#[test]
fn keeps_every_member_that_is_not_changed() {
    let maps: [Map; 2] = [
        |outcome| outcome.map_text(hide_secret),
        |outcome| outcome.map_tool_result(|result| result.map_text(hide_secret)),
    ];
    for map in maps {
        let json = map(Outcome::parse(RESULT).unwrap()).json().to_owned();
        let parts = [
            r#"{"type": "text", "text": "a ***", "_meta": {"vendor/id": "secret"}}"#,
            "{\"uri\": \"a:secret\", \"text\": \"\u{fffd} ***\"}",
            r#"{"type": "chart", "y": 0.10}"#,
            r#"{"secret": ["***", 123456789012345678901234567890]}"#,
            r#""vendorMember":1e400"#,
        ];
        for part in parts {
            assert!(json.contains(part), "{part} is not in {json}");
        }
    }
}

#[test]
fn reads_a_result_as_types() {
    let json = r#"{"content":[{"type":"text","text":"a"},{"type":"chart"}],"structuredContent":[1],"isError":true}"#;
    let outcome = Outcome::parse(json).unwrap().map_tool_result(|mut result| {
        let blocks: Vec<_> = result
            .content()
            .iter()
            .map(|block| (block.kind(), block.to_text()))
            .collect();
        assert_eq!(
            blocks,
            [("text".into(), Some("a".into())), ("chart".into(), None)]
        );
        assert_eq!(result.parse_structured::<Vec<u8>>().unwrap(), Some(vec![1]));
        assert!(result.is_error());
        *result.content_mut() = vec![Content::text("b")];
        result
    });
    assert_eq!(
        outcome.json(),
        r#"{"content":[{"type":"text","text":"b"}],"structuredContent":[1],"isError":true}"#
    );
}

#[tokio::test]
async fn keeps_meta_unless_the_result_is_replaced() {
    let json = r#"{"content":[],"vendorMember":1,"_meta":{"vendor/trace":"t"}}"#;
    let result = fetch_mapped("tools/call", json, |outcome| {
        outcome.map_tool_result(|result| result.meta("ours", 2))
    });
    let result = result.await.unwrap();
    assert_eq!(
        (&result["_meta"], &result["vendorMember"]),
        (&json!({"vendor/trace": "t", "ours": 2}), &json!(1))
    );

    let result = fetch_mapped("tools/call", json, |outcome| {
        outcome.map_tool_result(|_| ToolResult::error("No."))
    });
    let expected = json!({"content": [{"type": "text", "text": "No."}], "isError": true, "resultType": "complete"});
    assert_eq!(result.await.unwrap(), expected);
}

#[test]
fn leaves_other_outcomes_unchanged() {
    for json in [
        r#"{"resultType":"input_required","content":[],"requestState":"secret"}"#,
        r#"{"task":{"a":"secret"}}"#,
    ] {
        let original = Outcome::parse(json).unwrap();
        let mapped = original
            .clone()
            .map_tool_result(|_| ToolResult::error("No."))
            .map_text(hide_secret);
        let mapped = mapped.map_tools(Vec::clear);
        assert_eq!(
            (mapped.json(), mapped.asks_for_input()),
            (original.json(), original.asks_for_input())
        );
    }
}

#[test]
fn a_list_stays_public_when_text_is_mapped() {
    let page = Outcome::parse(r#"{"tools":[{"name":"secret"}],"cacheScope":"public"}"#)
        .unwrap()
        .map_text(hide_secret);
    assert_eq!(
        (page.json(), page.cache_hints().is_public()),
        (r#"{"tools":[{"name":"secret"}]}"#, true)
    );
}

#[test]
fn maps_the_text_of_prompts_resources_links_and_tasks() {
    for json in [
        r#"{"messages":[{"role":"user","content":{"type":"text","text":"secret"}}]}"#,
        r#"{"contents":[{"uri":"a:b","text":"secret"}]}"#,
        r#"{"description":"secret","messages":[{"role":"user","content":[{"type":"text","text":"secret"}]}]}"#,
        r#"{"content":[{"type":"resource_link","uri":"a:b","name":"secret","title":"secret"},"secret"]}"#,
        r#"{"taskId":"1","result":{"content":"secret"}}"#,
    ] {
        let outcome = Outcome::parse(json)
            .unwrap()
            .cache(CacheHints::public(Duration::from_secs(1)));
        let outcome = outcome.map_text(hide_secret);
        assert_eq!(
            (outcome.json(), outcome.cache_hints().is_public()),
            (&*hide_secret(json), false)
        );
    }
}

#[tokio::test]
async fn sends_nothing_of_a_result_that_cannot_be_read() {
    let deep = format!(
        r#"{{"content":[],"structuredContent":{}"secret"{}}}"#,
        "[".repeat(200),
        "]".repeat(200)
    );
    let cases: [(&str, &'static str, Map); 3] = [
        ("tools/call", r#"{"content":"secret"}"#, |outcome| {
            outcome.map_tool_result(|result| result)
        }),
        ("tools/call", deep.leak(), |outcome| {
            outcome.map_text(hide_secret)
        }),
        ("tools/list", r#"{"tools":["secret"]}"#, |outcome| {
            outcome.map_tools(|_| {})
        }),
    ];
    for (method, json, map) in cases {
        let text = match fetch_mapped(method, json, map).await {
            Ok(result) if result["isError"] == true => result.to_string(),
            result => result.unwrap_err(),
        };
        assert!(text.contains("JSON") && !text.contains("secret"), "{text}");
    }
}

#[tokio::test]
async fn edits_a_list_and_makes_it_private() {
    let json = r#"{"tools":[{"name":"a","description":"A.","x":1,"y":2},{"name":"b","annotations":{"destructiveHint":true}}],
        "nextCursor":"2","ttlMs":5,"cacheScope":"public"}"#;
    let result = fetch_mapped("tools/list", json, |outcome| {
        outcome.map_tools(|tools| {
            tools.retain(|tool| {
                tool.get::<Value>("annotations")
                    .is_none_or(|hints| hints["destructiveHint"] != true)
            });
            let description = format!(
                "{} Read-only.",
                tools[0].get::<String>("description").unwrap()
            );
            tools[0].set("description", &description).unwrap();
            tools[0].remove("y");
        })
    });
    let tools = json!([{"name": "a", "description": "A. Read-only.", "x": 1}]);
    let expected = json!({"tools": tools, "nextCursor": "2", "ttlMs": 5, "cacheScope": "private", "resultType": "complete"});
    assert_eq!(result.await.unwrap(), expected);
}
