//! The questions that the suite's legacy scenarios expect, which reach a client only in a session.

use mcp_edge_service::{Call, Result, Server, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::questions::sample;

#[derive(Deserialize, JsonSchema)]
struct Prompt {
    prompt: String,
}

#[derive(Deserialize, JsonSchema)]
struct Message {
    message: String,
}

pub(crate) fn add(server: Server) -> Server {
    server
        .tool(Tool::new("test_sampling", "Asks the model.", ask_model))
        .tool(Tool::new("test_elicitation", "Asks the user.", ask_user))
        .tool(Tool::new(
            "test_elicitation_sep1034_defaults",
            "Shows a form with defaults.",
            defaults,
        ))
        .tool(Tool::new(
            "test_elicitation_sep1330_enums",
            "Shows a form with each kind of choice.",
            choices,
        ))
}

fn fill_in(call: &Call, message: &str, fields: Value) -> Result<String> {
    let answer: Option<Value> = call.elicit_with_schema(
        "form",
        message,
        json!({"type": "object", "properties": fields}),
    )?;
    Ok(answer.map_or("The user declined.".into(), |content| {
        format!("The user accepted with {content}.")
    }))
}

async fn ask_model(Prompt { prompt }: Prompt, call: Call) -> Result<String> {
    Ok(format!(
        "The model said {}.",
        sample(&call, "answer", &prompt, 100)?["text"]
    ))
}

async fn ask_user(Message { message }: Message, call: Call) -> Result<String> {
    fill_in(
        &call,
        &message,
        json!({"username": {"type": "string"}, "email": {"type": "string"}}),
    )
}

async fn defaults(call: Call) -> Result<String> {
    let fields = json!({
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": true},
    });
    fill_in(&call, "Check these.", fields)
}

async fn choices(call: Call) -> Result<String> {
    let plain = json!({"type": "string", "enum": ["option1", "option2", "option3"]});
    let titled = [1, 2, 3].map(
        |number| json!({"const": format!("value{number}"), "title": format!("Choice {number}")}),
    );
    let fields = json!({
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    });
    fill_in(&call, "Choose.", fields)
}
