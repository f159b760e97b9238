//! Which credentials reach the API.

use mcp_edge_e2e::assert_contains_all;

use super::{super::support::Keys, *};

/// An operation for each scheme, named as that is, and `open`.
async fn api() -> Api {
    let schemes = json!({
        "basic": {"type": "http", "scheme": "basic"},
        "bearer": {"type": "oauth2"},
        "cookie": {"type": "apiKey", "in": "cookie", "name": "sid"},
        "header": {"type": "apiKey", "in": "header", "name": "X-Key"},
        "query": {"type": "apiKey", "in": "query", "name": "key"},
    });
    let parameters = json!([{"name": "x-key", "in": "header"}, {"name": "key", "in": "query"}, {"name": "more", "in": "query"}]);
    let path = |id: &str| {
        (
            format!("/{id}"),
            json!({"get": {"operationId": id, "security": [{id: []}], "parameters": parameters}}),
        )
    };
    let mut description = openapi(keys(&schemes).into_iter().map(path).collect());
    description["paths"]["/open"] = json!({"get": {"operationId": "open", "security": []}});
    description["components"]["securitySchemes"] = schemes;
    Api::start(description).await
}

fn call(tool: &str) -> Request {
    Request::call(tool, json!({}))
}

fn api_key() -> String {
    format!("ApiKey acme:{}", "ab".repeat(32))
}

#[tokio::test]
async fn a_configured_one_goes_where_its_scheme_puts_it_and_nowhere_else() {
    let api = api().await;
    let table = "credentials = {basic = 'a:b', bearer = 'token-1', cookie = 'c=1', header = 'key-01', query = 'hunter/2'}";
    let edge = api.edge(table).start().await;
    assert_eq!(
        keys(&tools(&edge).await["header"]["inputSchema"]["properties"]),
        ["more"]
    );
    let seen = async |tool| {
        api.request(
            &edge,
            call(tool)
                .header("authorization", &api_key())
                .header("x-key", "own"),
        )
        .await
    };
    assert_eq!(seen("basic").await.header("authorization"), "Basic YTpi");
    assert_eq!(
        seen("bearer").await.header("authorization"),
        "Bearer token-1"
    );
    assert_eq!(seen("cookie").await.header("cookie"), "sid=c=1");
    assert_eq!(seen("header").await.header("x-key"), "key-01");
    assert_eq!(seen("query").await.line, "GET /query?key=hunter%2F2");
    let open = seen("open").await;
    assert_eq!(
        ["authorization", "cookie", "x-key"].map(|name| open.header(name)),
        [""; 3]
    );
    assert_contains_all(
        &api.refusal(
            &edge,
            Request::call("query", json!({"more": {"key": "other"}})),
        )
        .await,
        &["credential"],
    );

    api.script(|seen| {
        reply(
            if seen.line.contains("/query") {
                307
            } else {
                200
            },
            &[("location", "/moved")],
            "",
        )
    });
    assert_eq!(seen("query").await.line, "GET /moved?key=hunter%2F2");
    for status in [200, 400] {
        api.script(move |seen| reply(status, &[("link", &seen.line)], seen.line.clone()));
        let text = call("query").send(&edge.url).await.text;
        assert!(
            text.contains("/query?key=") && !text.contains("hunter"),
            "{text}"
        );
    }
    assert_contains_all(
        &api.edge(table)
            .args(&["--allow-host", "a.example"])
            .refusal()
            .await,
        &["upstream.credentials", "--api-keys"],
    );
    assert_contains_all(
        &api.edge("credentials.typo = 'x'").refusal().await,
        &["no security scheme \"typo\"", "bearer"],
    );
}

#[tokio::test]
async fn a_callers_own_key_goes_on_but_no_token_and_nothing_that_we_verified() {
    let (api, keys) = (api().await, Keys::new().await);
    let edge = api.edge("").start().await;
    assert_eq!(
        api.request(&edge, call("bearer").header("authorization", &api_key()))
            .await
            .header("authorization"),
        api_key()
    );
    assert_eq!(
        api.request(&edge, call("header").header("x-key", "own"))
            .await
            .header("x-key"),
        "own"
    );
    assert_contains_all(&api.refusal(&edge, call("header")).await, &["X-Key"]);
    api.refusal(&edge, call("bearer").header("authorization", "Bearer mine"))
        .await;
    let seen = api
        .request(
            &edge,
            call("open")
                .header("authorization", "Bearer mine")
                .header("cookie", "a=b"),
        )
        .await;
    assert_eq!(
        [seen.header("authorization"), seen.header("cookie")],
        ["", ""]
    );

    let edge = api.edge("").args(&keys.arguments()).start().await;
    api.refusal(
        &edge,
        call("header")
            .header("authorization", &keys.alice)
            .header("x-key", &keys.alice),
    )
    .await;
    assert_eq!(
        api.request(&edge, call("open").header("authorization", &keys.alice))
            .await
            .header("authorization"),
        ""
    );
}

#[tokio::test]
async fn among_several_servers_a_table_must_ask_for_callers_keys_and_policy_holds() {
    let api = api().await;
    let config = format!(
        "[servers.a]\n{0}[servers.b]\n{0}pass_credentials = true\n[[policy.deny]]\ntools = ['b_basic']",
        api.table()
    );
    let edge = Edge::builder().config(&config).start().await;
    let call = |tool| call(tool).header("authorization", &api_key());
    assert_contains_all(&api.refusal(&edge, call("a_bearer")).await, &["operator"]);
    assert_eq!(
        api.request(&edge, call("b_bearer"))
            .await
            .header("authorization"),
        api_key()
    );
    assert_eq!(call("b_basic").send(&edge.url).await.status, 403);
    assert_eq!(keys(&tools(&edge).await).len(), 11);
}

#[tokio::test]
async fn each_caller_can_have_its_own() {
    let (api, keys, token) = (
        api().await,
        Keys::new().await,
        ConfigFile::new("of-alice\n"),
    );
    std::fs::rename(&token.path, token.path.with_file_name("alice")).unwrap();
    let table = format!(
        "credentials.bearer = {{file = '{}'}}",
        token.path.with_file_name("{caller}").display()
    );
    let edge = api.edge(&table).args(&keys.arguments()).start().await;
    let seen = api
        .request(&edge, call("bearer").header("authorization", &keys.alice))
        .await;
    assert_eq!(seen.header("authorization"), "Bearer of-alice");
    assert_contains_all(
        &api.refusal(&edge, call("bearer").header("authorization", &keys.bob))
            .await,
        &["a secret of yours"],
    );
    api.request(&edge, call("open").header("authorization", &keys.bob))
        .await;
}

#[tokio::test]
async fn a_fetched_description_cannot_send_them_elsewhere() {
    let (host, other) = (Api::start("").await, Api::start("").await);
    let mut description = openapi(json!({"/a": {"get": {"operationId": "get"}}}));
    description["servers"] = json!([{"url": other.url}]);
    host.script(move |_| reply(200, &[], description.to_string()));
    let config = format!("[upstream]\nopenapi = '{}/api.json'\n", host.url);
    let refusal = Edge::builder()
        .config(&format!("{config}headers.X-Key = 'hunter2'"))
        .refusal()
        .await;
    assert_contains_all(&refusal, &[&other.url, "--upstream"]);
    let edge = Edge::builder().config(&config).start().await;
    assert_eq!(
        other
            .request(&edge, call("get").header("authorization", &api_key()))
            .await
            .header("authorization"),
        ""
    );
    assert!(
        host.seen
            .lock()
            .iter()
            .all(|seen| seen.header("x-key").is_empty())
    );
}
