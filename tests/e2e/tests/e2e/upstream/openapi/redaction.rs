//! Our credentials are hidden in an API's replies, and nothing else is.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;

const KEY: &str = "key/0123456789abcdef";

async fn start_api(settings: &str) -> (Api, Edge) {
    let mut description = openapi(json!({"/a": {"get": {"operationId": "get"}}}));
    description["components"]["securitySchemes"] =
        json!({"basic": {"type": "http", "scheme": "basic"}});
    let api = Api::start(description).await;
    let edge = api.edge(settings).start().await;
    (api, edge)
}

async fn get_result(edge: &Edge) -> Value {
    Request::call("get", json!({})).send(&edge.url).await.json()["result"].take()
}

#[tokio::test]
async fn hides_long_credentials_in_successful_results() {
    let settings = format!(
        "headers = {{X-Api-Key = '{KEY}', X-Token = 'admin'}}\ncredentials.basic = 'ada:lovelace-1815'"
    );
    let (api, edge) = start_api(&settings).await;
    api.script(|seen| {
        let headers = ["x-api-key", "x-token", "authorization"].map(|name| seen.header(name));
        reply(
            200,
            &[("content-type", "application/json")],
            json!(headers).to_string().replace('/', r"\/"),
        )
    });
    let result = get_result(&edge).await;
    let expected = json!(["<hidden>", "admin", "Basic <hidden>"]);
    assert_eq!(
        [&result["structuredContent"], &result["content"][0]["text"]],
        [&expected, &expected.to_string().into()]
    );

    api.script(|_| {
        reply(
            200,
            &[("content-type", "application/octet-stream")],
            format!("a {KEY}"),
        )
    });
    assert_eq!(
        get_result(&edge).await["content"][0]["resource"]["blob"],
        BASE64_STANDARD.encode("a <hidden>")
    );

    // The limit on an error's text falls inside the credential.
    api.script(|_| reply(400, &[], format!("admin,{}{KEY}", "x".repeat(4078))));
    let text = get_result(&edge).await["content"][0]["text"].take();
    assert_eq!(
        text.as_str().unwrap().lines().nth(1).unwrap(),
        format!("<hidden>,{}<hidden>", "x".repeat(4078))
    );
}

#[tokio::test]
async fn leaves_other_header_values_unchanged() {
    let (api, edge) = start_api("headers.X-Tenant = 'acme-prod'").await;
    api.script(|_| reply(200, &[("link", "</orgs/acme-prod/a?page=2>; rel=next")], ""));
    assert_eq!(
        get_result(&edge).await["content"][0]["text"],
        "HTTP 200 OK\nlink: </orgs/acme-prod/a?page=2>; rel=next"
    );
    api.script(|_| reply(404, &[], "no acme-prod"));
    assert_eq!(
        get_result(&edge).await["content"][0]["text"]
            .as_str()
            .unwrap()
            .lines()
            .nth(1),
        Some("no acme-prod")
    );
}
