//! `x-mcp-header` and `Mcp-Param-*`.

use mcp_edge_service::{McpService, ParamHeaders, Tool};
use serde_json::{Value, json};

use crate::support::{call, legacy_call, modern, server, serving};

fn tool(properties: Value) -> Tool {
    Tool::with_schema(
        "route",
        "",
        json!({"type": "object", "properties": properties}),
        async || "ran",
    )
}

fn properties() -> Value {
    json!({
        "region": {"type": "string", "x-mcp-header": "Region"},
        "dry": {"type": "boolean", "x-mcp-header": "Dry"},
        "at": {"type": "object", "properties": {"shard": {"type": "integer", "x-mcp-header": "Shard"}}},
    })
}

fn service() -> McpService {
    serving(tool(properties()))
}

#[test]
fn a_wrong_declaration_stops_the_build() {
    let named = |name| json!({"type": "string", "x-mcp-header": name});
    let cases = [
        (json!({"a": named("")}), "no header name"),
        (json!({"a": named("two words")}), "no header name"),
        (json!({"a": named("Same"), "b": named("sAME")}), "twice"),
        (
            json!({"a": {"type": "number", "x-mcp-header": "A"}}),
            "a string, an integer or a boolean",
        ),
        (
            json!({"a": {"type": "array", "items": named("A")}}),
            "`properties` alone",
        ),
        (json!({"a": {"anyOf": [named("A")]}}), "`properties` alone"),
    ];
    for (properties, cause) in cases {
        let fault = server()
            .tool(tool(properties))
            .build()
            .unwrap_err()
            .to_string();
        assert!(
            fault.contains("\"route\"") && fault.contains(cause),
            "{fault}"
        );
    }
}

#[tokio::test]
async fn a_header_that_agrees_with_the_body_passes() {
    let cases = [
        (json!({"region": "eu"}), "mcp-param-region", "eu"),
        (
            json!({"region": "é"}),
            "mcp-param-region",
            "=?base64?w6k=?=",
        ),
        (json!({"dry": true}), "mcp-param-dry", "true"),
        (json!({"at": {"shard": 42}}), "mcp-param-shard", "42"),
        (json!({}), "mcp-param-undeclared", "anything"),
    ];
    for (arguments, header, value) in cases {
        assert_eq!(
            call("route", arguments)
                .header(header, value)
                .send(&service())
                .await
                .text(),
            "ran"
        );
    }
}

#[tokio::test]
async fn any_disagreement_is_400() {
    let eu = call("route", json!({"region": "eu"}));
    let cases = [
        (eu.clone(), "is absent"),
        (eu.clone().header("mcp-param-region", "EU"), "differs"),
        (
            eu.header("mcp-param-region", "=?base64?!?="),
            "is malformed",
        ),
        (
            call("route", json!({})).header("mcp-param-region", "eu"),
            "differs",
        ),
        (
            call("route", json!({"at": {"shard": 1}})).header("mcp-param-shard", "2"),
            "at.shard",
        ),
    ];
    for (rpc, cause) in cases {
        rpc.send(&service()).await.assert_error(400, -32020, cause);
    }
}

#[tokio::test]
async fn a_legacy_call_needs_no_headers() {
    assert_eq!(
        legacy_call("route", json!({"region": "eu"}))
            .send(&service())
            .await
            .text(),
        "ran"
    );
}

#[tokio::test]
async fn an_optional_field_is_declared_with_one_type() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Place {
        #[schemars(extend("x-mcp-header" = "Region"))]
        region: Option<String>,
    }
    let service = serving(Tool::new("route", "", async |place: Place| {
        place.region.unwrap_or_default()
    }));
    let answer = modern("tools/list", json!({})).send(&service).await;
    assert_eq!(
        answer.result()["tools"][0]["inputSchema"]["properties"]["region"],
        properties()["region"]
    );
}

#[test]
fn a_bridge_can_make_the_headers_from_the_arguments() {
    let declared =
        ParamHeaders::of(&json!({"type": "object", "properties": properties()})).unwrap();
    let headers = declared.for_arguments(r#"{"region":"é","dry":null,"at":{"shard":7}}"#);
    assert_eq!(headers.len(), 2);
    assert_eq!(headers["mcp-param-region"], "=?base64?w6k=?=");
    assert_eq!(headers["mcp-param-shard"], "7");
}
