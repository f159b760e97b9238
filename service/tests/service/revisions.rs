//! A result holds only what its revision allows.

use mcp_edge_service::{
    Annotations, Call, Content, Json, McpService, Prompt, PromptMessage, Resource,
    ResourceContents, Role, Tool, ToolResult,
};
use serde_json::{Value, json};

use crate::support::{LEGACY_REVISIONS, Rpc, legacy, modern, server};

const NEVER: &str = "9999";

#[derive(serde::Serialize, schemars::JsonSchema)]
struct Count {
    count: u32,
}

fn blocks() -> Vec<Content> {
    let annotations = Annotations::default()
        .audience([Role::User])
        .priority(0.5)
        .last_modified("2026-01-01T00:00:00Z");
    vec![
        Content::text("text").annotations(annotations),
        Content::audio(b"wav", "audio/wav"),
        Content::link("test://linked", "linked"),
        Content::image(b"png", "image/png"),
        Content::resource(ResourceContents::blob("test://embedded", b"blob")),
    ]
}

fn service() -> McpService {
    let icon = || serde_json::from_value(json!({"src": "https://example.com/icon.png"})).unwrap();
    let count = Tool::new("a_count", "Counts.", async || Json(Count { count: 1 }));
    let open = json!({"type": "object", "properties": {"any": true, "none": false}});
    let prompt = Prompt::new("blocks", "", async || {
        blocks()
            .into_iter()
            .map(PromptMessage::user)
            .collect::<Vec<_>>()
    });
    server()
        .title("Test")
        .icon(icon())
        .tool(
            count
                .title("Count")
                .icon(icon())
                .meta("example.com/key", 1)
                .read_only(true),
        )
        .tool(Tool::new("b_list", "Lists.", async || Json(vec![1, 2])))
        .tool(Tool::with_schema(
            "c_open",
            "Takes anything.",
            open,
            async || (),
        ))
        .tool(Tool::new(
            "d_blocks",
            "Returns each kind of block.",
            async || blocks(),
        ))
        .tool(Tool::new(
            "e_work",
            "Reports progress.",
            async |call: Call| call.progress(1, None, Some("half")).await,
        ))
        .prompt(prompt.title("Blocks").icon(icon()))
        .resource(
            Resource::new("test://a", "a", async || "a")
                .title("A")
                .icon(icon()),
        )
        .resource(
            Resource::template("test://t/{x}", "t", async || "t")
                .title("T")
                .icon(icon()),
        )
        .build()
        .unwrap()
}

fn in_each_revision(method: &str, params: &Value) -> Vec<(&'static str, Rpc)> {
    let older =
        LEGACY_REVISIONS.map(|revision| (revision, legacy(revision, method, params.clone())));
    older
        .into_iter()
        .chain([("2026-07-28", modern(method, params.clone()))])
        .collect()
}

/// Asserts that each JSON pointer leads somewhere in exactly the revisions from its date on.
async fn assert_since(method: &str, params: Value, members: &[(&str, &str)]) {
    let service = service();
    for (revision, rpc) in in_each_revision(method, &params) {
        let answer = rpc.send(&service).await;
        for &(pointer, since) in members {
            assert_eq!(
                answer.result().pointer(pointer).is_some(),
                revision >= since,
                "{pointer} in {revision}"
            );
        }
    }
}

#[tokio::test]
async fn tool_definitions() {
    let members = [
        ("/tools/0/inputSchema", "2024-11-05"),
        ("/tools/0/annotations/readOnlyHint", "2025-03-26"),
        ("/tools/0/title", "2025-06-18"),
        ("/tools/0/_meta", "2025-06-18"),
        ("/tools/0/outputSchema", "2025-06-18"),
        ("/tools/0/icons", "2025-11-25"),
        ("/tools/1/outputSchema", "2025-06-18"),
        ("/resultType", "2026-07-28"),
        ("/ttlMs", "2026-07-28"),
        ("/cacheScope", "2026-07-28"),
    ];
    assert_since("tools/list", json!({}), &members).await;
}

#[tokio::test]
async fn a_boolean_property_schema_is_spelled_out_for_a_legacy_client() {
    for (revision, rpc) in in_each_revision("tools/list", &json!({})) {
        let expected = match revision {
            "2026-07-28" => json!({"any": true, "none": false}),
            _ => json!({"any": {}, "none": {"not": {}}}),
        };
        assert_eq!(
            rpc.send(&service()).await.result()["tools"][2]["inputSchema"]["properties"],
            expected
        );
    }
}

#[tokio::test]
async fn prompt_and_resource_definitions() {
    let lists = [
        ("prompts/list", "prompts"),
        ("resources/list", "resources"),
        ("resources/templates/list", "resourceTemplates"),
    ];
    for (method, key) in lists {
        let [name, title, icons] =
            ["name", "title", "icons"].map(|member| format!("/{key}/0/{member}"));
        assert_since(
            method,
            json!({}),
            &[
                (&name, "2024-11-05"),
                (&title, "2025-06-18"),
                (&icons, "2025-11-25"),
            ],
        )
        .await;
    }
}

#[tokio::test]
async fn structured_output() {
    let object = [
        ("/content/0/text", "2024-11-05"),
        ("/structuredContent/count", "2025-06-18"),
        ("/ttlMs", NEVER),
    ];
    assert_since("tools/call", json!({"name": "a_count"}), &object).await;
    let array = [
        ("/content/0/text", "2024-11-05"),
        ("/structuredContent", "2025-06-18"),
    ];
    assert_since("tools/call", json!({"name": "b_list"}), &array).await;
}

#[tokio::test]
async fn output_that_is_no_object_is_wrapped_with_its_schema_and_never_lost() {
    let tree = json!({"$defs": {"const": {"$ref": "#"}}, "items": {"$ref": "#/$defs/const"}, "default": {"$ref": "#"}});
    let bare = Tool::new("bare", "", async || {
        ToolResult::default().structured(&json!([41, 42]))
    })
    .output_schema(tree);
    let maybe = Tool::new("maybe", "", async || Json(Some(Count { count: 1 })));
    let told = Tool::new("told", "", async || {
        ToolResult::new(["Done."]).structured(&json!({"id": 7}))
    });
    let service = server().tool(bare).tool(maybe).tool(told).build().unwrap();
    let send = async |revision, name| {
        legacy(revision, "tools/call", json!({"name": name}))
            .send(&service)
            .await
    };
    let text = |text| json!({"type": "text", "text": text});

    let wrapped = json!({"content": [text("[41,42]")], "structuredContent": {"result": [41, 42]}});
    assert_eq!(*send("2025-11-25", "bare").await.result(), wrapped);
    assert_eq!(
        *send("2025-03-26", "bare").await.result(),
        json!({"content": [text("[41,42]")]})
    );
    assert_eq!(
        send("2025-06-18", "maybe").await.result()["structuredContent"],
        json!({"result": {"count": 1}})
    );
    assert_eq!(
        send("2024-11-05", "maybe").await.result()["content"],
        json!([text(r#"{"count":1}"#)])
    );
    assert_eq!(
        send("2024-11-05", "told").await.result()["content"],
        json!([text("Done."), text(r#"{"id":7}"#)])
    );

    let list = legacy("2025-11-25", "tools/list", json!({}))
        .send(&service)
        .await;
    let moved = json!({
        "$defs": {"const": {"$ref": "#/properties/result"}},
        "items": {"$ref": "#/properties/result/$defs/const"},
        "default": {"$ref": "#"},
    });
    let schema = json!({"type": "object", "properties": {"result": moved}, "required": ["result"]});
    assert_eq!(list.result()["tools"][0]["outputSchema"], schema);
}

#[tokio::test]
async fn audio_reaches_the_oldest_client_as_a_resource() {
    let answer = legacy("2024-11-05", "tools/call", json!({"name": "d_blocks"}))
        .send(&service())
        .await;
    let contents = &answer.result()["content"][1]["resource"];
    assert_eq!(
        [&contents["blob"], &contents["mimeType"]],
        ["d2F2", "audio/wav"]
    );
}

#[tokio::test]
async fn content_blocks() {
    let in_result = [
        ("/content/0/annotations/priority", "2024-11-05"),
        ("/content/0/annotations/lastModified", "2025-06-18"),
        ("/content/1/data", "2025-03-26"),
        ("/content/2/uri", "2025-06-18"),
        ("/content/3/data", "2024-11-05"),
        ("/content/4/resource/blob", "2024-11-05"),
    ];
    assert_since("tools/call", json!({"name": "d_blocks"}), &in_result).await;
    let in_prompt = [
        ("/messages/1/content/data", "2025-03-26"),
        ("/messages/2/content/uri", "2025-06-18"),
    ];
    assert_since("prompts/get", json!({"name": "blocks"}), &in_prompt).await;
}

#[tokio::test]
async fn a_link_reaches_an_older_client_as_text() {
    let answer = legacy("2025-03-26", "tools/call", json!({"name": "d_blocks"}))
        .send(&service())
        .await;
    assert_eq!(
        answer.result()["content"][2],
        json!({"type": "text", "text": "[Resource linked: test://linked]"})
    );
}

#[tokio::test]
async fn the_handshake() {
    let members = [
        ("/capabilities/completions", "2025-03-26"),
        ("/serverInfo/title", "2025-06-18"),
        ("/serverInfo/icons", "2025-11-25"),
        ("/supportedVersions", NEVER),
        ("/_meta", NEVER),
    ];
    for revision in LEGACY_REVISIONS {
        let answer = legacy(revision, "initialize", json!({"protocolVersion": revision}))
            .send(&service())
            .await;
        for (pointer, since) in members {
            assert_eq!(
                answer.result().pointer(pointer).is_some(),
                revision >= since,
                "{pointer} in {revision}"
            );
        }
    }
}

#[tokio::test]
async fn the_message_of_a_progress_report() {
    for (revision, rpc) in in_each_revision("tools/call", &json!({"name": "e_work"})) {
        let answer = rpc.with_progress().send(&service()).await;
        assert_eq!(
            answer.notifications[0]["params"].get("message").is_some(),
            revision >= "2025-03-26",
            "{revision}"
        );
    }
}
