//! A page reached by a redirect is never presented as the operation's own result.

use mcp_edge_e2e::{assert_contains_all, wait_until};

use super::*;

const METHODS: [&str; 5] = ["get", "post", "put", "patch", "delete"];
const STATUSES: [u16; 5] = [301, 302, 303, 307, 308];

async fn start_api(responses: Value) -> (Api, Edge) {
    let operations = METHODS.map(|method| {
        (
            method,
            json!({"operationId": method, "responses": responses}),
        )
    });
    let api = Api::start(openapi(json!({"/a": Value::from_iter(operations)}))).await;
    let edge = api
        .edge("")
        .args(&["--audit", "--log-format", "json"])
        .start()
        .await;
    (api, edge)
}

fn script_redirect(api: &Api, status: u16, location: &'static str) {
    api.script(move |seen| match seen.line.ends_with("/a") {
        true => reply(status, &[("location", location)], ""),
        false => reply(
            200,
            &[("content-type", "application/json")],
            r#"{"page":1}"#,
        ),
    });
}

async fn call_tool(edge: &Edge, tool: &str) -> Value {
    Request::call(tool, json!({})).send(&edge.url).await.json()["result"].take()
}

#[tokio::test]
async fn undeclared_redirect_is_an_error_with_unknown_outcome() {
    let (api, edge) = start_api(json!({"200": {}, "default": {}})).await;
    for status in STATUSES {
        script_redirect(&api, status, "/login");
        for method in METHODS {
            let result = call_tool(&edge, method).await;
            assert_eq!(
                [&result["isError"], &result["structuredContent"]],
                [&json!(true), &Value::Null]
            );
            assert_contains_all(
                &result.to_string(),
                &[
                    &format!("The API answered {status}"),
                    "/login",
                    "outcome is unknown",
                ],
            );
        }
    }
    let outcomes = wait_until("the audit lines", async || {
        let output = edge.process.output();
        let lines = output
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let outcomes: Vec<_> = lines
            .filter_map(|line| line.get("outcome").cloned())
            .collect();
        (outcomes.len() == STATUSES.len() * METHODS.len()).then_some(outcomes)
    });
    assert_eq!(outcomes.await, vec![json!("tool_error"); 25]);
}

#[tokio::test]
async fn declared_redirect_succeeds_and_labels_the_page() {
    let (api, edge) = start_api(json!({"3XX": {}})).await;
    for (status, method) in [(303, "post"), (307, "put"), (301, "get")] {
        script_redirect(&api, status, "/b");
        let result = call_tool(&edge, method).await;
        assert!(
            result["isError"] != true && result["structuredContent"].is_null(),
            "{result}"
        );
        assert_contains_all(
            result["content"][0]["text"].as_str().unwrap(),
            &["the page at /b, not the operation's own result"],
        );
        assert_eq!(result["content"][1]["text"], r#"{"page":1}"#);
    }
    script_redirect(&api, 302, "/b");
    assert_eq!(
        call_tool(&edge, "post").await["content"][0]["text"],
        "HTTP 302 Found\nlocation: /b"
    );
}

#[tokio::test]
async fn trailing_slash_redirect_is_the_same_operation() {
    let (api, edge) = start_api(json!({})).await;
    for (status, method) in [(307, "post"), (301, "get")] {
        script_redirect(&api, status, "/a/");
        assert_eq!(
            call_tool(&edge, method).await["structuredContent"],
            json!({"page": 1})
        );
    }
}
