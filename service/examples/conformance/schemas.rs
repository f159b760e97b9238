//! Tools whose input schemas are what the suite looks at.

use mcp_edge_service::{Server, Tool};
use serde_json::{Value, json};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Locate {
    /// The region, which a gateway can route on.
    #[schemars(extend("x-mcp-header" = "Region"))]
    region: String,
}

pub(crate) fn add(server: Server) -> Server {
    let echo = async |contact: Value| contact.to_string();
    server
        .tool(Tool::with_schema(
            "json_schema_2020_12_tool",
            "Tool with JSON Schema 2020-12 features",
            contact(),
            echo,
        ))
        .tool(Tool::new(
            "test_custom_headers",
            "Takes an argument that a header mirrors.",
            async |Locate { region }| region,
        ))
}

fn contact() -> Value {
    let text = json!({"type": "string"});
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"street": text, "city": text}}},
        "properties": {
            "name": text,
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"type": "string", "enum": ["phone", "email"]},
            "phone": text,
            "email": text,
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": false,
    })
}
