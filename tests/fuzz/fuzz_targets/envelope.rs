//! Envelope reads headers and a body as serde_json does, or refuses them.
#![no_main]

use futures_util::FutureExt;
use http::Method;
use mcp_edge_fuzz::{error_code, is_json, request};
use mcp_edge_layers::{Envelope, Message, code, header, wire::decode_header_value};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut request = request(input);
    *request.method_mut() = Method::POST;
    let body = request.body().clone().into_inner().unwrap_or_default();
    let reference = serde_json::from_slice::<Value>(&body);

    let request = match Envelope::new()
        .read(request)
        .now_or_never()
        .expect("the body is all there")
    {
        Ok(request) => request,
        Err(reply) => {
            let is_parse_error = error_code(&reply.into_response()) == code::PARSE_ERROR;
            assert!(
                !(is_parse_error && reference.is_ok()),
                "valid JSON was called invalid"
            );
            assert!(
                is_parse_error || is_json(&body),
                "invalid JSON was not called so"
            );
            return;
        }
    };
    let message = request
        .extensions()
        .get::<Message>()
        .expect("a POST that passes has a message");
    assert!(is_json(&body), "invalid JSON passed");
    assert_eq!(message.bytes(), &body);

    // serde_json builds no value from a lone surrogate or a huge number, which we only skip.
    let Ok(reference) = reference else { return };
    assert_eq!(
        message.method(),
        reference["method"].as_str().unwrap_or_default()
    );
    assert_eq!(
        message
            .id()
            .map(|id| serde_json::from_str::<Value>(id).unwrap())
            .as_ref(),
        reference.get("id")
    );
    let name = match message.method() {
        "tools/call" | "prompts/get" => reference["params"]["name"].as_str(),
        "resources/read" => reference["params"]["uri"].as_str(),
        _ => return assert_eq!(message.name(), None),
    };
    assert_eq!(
        message.name(),
        Some(name.expect("a call without a name passed"))
    );
    if let Some(claim) = request.headers().get(&header::NAME) {
        assert_eq!(decode_header_value(claim).as_deref(), name);
    }
});
