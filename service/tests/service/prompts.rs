//! Prompts and completion.

use mcp_edge_service::{Completion, McpService, Prompt, PromptMessage, Resource};
use serde_json::{Value, json};

use crate::support::{Rpc, modern, server};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Letter {
    /// Who gets it.
    to: String,
    closing: Option<String>,
}

fn service() -> McpService {
    let letter = Prompt::new(
        "letter",
        "Starts a letter.",
        async |Letter { to, closing }| {
            vec![
                PromptMessage::user(format!("Write to {to}.")),
                PromptMessage::assistant(closing.unwrap_or_default()),
            ]
        },
    );
    let closing =
        async |typed: Completion| vec![format!("{}, {}", typed.value, typed.arguments["to"])];
    let page = Resource::template("book://{page}", "page", async || "text");
    server()
        .prompt(letter.complete("closing", closing))
        .prompt(Prompt::new("broken", "", async || {
            Err::<String, _>("It is out of ink.")
        }))
        .resource(page.complete("page", async |_| {
            (0..150).map(|page| page.to_string()).collect()
        }))
        .build()
        .unwrap()
}

fn get(name: &str, arguments: Value) -> Rpc {
    modern("prompts/get", json!({"name": name, "arguments": arguments}))
}

fn complete(reference: Value, argument: &str) -> Rpc {
    modern(
        "completion/complete",
        json!({"ref": reference, "argument": {"name": argument, "value": "Yours"}}),
    )
}

#[tokio::test]
async fn the_arguments_are_listed_from_the_type() {
    let answer = modern("prompts/list", json!({})).send(&service()).await;
    let expected = json!([{"name": "to", "required": true, "description": "Who gets it."}, {"name": "closing", "required": false}]);
    assert_eq!(answer.result()["prompts"][1]["arguments"], expected);
}

#[tokio::test]
async fn a_prompt_is_filled_in_from_its_arguments() {
    let answer = get("letter", json!({"to": "Ada", "closing": "Bye"}))
        .send(&service())
        .await;
    let message = |role, text| json!({"role": role, "content": {"type": "text", "text": text}});
    assert_eq!(
        answer.result()["messages"],
        json!([
            message("user", "Write to Ada."),
            message("assistant", "Bye")
        ])
    );
}

#[tokio::test]
async fn a_prompt_fails_with_a_protocol_error() {
    get("letter", json!({}))
        .send(&service())
        .await
        .assert_error(200, -32602, "\"to\"");
    get("other", json!({}))
        .send(&service())
        .await
        .assert_error(200, -32602, "Unknown prompt");
    get("broken", json!({}))
        .send(&service())
        .await
        .assert_error(200, -32603, "out of ink");
}

#[tokio::test]
async fn a_completer_sees_what_is_typed_and_the_other_arguments() {
    let rpc = complete(json!({"type": "ref/prompt", "name": "letter"}), "closing");
    let answer = rpc
        .param("context", json!({"arguments": {"to": "Ada"}}))
        .send(&service())
        .await;
    assert_eq!(
        answer.result()["completion"],
        json!({"values": ["Yours, Ada"], "total": 1, "hasMore": false})
    );
}

#[tokio::test]
async fn a_completion_holds_at_most_a_hundred_values() {
    let answer = complete(
        json!({"type": "ref/resource", "uri": "book://{page}"}),
        "page",
    )
    .send(&service())
    .await;
    let completion = &answer.result()["completion"];
    assert_eq!(completion["values"].as_array().unwrap().len(), 100);
    assert_eq!(
        (&completion["total"], &completion["hasMore"]),
        (&json!(150), &json!(true))
    );
}

#[tokio::test]
async fn an_argument_without_a_completer_has_no_values_and_an_unknown_prompt_is_an_error() {
    let prompt = |name| json!({"type": "ref/prompt", "name": name});
    assert_eq!(
        complete(prompt("letter"), "to")
            .send(&service())
            .await
            .result()["completion"]["values"],
        json!([])
    );
    complete(prompt("other"), "to")
        .send(&service())
        .await
        .assert_error(200, -32602, "params.ref");
    complete(json!(1), "to")
        .send(&service())
        .await
        .assert_error(200, -32602, "params.ref");
}
