//! A layer that changes a call's parameters behaves the same around one tool and around the whole service.

use mcp_edge_service::{Call, McpService, Result, Route, Sessions, State, Tool, testing::Client};
use serde_json::json;
use tower::{layer::layer_fn, service_fn};

use crate::support::server;

struct Greeting(&'static str);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Name {
    #[schemars(length(min = 1))]
    name: String,
}

async fn greet(greeting: State<Greeting>, Name { name }: Name, call: Call) -> Result<String> {
    let first: Name = call
        .elicit("first", &format!("Who is with {name}?"))?
        .ok_or("declined")?;
    let second: Name = call.elicit("second", "Who else?")?.ok_or("declined")?;
    Ok(format!(
        "{} {name}, {} and {}",
        greeting.0.0, first.name, second.name
    ))
}

fn trim_name(inner: Route) -> Route {
    Route::new(service_fn(move |call: Call| {
        let mut params = call.message().params_to_object();
        params.edit("arguments", |arguments| {
            let name = json!(arguments.string("name").unwrap_or_default().trim());
            arguments.set("name", name.to_string());
        });
        inner.run(call.with_params(&params).unwrap())
    }))
}

fn build_services() -> [McpService; 3] {
    let build_tool = || Tool::new("greet", "", greet);
    let serve = |tool| {
        server()
            .state(Greeting("Hello"))
            .tool(tool)
            .build()
            .unwrap()
            .sessions(Sessions::new())
    };
    [
        serve(build_tool()).layer_calls(layer_fn(trim_name)),
        serve(build_tool().layer(layer_fn(trim_name))),
        serve(
            build_tool()
                .layer(layer_fn(trim_name))
                .layer(layer_fn(trim_name)),
        )
        .layer_calls(layer_fn(trim_name)),
    ]
}

#[tokio::test]
async fn a_changed_call_has_the_state_and_asks_the_client() {
    for service in build_services() {
        for mut client in [Client::new(&service), Client::legacy(&service)] {
            client
                .accept(json!({"name": "Bo"}))
                .accept(json!({"name": "Cy"}));
            let answer = client.call("greet", json!({"name": " Al "})).await.unwrap();
            assert_eq!(answer.text(), "Hello Al, Bo and Cy");
            assert_eq!(answer.questions[0]["message"], "Who is with Al?");
        }
    }
}

#[tokio::test]
async fn validates_the_changed_arguments() {
    for service in build_services() {
        let answer = Client::new(&service)
            .call("greet", json!({"name": " "}))
            .await
            .unwrap();
        assert!(
            answer.text().starts_with("Invalid arguments: name"),
            "{answer:?}"
        );
    }
}
