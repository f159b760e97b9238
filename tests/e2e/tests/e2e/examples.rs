//! The service crate's examples, each as a process of its own.

use std::{convert::Infallible, io::Write};

use mcp_edge_e2e::{Process, Reply, Request, assert_contains_all, example};
use mcp_edge_service::Listener;
use serde_json::{Value, json};

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

struct Example {
    _process: Process,
    url: String,
}

impl Example {
    async fn start(name: &str, extra_arguments: &[&str]) -> Self {
        let process = Process::spawn(example(name).arg("127.0.0.1:0").args(extra_arguments));
        Self {
            url: process.wait_for_line("http://").await,
            _process: process,
        }
    }

    async fn call_with_key(&self, tool: &str, arguments: Value) -> Reply {
        let params =
            json!({"name": tool, "arguments": arguments, "_meta": {"traceparent": TRACEPARENT}});
        Request::modern("tools/call", params)
            .header("authorization", &build_api_key())
            .send(&self.url)
            .await
    }
}

fn build_api_key() -> String {
    format!("ApiKey acme:{}", "a".repeat(64))
}

/// The `rest_api` example, over an API that describes each request, or fails with the status that ends its path.
async fn start_rest_api() -> Example {
    let listener = Listener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr());
    tokio::spawn(listener.serve(tower::service_fn(async |request: http::Request<_>| {
        let status = request.uri().path().rsplit('/').next().unwrap().parse().unwrap_or(200_u16);
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap());
        let line = format!("{} {}", request.method(), request.uri());
        let echo = json!({"line": line, "key": header("authorization"), "trace": header("traceparent")});
        Ok::<_, Infallible>(
            http::Response::builder().status(status).header("retry-after", 17).body(echo.to_string()).unwrap(),
        )
    })));
    Example::start("rest_api", &[&url]).await
}

fn parse_echo(reply: &Reply) -> Value {
    serde_json::from_str(&reply.tool_text()).unwrap()
}

#[track_caller]
fn assert_tool_error(reply: &Reply, expected: &str) {
    assert_eq!(reply.json()["result"]["isError"], true, "{reply:?}");
    assert_contains_all(&reply.tool_text(), &[expected]);
}

#[tokio::test]
async fn hello_greets_both_eras_behind_the_stack() {
    let example = Example::start("hello", &[]).await;
    let params = json!({"name": "greet", "arguments": {"name": "Ada"}});
    for request in [
        Request::modern("tools/call", params.clone()),
        Request::legacy("tools/call", params),
    ] {
        assert_eq!(request.send(&example.url).await.tool_text(), "Hello, Ada!");
        assert_eq!(
            request
                .header("host", "example.com")
                .send(&example.url)
                .await
                .status,
            403
        );
    }
}

#[tokio::test]
async fn notes_answers_what_is_piped_to_it_and_then_ends() {
    let (input, mut client) = std::io::pipe().unwrap();
    client
        .write_all(br#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#)
        .unwrap();
    drop(client);
    let output = example("notes")
        .arg("stdio")
        .stdin(input)
        .output()
        .await
        .unwrap();
    assert!(output.status.success());
    assert_eq!(
        output.stdout,
        b"{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}\n"
    );
}

#[tokio::test]
async fn conformance_streams_and_asks() {
    let example = Example::start("conformance", &[]).await;
    let params = json!({"name": "test_tool_with_progress", "_meta": {"progressToken": 1}});
    let messages = Request::modern("tools/call", params)
        .send(&example.url)
        .await
        .messages();
    assert_eq!(
        messages
            .iter()
            .filter(|message| message["method"] == "notifications/progress")
            .count(),
        3
    );

    let meta = json!({"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}});
    let params = json!({"name": "test_input_required_result_elicitation", "_meta": meta});
    let reply = Request::modern("tools/call", params)
        .send(&example.url)
        .await;
    assert_eq!(reply.json()["result"]["resultType"], "input_required");
}

#[tokio::test]
async fn rest_api_forwards_the_key_and_the_trace() {
    let reply = start_rest_api()
        .await
        .call_with_key("get_advisory", json!({"id": "CVE-1"}))
        .await;
    let expected =
        json!({"line": "GET /v1/advisories/CVE-1", "key": build_api_key(), "trace": TRACEPARENT});
    assert_eq!(parse_echo(&reply), expected);
}

#[tokio::test]
async fn rest_api_keeps_arguments_as_data() {
    let example = start_rest_api().await;
    let reply = example
        .call_with_key("get_advisory", json!({"id": "../keys?all#"}))
        .await;
    assert_eq!(
        parse_echo(&reply)["line"],
        "GET /v1/advisories/..%2Fkeys%3Fall%23"
    );
    let reply = example
        .call_with_key("search_advisories", json!({"query": "a b&org=x"}))
        .await;
    assert_eq!(
        parse_echo(&reply)["line"],
        "GET /v1/advisories?q=a%20b%26org%3Dx"
    );
    for id in ["..", ".", ""] {
        assert_tool_error(
            &example
                .call_with_key("get_advisory", json!({"id": id}))
                .await,
            "Invalid arguments: id",
        );
    }
}

#[tokio::test]
async fn rest_api_says_what_to_do_about_each_failure() {
    let example = start_rest_api().await;
    for (status, advice) in [
        ("401", "Call sign_in"),
        ("429", "in 17 seconds"),
        ("503", "Try again"),
    ] {
        assert_tool_error(
            &example
                .call_with_key("get_advisory", json!({"id": status}))
                .await,
            advice,
        );
    }
    let request = Request::call("get_advisory", json!({"id": "CVE-1"}));
    assert_tool_error(&request.send(&example.url).await, "Call sign_in");
    assert_tool_error(
        &request
            .header("authorization", "Bearer token")
            .send(&example.url)
            .await,
        "no Bearer token",
    );
}

#[tokio::test]
async fn rest_api_signs_in_without_a_credential_and_passes_none_on() {
    let example = start_rest_api().await;
    let request = Request::call("sign_in", json!({}));
    for request in [
        request.clone(),
        request.header("authorization", "Bearer token"),
    ] {
        let reply = request.send(&example.url).await;
        assert_eq!(
            parse_echo(&reply),
            json!({"line": "POST /v1/sign-in", "key": null, "trace": null})
        );
    }
}
