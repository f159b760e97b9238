//! What each caller sees and may call.

use mcp_edge_service::{
    Call, McpService, PageRequest, Resource, ResourceEntry, ResourcePage, Tool, layers::Principal,
    testing::Client,
};
use serde_json::{Value, json};

use crate::support::server;

fn tool(name: &str) -> Tool {
    Tool::new(name, "", async || "done")
}

fn of_team(service: &McpService, team: &str) -> Client {
    Client::new(service).principal(Principal::new(team).with_claims([("team", team)]))
}

fn team(call: &Call) -> Option<&str> {
    call.principal()?.claim("team")?.as_str()
}

#[tokio::test]
async fn a_tool_requires_a_principal_or_all_of_its_scopes() {
    let scoped = tool("scoped").require_scope("read").require_scope("write");
    let service = server()
        .tool(tool("verified").require_principal())
        .tool(scoped)
        .build()
        .unwrap();
    let text = async |scopes: Option<&[&str]>, tool| {
        let mut client = Client::legacy(&service);
        if let Some(scopes) = scopes {
            client = client.principal(Principal::new("p").with_scopes(scopes.to_vec()));
        }
        client
            .call(tool, json!({}))
            .await
            .unwrap()
            .text()
            .to_owned()
    };
    assert!(text(None, "verified").await.contains("verified caller"));
    assert!(text(None, "scoped").await.contains("verified caller"));
    assert_eq!(text(Some(&[]), "verified").await, "done");
    assert!(
        text(Some(&["read"]), "scoped")
            .await
            .contains("grants: read write")
    );
    assert_eq!(text(Some(&["write", "read"]), "scoped").await, "done");
}

#[tokio::test]
async fn a_predicate_hides_a_tool_from_each_page_and_from_calls() {
    let for_ops = |name| tool(name).visible_to(|call| team(call) == Some("ops"));
    let mut server = server()
        .page_size(2)
        .tool(tool("a"))
        .tool(for_ops("b"))
        .tool(tool("c"))
        .tool(tool("d"));
    let live = server.live();
    let service = server.build().unwrap();

    assert_eq!(
        of_team(&service, "ops").tools().await.unwrap(),
        ["a", "b", "c", "d"]
    );
    assert_eq!(
        of_team(&service, "ops")
            .call("b", json!({}))
            .await
            .unwrap()
            .text(),
        "done"
    );
    let mut other = of_team(&service, "sales");
    assert_eq!(other.tools().await.unwrap(), ["a", "c", "d"]);
    assert!(
        other
            .call("b", json!({}))
            .await
            .unwrap_err()
            .to_string()
            .starts_with("Unknown tool")
    );

    assert_eq!(
        other.request("tools/list", json!({})).await.unwrap().result["cacheScope"],
        "private"
    );
    live.remove_tool("b");
    assert_eq!(
        other.request("tools/list", json!({})).await.unwrap().result["cacheScope"],
        "public"
    );
}

#[tokio::test]
async fn a_callback_lists_resources_after_the_fixed_ones() {
    let rows = async |PageRequest { cursor }, call: Call| {
        let row = cursor.map_or(1, |cursor| cursor.parse().unwrap());
        let entry = ResourceEntry::new(format!("rows://{}/{row}", team(&call).unwrap()), "row");
        ResourcePage {
            resources: vec![entry],
            next: (row < 2).then(|| (row + 1).to_string()),
        }
    };
    let fixed = |uri| Resource::new(uri, "fixed", async || "");
    let service = server()
        .page_size(1)
        .resource(fixed("a:1"))
        .resource(fixed("a:2"))
        .resource_list(rows)
        .build()
        .unwrap();

    let (mut client, mut cursor, mut pages) = (of_team(&service, "ops"), Value::Null, Vec::new());
    while pages.is_empty() || !cursor.is_null() {
        let mut page = client
            .request("resources/list", json!({"cursor": cursor}))
            .await
            .unwrap()
            .result;
        assert_eq!(
            (&page["cacheScope"], &page["ttlMs"]),
            (&json!("private"), &json!(0))
        );
        pages.push(
            page["resources"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["uri"].clone())
                .collect::<Value>(),
        );
        cursor = page["nextCursor"].take();
    }
    assert_eq!(
        pages,
        [
            json!(["a:1"]),
            json!(["a:2", "rows://ops/1"]),
            json!(["rows://ops/2"])
        ]
    );
    assert_eq!(
        client
            .request("resources/list", json!({"cursor": "made-up"}))
            .await
            .unwrap_err()
            .code(),
        -32602
    );
}
