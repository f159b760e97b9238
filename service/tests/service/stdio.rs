//! The stdio transport, line by line.

use std::time::Duration;

use mcp_edge_service::{Call, LogLevel, McpService, Stdio, Tool, testing::Client};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines, duplex},
    task::JoinHandle,
    time::Instant,
};

use crate::support::{Hold, echo, server, serving};

struct Pipes {
    input: DuplexStream,
    output: Lines<BufReader<DuplexStream>>,
    server: JoinHandle<std::io::Result<()>>,
}

impl Pipes {
    fn to(service: McpService) -> Self {
        let ((input, from_client), (to_client, output)) = (duplex(1 << 16), duplex(1 << 16));
        let server = tokio::spawn(Stdio::new(service).serve_on(from_client, to_client));
        Self {
            input,
            output: BufReader::new(output).lines(),
            server,
        }
    }

    async fn write(&mut self, text: impl AsRef<[u8]>) {
        self.input.write_all(text.as_ref()).await.unwrap();
    }

    async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write(format!("{message}\n")).await;
    }

    async fn next(&mut self) -> Value {
        self.output
            .next_line()
            .await
            .unwrap()
            .map_or(Value::Null, |line| line.parse().unwrap())
    }

    async fn ask(&mut self, message: Value) -> Value {
        self.send(message).await;
        self.next().await
    }
}

fn modern(id: u32, method: &str, mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    json!({"id": id, "method": method, "params": params})
}

fn initialize() -> Value {
    json!({"id": 0, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}}})
}

const PING: &str = r#"{"jsonrpc":"2.0","id":9,"method":"ping"}"#;

#[tokio::test]
async fn a_client_may_probe_for_one_era_and_go_on_in_the_other() {
    let mut pipes = Pipes::to(serving(echo()));
    assert_eq!(
        pipes.ask(modern(1, "server/discover", json!({}))).await["result"]["resultType"],
        "complete"
    );
    let mut newer = modern(2, "tools/list", json!({}));
    newer["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2099-01-01".into();
    assert_eq!(pipes.ask(newer).await["error"]["code"], -32022);

    assert_eq!(
        pipes.ask(initialize()).await["result"]["protocolVersion"],
        "2025-06-18"
    );
    pipes
        .send(json!({"method": "notifications/initialized"}))
        .await;
    let call = json!({"id": 3, "method": "tools/call", "params": {"name": "echo", "arguments": {"text": "a\nb"}}});
    assert_eq!(
        pipes.ask(call).await["result"],
        json!({"content": [{"type": "text", "text": "a\nb"}]})
    );
}

#[tokio::test]
async fn a_bad_line_costs_only_itself() {
    let mut pipes = Pipes::to(serving(echo()));
    pipes.write(format!("\u{feff}{PING}\r\n\r\n  \n")).await;
    assert_eq!(pipes.next().await["id"], 9);
    pipes
        .send(json!({"method": "notifications/cancelled", "params": [1]}))
        .await;
    pipes
        .send(json!({"id": null, "error": {"code": -32700, "message": "No."}}))
        .await;
    for (line, cause) in [
        ("{".to_owned(), "not JSON"),
        (format!("[{PING}]"), "batch"),
        ("x".repeat(40 << 20), "longer"),
    ] {
        pipes.write(format!("{line}\n{PING}\n")).await;
        assert!(
            pipes.next().await["error"]["message"]
                .as_str()
                .unwrap()
                .contains(cause)
        );
        assert_eq!(pipes.next().await["id"], 9);
    }
}

#[tokio::test]
async fn a_cancelled_call_stops_and_gets_no_response() {
    for is_legacy in [false, true] {
        let hold = Hold::default();
        let mut pipes = Pipes::to(serving(hold.tool()));
        let mut call = modern(1, "tools/call", json!({"name": "hold"}));
        if is_legacy {
            pipes.ask(initialize()).await;
            call["params"]["_meta"].take();
        }
        call["params"]["_meta"]["progressToken"] = 1.into();
        assert_eq!(pipes.ask(call).await["method"], "notifications/progress");
        pipes
            .send(json!({"method": "notifications/cancelled", "params": {"requestId": 1}}))
            .await;
        hold.ended.wait().await;
        pipes.input.shutdown().await.unwrap();
        assert_eq!(pipes.next().await, Value::Null);
    }
}

#[tokio::test(start_paused = true)]
async fn at_the_end_of_the_input_streams_end_and_calls_get_five_seconds() {
    let nap = Tool::new("nap", "", async || {
        tokio::time::sleep(Duration::from_secs(1)).await
    });
    let mut pipes = Pipes::to(
        server()
            .tool(nap)
            .tool(Hold::default().tool())
            .build()
            .unwrap(),
    );
    pipes
        .ask(modern(
            1,
            "subscriptions/listen",
            json!({"notifications": {}}),
        ))
        .await;
    pipes
        .send(modern(2, "tools/call", json!({"name": "nap"})))
        .await;
    pipes
        .send(modern(3, "tools/call", json!({"name": "hold"})))
        .await;
    pipes.input.shutdown().await.unwrap();

    let start = Instant::now();
    assert_eq!(
        [
            &pipes.next().await["id"],
            &pipes.next().await["id"],
            &pipes.next().await
        ],
        [&json!(1), &json!(2), &Value::Null]
    );
    pipes.server.await.unwrap().unwrap();
    assert_eq!(start.elapsed(), Duration::from_secs(1 + 5));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_gets_every_response_and_one_that_stops_is_left() {
    let big = || serving(Tool::new("big", "", async || "x".repeat(10_000)));
    for reads in [150, 0] {
        let mut pipes = Pipes::to(big());
        for id in 0..150 {
            pipes
                .send(modern(id, "tools/call", json!({"name": "big"})))
                .await;
        }
        pipes.input.shutdown().await.unwrap();
        for _ in 0..reads {
            tokio::time::sleep(Duration::from_millis(50)).await;
            assert!(pipes.next().await["result"].is_object());
        }
        assert_eq!(pipes.server.await.unwrap().is_ok(), reads > 0);
    }
}

#[tokio::test]
async fn a_line_that_is_too_long_is_refused_under_its_id() {
    let mut pipes = Pipes::to(serving(echo()));
    pipes
        .write(format!(
            "{{\"id\":7,\"method\":\"ping\",\"params\":\"{}\"}}\n",
            "x".repeat(17 << 20)
        ))
        .await;
    assert_eq!(pipes.next().await["id"], 7);
}

#[tokio::test(start_paused = true)]
async fn a_legacy_client_hears_of_changes() {
    let mut server = server();
    let live = server.live();
    let mut pipes = Pipes::to(server.build().unwrap());
    pipes.ask(initialize()).await;
    pipes
        .ask(json!({"id": 1, "method": "resources/subscribe", "params": {"uri": "a:1"}}))
        .await;
    live.add_tool(echo()).unwrap();
    live.resource_updated("a:1");
    assert_eq!(
        pipes.next().await["method"],
        "notifications/tools/list_changed"
    );
    assert_eq!(pipes.next().await["params"], json!({"uri": "a:1"}));
}

#[tokio::test]
async fn the_test_client_gets_logs_and_needs_no_headers() {
    let schema = json!({"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
    let service = serving(Tool::with_schema("log", "", schema, async |call: Call| {
        call.log(LogLevel::Debug, "hi").await
    }));
    for mut client in [Client::new(&service), Client::legacy(&service).over_stdio()] {
        let answer = client.call("log", json!({"region": "eu"})).await.unwrap();
        assert_eq!(answer.logs, [json!({"level": "debug", "data": "hi"})]);
    }
}
