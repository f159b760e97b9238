//! Getting and reading a description.

use std::fs;

use mcp_edge_e2e::{assert_contains_all, wait_until};

use super::*;

/// A description whose operations each take a body of the schema at one reference.
fn referring(references: &[(&str, &str)]) -> Value {
    let post = |id, to| json!({"post": {"operationId": id, "requestBody": body("application/json", json!({"$ref": to}))}});
    openapi(
        references
            .iter()
            .map(|&(id, to)| (format!("/{id}"), post(id, to)))
            .collect(),
    )
}

#[tokio::test]
async fn a_reference_leads_beside_a_file_and_a_broken_one_costs_its_operation() {
    let (other, outside) = (Api::start("").await, ConfigFile::new("{}"));
    let references = [
        ("good", "parts/a.yaml#/A"),
        ("dangling", "#/nowhere"),
        ("far", &other.url),
        ("up", outside.path.to_str().unwrap()),
    ];
    let api = Api::start(referring(&references)).await;
    let parts = api.file.path.with_file_name("parts");
    fs::create_dir(&parts).unwrap();
    fs::write(
        parts.join("a.yaml"),
        "A: {properties: {b: {$ref: '#/B'}}}\nB: {$ref: 'b%20c.json'}",
    )
    .unwrap();
    fs::write(parts.join("b c.json"), r#"{"type": "integer"}"#).unwrap();
    let edge = api.edge("").start().await;
    let tools = tools(&edge).await;
    assert_eq!(
        (keys(&tools), &tools["good"]["inputSchema"]["properties"]),
        (vec!["good"], &json!({"b": {"type": "integer"}}))
    );
    for (path, cause) in [
        ("/dangling", "leads nowhere"),
        ("/far", "not followed"),
        ("/up", "directory"),
    ] {
        assert_contains_all(
            &edge.process.wait_for_line(&format!("POST {path}:")).await,
            &[cause],
        );
    }
    assert!(other.seen.lock().is_empty());
}

#[tokio::test]
async fn a_fetched_one_refers_only_within_its_origin_and_gives_the_base_url() {
    let (api, other) = (Api::start("{}").await, Api::start("").await);
    let local = format!("file://{}", api.file.path.display());
    let mut description = referring(&[("good", "a.json"), ("far", &other.url), ("local", &local)]);
    description["servers"] =
        json!([{"url": "../{version}", "variables": {"version": {"default": "v2"}}}]);
    api.script(move |seen| {
        reply(
            200,
            &[],
            if seen.line.ends_with("api.json") {
                description.to_string()
            } else {
                "{}".into()
            },
        )
    });
    let edge = Edge::start(&["--openapi", &format!("{}/docs/api.json", api.url)]).await;
    assert_eq!(keys(&tools(&edge).await), ["good"]);
    assert_eq!(
        api.request(&edge, Request::call("good", json!({"body": 1})))
            .await
            .line,
        "POST /v2/good"
    );
    assert!(other.seen.lock().is_empty());
}

#[tokio::test]
async fn we_start_before_its_server_and_a_reload_reads_it_again() {
    let api = Api::start("").await;
    let serve = |id: &'static str| {
        api.script(move |_| {
            reply(
                200,
                &[],
                openapi(json!({"/a": {"get": {"operationId": id}}})).to_string(),
            )
        })
    };
    api.script(|_| reply(503, &[], ""));
    let config = format!("upstream.openapi = '{}/api.json'", api.url);
    let edge = Edge::builder().config(&config).start().await;
    let list = async || {
        Request::modern("tools/list", json!({}))
            .send(&edge.url)
            .await
    };
    assert_eq!(list().await.status, 502);
    serve("first");
    wait_until("its tools", async || {
        list().await.text.contains("first").then_some(())
    })
    .await;
    api.script(|_| reply(503, &[], ""));
    edge.reload(&config).await;
    assert_eq!(keys(&tools(&edge).await), ["first"]);
    assert_contains_all(
        &edge
            .reload(&format!("{config}\nupstream.exclude = ['x']"))
            .await,
        &["stay as they were"],
    );
    serve("second");
    edge.reload(&config).await;
    assert_eq!(keys(&tools(&edge).await), ["second"]);
}

#[tokio::test]
async fn what_cannot_be_served_stops_the_start_with_the_cause() {
    let aliases = (1..30)
        .map(|at| format!("a{at}: &a{at} [*a{0}, *a{0}]\n", at - 1))
        .collect::<String>();
    let mut multiplying = referring(&[("go", "#/s0")]);
    for at in 0..14 {
        let next = json!({"$ref": format!("#/s{}", at + 1)});
        multiplying[format!("s{at}")] = json!({"allOf": [next, next, next]});
    }
    multiplying["s14"] = json!({});
    for (text, cause) in [
        ("<html>Swagger UI</html>".into(), "no page that shows it"),
        ("{\"openapi\": ".into(), "not valid JSON"),
        (format!("openapi: 3.0.0\na0: &a0 x\n{aliases}"), "limit"),
        (multiplying.to_string(), "multiply"),
        (openapi(json!({})).to_string(), "no operations"),
    ] {
        assert_contains_all(&Api::start(text).await.edge("").refusal().await, &[cause]);
    }
    let file = ConfigFile::new(&openapi(json!({"/a": {"get": {}}})).to_string());
    assert_contains_all(
        &Edge::builder()
            .args(&["--openapi", file.path.to_str().unwrap()])
            .refusal()
            .await,
        &["--upstream"],
    );
}
