//! Multi round-trip requests: handlers that ask the client something.

use mcp_edge_service::{Call, Error, Prompt, Result, Server, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize, JsonSchema)]
struct Name {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct Color {
    color: String,
}

#[derive(Deserialize, JsonSchema)]
struct Confirmation {
    ok: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Context {
    context: String,
}

const DECLINED: &str = "The user declined to answer.";

pub(crate) fn add(server: Server) -> Server {
    let name = |suffix| format!("test_input_required_result_{suffix}");
    server
        .tool(Tool::new(name("elicitation"), "Asks the user.", greet))
        .tool(Tool::new(name("sampling"), "Asks the model.", capital))
        .tool(Tool::new(name("list_roots"), "Asks for the roots.", roots))
        .tool(Tool::new(
            name("request_state"),
            "Keeps state between rounds.",
            confirm,
        ))
        .tool(Tool::new(
            name("tampered_state"),
            "Keeps state between rounds.",
            confirm,
        ))
        .tool(Tool::new(
            name("multiple_inputs"),
            "Asks three things at once.",
            all_at_once,
        ))
        .tool(Tool::new(
            name("multi_round"),
            "Asks two things in turn.",
            in_turn,
        ))
        .tool(Tool::new(
            name("capabilities"),
            "Asks whoever the client can ask.",
            whoever_answers,
        ))
        .prompt(Prompt::new(
            name("prompt"),
            "Asks the user for its context.",
            with_context,
        ))
        .tool(Tool::new(
            "test_missing_capability",
            "Needs the sampling capability.",
            capital,
        ))
        .tool(Tool::new(
            "test_streaming_elicitation",
            "Asks the user.",
            greet,
        ))
}

pub(crate) fn sample(call: &Call, key: &str, text: &str, max_tokens: u32) -> Result<Value, Error> {
    let message = json!({"role": "user", "content": {"type": "text", "text": text}});
    call.sample(key, json!({"messages": [message], "maxTokens": max_tokens}))
}

async fn greet(call: Call) -> Result<String> {
    let Name { name } = call
        .elicit("user_name", "What is your name?")?
        .ok_or(DECLINED)?;
    Ok(format!("Hello, {name}!"))
}

async fn capital(call: Call) -> Result<String> {
    let content = sample(
        &call,
        "capital_question",
        "What is the capital of France?",
        100,
    )?;
    Ok(content["text"]
        .as_str()
        .ok_or("The model answered with no text.")?
        .into())
}

async fn roots(call: Call) -> Result<String> {
    let uris: Vec<_> = call
        .roots("client_roots")?
        .into_iter()
        .map(|root| root.uri)
        .collect();
    Ok(format!("Roots: {}", uris.join(", ")))
}

async fn confirm(call: Call) -> Result<String> {
    let state = if call.recall("asked").is_some() {
        "state-ok"
    } else {
        "state-missing"
    };
    call.remember("asked", true);
    let Confirmation { ok } = call.elicit("confirm", "Please confirm")?.ok_or(DECLINED)?;
    Ok(format!("{state}, confirmed: {ok}"))
}

async fn all_at_once(call: Call) -> Result<String> {
    // No `?` until all three are put, so that they go out together.
    let name = call.elicit("user_name", "What is your name?");
    let greeting = sample(&call, "greeting", "Generate a greeting", 50);
    let roots = call.roots("client_roots");
    let Name { name } = name?.ok_or(DECLINED)?;
    Ok(format!(
        "{} to {name}, who has {} roots.",
        greeting?["text"],
        roots?.len()
    ))
}

async fn in_turn(call: Call) -> Result<String> {
    let Name { name } = call
        .elicit("step1", "Step 1: What is your name?")?
        .ok_or(DECLINED)?;
    let Color { color } = call
        .elicit("step2", "Step 2: What is your favorite color?")?
        .ok_or(DECLINED)?;
    Ok(format!("{name} likes {color}."))
}

async fn whoever_answers(call: Call) -> Result<String> {
    if call.client_capabilities()["elicitation"].is_object() {
        greet(call).await
    } else {
        capital(call).await
    }
}

async fn with_context(call: Call) -> Result<String> {
    let Context { context } = call
        .elicit("user_context", "What context should the prompt use?")?
        .ok_or(DECLINED)?;
    Ok(format!("Answer in this context: {context}"))
}
