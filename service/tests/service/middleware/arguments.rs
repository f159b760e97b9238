//! Reading, replacing and rejecting arguments.

use mcp_edge_service::{
    Call, Error, McpService, Tool,
    middleware::{Next, from_fn},
    testing::Client,
};
use serde_json::{Value, json};

use crate::support::{Text, call, echo, serving};

/// Its tool `show` returns the JSON text of its arguments.
fn build_service(schema: Value) -> McpService {
    serving(Tool::with_schema("show", "", schema, async |call: Call| {
        call.arguments().to_owned()
    }))
}

#[tokio::test]
async fn rejects_a_call_before_its_handler_runs() {
    let service = serving(echo()).layer_calls(from_fn(async |call: Call, next: Next| {
        if call.tool_name() == Some("echo") && call.parse_arguments::<Text>()?.text == "forbidden" {
            return Err(Error::failure("That text is forbidden."));
        }
        next.run(call).await
    }));
    for mut client in [Client::new(&service), Client::legacy(&service)] {
        assert_eq!(client.tools().await.unwrap(), ["echo"]);
        for (text, expected) in [
            ("forbidden", (true, "That text is forbidden.")),
            ("allowed", (false, "allowed")),
        ] {
            let answer = client.call("echo", json!({"text": text})).await.unwrap();
            assert_eq!((answer.is_error(), answer.text()), expected);
        }
    }
}

#[tokio::test]
async fn replaces_one_argument_and_keeps_the_others() {
    let service = build_service(json!({"type": "object"})).layer_calls(from_fn(
        async |call: Call, next: Next| {
            let limit = call.argument::<u32>("limit")?.unwrap_or(10).min(100);
            next.run(call.with_argument("limit", &limit)?).await
        },
    ));
    let mut client = Client::new(&service);
    let cases = [
        (
            json!({"id": u64::MAX, "limit": 500}),
            r#"{"id":18446744073709551615,"limit":100}"#,
        ),
        (json!({"limit": 5.0}), r#"{"limit":5}"#),
        (json!({}), r#"{"limit":10}"#),
    ];
    for (arguments, expected) in cases {
        assert_eq!(
            client.call("show", arguments).await.unwrap().text(),
            expected
        );
    }
    let answer = client.call("show", json!({"limit": "all"})).await.unwrap();
    assert!(
        answer.is_error() && answer.text().starts_with("Invalid arguments: limit: "),
        "{answer:?}"
    );
}

#[tokio::test]
async fn replaces_all_arguments_only_with_an_object() {
    for (arguments, expected) in [
        (json!({"a": 1}), r#"{"a":1}"#),
        (json!([1]), "must be a JSON object"),
    ] {
        let layer = from_fn(async move |call: Call, next: Next| {
            next.run(call.with_arguments(&arguments)?).await
        });
        let service = build_service(json!({"type": "object"})).layer_calls(layer);
        let answer = Client::new(&service)
            .call("show", json!({"b": 2}))
            .await
            .unwrap();
        assert!(answer.text().contains(expected), "{answer:?}");
    }
}

#[tokio::test]
async fn checks_a_parameter_header_against_the_arguments_of_the_client() {
    let schema = json!({"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
    let layer =
        from_fn(async |call: Call, next: Next| next.run(call.with_argument("region", "eu")?).await);
    let service = build_service(schema)
        .layer_calls(layer.clone())
        .layer_calls(layer);
    let send = async |header| {
        call("show", json!({"region": "us"}))
            .header("mcp-param-region", header)
            .send(&service)
            .await
    };
    assert_eq!(send("us").await.text(), r#"{"region":"eu"}"#);
    send("eu")
        .await
        .assert_error(400, -32020, "differs from the body");
}
