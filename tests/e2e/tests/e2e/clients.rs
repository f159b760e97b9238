//! Real clients of both eras use the built-in server, and the `notes` example over stdio.

use mcp_edge_e2e::{Edge, Request, assert_contains_all, example, node, python, run};
use rmcp::{
    model::{CallToolRequestParams, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt},
    transport::StreamableHttpClientTransport,
};
use serde_json::json;
use tokio::process::Command;

use crate::calls::whoami;

async fn tours(mut client: Command, mode: &str, version: &str) {
    let edge = Edge::start(&[]).await;
    let expected = json!({
        "version": version,
        "tools": ["countdown", "echo", "whoami"],
        "echo": "héllo",
        "countdown": "Counted 3 steps.",
        "progress": [1, 2, 3],
        "whoami": "Bearer token, not verified.",
    });
    assert_eq!(run(client.args([&edge.url, mode])).await.json(), expected);
}

#[tokio::test]
async fn typescript_2_in_legacy_mode() {
    tours(node("clients/v2.ts"), "legacy", "2025-11-25").await;
}

#[tokio::test]
async fn typescript_2_in_auto_mode() {
    tours(node("clients/v2.ts"), "auto", "2026-07-28").await;
}

#[tokio::test]
async fn typescript_2_pinned() {
    tours(node("clients/v2.ts"), "2026-07-28", "2026-07-28").await;
}

#[tokio::test]
async fn typescript_1() {
    tours(node("clients/v1.ts"), "legacy", "2025-11-25").await;
}

#[tokio::test]
async fn python_in_legacy_mode() {
    tours(python("client.py"), "legacy", "2025-11-25").await;
}

#[tokio::test]
async fn python_in_auto_mode() {
    tours(python("client.py"), "auto", "2026-07-28").await;
}

#[tokio::test]
async fn the_official_clients_use_a_server_over_stdio() {
    let (typescript, python) = (|| node("clients/notes.ts"), || python("notes.py"));
    let clients = [
        (typescript(), "legacy"),
        (typescript(), "auto"),
        (typescript(), "2026-07-28"),
        (python(), "legacy"),
        (python(), "auto"),
    ];
    for (mut client, mode) in clients {
        let expected = json!({
            "version": if mode == "legacy" { "2025-11-25" } else { "2026-07-28" },
            "tools": ["add", "clear", "delete"],
            "added": {"id": 1},
            "read": "héllo",
            "deleted": "Deleted.",
            "cleared": "Deleted 0.",
            "asked": ["Delete note 1?"],
        });
        assert_eq!(
            run(client
                .arg(example("notes").as_std().get_program())
                .arg(mode))
            .await
            .json(),
            expected
        );
    }
}

#[tokio::test]
async fn rmcp_in_both_eras() {
    let edge = Edge::start(&[]).await;
    let discover = ClientLifecycleMode::Discover {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
    };
    for lifecycle in [ClientLifecycleMode::Initialize, discover] {
        let transport = StreamableHttpClientTransport::from_uri(edge.url.as_str());
        let client = ().serve_with_lifecycle(transport, lifecycle).await.unwrap();
        assert_eq!(client.list_all_tools().await.unwrap().len(), 3);
        let call =
            CallToolRequestParams::new("echo").with_arguments(rmcp::object!({"text": "hello"}));
        assert_eq!(
            json!(client.call_tool(call).await.unwrap())["content"][0]["text"],
            "hello"
        );
        client.cancel().await.unwrap();
    }
}

#[tokio::test]
async fn whoami_needs_a_credential_and_never_shows_its_secret() {
    let edge = Edge::start(&[]).await;
    let anonymous = Request::call("whoami", json!({})).send(&edge.url).await;
    assert_eq!(anonymous.json()["result"]["isError"], true);
    assert_contains_all(&anonymous.tool_text(), &["Authorization"]);

    let reply = whoami(&format!("ApiKey acme:{}", "ab".repeat(32)))
        .send(&edge.url)
        .await;
    assert_eq!(
        reply.tool_text(),
        "ApiKey of the organisation acme, not verified."
    );
}

#[tokio::test]
async fn countdown_is_bounded() {
    let edge = Edge::start(&[]).await;
    for arguments in [
        json!({"steps": 1001}),
        json!({"steps": 1000, "delay_ms": 60_000}),
        json!({"steps": 9, "delay_ms": u64::MAX}),
    ] {
        assert_eq!(
            Request::call("countdown", arguments)
                .send(&edge.url)
                .await
                .json()["result"]["isError"],
            true
        );
    }
}
