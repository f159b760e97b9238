//! Mistakes that show when a server is built.

use std::collections::HashMap;

use mcp_edge_service::{Call, Prompt, Resource, Result, Server, Tool, testing::Client};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::support::{server, serving};

#[derive(Debug, Deserialize, JsonSchema)]
struct Row {
    id: u32,
    raw: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct Nested {
    row: Row,
}

fn fault(server: Server) -> String {
    server.build().unwrap_err().to_string()
}

fn rows(template: &str) -> Resource {
    Resource::template(template, "row", async |Row { id, raw }| {
        format!("{id} {raw:?}")
    })
}

#[test]
fn a_template_and_its_arguments_have_the_same_names() {
    assert!(
        fault(server().resource(rows("rows://{id}/{column}"))).contains("no field for {column}")
    );
    assert!(
        fault(server().resource(rows("rows://all{?raw}")))
            .contains("no variable for the field \"id\"")
    );
    let any = Resource::template("any://{name}", "any", async |_: HashMap<String, String>| "");
    server()
        .resource(rows("rows://{id}"))
        .resource(any)
        .build()
        .unwrap();
}

#[tokio::test]
async fn a_variable_is_a_number_or_a_boolean_in_one_spelling() {
    let mut client = Client::new(
        &server()
            .resource(rows("rows://{id}{?raw}"))
            .build()
            .unwrap(),
    );
    assert_eq!(
        client.read("rows://7?raw=true").await.unwrap().text(),
        "7 Some(true)"
    );
    for other in [
        "07", "7.0", "7e0", "%207", "+7", "seven", "true", "7?raw=1", "-1",
    ] {
        assert_eq!(
            client
                .read(&format!("rows://{other}"))
                .await
                .unwrap_err()
                .code(),
            -32602,
            "{other}"
        );
    }
}

#[test]
fn a_tool_has_a_name_that_clients_accept() {
    let named = |name: &str| server().tool(Tool::new(name, "", async || ""));
    for name in ["add note", "notes/add", "größe", &"a".repeat(129)] {
        assert!(fault(named(name)).contains("clients refuse"), "{name}");
    }
    named("Notes.add-v2_").build().unwrap();
}

#[tokio::test]
async fn a_form_is_flat() {
    let ask = async |call: Call| -> Result<String> {
        Ok(format!(
            "{:?}",
            call.elicit::<Nested>("k", "")?.map(|it| it.row)
        ))
    };
    assert!(
        fault(server().tool(Tool::new("ask", "", ask).elicits::<Nested>()))
            .contains("its field \"row\"")
    );
    assert!(fault(server().tool(Tool::new("ask", "", ask).elicits::<bool>())).contains("a struct"));

    let answer = Client::new(&serving(Tool::new("ask", "", ask).elicits::<Row>()))
        .call("ask", json!({}))
        .await
        .unwrap();
    assert!(
        answer.is_error() && answer.text().contains("is not flat") && answer.questions.is_empty()
    );
}

#[test]
fn arguments_that_no_text_can_fill_and_a_second_state_are_refused() {
    assert!(
        fault(server().resource(Resource::template("a://{id}", "", async |_: u64| "")))
            .contains("a struct")
    );
    assert!(
        fault(server().prompt(Prompt::new("p", "", async |_: Nested| "")))
            .contains("the field \"row\"")
    );
    assert!(fault(server().resource_list(async |_: Row| Vec::new())).contains("PageRequest"));
    assert!(fault(server().state("url").state("key")).contains("two states"));
}

#[derive(Deserialize, JsonSchema)]
struct Stars {
    #[schemars(range(max = 5))]
    stars: u8,
}

#[tokio::test]
async fn the_schema_holds_for_prompts_templates_and_forms() {
    let show = async |Stars { stars }| stars.to_string();
    let ask = async |call: Call| -> Result<String> {
        Ok(call
            .elicit("k", "")?
            .map_or(0, |Stars { stars }| stars)
            .to_string())
    };
    let server = server()
        .prompt(Prompt::new("p", "", show))
        .resource(Resource::template("a://{stars}", "", show));
    let mut client =
        Client::legacy(&server.tool(Tool::new("ask", "", ask)).build().unwrap()).over_stdio();
    for (stars, expected) in [("5", Some("5")), ("6", None)] {
        let prompt = client
            .request(
                "prompts/get",
                json!({"name": "p", "arguments": {"stars": stars}}),
            )
            .await;
        for answer in [prompt, client.read(&format!("a://{stars}")).await] {
            assert_eq!(answer.as_ref().ok().map(|answer| answer.text()), expected);
        }
    }
    let corrected = client
        .accept(json!({"stars": 6}))
        .accept(json!({"stars": 4}))
        .call("ask", json!({}))
        .await
        .unwrap();
    assert_eq!(corrected.text(), "4");
    let stubborn = client
        .accept(json!({"stars": 6}))
        .accept(json!({"stars": 6}))
        .call("ask", json!({}))
        .await
        .unwrap();
    assert!(stubborn.is_error() && stubborn.text().contains("stars"));
}

#[tokio::test]
async fn a_bare_confirmation_is_accepted_and_progress_only_grows_around_it() {
    #[derive(Deserialize, JsonSchema)]
    struct Agree {}
    let work = async |call: Call| -> Result<()> {
        call.progress(1, None, None).await;
        call.elicit::<Agree>("k", "")?.ok_or("declined")?;
        call.progress(2, None, None).await;
        Ok(())
    };
    let mut client = Client::legacy(&serving(Tool::new("work", "", work))).over_stdio();
    let answer = client
        .answer(json!({"action": "accept"}))
        .call("work", json!({}))
        .await
        .unwrap();
    assert_eq!(
        answer
            .progress
            .iter()
            .map(|report| &report["progress"])
            .collect::<Vec<_>>(),
        [1.0, 2.0]
    );
}
