//! A tool runs on what was admitted: the body that arrives, the arguments that its schema allows, a caller who counts.

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use mcp_edge_service::{
    Tool,
    layers::{
        Authenticate, CallerSource, Credential, Envelope, Principal, RateLimit, Verification,
    },
};
use serde_json::json;
use tower::{Layer, ServiceExt, util::MapRequestLayer};

use crate::support::{Stream, call, echo, legacy_call, serving};

#[tokio::test]
async fn the_service_acts_on_a_rewritten_body() {
    for request in [call, legacy_call] {
        let rewrite = MapRequestLayer::new(|old: Request<Full<Bytes>>| {
            old.map(|_| {
                request("echo", json!({"text": "redacted"}))
                    .request()
                    .into_body()
            })
        });
        let service = (Envelope::new(), rewrite).layer(serving(echo()));
        let response = service
            .oneshot(request("echo", json!({"text": "secret"})).request())
            .await
            .unwrap();
        assert_eq!(Stream::new(response).finish().await.text(), "redacted");
    }
}

#[tokio::test]
async fn the_service_keeps_its_own_envelope_rules_beneath_a_rate_limit() {
    let rpc = call("echo", json!({"text": "a"}));
    let mut body: serde_json::Value =
        serde_json::from_str(rpc.to_http1().split_once("\r\n\r\n").unwrap().1).unwrap();
    body["params"]["_meta"]
        .as_object_mut()
        .unwrap()
        .remove("io.modelcontextprotocol/clientInfo");
    let service = RateLimit::new(CallerSource::everyone()).layer(serving(echo()));
    assert_eq!(
        service
            .oneshot(rpc.request().map(|_| body.to_string()))
            .await
            .unwrap()
            .status(),
        400
    );
}

#[tokio::test]
async fn whatever_the_schema_admits_reaches_the_handler() {
    #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
    struct Arguments {
        steps: Vec<u32>,
        id: Option<u64>,
        text: Option<String>,
    }
    let service = serving(Tool::new(
        "show",
        "",
        async |Arguments { steps, id, text }| format!("{steps:?} {id:?} {text:?}"),
    ));
    let send = async |arguments: &str| {
        let body = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"show","arguments":{arguments}}}}}"#
        );
        Stream::new(
            service
                .clone()
                .oneshot(Request::post("/").body(body).unwrap())
                .await
                .unwrap(),
        )
        .finish()
        .await
    };
    for (arguments, shown) in [
        (
            r#"{"steps":[2.0,1e2,-0.0,-0],"id":9007199254740993.0}"#,
            "[2, 100, 0, 0] Some(9007199254740993) None",
        ),
        (
            r#"{"steps":"first","steps":[1],"text":"a\ud800"}"#,
            "[1] None Some(\"a\u{fffd}\")",
        ),
    ] {
        assert_eq!(send(arguments).await.text(), shown);
    }
    send(r#"{"steps":[2.5]}"#).await.assert_failure("integer");
    send(r#"{"steps":[4294967296]}"#)
        .await
        .assert_failure("maximum");
}

#[tokio::test]
async fn a_needed_credential_is_a_verified_one_where_there_are_verifiers() {
    let tool = serving(echo().needs_credential());
    let verify = |credential: &Credential| match credential.expose() {
        "known" => Verification::Verified(Principal::new("ada")),
        _ => Verification::Unrecognized,
    };
    let service = Authenticate::new(CallerSource::everyone())
        .verifier(verify)
        .layer(tool);
    let rpc = call("echo", json!({"text": "ran"}));
    let send = async |rpc: crate::support::Rpc| {
        Stream::new(service.clone().oneshot(rpc.request()).await.unwrap())
            .finish()
            .await
    };
    assert_eq!(
        send(rpc.clone().header("authorization", "Bearer known"))
            .await
            .text(),
        "ran"
    );
    assert_eq!(
        send(rpc.clone().extension(Principal::new("by cookie")))
            .await
            .text(),
        "ran"
    );
    send(rpc.header("authorization", "Bearer made-up"))
        .await
        .assert_failure("can verify");
}
