//! What reaches a handler, and tower layers around it.

use std::time::Duration;

use anyhow::Context;
use mcp_edge_service::{
    Call, Error, Tool,
    layers::{Credential, Peer, Principal},
    testing::Client,
};
use serde_json::json;
use tokio::time::timeout;
use tower::{ServiceBuilder, limit::ConcurrencyLimitLayer, timeout::TimeoutLayer};

use crate::support::{
    Hold, Rpc, TRACEPARENT, api_key, call, echo, legacy, legacy_call, modern, server, serving,
};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn trace_context_comes_from_meta_or_else_from_the_headers() {
    let service = serving(Tool::new("trace", "", async |call: Call| {
        format!("{:?}", call.trace_context())
    }));
    let in_headers = call("trace", json!({}))
        .header("traceparent", TRACEPARENT)
        .header("tracestate", "a=1");
    let expected = format!(r#"{{"traceparent": "{TRACEPARENT}", "tracestate": "a=1"}}"#);
    assert_eq!(in_headers.send(&service).await.text(), expected);

    // The headers' tracestate belongs to the other trace.
    let other = TRACEPARENT.replace("0af7", "1111");
    let in_both = in_headers
        .meta("traceparent", other.as_str())
        .meta("baggage", "b=2");
    assert_eq!(
        in_both.send(&service).await.text(),
        format!(r#"{{"traceparent": "{other}", "baggage": "b=2"}}"#)
    );

    let unsendable = legacy_call("trace", json!({})).meta("traceparent", "a\r\nb: c");
    assert_eq!(unsendable.send(&service).await.text(), "{}");
}

#[tokio::test]
async fn extensions_and_headers_reach_the_handler() {
    #[derive(Clone)]
    struct Tenant(&'static str);
    let service = serving(Tool::new("tenant", "", async |call: Call| {
        format!(
            "{} {:?}",
            call.extensions().get::<Tenant>().unwrap().0,
            call.headers()["x-plan"]
        )
    }));
    let rpc = call("tenant", json!({}))
        .extension(Tenant("acme"))
        .header("x-plan", "free");
    assert_eq!(rpc.send(&service).await.text(), r#"acme "free""#);
}

#[tokio::test]
async fn a_layer_on_the_service_sees_every_call() {
    let deny = ServiceBuilder::new().map_result(|_| Err(Error::new(1, "Closed.")));
    let service = serving(echo()).layer_calls(deny);
    for rpc in [
        call("echo", json!({"text": ""})),
        modern("tools/list", json!({})),
        legacy_call("other", json!({})),
    ] {
        rpc.send(&service).await.assert_error(200, 1, "Closed.");
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_on_all_calls_or_on_one_tool_is_a_failure_of_the_tool() {
    let (hold, layer) = (Hold::default(), TimeoutLayer::new(MINUTE));
    for service in [
        serving(hold.tool()).layer_calls(layer.clone()),
        serving(hold.tool().layer(layer)),
    ] {
        call("hold", json!({}))
            .send(&service)
            .await
            .assert_failure("timed out");
        hold.ended.wait().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_concurrency_limit_on_one_tool_spares_the_others() {
    let hold = Hold::default();
    let service = server()
        .tool(hold.tool().layer(ConcurrencyLimitLayer::new(1)))
        .tool(echo())
        .build()
        .unwrap();
    let rpc = call("hold", json!({})).with_progress();
    let first = rpc.open(&service).await;
    assert!(
        timeout(MINUTE, async { rpc.open(&service).await.next().await })
            .await
            .is_err()
    );
    assert_eq!(
        call("echo", json!({"text": "free"}))
            .send(&service)
            .await
            .text(),
        "free"
    );

    drop(first);
    hold.release.raise();
    assert_eq!(rpc.send(&service).await.text(), "released");
}

#[tokio::test(start_paused = true)]
async fn spawned_work_hears_of_a_timeout_and_not_of_a_result() {
    let (calls, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let nap = Tool::new("nap", "", move |call: Call| {
        calls.send(call.clone()).unwrap();
        tokio::time::sleep(
            MINUTE
                * if call.arguments().contains("long") {
                    2
                } else {
                    0
                },
        )
    });
    let mut client = Client::new(&serving(nap.layer(TimeoutLayer::new(MINUTE))));
    for (arguments, is_cancelled) in [(json!({"long": true}), true), (json!({}), false)] {
        assert_eq!(
            client.call("nap", arguments).await.unwrap().is_error(),
            is_cancelled
        );
        assert_eq!(
            timeout(MINUTE, seen.recv().await.unwrap().cancelled())
                .await
                .is_ok(),
            is_cancelled
        );
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_session_only_the_same_principal_or_credential_cancels_a_call() {
    let callers: [fn(Rpc, &str) -> Rpc; 3] = [
        |rpc, who| rpc.extension(Principal::new(who)),
        |rpc, who| {
            rpc.extension(Credential::ApiKey(
                api_key(who)["ApiKey ".len()..].parse().unwrap(),
            ))
        },
        |rpc, _| rpc.extension(Peer(([192, 0, 2, 1], 1).into())),
    ];
    for (from, is_honoured) in callers.into_iter().zip([true, true, false]) {
        let hold = Hold::default();
        let service = serving(hold.tool());
        let mut stream = from(legacy_call("hold", json!({})).with_progress(), "a")
            .open(&service)
            .await;
        stream.next().await;
        for (who, stops) in [("b", false), ("a", is_honoured)] {
            from(
                legacy(
                    "2025-11-25",
                    "notifications/cancelled",
                    json!({"requestId": 1}),
                )
                .without_id(),
                who,
            )
            .send(&service)
            .await;
            _ = timeout(Duration::from_secs(1), stream.next()).await;
            assert_eq!(timeout(MINUTE, hold.ended.wait()).await.is_ok(), stops);
        }
    }
}

#[tokio::test]
async fn an_error_is_logged_with_its_causes_and_keeps_its_status_inside_anyhow() {
    // Global, since tracing remembers for all threads that a line has no reader.
    let log = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_writer(log.reopen().unwrap())
        .init();
    let fail = async || -> anyhow::Result<()> {
        Err(std::io::Error::other("disk\nfull")).context("cannot save")
    };
    let busy = async || -> anyhow::Result<()> { Err(Error::busy("Later.")).context("cannot save") };
    let service = server()
        .tool(Tool::new("fail", "", fail))
        .tool(Tool::new("busy", "", busy))
        .build()
        .unwrap();

    call("fail", json!({}))
        .send(&service)
        .await
        .assert_failure("cannot save");
    call("busy", json!({}))
        .send(&service)
        .await
        .assert_error(503, -32603, "Later.");
    let log = std::fs::read_to_string(log).unwrap();
    assert!(
        log.contains(r#"name="fail" error="cannot save" causes=["disk\nfull"]"#),
        "{log}"
    );
}
