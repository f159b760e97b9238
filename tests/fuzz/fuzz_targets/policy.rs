//! No reply of a server gets a denied tool past the policy, and a pattern matches what it says.
#![no_main]

use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use mcp_edge_layers::{Names, Policy, method::Kind};
use serde_json::Value;
use tower::{Layer, ServiceExt, service_fn};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let reply = Bytes::from(input.to_owned());
    let server = service_fn(move |_| {
        std::future::ready(Ok::<_, Infallible>(Response::new(Full::new(reply.clone()))))
    });
    let list = Request::post("/mcp").body(Full::<Bytes>::from(
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#,
    ));
    let service = Policy::new().deny(Names::tools(["secret"])).layer(server);
    let sent = mcp_edge_fuzz::block_on(async {
        service
            .oneshot(list.unwrap())
            .await
            .unwrap()
            .collect()
            .await
            .unwrap()
    });
    let sent: Value = serde_json::from_slice(&sent.to_bytes()).unwrap_or_default();
    assert!(
        sent["result"]["tools"]
            .as_array()
            .into_iter()
            .flatten()
            .all(|tool| tool["name"] != "secret")
    );

    let patterns: Vec<_> = input.lines().take(8).collect();
    let policy = Policy::new().deny(Names::tools(patterns.clone()));
    for pattern in patterns {
        assert!(
            policy
                .find_denial_reason(Kind::Tool, &pattern.replace('*', "x*"), None)
                .is_some()
        );
    }
});
