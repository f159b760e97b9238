//! Our credentials for an MCP server are hidden in all that it sends.

use mcp_edge_e2e::{ConfigFile, Edge, Request, python};
use serde_json::{Value, json};

use super::support::{
    Client, Era, Keys, initialize,
    mock::{Answer, Mock, Seen},
    mock_stdio_server, tool_json,
};

const TOKEN: &str = "sk/0123456789+abcdef";
const HEADERS: &str = "headers = { Authorization = 'Bearer sk/0123456789+abcdef', X-Api-Key = 'hunter2', X-Tenant = 'acme-production-tenant' }";
const IN_ERROR: &str = "Bearer <hidden> <hidden> acme-production-tenant";
const IN_RESULT: &str = "Bearer <hidden> hunter2 acme-production-tenant";

/// Answers each tool call with its request's headers, in the form that the tool's name gives.
fn echo_headers(seen: &Seen) -> Answer {
    let text = ["authorization", "x-api-key", "x-tenant"]
        .map(|name| seen.header(name))
        .join(" ");
    let build_result = |text: &str, is_error| {
        let result = json!({"content": [{"type": "text", "text": text}], "isError": is_error});
        // PHP escapes each slash.
        json!({"jsonrpc": "2.0", "id": seen.message["id"], "result": result})
            .to_string()
            .replace('/', r"\/")
    };
    let build_stream = |text: &str| {
        let params = json!({"progressToken": seen.message["params"]["_meta"]["progressToken"], "progress": 1, "message": text});
        let progress =
            json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
        Answer::raw(
            200,
            "text/event-stream",
            format!(
                "data: {progress}\n\ndata: {}\n\n",
                build_result(text, false)
            ),
        )
    };
    match seen.message["params"]["name"].as_str() {
        Some("error") => {
            let error = json!({"code": -32000, "message": text, "data": {"sent": [text]}});
            Answer::json(
                200,
                json!({"jsonrpc": "2.0", "id": seen.message["id"], "error": error}),
            )
        }
        Some("tool_error") => Answer::json(200, build_result(&text, true)),
        Some("result") => Answer::json(200, build_result(&text, false)),
        Some("large") => Answer::json(200, build_result(&text.repeat(25_000), false)),
        Some("stream") => build_stream(&text),
        Some("large_stream") => build_stream(&text.repeat(25_000)),
        Some("html") => {
            Answer::raw(422, "text/html", format!("{text} {}", seen.uri)).header("x-sent", &text)
        }
        _ if seen.is("tools/list") => {
            let names = ["error", "tool_error", "result", "stream"];
            let tools = names.map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
            Answer::json(
                200,
                json!({"jsonrpc": "2.0", "id": seen.message["id"], "result": {"tools": tools}}),
            )
        }
        _ => Answer::Usual,
    }
}

#[tokio::test]
async fn hides_header_credentials_when_forwarded_translated_or_merged() {
    for server_era in Era::BOTH {
        let mock = Mock::start(server_era).await;
        mock.script(echo_headers);
        for table in ["[upstream]", "[servers.a]\nprefix = ''"] {
            let edge = Edge::builder()
                .config(&format!("{table}\nurl = '{}'\n{HEADERS}", mock.url))
                .start()
                .await;
            let client = Client::open(&edge, None, initialize()).await;
            for era in Era::BOTH {
                let call = async |tool| {
                    let request = era.watched_call(tool, json!({}));
                    if era == Era::Legacy {
                        client.with(request)
                    } else {
                        request
                    }
                    .send(&edge.url)
                    .await
                };
                let error = call("error").await.json()["error"].take();
                assert_eq!(
                    [&error["message"], &error["data"]],
                    [&json!(IN_ERROR), &json!({"sent": [IN_ERROR]})]
                );
                assert_eq!(call("tool_error").await.tool_text(), IN_ERROR);
                assert_eq!(call("result").await.tool_text(), IN_RESULT);
                let stream = call("stream").await;
                assert_eq!(stream.messages()[0]["params"]["message"], IN_RESULT);
                assert_eq!(stream.tool_text(), IN_RESULT);
            }
        }
    }
}

#[tokio::test]
async fn hides_credentials_in_large_and_non_json_forwarded_replies() {
    let mock = Mock::start(Era::Modern).await;
    mock.script(echo_headers);
    let edge = Edge::builder()
        .config(&format!(
            "[upstream]\nurl = '{}?sig=a%2Fb123&v=1'\n{HEADERS}",
            mock.url
        ))
        .start()
        .await;
    let call = async |tool| {
        Request::call(tool, json!({}))
            .header("accept-encoding", "gzip")
            .send(&edge.url)
            .await
    };
    for tool in ["large", "large_stream"] {
        assert!(
            call(tool).await.tool_text() == IN_RESULT.repeat(25_000),
            "{tool}"
        );
    }
    assert_eq!(
        mock.last("tools/call").header("accept-encoding"),
        "identity"
    );
    let reply = call("html").await;
    assert_eq!(reply.text, format!("{IN_ERROR} /mcp?sig=<hidden>&v=1"));
    assert_eq!(reply.header("x-sent"), IN_ERROR);
}

#[tokio::test]
async fn forwards_compression_without_credentials() {
    let mock = Mock::start(Era::Modern).await;
    let keys = Keys::new().await;
    let edge = mock
        .edge()
        .config("upstream.headers.X-Tenant = 'acme'")
        .args(&keys.arguments())
        .start()
        .await;
    let request = Request::call("echo", json!({}))
        .header("accept-encoding", "gzip")
        .header("authorization", &keys.alice);
    request.send(&edge.url).await;
    assert_eq!(mock.last("tools/call").header("accept-encoding"), "gzip");
}

#[tokio::test]
async fn hides_per_caller_credentials() {
    let keys = Keys::new().await;
    let token = ConfigFile::new(TOKEN);
    std::fs::rename(&token.path, token.path.with_file_name("alice")).unwrap();
    let file = token.path.with_file_name("{caller}");
    let call = |tool| Request::call(tool, json!({})).header("authorization", &keys.alice);

    let mock = Mock::start(Era::Modern).await;
    mock.script(echo_headers);
    let config =
        format!("upstream.headers.Authorization = {{ file = {file:?}, prefix = 'Bearer ' }}");
    let edge = mock
        .edge()
        .config(&config)
        .args(&keys.arguments())
        .start()
        .await;
    assert_eq!(
        call("result").send(&edge.url).await.tool_text().trim(),
        "Bearer <hidden>"
    );

    let config = format!("upstream.env.API_TOKEN = {{ file = {file:?} }}");
    let edge = mock_stdio_server::with(&[])
        .config(&config)
        .args(&keys.arguments())
        .start()
        .await;
    assert_eq!(
        tool_json(&call("state").send(&edge.url).await)["env"]["API_TOKEN"],
        "<hidden>"
    );
    let write = Request::call(
        "write",
        json!({"to": "stderr", "text": format!("using {TOKEN}")}),
    );
    write
        .header("authorization", &keys.alice)
        .send(&edge.url)
        .await;
    assert!(
        edge.process
            .wait_for_line("using ")
            .await
            .ends_with("using <hidden>")
    );
}

#[tokio::test]
async fn hides_child_variables_in_results_notifications_and_log() {
    let config =
        format!("upstream.env = {{ DB_PASSWORD = '{TOKEN}', REGION = 'europe-west-region-1' }}");
    let edge = Edge::builder()
        .config(&config)
        .env("INHERITED_TOKEN", "inherited-0123456789")
        .env("GIT_AUTHOR_NAME", "Augusta Ada Lovelace")
        .child(python("upstream/mock_stdio_server.py"))
        .start()
        .await;
    let environment = mock_stdio_server::state(&edge).await["env"].take();
    let values = [
        "DB_PASSWORD",
        "INHERITED_TOKEN",
        "REGION",
        "GIT_AUTHOR_NAME",
    ]
    .map(|name| environment[name].clone());
    assert_eq!(
        values,
        [
            "<hidden>",
            "<hidden>",
            "europe-west-region-1",
            "Augusta Ada Lovelace"
        ]
        .map(Value::from)
    );

    for stream in ["stderr", "stdout"] {
        mock_stdio_server::call(
            &edge,
            "write",
            json!({"to": stream, "text": format!("on {stream} {TOKEN}")}),
        )
        .await;
        assert!(
            edge.process
                .wait_for_line(&format!("on {stream}"))
                .await
                .ends_with(" <hidden>")
        );
    }
    // The log's limit on a line falls inside the credential.
    for (name, tail_size, expected_end) in
        [("long", 0, "x <hidden>"), ("huge", 9000, "x [truncated]")]
    {
        let line = format!(
            "{name} {} {TOKEN}{}",
            "x".repeat(4078),
            "y".repeat(tail_size)
        );
        mock_stdio_server::call(&edge, "write", json!({"to": "stderr", "text": line})).await;
        assert!(
            edge.process
                .wait_for_line(&format!("{name} x"))
                .await
                .ends_with(expected_end),
            "{name}"
        );
    }

    let client = Client::open(&edge, None, initialize()).await;
    let params = json!({"level": "error", "data": format!("logged {TOKEN}")});
    let message = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": params});
    let write = Era::Legacy.call(
        "write",
        json!({"to": "stdout", "text": message.to_string()}),
    );
    let reply = client.with(write).send(&edge.url).await;
    assert_eq!(reply.messages()[0]["params"]["data"], "logged <hidden>");
    assert!(
        edge.process
            .wait_for_line("logged ")
            .await
            .contains("logged <hidden>")
    );
}
