//! Spans, as a collector gets them.

use std::sync::Arc;

use axum::{Router, body::Bytes, routing::post};
use mcp_edge_e2e::{Edge, Request, wait_until};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use serde_json::json;
use tokio::net::TcpListener;

use super::support::{Era, mock::Mock, mock_stdio_server, tool_json};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

async fn collector() -> (String, Arc<Mutex<Vec<Span>>>) {
    let (listener, spans) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        Arc::<Mutex<Vec<_>>>::default(),
    );
    let (url, kept) = (
        format!("http://{}", listener.local_addr().unwrap()),
        Arc::clone(&spans),
    );
    let receive = async move |body: Bytes| {
        let request = ExportTraceServiceRequest::decode(body).unwrap();
        kept.lock().extend(
            request
                .resource_spans
                .into_iter()
                .flat_map(|it| it.scope_spans)
                .flat_map(|it| it.spans),
        );
    };
    tokio::spawn(
        axum::serve(listener, Router::new().route("/v1/traces", post(receive))).into_future(),
    );
    (url, spans)
}

#[tokio::test]
async fn a_trace_runs_from_the_client_through_us_into_the_server() {
    let (mock, traceparent) = (
        Mock::start(Era::Modern).await,
        format!("00-{TRACE}-{PARENT}-01"),
    );
    for (builder, is_http) in [(mock.edge(), true), (mock_stdio_server::with(&[]), false)] {
        let (url, spans) = collector().await;
        let edge = builder
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", url)
            .env("OTEL_BSP_SCHEDULE_DELAY", "20")
            .start()
            .await;
        let mut params = json!({"name": "echo", "arguments": {"text": "hunter2"}});
        if !is_http {
            params["_meta"] = json!({"traceparent": traceparent});
        }
        let header = if is_http {
            traceparent.clone()
        } else {
            format!("00-{}-{PARENT}-01", "1".repeat(32))
        };
        let call = Request::modern("tools/call", params)
            .header("traceparent", &header)
            .header("authorization", "Bearer hunter2");
        let received = tool_json(&call.send(&edge.url).await);

        let span = wait_until("the span arrives", async || spans.lock().pop()).await;
        assert_eq!(
            [
                &*span.name,
                &hex(&span.trace_id),
                &hex(&span.parent_span_id)
            ],
            ["tools/call echo", TRACE, PARENT]
        );
        let ours = format!("00-{TRACE}-{}-01", hex(&span.span_id));
        assert_eq!(received["params"]["_meta"]["traceparent"], ours);
        assert!(!is_http || mock.last("tools/call").header("traceparent") == ours);
        let keys: Vec<_> = span
            .attributes
            .iter()
            .map(|attribute| &*attribute.key)
            .collect();
        for key in [
            "mcp.method.name",
            "gen_ai.tool.name",
            "gen_ai.operation.name",
            "jsonrpc.request.id",
            "mcp.protocol.version",
        ] {
            assert!(keys.contains(&key), "{keys:?}");
        }
        assert!(!format!("{span:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn a_collector_that_never_answers_stops_neither_calls_nor_the_exit() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let edge = Edge::builder().env(
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        format!("http://{}", silent.local_addr().unwrap()),
    );
    let mut edge = edge
        .env("OTEL_BSP_SCHEDULE_DELAY", "1")
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
        .start()
        .await;
    for _ in 0..50 {
        assert_eq!(
            Request::call("echo", json!({"text": "hi"}))
                .send(&edge.url)
                .await
                .tool_text(),
            "hi"
        );
    }
    edge.process.terminate();
    assert!(edge.process.exit().await.success());
}
