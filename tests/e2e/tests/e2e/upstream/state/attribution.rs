//! Which client gets a request or a log message that names no call.

use futures_util::future::join_all;
use mcp_edge_e2e::assert_contains_all;
use serde_json::{Value, json};

use super::{Backend, Gateway, client::Client};
use crate::upstream::support::Era;

const NO_QUESTIONS: [Value; 0] = [];

/// Runs `check` on each kind of connection that two clients of one key can share.
async fn with_shared_connections(check: impl AsyncFn(&Gateway, &Client, &Client)) {
    let sessions = Backend::POOLED.map(|backend| (backend, Era::Legacy, "isolation = 'caller'"));
    let modern_clients = Backend::ALL.map(|backend| (backend, Era::Modern, ""));
    join_all(
        sessions
            .into_iter()
            .chain(modern_clients)
            .map(async |(backend, era, settings)| {
                let gateway = backend.start(settings).await;
                let first = gateway.connect_alice(era, "first").await;
                let second = gateway.connect_alice(era, "second").await;
                assert_eq!(
                    [first.count_calls().await, second.count_calls().await],
                    [1, 2]
                );
                check(&gateway, &first, &second).await;
            }),
    )
    .await;
}

#[tokio::test]
async fn a_request_waits_for_a_call_that_began_just_before_it() {
    with_shared_connections(async |_, first, second| {
        let asking = first.start("work", json!({"delay": 1, "ask": true})).await;
        tokio::time::sleep(std::time::Duration::from_millis(920)).await;
        let other = second.call("work", json!({"delay": 1})).await;
        assert_eq!(second.get_questions(), NO_QUESTIONS);
        assert_eq!(other.report["count"], 4);
        assert_eq!(asking.finish().await.report["answer"], "first");
    })
    .await;
}

#[tokio::test]
async fn a_concurrent_request_is_rejected_and_its_retry_runs_alone() {
    with_shared_connections(async |_, first, second| {
        let call_until_answered = async |client: &Client| {
            let arguments = json!({"delay": 2, "ask": true});
            let result = client.call("work", arguments.clone()).await;
            if !result.is_error {
                return (0, result);
            }
            assert_contains_all(&result.text, &["names no call", "Retry"]);
            // A call that is sent during the retry must wait, or the request would be ambiguous again.
            let retry = client.start("work", arguments).await;
            let later_call = async { first.call("work", json!({"delay": 8})).await.is_error };
            let (retry, has_failed) = tokio::join!(retry.finish(), later_call);
            assert!(!has_failed);
            (1, retry)
        };
        let (one, other) = tokio::join!(call_until_answered(first), call_until_answered(second));
        assert!(one.0 + other.0 > 0, "neither request was rejected");
        assert_eq!(
            [&one.1.report["answer"], &other.1.report["answer"]],
            ["first", "second"]
        );
        assert_eq!(
            [first.get_questions(), second.get_questions()],
            [["first"], ["second"]]
        );
        assert_eq!(one.1.report["instance"], other.1.report["instance"]);
    })
    .await;
}

#[tokio::test]
async fn the_request_of_a_cancelled_call_reaches_no_other_client() {
    with_shared_connections(async |_, first, second| {
        assert!(
            first
                .start("work", json!({"delay": 2, "ask": true}))
                .await
                .cancel()
                .await
                .is_none()
        );
        assert_eq!(
            second.call("work", json!({"delay": 3})).await.report["count"],
            4
        );
        assert_eq!(second.get_questions(), NO_QUESTIONS);
    })
    .await;
}

#[tokio::test]
async fn an_open_request_reaches_no_other_client_when_the_server_acknowledges_its_calls_cancellation()
 {
    with_shared_connections(async |gateway, first, second| {
        let other = second.start("work", json!({"delay": 4})).await;
        let asking = first
            .start("work", json!({"ask": true, "acknowledge": true}))
            .await;
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        assert!(asking.cancel().await.is_none());
        assert!(!other.finish().await.is_error);
        assert_eq!(second.get_questions(), NO_QUESTIONS);
        // An HTTP server's acknowledgement is lost with the cancelled call's stream.
        if gateway.http_server.is_none() {
            assert_eq!(
                second.call("work", json!({"ask": true})).await.report["answer"],
                "second"
            );
        }
    })
    .await;
}

#[tokio::test]
async fn a_candidate_that_succeeded_is_not_taken_for_a_retry_later() {
    let gateway = Backend::Stdio.start("").await;
    let client = gateway.connect_alice(Era::Modern, "only").await;
    let arguments = json!({"delay": 7});
    let bystander = client.start("work", arguments.clone()).await;
    assert!(client.call("work", json!({"ask": true})).await.is_error);
    assert!(!bystander.finish().await.is_error);
    // A retry would replace the connection, since it cannot run alone beside a cancelled call.
    assert!(
        client
            .start("work", json!({"delay": 50}))
            .await
            .cancel()
            .await
            .is_none()
    );
    assert_eq!(client.call("work", arguments).await.report["count"], 4);
}

#[tokio::test]
async fn a_retry_runs_alone_after_a_reload() {
    let gateway = Backend::Stdio.start("stateless = true").await;
    let client = gateway.connect_alice(Era::Modern, "only").await;
    let other = client.start("work", json!({"delay": 7})).await;
    assert!(client.call("work", json!({"ask": true})).await.is_error);
    other.finish().await;
    gateway
        .edge
        .reload(&format!(
            "{}\nstateless = true\nenv.VERSION = '2'",
            gateway.base_config
        ))
        .await;
    let _other = client.start("work", json!({"delay": 7})).await;
    assert_eq!(
        client.call("work", json!({"ask": true})).await.report["answer"],
        "only"
    );
}

#[tokio::test]
async fn a_retry_after_a_cancelled_call_succeeds_on_a_new_connection() {
    with_shared_connections(async |_, first, second| {
        assert!(
            first
                .start("work", json!({"delay": 50}))
                .await
                .cancel()
                .await
                .is_none()
        );
        second
            .call("work", json!({"ask": true}))
            .await
            .assert_reset();
        let retry = second.call("work", json!({"ask": true})).await;
        assert_eq!(
            [&retry.report["answer"], &retry.report["count"]],
            [&json!("second"), &json!(1)],
            "{retry:?}"
        );
    })
    .await;
}

#[tokio::test]
async fn a_retry_succeeds_beside_a_question_that_is_left_open() {
    let gateway = Backend::Stdio.start("").await;
    let client = gateway.connect_alice(Era::Modern, "only").await;
    let mut unanswered = client
        .start("work", json!({"ask": true, "number": 1}))
        .await;
    assert_eq!(
        unanswered.read_response().await["result"]["resultType"],
        "input_required"
    );
    client
        .call("work", json!({"ask": true}))
        .await
        .assert_reset();
    assert_eq!(
        client.call("work", json!({"ask": true})).await.report["answer"],
        "only"
    );
}

#[tokio::test]
async fn one_session_gets_the_requests_of_concurrent_and_cancelled_calls() {
    for backend in Backend::POOLED {
        let gateway = backend.start("").await;
        let client = gateway.connect_alice(Era::Legacy, "only").await;
        assert!(
            client
                .start("work", json!({"delay": 1}))
                .await
                .cancel()
                .await
                .is_none()
        );
        for result in
            join_all([(); 3].map(|()| client.call("work", json!({"delay": 0.2, "ask": true}))))
                .await
        {
            assert_eq!(result.report["answer"], "only", "{result:?}");
        }
    }
}

#[tokio::test]
async fn a_log_message_reaches_only_the_client_that_is_certain_to_have_caused_it() {
    for era in Era::BOTH {
        let gateway = Backend::Stdio.start("isolation = 'caller'").await;
        let first = gateway.connect_alice(era, "first").await;
        let second = gateway.connect_alice(era, "second").await;
        first.count_calls().await;
        second.count_calls().await;
        let slow = first.start("work", json!({"delay": 2})).await;
        tokio::join!(slow.finish(), async {
            mcp_edge_e2e::wait_until("the log", async || {
                (first.get_logs().len() == 2).then_some(())
            })
            .await;
            second.count_calls().await;
        });
        assert_eq!(
            [first.get_logs(), second.get_logs()],
            [vec!["first", "first"], vec!["second"]]
        );
    }
}
