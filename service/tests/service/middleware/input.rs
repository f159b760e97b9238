//! A middleware that asks the user, above a handler that may ask too.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use mcp_edge_service::{
    CacheHints, Call, Error, McpService, Outcome, Resource, Result, Sessions, Tool, ToolResult,
    middleware::{Next, from_fn},
    testing::Client,
};
use serde_json::{Value, json};
use tower::service_fn;

use crate::support::{Text, call, echo, modern, server, serving};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

/// Every layer here uses the same key, so that an answer which reaches the wrong one shows.
fn ask(call: &Call, message: &str) -> Result<String, Error> {
    Ok(call
        .elicit::<Text>("key", message)?
        .ok_or_else(|| Error::failure("Declined."))?
        .text)
}

async fn confirm(call: Call, next: Next) -> Result<Outcome, Error> {
    if call.tool_name().is_none() {
        return next.run(call).await;
    }
    let text = call.argument::<String>("text")?.unwrap_or_default();
    let text = format!("{text} {}", ask(&call, &format!("After {text}?"))?);
    next.run(call.with_argument("text", &text)?).await
}

fn build_asking_tool() -> Tool {
    Tool::new(
        "echo",
        "",
        async |Text { text }, call: Call| -> Result<String> {
            let first = ask(&call, "First?")?;
            Ok(format!(
                "{text} {first} {}",
                call.elicit::<Text>("other", "Second?")?
                    .ok_or("Declined.")?
                    .text
            ))
        },
    )
}

/// Calls `echo` in both eras with these answers, and asserts the questions and the result.
async fn assert_dialogue(service: McpService, questions: &[&str], expected: &str) {
    let service = service.sessions(Sessions::new());
    for mut client in [Client::new(&service), Client::legacy(&service)] {
        for index in 1..=questions.len() {
            client.accept(json!({"text": index.to_string()}));
        }
        let answer = client.call("echo", json!({"text": "0"})).await.unwrap();
        let messages: Vec<_> = answer
            .questions
            .iter()
            .map(|question| &question["message"])
            .collect();
        assert_eq!(answer.text(), expected);
        assert_eq!(messages, questions);
    }
}

#[tokio::test]
async fn asks_once_before_a_handler_that_asks_twice() {
    let questions = ["After 0?", "First?", "Second?"];
    assert_dialogue(
        serving(build_asking_tool()).layer_calls(from_fn(confirm)),
        &questions,
        "0 1 2 3",
    )
    .await;
    assert_dialogue(
        serving(build_asking_tool().layer(from_fn(confirm))),
        &questions,
        "0 1 2 3",
    )
    .await;
}

#[tokio::test]
async fn nested_middlewares_each_get_their_own_answer() {
    let pass = from_fn(async |call: Call, next: Next| next.run(call).await);
    let service = serving(build_asking_tool())
        .layer_calls(from_fn(confirm))
        .layer_calls(pass.clone());
    let service = service.layer_calls(from_fn(confirm)).layer_calls(pass);
    assert_dialogue(
        service,
        &["After 0?", "After 0 1?", "First?", "Second?"],
        "0 1 2 3 4",
    )
    .await;
}

#[tokio::test]
async fn asks_between_two_rounds_of_the_handler() {
    let layer = from_fn(async |call: Call, next: Next| {
        if call.message().param("inputResponses").is_some() {
            ask(&call, "Between?")?;
        }
        next.run(call).await
    });
    let questions = ["First?", "Between?", "Second?"];
    assert_dialogue(
        serving(build_asking_tool()).layer_calls(layer),
        &questions,
        "0 1 3",
    )
    .await;
}

#[tokio::test]
async fn a_declined_call_does_not_run() {
    let service = serving(echo()).layer_calls(from_fn(confirm));
    let answer = Client::new(&service)
        .decline()
        .call("echo", json!({"text": "0"}))
        .await
        .unwrap();
    assert_eq!((answer.is_error(), answer.text()), (true, "Declined."));
}

#[tokio::test]
async fn asking_after_the_handler_fails_instead_of_running_it_twice() {
    let run_count = Arc::new(AtomicUsize::new(0));
    let build_tool = || {
        let counter = Arc::clone(&run_count);
        Tool::new("count", "", move || {
            std::future::ready(counter.fetch_add(1, Relaxed).to_string())
        })
    };
    for is_asked_first in [false, true] {
        let layer = from_fn(async move |call: Call, next: Next| {
            if is_asked_first {
                _ = ask(&call, "Too late?");
            }
            let outcome = next.run(call.clone()).await?;
            ask(&call, "Too late?")?;
            Ok(outcome)
        });
        for service in [
            serving(build_tool()).layer_calls(layer.clone()),
            serving(build_tool().layer(layer)),
        ] {
            let answer = Client::new(&service)
                .accept(json!({"text": "1"}))
                .call("count", json!({}))
                .await
                .unwrap();
            assert!(
                answer.is_error() && answer.text().contains("after Next::run"),
                "{answer:?}"
            );
            assert_eq!(run_count.swap(0, Relaxed), 1);
        }
    }
}

#[tokio::test]
async fn a_handler_with_no_rounds_of_its_own_asks_through_the_middleware() {
    let handler = service_fn(async |call: Call| {
        Ok::<_, Error>(ToolResult::new([ask(&call, "Inner?")?]).into())
    });
    let service = McpService::new(handler).layer_calls(from_fn(confirm));
    let mut client = Client::new(&service);
    client
        .accept(json!({"text": "1"}))
        .accept(json!({"text": "2"}));
    assert_eq!(
        client
            .call("echo", json!({"text": "0"}))
            .await
            .unwrap()
            .text(),
        "2"
    );
}

#[tokio::test]
async fn an_argument_may_differ_in_each_round() {
    let round_count = Arc::new(AtomicUsize::new(0));
    let layer = from_fn(async move |call: Call, next: Next| {
        next.run(call.with_argument("round", &round_count.fetch_add(1, Relaxed))?)
            .await
    });
    assert_dialogue(
        serving(build_asking_tool()).layer_calls(layer),
        &["First?", "Second?"],
        "0 1 2",
    )
    .await;
}

#[tokio::test]
async fn a_response_in_the_first_request_answers_only_the_middleware() {
    let responses = json!({"key": {"action": "accept", "content": {"text": "1"}}});
    let request = call("echo", json!({"text": "0"})).param("inputResponses", responses);
    let service = serving(build_asking_tool()).layer_calls(from_fn(confirm));
    let answer = request
        .capabilities(json!({"elicitation": {}}))
        .send(&service)
        .await;
    assert_eq!(
        answer.result()["inputRequests"]["key"]["params"]["message"],
        "First?"
    );
}

#[tokio::test]
async fn a_confirmed_resource_is_not_cacheable() {
    let resource = Resource::new("a:b", "b", async || "text")
        .cache(CacheHints::public(Duration::from_secs(60)));
    let service = server()
        .resource(resource)
        .build()
        .unwrap()
        .layer_calls(from_fn(async |call: Call, next: Next| {
            ask(&call, "Read it?")?;
            next.run(call).await
        }));
    let result = Client::new(&service)
        .accept(json!({"text": "1"}))
        .read("a:b")
        .await
        .unwrap()
        .result;
    assert_eq!(
        (&result["ttlMs"], &result["cacheScope"]),
        (&json!(0), &json!("private"))
    );
}

#[tokio::test]
async fn a_state_expires() {
    let service = serving(echo()).layer_calls(from_fn(confirm).state_lifetime(Duration::ZERO));
    let error = Client::new(&service)
        .accept(json!({"text": "1"}))
        .call("echo", json!({"text": "0"}))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("has expired"), "{error}");
}

#[tokio::test]
async fn a_state_resumes_only_the_same_call_on_an_instance_with_the_same_key() {
    let build_service =
        |secret| serving(echo()).layer_calls(from_fn(confirm).state_key(secret).unwrap());
    let capabilities = || json!({"elicitation": {}});
    let first = call("echo", json!({"text": "0"}))
        .capabilities(capabilities())
        .send(&build_service(SECRET))
        .await;
    let resume = async |service: McpService, text: &str| -> Value {
        let responses = json!({"key": {"action": "accept", "content": {"text": "1"}}});
        let state = &first.result()["requestState"];
        let params = json!({"name": "echo", "arguments": {"text": text}, "requestState": state, "inputResponses": responses});
        modern("tools/call", params)
            .capabilities(capabilities())
            .send(&service)
            .await
            .result()
            .clone()
    };
    assert_eq!(
        resume(build_service(SECRET), "0").await["content"][0]["text"],
        "0 1"
    );
    assert_eq!(
        resume(build_service(SECRET), "other").await["resultType"],
        "input_required"
    );
    assert_eq!(
        resume(build_service("fedcba9876543210fedcba9876543210"), "0").await["resultType"],
        "input_required"
    );
    assert!(
        from_fn(confirm)
            .state_key("short")
            .unwrap_err()
            .to_string()
            .contains("too short")
    );
}
