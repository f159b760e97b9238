//! Tools, and their input schemas.

use super::*;

/// The input schema for a JSON body of the schema `Root`.
async fn input_schema(schemas: Value) -> Value {
    let post = json!({"operationId": "go", "requestBody": body("application/json", to("Root"))});
    let mut description = openapi(json!({"/": {"post": post}}));
    description["components"]["schemas"] = schemas;
    let api = Api::start(description).await;
    tools(&api.edge("").start().await).await["go"]["inputSchema"].take()
}

fn to(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

#[tokio::test]
async fn all_of_loses_no_field_and_read_only_ones_are_left_out() {
    let schema = input_schema(json!({
        "Root": {"allOf": [to("Base"), {"required": ["size", "id"], "properties": {"size": {"type": "integer", "minimum": 0, "exclusiveMinimum": true}}}]},
        "Base": {"required": ["kind"], "additionalProperties": false, "properties": {
            "id": to("Id"),
            "kind": {"allOf": [to("Kind")], "nullable": true},
            "code": {"type": "string", "pattern": "^[a\\_]$", "x-mcp-header": "not a name", "required": true},
        }},
        "Id": {"type": "string", "readOnly": true},
        "Kind": {"type": "string", "enum": ["a"]},
    }));
    let properties = json!({
        "code": {"type": "string"},
        "kind": {"type": ["string", "null"], "enum": ["a", null]},
        "size": {"type": "integer", "exclusiveMinimum": 0},
    });
    let expected = json!({"type": "object", "properties": properties, "required": ["kind", "size"], "additionalProperties": false});
    assert_eq!(schema.await, expected);
}

#[tokio::test]
async fn a_cycle_becomes_a_definition_that_a_validator_can_follow() {
    let schema = input_schema(json!({
        "Root": {"properties": {"pet": to("Pet")}},
        "Pet": {"properties": {"friend": to("Pet")}, "oneOf": [to("Cat")], "discriminator": {"propertyName": "kind"}},
        "Cat": {"allOf": [to("Pet"), {"properties": {"lives": {"type": "integer"}}}]},
    }))
    .await;
    let pet = json!({"$ref": "#/$defs/Pet"});
    assert_eq!(schema["properties"]["pet"], pet);
    assert_eq!(
        schema["$defs"],
        json!({"Pet": {"properties": {"friend": pet}, "anyOf": [{"properties": {"lives": {"type": "integer"}}}]}})
    );
}

#[tokio::test]
async fn references_that_double_at_each_level_stay_small() {
    let level = |at: usize| {
        (
            format!("L{at}"),
            json!({"properties": {"a": to(&format!("L{}", at + 1)), "b": to(&format!("L{}", at + 1))}}),
        )
    };
    let schemas = (0..60)
        .map(level)
        .chain([("L60".into(), json!({})), ("Root".into(), to("L0"))]);
    assert!(input_schema(schemas.collect()).await.to_string().len() < 8000);
}

#[tokio::test]
async fn many_parts_that_name_one_property_add_no_depth() {
    let parts: Vec<_> = (0..1000)
        .map(|at| json!({"properties": {"a": to(["A", "B"][at % 2])}}))
        .collect();
    let schema =
        input_schema(json!({"Root": {"allOf": parts}, "A": {"minimum": 1}, "B": {"maximum": 2}}))
            .await;
    assert_eq!(
        schema["properties"]["a"],
        json!({"allOf": [{"minimum": 1}, {"maximum": 2}]})
    );
}

#[tokio::test]
async fn each_operation_has_a_stable_name_its_summary_and_hints() {
    let paths = json!({
        "/pets/{petId}": {"get": {"summary": "One pet", "tags": ["Pets"]}, "delete": {"operationId": "pets/delete", "tags": ["Pets"]}},
        "/a": {"put": {"operationId": "twice"}, "post": {"operationId": "twice"}, "patch": {"operationId": "x".repeat(70)}},
    });
    let api = Api::start(openapi(paths)).await;
    let all = tools(&api.edge("").start().await).await;
    let names = keys(&all);
    assert_eq!(names[..2], ["get_pets_petId", "pets_delete"]);
    assert!(
        names[2].starts_with("twice-") && names[3].starts_with("twice-") && names[4].len() == 64,
        "{names:?}"
    );
    assert_eq!(all["get_pets_petId"]["description"], "One pet");
    assert_eq!(
        all["get_pets_petId"]["annotations"],
        json!({"readOnlyHint": true, "idempotentHint": true, "destructiveHint": false})
    );
    assert_eq!(
        all["pets_delete"]["annotations"],
        json!({"readOnlyHint": false, "idempotentHint": true, "destructiveHint": true})
    );

    let edge = api
        .edge("include = ['tag:pets', 'method:put', 'm*']\nexclude = ['pets/*']")
        .start()
        .await;
    let chosen = tools(&edge).await;
    assert!(
        keys(&chosen).len() == 2 && keys(&chosen).iter().all(|&name| all[name] == chosen[name]),
        "{chosen}"
    );
    assert_eq!(
        Request::call("pets_delete", json!({"petId": "1"}))
            .send(&edge.url)
            .await
            .json()["error"]["code"],
        -32602
    );
    mcp_edge_e2e::assert_contains_all(
        &edge
            .process
            .wait_for_line("read the API's description")
            .await,
        &["tools=2", "list_size="],
    );
}
