//! serde_json's own types in arguments and results, and text that is not JSON.
//!
//! These tests also hold with `--features serde_json/arbitrary_precision`.

use http::Request;
use http_body_util::BodyExt;
use mcp_edge_service::{
    Call, Error, Json, McpService, Outcome, Result, Tool,
    layers::{Revision, wire::RawObject},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tower::{ServiceExt, service_fn};

use crate::support::{call, serving};

#[derive(Deserialize, Serialize, JsonSchema)]
struct Document {
    #[schemars(with = "Value")]
    raw: Box<RawValue>,
    value: Value,
}

/// Returns the response's text, which parsing could change.
async fn send_arguments(service: McpService, arguments: &str) -> String {
    let params = format!(r#"{{"name":"echo","arguments":{arguments}}}"#);
    let request = Request::post("/mcp")
        .header("mcp-protocol-version", "2025-11-25")
        .body(format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#
        ));
    let body = service
        .oneshot(request.unwrap())
        .await
        .unwrap()
        .into_body()
        .collect()
        .await
        .unwrap();
    String::from_utf8(body.to_bytes().into()).unwrap()
}

#[tokio::test]
async fn reads_and_writes_what_serde_json_does() {
    let arguments = r#"{"raw":{"n": 0.10},"value":[123456789012345678901234567890,0.10]}"#;
    let expected =
        serde_json::to_string(&serde_json::from_str::<Document>(arguments).unwrap()).unwrap();
    let reads = Tool::new("echo", "", async |document: Document| Json(document));
    let writes = Tool::new("echo", "", async move || {
        Json(serde_json::from_str::<Document>(arguments).unwrap())
    });
    for tool in [writes, reads] {
        let response = send_arguments(serving(tool), arguments).await;
        assert!(
            response.contains(&format!(r#""structuredContent":{expected}"#)),
            "{response}"
        );
        assert_eq!(
            response.parse::<Value>().unwrap()["result"]["content"][0]["text"],
            expected
        );
    }
}

#[tokio::test]
async fn reads_a_float_in_a_flattened_struct() {
    #[derive(Deserialize, JsonSchema)]
    struct Outer {
        #[serde(flatten)]
        inner: Inner,
    }
    #[derive(Deserialize, JsonSchema)]
    struct Inner {
        ratio: f64,
    }
    let service = serving(Tool::new("echo", "", async |outer: Outer| {
        outer.inner.ratio.to_string()
    }));
    assert_eq!(
        call("echo", json!({"ratio": 0.5}))
            .send(&service)
            .await
            .text(),
        "0.5"
    );
}

#[tokio::test]
async fn rejects_a_key_that_would_bypass_the_schema() {
    let schema = json!({"type": "object", "properties": {"amount": {"maximum": 10}}});
    let service = serving(Tool::with_schema(
        "echo",
        "",
        schema,
        async |arguments: Value| arguments.to_string(),
    ));
    let arguments = json!({"$serde_json::private::RawValue": r#"{"amount":9999}"#});
    call("echo", arguments)
        .send(&service)
        .await
        .assert_failure("$serde_json::private::");
}

#[tokio::test]
async fn binds_request_state_to_every_digit_of_the_arguments() {
    let ask = async |call: Call| -> Result<String> { Ok(call.roots("roots")?.len().to_string()) };
    let service = serving(Tool::new("ask", "", ask));
    let send = async |last_digit: &str, state: &Value| {
        let rpc = call("ask", json!({"id": "ID"}))
            .capabilities(json!({"roots": {}}))
            .param("requestState", state.clone());
        let (head, body) = rpc.request().into_parts();
        let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        let body = body.replace(
            r#""ID""#,
            &format!("10000000000000000000000000{last_digit}"),
        );
        let body = service
            .clone()
            .oneshot(Request::from_parts(head, body))
            .await
            .unwrap()
            .into_body();
        serde_json::from_slice::<Value>(&body.collect().await.unwrap().to_bytes()).unwrap()
    };
    let state = send("1", &Value::Null).await["result"]["requestState"].take();
    assert_eq!(
        send("1", &state).await["result"]["resultType"],
        "input_required"
    );
    assert_eq!(send("2", &state).await["error"]["code"], -32602);
}

fn serve_outcome(outcome: Outcome) -> McpService {
    McpService::new(service_fn(move |_: Call| {
        std::future::ready(Ok::<_, Error>(outcome.clone()))
    }))
}

#[tokio::test]
async fn sends_an_unquoted_member_as_a_string() {
    let outcome = Outcome::from_members(
        RawObject::default().with("note", "not quoted"),
        Revision::LATEST,
    );
    assert_eq!(
        call("any", json!({}))
            .send(&serve_outcome(outcome))
            .await
            .result()["note"],
        "not quoted"
    );
}

#[tokio::test]
async fn returns_an_error_for_a_result_that_is_not_a_json_object() {
    for text in ["not quoted", "{not quoted}", "[]", "{} {}", ""] {
        let mut rewritten = Outcome::empty();
        rewritten.rewrite(|_| Some(text.into()));
        let mut rewritten_meta = Outcome::parse(r#"{"_meta":{}}"#).unwrap();
        rewritten_meta.rewrite_meta(|_| Some(text.into()));
        for outcome in [
            Outcome::new(text, Revision::LATEST),
            rewritten,
            rewritten_meta,
        ] {
            call("any", json!({}))
                .send(&serve_outcome(outcome))
                .await
                .assert_error(200, -32603, "not a JSON object");
        }
    }
    let padded = serve_outcome(Outcome::new(" { }\n", Revision::LATEST));
    assert_eq!(
        call("any", json!({})).send(&padded).await.result(),
        &json!({"resultType": "complete"})
    );
}

#[tokio::test]
async fn drops_a_notification_that_is_not_json() {
    let notify = async |call: Call| {
        call.notify_json("notifications/invalid", "not quoted")
            .await;
        call.notify_json("notifications/valid", "{}").await;
    };
    let answer = call("notify", json!({}))
        .send(&serving(Tool::new("notify", "", notify)))
        .await;
    assert_eq!(
        answer.notifications,
        [json!({"jsonrpc": "2.0", "method": "notifications/valid", "params": {}})]
    );
}
