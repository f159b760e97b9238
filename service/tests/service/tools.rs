//! Defining and calling tools.

use mcp_edge_service::{Call, Error, Json, Result, Tool, ToolResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::support::{Stream, api_key, call, echo, legacy_call, modern, server, serving};

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Order {
    #[schemars(range(max = 10))]
    count: u32,
    address: Option<Address>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Address {
    host: std::net::Ipv4Addr,
}

fn order() -> Tool {
    Tool::new("order", "Returns its arguments.", async |order: Order| {
        Json(order)
    })
}

fn raw(schema: Value) -> Tool {
    Tool::with_schema(
        "raw",
        "Returns its arguments.",
        schema,
        async |arguments: Value| arguments.to_string(),
    )
}

fn fault_of(tool: Tool) -> String {
    server().tool(tool).build().unwrap_err().to_string()
}

#[tokio::test]
async fn the_input_schema_comes_from_the_type() {
    let answer = modern("tools/list", json!({})).send(&serving(echo())).await;
    let properties = json!({"text": {"type": "string", "description": "Any text."}});
    assert_eq!(
        answer.result()["tools"][0]["inputSchema"],
        json!({"type": "object", "properties": properties, "required": ["text"]})
    );
}

#[tokio::test]
async fn structured_output_has_a_schema_and_is_repeated_as_text() {
    let service = serving(order());
    let list = modern("tools/list", json!({})).send(&service).await;
    let answer = call("order", json!({"count": 2})).send(&service).await;
    let structured = &answer.result()["structuredContent"];
    assert_eq!(*structured, json!({"count": 2, "address": null}));
    assert_eq!(
        serde_json::from_str::<Value>(answer.text()).unwrap(),
        *structured
    );
    assert_eq!(
        list.result()["tools"][0]["outputSchema"]["required"],
        json!(["count", "address"])
    );
}

#[tokio::test]
async fn wrong_arguments_are_a_result_that_names_the_field() {
    let service = serving(order());
    let cases = [
        (json!({}), "count"),
        (json!(null), "count"),
        (json!({"count": "two"}), "count"),
        (json!({"count": 11}), "count"),
        (json!({"count": 1, "colour": 1}), "colour"),
        (json!({"count": 1, "address": {"host": 7}}), "address/host"),
        // The schema admits this one, and the type does not.
        (
            json!({"count": 1, "address": {"host": "nowhere"}}),
            "address.host",
        ),
        (json!([1]), "object"),
    ];
    for (arguments, field) in cases {
        call("order", arguments.clone())
            .send(&service)
            .await
            .assert_failure(field);
        legacy_call("order", arguments)
            .send(&service)
            .await
            .assert_failure(field);
    }
}

#[tokio::test]
async fn a_raw_schema_is_listed_as_given_and_enforced() {
    let schema = json!({
        "type": "object",
        "$defs": {"pair": {"prefixItems": [{"type": "string"}, {"type": "integer"}]}},
        "properties": {"pair": {"$ref": "#/$defs/pair"}},
        "unevaluatedProperties": false,
    });
    let service = serving(raw(schema.clone()));
    assert_eq!(
        modern("tools/list", json!({}))
            .send(&service)
            .await
            .result()["tools"][0]["inputSchema"],
        schema
    );
    assert_eq!(
        call("raw", json!({"pair": ["a", 1]}))
            .send(&service)
            .await
            .text(),
        r#"{"pair":["a",1]}"#
    );
    call("raw", json!({"pair": ["a", "b"]}))
        .send(&service)
        .await
        .assert_failure("pair/1");
    call("raw", json!({"other": 1}))
        .send(&service)
        .await
        .assert_failure("other");
}

#[tokio::test]
async fn dense_arguments_are_checked_to_their_end() {
    let service = serving(raw(
        json!({"type": "object", "properties": {"all": {"items": {"maximum": 1}}}}),
    ));
    for count in [1000, 1020, 5000] {
        let mut all = vec![1; count];
        assert_eq!(
            call("raw", json!({"all": all})).send(&service).await.text(),
            json!({"all": all}).to_string()
        );
        all.push(2);
        call("raw", json!({"all": all}))
            .send(&service)
            .await
            .assert_failure(&format!("all/{count}"));
    }
}

#[tokio::test]
async fn a_repeated_key_cannot_carry_a_value_past_the_schema() {
    let service = serving(raw(
        json!({"type": "object", "properties": {"n": {"maximum": 1}}}),
    ));
    for arguments in [
        r#"{"n":1,"n":9}"#,
        r#"{"n":9,"n":1}"#,
        r#"{"n":1,"\u006e":9}"#,
    ] {
        assert_ne!(
            text_for(&service, arguments).await,
            r#"{"n":9}"#,
            "{arguments}"
        );
    }
}

#[tokio::test]
async fn arguments_that_readers_disagree_on_reach_no_tool() {
    let service = serving(Tool::with_schema(
        "raw",
        "Ignores its arguments.",
        json!({"type": "object"}),
        async || "ran",
    ));
    assert_eq!(text_for(&service, r#"{"n":1e300}"#).await, "ran");
    for (arguments, cause) in [
        (r#"{"\ud800":9,"\ud801":1}"#, "surrogate"),
        (r#"{"n":[1e400]}"#, "range"),
    ] {
        assert!(
            text_for(&service, arguments)
                .await
                .as_str()
                .unwrap()
                .contains(cause),
            "{arguments}"
        );
    }
}

/// What the tool `raw` answers to arguments that no `Value` can stand for.
async fn text_for(service: &mcp_edge_service::McpService, arguments: &str) -> Value {
    let body = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"raw","arguments":{arguments}}}}}"#
    );
    let response = service
        .clone()
        .oneshot(legacy_call("raw", json!({})).request().map(|_| body))
        .await
        .unwrap();
    Stream::new(response).finish().await.result()["content"][0]["text"].clone()
}

#[test]
fn a_remote_ref_is_refused_and_never_fetched() {
    let host = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    host.set_nonblocking(true).unwrap();
    let url = format!("http://{}/schema.json", host.local_addr().unwrap());
    let fault = fault_of(raw(
        json!({"type": "object", "properties": {"x": {"$ref": url}}}),
    ));
    assert!(fault.contains("\"raw\"") && fault.contains(&url), "{fault}");
    assert_eq!(
        host.accept().unwrap_err().kind(),
        std::io::ErrorKind::WouldBlock
    );
}

#[test]
fn a_tool_that_cannot_be_served_stops_the_build() {
    assert!(fault_of(Tool::new("bare", "", async |text: String| text)).contains("struct"));
    assert!(fault_of(Tool::new("", "", async || ())).contains("no name"));
    assert!(fault_of(raw(json!({"type": "object", "required": 1}))).contains("invalid"));
    assert!(
        server()
            .tool(echo())
            .tool(echo())
            .build()
            .unwrap_err()
            .to_string()
            .contains("\"echo\"")
    );
}

#[tokio::test]
async fn an_unknown_tool_is_a_protocol_error() {
    call("other", json!({}))
        .send(&serving(echo()))
        .await
        .assert_error(200, -32602, "Unknown tool: other");
}

#[tokio::test]
async fn a_failure_is_a_result_unless_it_is_a_protocol_error() {
    let service = server()
        .tool(Tool::new("fails", "", async || -> Result<()> {
            Err("The disk is full.".into())
        }))
        .tool(Tool::new("refuses", "", async || -> Result<()> {
            Err(Error::new(7, "No.").into())
        }))
        .build()
        .unwrap();
    call("fails", json!({}))
        .send(&service)
        .await
        .assert_failure("The disk is full.");
    call("refuses", json!({}))
        .send(&service)
        .await
        .assert_error(200, 7, "No.");
}

#[tokio::test]
async fn a_results_own_meta_reaches_both_eras() {
    let service = serving(Tool::new("tagged", "", async || {
        ToolResult::new(["a"]).meta("example.com/tag", 1)
    }));
    assert_eq!(
        legacy_call("tagged", json!({}))
            .send(&service)
            .await
            .result()["_meta"],
        json!({"example.com/tag": 1})
    );
    let answer = call("tagged", json!({})).send(&service).await;
    assert_eq!(answer.result()["_meta"]["example.com/tag"], 1);
    assert_eq!(
        answer.result()["_meta"]["io.modelcontextprotocol/serverInfo"]["name"],
        "test"
    );
}

#[tokio::test]
async fn a_panic_costs_one_call_and_shows_nothing() {
    async fn panics(call: Call) {
        call.progress(1, None, None).await;
        tokio::task::yield_now().await;
        panic!("our insides");
    }
    let service = server()
        .tool(echo())
        .tool(Tool::new("panics", "", panics))
        .build()
        .unwrap();
    for rpc in [
        call("panics", json!({})),
        call("panics", json!({})).with_progress(),
    ] {
        let answer = rpc.send(&service).await;
        answer.assert_failure("The server failed");
        assert!(!answer.response.to_string().contains("insides"));
    }
    assert_eq!(
        call("echo", json!({"text": "alive"}))
            .send(&service)
            .await
            .text(),
        "alive"
    );
}

#[tokio::test]
async fn a_tool_can_read_or_require_a_credential() {
    let scheme = Tool::new("scheme", "", async |call: Call| {
        call.credential().map(|credential| credential.scheme())
    });
    let service = server()
        .tool(scheme)
        .tool(echo().needs_credential())
        .build()
        .unwrap();
    for (rpc, text) in [
        (call("scheme", json!({})), "ApiKey"),
        (legacy_call("echo", json!({"text": "in"})), "in"),
    ] {
        rpc.send(&service)
            .await
            .assert_failure("Send the header Authorization");
        let malformed = rpc
            .clone()
            .header("authorization", "ApiKey acme:secret")
            .send(&service)
            .await;
        malformed.assert_failure("not 64 hex digits");
        assert!(!malformed.response.to_string().contains("acme:secret"));
        assert_eq!(
            rpc.header("authorization", &api_key("acme"))
                .send(&service)
                .await
                .text(),
            text
        );
    }
}
