//! What an upstream says arrives whole, and is recorded as what it is.

use std::io::Write;

use axum::response::IntoResponse;
use flate2::{Compression, write::GzEncoder};
use mcp_edge_e2e::{Request, assert_contains_all, wait_until};
use serde_json::json;

use super::support::{
    Era, Keys, initialize,
    mock::{Answer, Mock},
    mock_stdio_server,
};

#[tokio::test]
async fn a_legacy_servers_own_code_is_not_taken_for_the_protocols() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    for (client, code) in Era::BOTH
        .into_iter()
        .flat_map(|era| [-32020, -32021, -32022].map(|code| (era, code)))
    {
        let text = format!(r#""error":{{"code":{code},"message":"Out of stock."}}"#);
        let reply = client
            .call("reply", json!({"text": text}))
            .send(&edge.url)
            .await;
        assert_eq!(
            (reply.status, &reply.json()["error"]),
            (200, &json!({"code": -32603, "message": "Out of stock."}))
        );
    }
}

#[tokio::test]
async fn values_in_errors_and_handshakes_arrive_unchanged() {
    let members = r#""message":"cut \ud83d","data":{"id":123456789012345678901234567890,"text":"\udc00"},"x":0.10"#;
    let description = r#"{"instructions": "cut \ud83d", "x-id": 123456789012345678901234567890}"#;
    for options in [
        &["--describe", description][..],
        &["--describe", description, "--modern"],
    ] {
        let edge = mock_stdio_server::with(options).start().await;
        for client in Era::BOTH {
            let call = client.call(
                "reply",
                json!({"text": format!(r#""error":{{"code":7,{members}}}"#)}),
            );
            assert_contains_all(&call.send(&edge.url).await.text, &[members]);
        }
        for opening in [initialize(), Request::modern("server/discover", json!({}))] {
            assert_contains_all(
                &opening.send(&edge.url).await.text,
                &[r"cut \ud83d", "123456789012345678901234567890"],
            );
        }
    }
}

#[tokio::test]
async fn a_legacy_client_gets_structured_output_that_fits_the_wrapped_schema() {
    let schema = json!({"anyOf": [{"type": "array"}, {"type": "object"}]});
    let tools =
        json!([{"name": "reply", "inputSchema": {"type": "object"}, "outputSchema": schema}])
            .to_string();
    let edge = mock_stdio_server::with(&["--modern", "--tools", &tools])
        .start()
        .await;
    for value in [json!({"a": 1}), json!([41, 42])] {
        let text = format!(r#""result":{{"content":[],"structuredContent":{value}}}"#);
        let reply = Era::Legacy
            .call("reply", json!({"text": text}))
            .send(&edge.url)
            .await
            .json();
        assert_eq!(
            reply["result"]["structuredContent"],
            json!({"result": value})
        );
    }
    let list = Request::legacy("tools/list", json!({}))
        .send(&edge.url)
        .await
        .json();
    assert_eq!(
        list["result"]["tools"][0]["outputSchema"]["properties"]["result"],
        schema
    );
}

#[tokio::test]
async fn what_a_principals_own_child_lists_is_not_for_shared_caches() {
    let keys = Keys::new().await;
    let edge = mock_stdio_server::with(&["--modern", "--tools", r#"[{"name":"a"}]"#])
        .args(&keys.arguments())
        .start()
        .await;
    let list = Request::modern("tools/list", json!({}))
        .header("authorization", &keys.alice)
        .send(&edge.url)
        .await;
    assert_eq!(
        (
            &list.json()["result"]["cacheScope"],
            &list.json()["result"]["ttlMs"]
        ),
        (&json!("private"), &json!(5))
    );
}

#[tokio::test]
async fn the_audit_has_the_true_outcome_of_a_compressed_or_large_reply() {
    let mock = Mock::start(Era::Modern).await;
    mock.script(|seen| {
        let Some(form) = seen.message["params"]["name"].as_str() else {
            return Answer::Usual;
        };
        let text = "\"x".repeat(if form.contains("large") { 2 << 20 } else { 1 });
        let result = json!({"content": [{"type": "text", "text": text}], "isError": true});
        let json = json!({"jsonrpc": "2.0", "id": 1, "result": result});
        let (media_type, mut body) = match form.contains("stream") {
            true => (
                "text/event-stream",
                format!("data: {json}\n\n").into_bytes(),
            ),
            false => ("application/json", json.to_string().into_bytes()),
        };
        if !form.contains("gzip") {
            return Answer::With(([("content-type", media_type)], body).into_response());
        }
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&body).unwrap();
        body = gzip.finish().unwrap();
        Answer::With(
            (
                [("content-type", media_type), ("content-encoding", "gzip")],
                body,
            )
                .into_response(),
        )
    });
    let edge = mock.edge().args(&["--audit"]).start().await;
    for form in ["gzip", "gzip-stream", "large", "large-stream", "large-gzip"] {
        Request::call(form, json!({}))
            .header("accept-encoding", "br, gzip, zstd")
            .send(&edge.url)
            .await;
        assert_contains_all(
            &edge
                .process
                .wait_for_line(&format!("name=\"{form}\""))
                .await,
            &["tool_error"],
        );
        assert_eq!(mock.last("tools/call").header("accept-encoding"), "gzip");
    }
}

#[tokio::test]
async fn a_childs_flood_costs_no_audit_line_and_its_own_loss_is_reported() {
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

    let mut command = mcp_edge_e2e::binary();
    let child = mcp_edge_e2e::python("upstream/mock_stdio_server.py");
    command.args([
        "--listen",
        "127.0.0.1:0",
        "--admin-listen",
        "127.0.0.1:0",
        "--audit",
        "--",
    ]);
    command
        .arg(child.as_std().get_program())
        .args(child.as_std().get_args());
    let mut edge = command
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut banner = BufReader::new(edge.stdout.take().unwrap()).lines();
    let mut next_url = async || {
        banner
            .next_line()
            .await
            .unwrap()
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .to_owned()
    };
    let (url, _, ready) = (next_url().await, next_url().await, next_url().await);

    // Nobody reads the log yet.
    let flood = format!("{}\n", "x".repeat(400)).repeat(15_000);
    Request::call("write", json!({"to": "stderr", "text": flood}))
        .send(&url)
        .await;
    for _ in 0..20 {
        Request::call("echo", json!({})).send(&url).await;
    }
    let metrics = Request::bare("GET")
        .send(&ready.replace("/ready", "/metrics"))
        .await
        .text;
    assert_contains_all(
        &metrics,
        &[r#"mcp_edge_log_lines_dropped_total{kind="audit"} 0"#],
    );
    assert!(!metrics.contains(r#"{kind="upstream"} 0"#), "{metrics}");

    let (mut stderr, mut log) = (edge.stderr.take().unwrap(), Vec::new());
    wait_until("every audit line, and the report", async || {
        stderr.read_buf(&mut log).await.unwrap();
        let log = String::from_utf8_lossy(&log);
        (log.matches(r#"name="echo""#).count() == 20 && log.contains("lines were dropped"))
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_reply_that_breaks_off_is_audited_as_an_error() {
    let mock = Mock::start(Era::Modern).await;
    let edge = mock.edge().args(&["--audit"]).start().await;
    let cut = format!(
        r#"{{"jsonrpc":"2.0","id":1,"result":{{"text":"{}"#,
        "x".repeat(2 << 20)
    );
    mock.script(move |seen| {
        if seen.is("tools/call") {
            Answer::json(200, &cut)
        } else {
            Answer::Usual
        }
    });
    Request::call("cut", json!({})).send(&edge.url).await;
    assert_contains_all(
        &edge.process.wait_for_line("name=\"cut\"").await,
        &["outcome=\"error\""],
    );
}

#[tokio::test]
async fn a_schema_of_objects_is_typed_for_a_legacy_client_and_not_wrapped() {
    let tools = json!([{"name": "reply", "inputSchema": {"type": "object"}, "outputSchema": {"oneOf": [{"type": "object"}]}}]);
    let edge = mock_stdio_server::with(&["--modern", "--tools", &tools.to_string()])
        .start()
        .await;
    let listed = Request::legacy("tools/list", json!({}))
        .send(&edge.url)
        .await
        .json();
    assert_eq!(
        listed["result"]["tools"][0]["outputSchema"],
        json!({"oneOf": [{"type": "object"}], "type": "object"})
    );
    let call = Era::Legacy.call(
        "reply",
        json!({"text": r#""result":{"content":[],"structuredContent":{"n":1}}"#}),
    );
    assert_eq!(
        call.send(&edge.url).await.json()["result"]["structuredContent"],
        json!({"n": 1})
    );
}
