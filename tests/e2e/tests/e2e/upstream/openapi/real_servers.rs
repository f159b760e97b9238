//! Real APIs, through the official clients.

use mcp_edge_e2e::{Edge, Request, assert_contains_all, python, root, run};
use serde_json::{Value, json};

use super::{
    super::support::{get_json, official::*},
    Api, reply,
};

fn json_in(report: &Value, call: usize) -> Value {
    serde_json::from_str(report["results"][call]["text"].as_str().unwrap())
        .unwrap_or_else(|_| panic!("{report}"))
}

#[tokio::test]
async fn a_fastapi_app_gets_what_was_meant() {
    let (_server, url) = serve(python("upstream/rest_server.py").arg("fastapi")).await;
    let edge = Edge::start(&["--openapi", &format!("{url}/openapi.json")]).await;
    let (id, parts) = (
        "a b?c#d%é",
        json!([{"id": 2, "note": "inner", "parts": []}]),
    );
    let shelf = json!({
        "id": id, "id_body": 1, "note": null, "parts": parts,
        "tag": ["x&y=z", "+"], "sort_by": "up", "x-mood": "fine", "flavour": "mint",
    });
    let calls = json!([
        {"name": "put_shelf", "arguments": shelf},
        {"name": "sum", "arguments": {"body": [1, 2]}},
        {"name": "sign", "arguments": {"name": "A&B =\nC"}},
        {"name": "upload", "arguments": {"file": "AP8NCg==", "file_filename": "a.png", "note": "\r\n--"}},
        {"name": "missing", "arguments": {}},
    ]);
    for report in use_in_both_eras(&edge.url, calls, &[]).await {
        let part = json!({"id": 1, "note": null, "parts": parts});
        let meant = json!({"id": id, "part": part, "tag": ["x&y=z", "+"], "order": "up", "mood": "fine", "flavour": "mint"});
        assert_eq!(
            [json_in(&report, 0), json_in(&report, 1)],
            [meant, json!(3)]
        );
        assert_eq!(json_in(&report, 2), json!({"name": "A&B =\nC"}));
        assert_eq!(
            json_in(&report, 3),
            json!({"name": "a.png", "type": "image/png", "hex": "00ff0d0a", "note": "\r\n--"})
        );
        assert_contains_all(
            &report["results"][4].to_string(),
            &["404", "no such shelf", r#""isError":true"#],
        );
        assert_eq!(report["server"], "Shelf");
    }
    let calls = r#"[{"name": "sum", "arguments": {"body": [123456789012345678901234567890, 1]}}]"#;
    for mode in ["legacy", "auto"] {
        let printed = run(python("upstream/caller.py").args([&edge.url, mode, "Bearer x", calls]))
            .await
            .success();
        assert_eq!(printed.trim(), r#"["123456789012345678901234567891"]"#);
    }
}

#[tokio::test]
async fn httpbin_gets_what_was_meant() {
    let (_server, url) = serve(python("upstream/rest_server.py").arg("httpbin")).await;
    // Its description names the public service.
    let edge = Edge::start(&["--openapi", &format!("{url}/spec.json"), "--upstream", &url]).await;
    let calls = json!([
        {"name": "delete_anything_anything", "arguments": {"anything": "a b?c"}},
        {"name": "get_gzip", "arguments": {}},
        {"name": "get_redirect_n", "arguments": {"n": 2}},
        {"name": "get_status_codes", "arguments": {"codes": "418"}},
    ]);
    for report in use_in_both_eras(&edge.url, calls, &[]).await {
        let seen = json_in(&report, 0);
        assert_eq!(
            [&seen["method"], &seen["args"]],
            [&json!("DELETE"), &json!({})]
        );
        assert_eq!(seen["url"], format!("{url}/anything/a%20b%3Fc"));
        assert_eq!(json_in(&report, 1)["gzipped"], true);
        assert_contains_all(
            &report["results"][2].to_string(),
            &["302 Found", "the page at /get"],
        );
        assert_contains_all(
            &report["results"][3].to_string(),
            &["418", "teapot", r#""isError":true"#],
        );
    }
    let image = Request::call("get_image_png", json!({}))
        .send(&edge.url)
        .await
        .json();
    assert_contains_all(
        &image["result"]["content"][0].to_string(),
        &[r#""type":"image""#, "image/png", r#""data":"iVBORw0KGgo"#],
    );
}

#[tokio::test]
async fn the_example_is_a_whole_deployment() {
    let (api, config) = (
        Api::start("").await,
        root().join("bin/examples/advisories/mcp-edge.toml"),
    );
    let key = format!("ApiKey acme:{}", "ab".repeat(32));
    let issued = json!({"key": key}).to_string();
    api.script(move |_| reply(200, &[("content-type", "application/json")], issued.clone()));
    let edge = Edge::start(&[
        "--config",
        config.to_str().unwrap(),
        "--upstream",
        &format!("{}/v1", api.url),
    ])
    .await;
    assert_eq!(
        get_json(&edge, "/mcp/server-card").await["remotes"][0]["url"],
        "https://mcp.example.com/mcp"
    );
    assert_eq!(
        get_json(&edge, "/.well-known/oauth-protected-resource").await["authorization_servers"],
        json!([])
    );
    assert_eq!(
        get_json(&edge, "/health").await["service"],
        "advisories-mcp"
    );
    assert_eq!(
        Request::bare("GET")
            .header("mcp-session-id", "1")
            .send(&edge.url)
            .await
            .status,
        405
    );

    let (sign_in, get) = (
        Request::call("sign_in", json!({"code": "7"})),
        Request::call("get_advisory", json!({"id": "X-1"})),
    );
    assert_contains_all(
        &api.refusal(&edge, get.clone()).await,
        &["Sign in", "Authorization: ApiKey"],
    );
    assert_eq!(
        sign_in.send(&edge.url).await.json()["result"]["structuredContent"]["key"],
        key
    );
    let seen = api.request(&edge, get.header("authorization", &key)).await;
    assert_eq!(
        [&*seen.line, seen.header("authorization")],
        ["GET /v1/advisories/X-1", &key]
    );
    for _ in 0..4 {
        api.request(&edge, sign_in.clone()).await;
    }
    assert_contains_all(&api.refusal(&edge, sign_in).await, &["Retry"]);
}
