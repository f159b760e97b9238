//! Order, pages and cache hints.

use std::time::Duration;

use mcp_edge_service::{CacheHints, McpService, Prompt, Resource, Tool};
use serde_json::{Value, json};

use crate::support::{modern, server};

const LISTS: [(&str, &str); 4] = [
    ("tools/list", "tools"),
    ("prompts/list", "prompts"),
    ("resources/list", "resources"),
    ("resources/templates/list", "resourceTemplates"),
];

fn instance(names: [&str; 5]) -> McpService {
    let server = names
        .into_iter()
        .fold(server().page_size(2), |server, name| {
            server
                .tool(Tool::new(name, "", async || ""))
                .prompt(Prompt::new(name, "", async || ""))
                .resource(Resource::new(format!("test://{name}"), name, async || ""))
                .resource(Resource::template(
                    &format!("test://{name}/{{id}}"),
                    name,
                    async || "",
                ))
        });
    server.build().unwrap()
}

#[tokio::test]
async fn instances_that_take_turns_page_through_one_sorted_list() {
    let instances = [
        instance(["e", "d", "c", "b", "a"]),
        instance(["b", "e", "a", "c", "d"]),
    ];
    for (method, key) in LISTS {
        let (mut cursor, mut pages) = (Value::Null, Vec::new());
        for instance in instances.iter().cycle().take(3) {
            let answer = modern(method, json!({"cursor": cursor}))
                .send(instance)
                .await;
            let items = answer.result()[key].as_array().unwrap();
            pages.push(
                items
                    .iter()
                    .map(|item| item["name"].as_str().unwrap())
                    .collect::<String>(),
            );
            cursor = answer.result()["nextCursor"].clone();
        }
        assert_eq!(pages, ["ab", "cd", "e"], "{method}");
        assert_eq!(cursor, Value::Null);
    }
}

#[tokio::test]
async fn a_cursor_that_was_never_given_is_an_error() {
    let service = instance(["a", "b", "c", "d", "e"]);
    for cursor in [json!("made up"), json!(2)] {
        modern("tools/list", json!({"cursor": cursor}))
            .send(&service)
            .await
            .assert_error(200, -32602, "cursor");
    }
}

#[tokio::test]
async fn lists_and_discovery_have_cache_hints() {
    let mut live = server();
    live.live();
    let private = server().list_cache(CacheHints::private(Duration::from_secs(7)));
    for (server, scope, ttl) in [
        (server(), "public", 300_000),
        (live, "public", 0),
        (private, "private", 7000),
    ] {
        let service = server.build().unwrap();
        for method in LISTS
            .map(|(method, _)| method)
            .into_iter()
            .chain(["server/discover"])
        {
            let answer = modern(method, json!({})).send(&service).await;
            let hints =
                ["resultType", "cacheScope", "ttlMs"].map(|key| answer.result()[key].clone());
            assert_eq!(
                hints,
                [json!("complete"), json!(scope), json!(ttl)],
                "{method}"
            );
        }
    }
}

#[tokio::test]
async fn a_live_change_shows_in_the_next_list() {
    let mut server = server();
    let (live, service) = (server.live(), server.build().unwrap());
    let count = async || {
        modern("tools/list", json!({}))
            .send(&service)
            .await
            .result()["tools"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(count().await, 0);
    live.add_tool(Tool::new("new", "", async || "")).unwrap();
    assert_eq!(count().await, 1);
    assert!(live.remove_tool("new") && !live.remove_tool("new"));
    assert_eq!(count().await, 0);
}
