//! Progress, log messages, keep-alive, cancellation and slow readers.

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use mcp_edge_service::{Call, LogLevel, McpService, Tool};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::support::{
    Connection, Hold, Protocol, Rpc, call, echo, legacy, legacy_call, listen, server, serving,
    with_timeout,
};

const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";

fn talkative() -> McpService {
    serving(Tool::new("talk", "", async |call: Call| {
        call.progress(f64::NAN, None, None).await;
        call.progress(1, 2.0, Some("half")).await;
        for level in [LogLevel::Debug, LogLevel::Info, LogLevel::Error] {
            call.log(level, "line\nbreak").await;
        }
        "done"
    }))
}

async fn levels(rpc: Rpc, service: &McpService) -> Value {
    rpc.send(service)
        .await
        .notifications
        .iter()
        .map(|message| message["params"]["level"].clone())
        .collect()
}

#[tokio::test]
async fn progress_is_sent_only_for_a_token_and_carries_it() {
    assert!(
        call("talk", json!({}))
            .send(&talkative())
            .await
            .notifications
            .is_empty()
    );
    for token in [json!("a\"b"), json!(7)] {
        let answer = call("talk", json!({}))
            .meta("progressToken", token.clone())
            .send(&talkative())
            .await;
        let params =
            json!({"progressToken": token, "progress": 1.0, "total": 2.0, "message": "half"});
        assert_eq!(
            answer.notifications,
            [json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})]
        );
        assert_eq!(answer.text(), "done");
    }
}

#[tokio::test]
async fn a_modern_call_gets_log_messages_only_from_the_level_that_it_sets() {
    let (rpc, service) = (call("talk", json!({})), talkative());
    assert_eq!(levels(rpc.clone(), &service).await, json!([]));
    assert_eq!(
        levels(rpc.clone().meta(LOG_LEVEL, "debug"), &service).await,
        json!(["debug", "info", "error"])
    );
    assert_eq!(
        levels(rpc.clone().meta(LOG_LEVEL, "warning"), &service).await,
        json!(["error"])
    );
    rpc.meta(LOG_LEVEL, "loud")
        .send(&service)
        .await
        .assert_error(400, -32602, LOG_LEVEL);
}

#[tokio::test]
async fn a_legacy_call_gets_the_configured_level_whatever_it_set() {
    let service = talkative();
    let set = legacy("2025-11-25", "logging/setLevel", json!({"level": "debug"}))
        .send(&service)
        .await;
    assert_eq!(*set.result(), json!({}));
    assert_eq!(
        levels(legacy_call("talk", json!({})), &service).await,
        json!(["info", "error"])
    );
    assert_eq!(
        levels(
            legacy_call("talk", json!({})),
            &service.legacy_log_level(LogLevel::Error)
        )
        .await,
        json!(["error"])
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_unbuffered_and_kept_alive_while_it_is_silent() {
    let hold = Hold::default();
    let mut stream = call("hold", json!({}))
        .with_progress()
        .open(&serving(hold.tool()))
        .await;
    assert_eq!(stream.headers["x-accel-buffering"], "no");
    assert_eq!(stream.headers["cache-control"], "no-cache");
    assert_eq!(
        stream.next().await.unwrap()["method"],
        "notifications/progress"
    );

    let start = Instant::now();
    for seconds in [15, 30] {
        assert_eq!(stream.next_block().await.unwrap(), ": keep-alive\n\n");
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
    hold.release.raise();
    assert_eq!(stream.finish().await.text(), "released");
    tokio::task::yield_now().await;
    assert!(!hold.cancelled.is_raised());
}

#[tokio::test]
async fn a_client_that_goes_away_cancels_its_handler() {
    for protocol in Protocol::BOTH {
        for rpc in [
            call("hold", json!({})),
            call("hold", json!({})).with_progress(),
            legacy_call("hold", json!({})),
        ] {
            let hold = Hold::default();
            let address = listen(serving(hold.tool()), |_| ()).await.address;
            let client =
                tokio::spawn(
                    async move { Connection::new(address, protocol).await.send(&rpc).await },
                );
            with_timeout(hold.started.wait()).await;
            client.abort();
            with_timeout(hold.cancelled.wait()).await;
            assert!(hold.ended.is_raised(), "{protocol:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_holds_bounded_memory_loses_nothing_and_delays_nobody() {
    const REPORTS: u32 = 300;
    let sent = Arc::new(Mutex::new(0));
    let counter = Arc::clone(&sent);
    // From a task of its own, which only the buffer's bound can hold back.
    let chatty = Tool::new("chatty", "", move |call: Call| {
        let counter = Arc::clone(&counter);
        tokio::spawn(async move {
            for step in 0..REPORTS {
                call.progress(step, None, Some(&"x".repeat(1024))).await;
                *counter.lock() += 1;
            }
        })
    });
    let service = server().tool(chatty).tool(echo()).build().unwrap();
    let mut stream = call("chatty", json!({}))
        .with_progress()
        .open(&service)
        .await;

    // A paused clock moves only once every task is stuck.
    timeout(Duration::from_secs(1), std::future::pending::<()>())
        .await
        .unwrap_err();
    let ahead = *sent.lock();
    assert!((1..=64).contains(&ahead), "{ahead} KiB are buffered");
    assert_eq!(
        call("echo", json!({"text": "next"}))
            .send(&service)
            .await
            .text(),
        "next"
    );

    for step in 0..REPORTS {
        assert_eq!(
            stream.next().await.unwrap()["params"]["progress"],
            f64::from(step)
        );
    }
    assert!(stream.next().await.unwrap()["result"].is_object());
    assert!(stream.body.frame().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_silent_call_becomes_a_stream_after_15_seconds_where_the_client_takes_one() {
    let (hold, start) = (Hold::default(), Instant::now());
    let (service, rpc) = (serving(hold.tool()), call("hold", json!({})));
    let mut stream = rpc.open(&service).await;
    assert_eq!(
        (
            stream.next_block().await.unwrap().as_str(),
            start.elapsed().as_secs()
        ),
        (": keep-alive\n\n", 15)
    );

    let json_only = rpc.header("accept", "application/json");
    assert!(
        tokio::time::timeout(Duration::from_secs(25), json_only.open(&service))
            .await
            .is_err()
    );
    hold.release.raise();
    stream
        .next_block()
        .await
        .filter(|block| block.starts_with("event: message\ndata: "))
        .unwrap();
}
