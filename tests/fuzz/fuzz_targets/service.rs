//! A server's own reading of a request: `Accept`, URI templates, cursors, `Mcp-Param-*` and `requestState`.
#![no_main]

use std::sync::LazyLock;

use futures_util::FutureExt;
use http_body_util::BodyExt;
use mcp_edge_fuzz::{is_json, request};
use mcp_edge_service::{Call, Content, McpService, Prompt, Resource, Result, Server, Tool};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tower::ServiceExt;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

static SERVICE: LazyLock<McpService> = LazyLock::new(|| {
    let mirrored = json!({"type": "object", "properties": {
        "a": {"type": "string", "x-mcp-header": "A"},
        "b": {"properties": {"c": {"type": "integer", "x-mcp-header": "C"}}},
    }});
    let echo = async |arguments: Value| arguments.to_string();
    Server::new("fuzz", "1")
        .page_size(1)
        .tool(Tool::with_schema("echo", "", mirrored, echo))
        .tool(Tool::new("ask", "", ask))
        .prompt(Prompt::new("echo", "", echo))
        .resource(Resource::template("a://{x}/{+y}{?z}", "template", echo))
        .build()
        .unwrap()
});

async fn ask(call: Call) -> Result<Content> {
    call.progress(1, None, Some(call.arguments())).await;
    Ok(Content::link(
        format!("{:?} {:?}", call.trace_context(), call.roots("roots")?),
        "link",
    ))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _context = RUNTIME.enter();
    let Ok(response) = SERVICE
        .clone()
        .oneshot(request(input))
        .now_or_never()
        .expect("no handler waits");
    let is_stream = response
        .headers()
        .get("content-type")
        .is_some_and(|value| value == "text/event-stream");
    let status = response.status();
    // Only a listen stream stays open.
    let Some(Ok(body)) = response.into_body().collect().now_or_never() else {
        return assert!(is_stream);
    };
    let body = body.to_bytes();
    if is_stream {
        let mut events = str::from_utf8(&body).unwrap().split_terminator("\n\n");
        let is_one_message = |data: &str| !data.contains(['\r', '\n']) && is_json(data.as_bytes());
        assert!(events.all(|event| {
            event
                .strip_prefix("event: message\ndata: ")
                .is_some_and(is_one_message)
        }));
    } else {
        assert!(is_json(&body) || (status == 202 && body.is_empty()));
    }
});
