//! Policy holds in both eras, over our own server and over an upstream.

use mcp_edge_e2e::{Edge, Keys, Reply, assert_contains_all};
use serde_json::json;

use crate::calls::ERAS;

const POLICY: &str = r#"
policy.anonymous_tools = ["echo"]
policy.deny = [{ tools = ["who*"], resources = ["mcp-edge://about"] }]
policy.require = [{ scope = "admin", tools = ["countdown"] }]
policy.allow = [{ scope = "admin", prompts = ["smoke_*"] }]
"#;

fn names(reply: &Reply, list: &str) -> Vec<String> {
    let items = reply.json()["result"][list]
        .as_array()
        .unwrap_or_else(|| panic!("{reply:?}"))
        .clone();
    let mut names: Vec<_> = items
        .iter()
        .map(|item| item["name"].as_str().unwrap().to_owned())
        .collect();
    names.sort();
    names
}

async fn holds(flags: &[&str]) {
    let keys = Keys::default();
    let (user, admin) = (
        keys.add("user", &[]).await,
        keys.add("admin", &["--scope", "admin"]).await,
    );
    let (user, admin) = (Some(user.as_str()), Some(admin.as_str()));
    let edge = Edge::builder()
        .config(POLICY)
        .args(&["--api-keys", &keys.path])
        .args(flags)
        .start()
        .await;

    for era in ERAS {
        let ask = async |key: Option<&str>, method, params| {
            let request = key.iter().fold(era(method, params), |request, key| {
                request.header("authorization", key)
            });
            request.send(&edge.url).await
        };
        let calls = [
            (None, "echo", json!({"text": "a"}), 200),
            (None, "countdown", json!({"steps": 0}), 401),
            (Some("Bearer wrong"), "echo", json!({"text": "a"}), 401),
            (user, "countdown", json!({"steps": 0}), 403),
            (admin, "countdown", json!({"steps": 0}), 200),
            (admin, "whoami", json!({}), 403),
            (admin, "WhoAmI", json!({}), 403),
        ];
        for (key, name, arguments, status) in calls {
            let reply = ask(
                key,
                "tools/call",
                json!({"name": name, "arguments": arguments}),
            )
            .await;
            assert_eq!(reply.status, status, "{name}: {reply:?}");
        }
        for (key, tools) in [
            (None, &["echo"][..]),
            (user, &["echo"]),
            (admin, &["countdown", "echo"]),
        ] {
            let list = ask(key, "tools/list", json!({})).await;
            assert_eq!(names(&list, "tools"), tools);
            assert_ne!(list.json()["result"]["cacheScope"], "public");
        }
        for (key, status, listed) in [(user, 403, 0), (admin, 200, 1)] {
            assert_eq!(
                ask(key, "prompts/get", json!({"name": "smoke_test"}))
                    .await
                    .status,
                status
            );
            assert_eq!(
                names(&ask(key, "prompts/list", json!({})).await, "prompts").len(),
                listed
            );
        }
        for uri in ["mcp-edge://about", "MCP-EDGE://%61bout#x"] {
            assert_eq!(
                ask(admin, "resources/read", json!({"uri": uri}))
                    .await
                    .status,
                403,
                "{uri}"
            );
        }
        assert!(names(&ask(admin, "resources/list", json!({})).await, "resources").is_empty());
    }
}

#[tokio::test]
async fn over_the_built_in_server() {
    holds(&[]).await;
}

#[tokio::test]
async fn over_an_http_upstream() {
    let upstream = Edge::start(&[]).await;
    holds(&["--upstream", &upstream.url]).await;
}

#[tokio::test]
async fn a_rule_that_cannot_work_stops_the_start() {
    for (rule, fix) in [
        ("[[policy.deny]]", "give it tools"),
        ("[[policy.require]]\ntools = ['a']", "no scope"),
    ] {
        assert_contains_all(&Edge::builder().config(rule).refusal().await, &[fix]);
    }
}
