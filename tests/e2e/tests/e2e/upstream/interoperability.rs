//! What works with an HTTP server directly, though it is unusual, works through us.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{body::Body, response::IntoResponse};
use futures_util::{StreamExt, stream};
use mcp_edge_e2e::{Edge, Request, free_port, python, wait_until};
use serde_json::{Value, json};

use super::support::{
    Era, Events, initialize,
    mock::{Answer, Mock},
    official::{assert_answered, serve, use_in_both_eras},
};

fn result(id: &Value) -> String {
    format!(
        "data: {}",
        json!({"jsonrpc": "2.0", "id": id, "result": {"content": [{"type": "text", "text": "done"}]}})
    )
}

fn events(text: String) -> Answer {
    Answer::raw(200, "text/event-stream", text)
}

fn echo() -> Request {
    Request::call("echo", json!({}))
}

#[tokio::test]
async fn no_session_is_opened_before_a_client_needs_one() {
    let mock = Mock::start(Era::Legacy).await;
    let edge = mock.edge().start().await;
    edge.process.wait_for_line("detected whether").await;
    assert!(mock.seen("initialize").is_empty());
    assert_eq!(
        initialize().send(&edge.url).await.header("mcp-session-id"),
        "session.1"
    );
}

#[tokio::test]
async fn a_request_does_not_wait_for_a_verdict() {
    let mock = Mock::start(Era::Modern).await;
    mock.script(|seen| {
        if seen.is("server/discover") {
            Answer::Silence
        } else {
            Answer::Usual
        }
    });
    let edge = mock.edge().start().await;
    assert_eq!(echo().send(&edge.url).await.status, 200);
    assert!(!edge.process.output().contains("detected whether"));
}

#[tokio::test]
async fn with_no_verdict_a_call_that_fails_is_not_repeated() {
    let mock = Mock::start(Era::Legacy).await;
    mock.script(|seen| match seen.message["method"].as_str() {
        Some("server/discover") => Answer::Silence,
        Some("tools/call") => Answer::json(
            200,
            json!({"jsonrpc": "2.0", "id": seen.message["id"], "error": {"code": -32602, "message": "No."}}),
        ),
        _ => Answer::Usual,
    });
    assert_eq!(
        echo().send(&mock.edge().start().await.url).await.json()["error"]["code"],
        -32602
    );
    assert_eq!(mock.seen("tools/call").len(), 1);
}

#[tokio::test]
async fn a_handshake_that_fails_for_a_moment_is_no_verdict() {
    let mock = Mock::start(Era::Modern).await;
    mock.restart(&Era::BOTH);
    let failure = |id: &Value| json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32603, "message": "Starting."}});
    mock.script(move |seen| {
        if seen.is("initialize") {
            Answer::json(200, failure(&seen.message["id"]))
        } else {
            Answer::Usual
        }
    });
    let edge = mock.edge().start().await;
    assert_eq!(
        initialize().send(&edge.url).await.json()["error"]["message"],
        "Starting."
    );
    mock.script(|_| Answer::Usual);
    assert_eq!(
        initialize().send(&edge.url).await.header("mcp-session-id"),
        "session.1"
    );
}

#[tokio::test]
async fn a_reply_may_have_a_byte_order_mark_or_be_an_array() {
    for (era, (start, end)) in Era::BOTH
        .into_iter()
        .flat_map(|era| [(era, ("\u{feff}", "")), (era, ("[", "]"))])
    {
        let mock = Mock::start(era).await;
        mock.script(move |seen| match seen.is("tools/call") {
            true => Answer::json(
                200,
                format!(
                    "{start}{}{end}",
                    &result(&seen.message["id"])["data: ".len()..]
                ),
            ),
            false => Answer::Usual,
        });
        assert!(
            echo()
                .send(&mock.edge().start().await.url)
                .await
                .text
                .contains("done"),
            "{era:?} {start}"
        );
    }
}

#[tokio::test]
async fn each_ping_of_a_burst_is_answered() {
    let mock = Mock::start(Era::Legacy).await;
    let pings: String = (0..50)
        .map(|id| {
            format!(
                "data: {}\n\n",
                json!({"jsonrpc": "2.0", "id": id, "method": "ping"})
            )
        })
        .collect();
    mock.script(move |seen| match seen.is("tools/call") {
        true => events(format!("{pings}{}\n\n", result(&seen.message["id"]))),
        false => Answer::Usual,
    });
    let edge = mock.edge().start().await;
    assert_eq!(echo().send(&edge.url).await.tool_text(), "done");
    let answers = || {
        mock.seen("POST")
            .iter()
            .filter(|seen| seen.message["result"].is_object())
            .count()
    };
    wait_until("all are answered", async || (answers() == 50).then_some(())).await;
}

#[tokio::test]
async fn a_pinned_era_is_not_probed() {
    for era in Era::BOTH {
        let mock = Mock::start(era).await;
        let edge = mock
            .edge()
            .config(&format!("upstream.protocol = '{era:?}'"))
            .start()
            .await;
        assert!(
            era.other()
                .call("echo", json!({}))
                .send(&edge.url)
                .await
                .tool_text()
                .contains("echo")
        );
        assert_eq!(
            [
                mock.seen("server/discover").len(),
                mock.seen("initialize").len()
            ],
            [0, usize::from(era == Era::Legacy)]
        );
    }
}

#[tokio::test]
async fn a_server_that_lists_its_own_revisions_gets_one_of_them() {
    let mock = Mock::start(Era::Legacy).await;
    mock.script(|seen| {
        let error =
            json!({"code": -32602, "message": "Unsupported", "data": {"supported": ["1999-01-01", "2025-03-26"]}});
        let is_refused = seen.is("initialize") && seen.message["params"]["protocolVersion"] != "2025-03-26";
        if is_refused { Answer::json(400, json!({"jsonrpc": "2.0", "id": 2, "error": error})) } else { Answer::Usual }
    });
    assert!(
        echo()
            .send(&mock.edge().start().await.url)
            .await
            .tool_text()
            .contains("echo")
    );
}

#[tokio::test]
async fn other_events_are_skipped_and_a_closed_reply_is_resumed() {
    let mock = Mock::start(Era::Legacy).await;
    mock.script(|seen| match seen.header("last-event-id") {
        _ if seen.is("tools/call") => events(format!(
            "event: ping\ndata: {{\"result\":{{}}}}\n\ndata: noise\n\nid: {}\nretry: 30\ndata:\n\n",
            seen.message["id"]
        )),
        "" => Answer::Usual,
        id => events(result(&id.parse().unwrap()) + "\n\n"),
    });
    assert_eq!(
        echo()
            .send(&mock.edge().start().await.url)
            .await
            .tool_text(),
        "done"
    );
    assert_eq!(mock.seen("tools/call").len(), 1);
}

#[tokio::test]
async fn the_standing_stream_outlasts_a_503_and_tells_of_sub_resources() {
    let (mock, is_down) = (Mock::start(Era::Legacy).await, AtomicBool::new(true));
    mock.script(move |seen| {
        if seen.is("GET") && seen.uri == "/mcp" && is_down.swap(false, Relaxed) {
            Answer::raw(503, "text/plain", "")
        } else {
            Answer::Usual
        }
    });
    let edge = mock.edge().start().await;
    let listen = Request::modern(
        "subscriptions/listen",
        json!({"notifications": {"resourceSubscriptions": ["file:///a"]}}),
    );
    let mut changes = Events::open(listen, &edge).await;
    assert_eq!(
        changes.next().await["params"]["notifications"]["resourceSubscriptions"],
        json!(["file:///a"])
    );
    wait_until("a second GET", async || {
        (mock
            .seen("GET")
            .iter()
            .filter(|seen| seen.uri == "/mcp")
            .count()
            == 2)
            .then_some(())
    })
    .await;
    mock.say(
        json!({"method": "notifications/resources/updated", "params": {"uri": "file:///a/b"}}),
    );
    assert_eq!(changes.next().await["params"]["uri"], "file:///a/b");
}

#[tokio::test]
async fn a_cookie_stays_in_its_session_and_a_redirect_within_the_origin_is_followed() {
    let mock = Mock::start(Era::Legacy).await;
    mock.script(|seen| match seen.uri.path() {
        "/old" => Answer::raw(307, "text/plain", "").header("location", "/mcp"),
        _ if seen.is("notifications/initialized") => Answer::raw(202, "text/plain", "")
            .header("set-cookie", &format!("lb={}; Path=/", seen.session())),
        _ => Answer::Usual,
    });
    let edge = Edge::start(&["--upstream", &mock.url.replace("/mcp", "/old")]).await;
    for host in [2, 3, 2] {
        assert!(
            echo()
                .from_host(host)
                .send(&edge.url)
                .await
                .tool_text()
                .contains("echo")
        );
        assert_eq!(
            mock.last("tools/call").header("cookie"),
            format!("lb=session.{}", host - 1)
        );
    }
    assert!(
        mock.seen("initialize")
            .iter()
            .all(|seen| seen.header("cookie").is_empty())
    );
}

#[tokio::test]
async fn a_stream_that_ends_just_after_its_response_keeps_its_connection() {
    let (mock, (ended, mut has_ended)) = (
        Mock::start(Era::Legacy).await,
        tokio::sync::mpsc::unbounded_channel(),
    );
    mock.script(move |seen| {
        let ended = ended.clone();
        // hyper drops the body of a connection that closes, and then this never runs.
        let end = stream::once(async move {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            ended.send(()).map(|()| String::new())
        });
        let body =
            Body::from_stream(stream::iter([Ok(result(&seen.message["id"]) + "\n\n")]).chain(end));
        if seen.is("tools/call") {
            Answer::With(([("content-type", "text/event-stream")], body).into_response())
        } else {
            Answer::Usual
        }
    });
    let edge = mock.edge().start().await;
    assert_eq!(echo().send(&edge.url).await.tool_text(), "done");
    wait_until("the stream is read to its end", async || {
        has_ended.try_recv().ok()
    })
    .await;
}

#[tokio::test]
async fn streams_that_the_server_never_closes_do_not_use_up_the_calls() {
    let mock = Mock::start(Era::Modern).await;
    mock.script(|seen| {
        if !seen.is("tools/call") {
            return Answer::Usual;
        }
        let chunks = stream::iter([Ok::<_, Infallible>(result(&seen.message["id"]) + "\n\n")])
            .chain(stream::pending());
        Answer::With(
            (
                [("content-type", "text/event-stream")],
                Body::from_stream(chunks),
            )
                .into_response(),
        )
    });
    let edge = mock.edge().start().await;
    let mut open_replies = Vec::new();
    for _ in 0..256 {
        open_replies.push(echo().open(&edge.url).await);
    }
    // It returns only at the end of the stream.
    assert_eq!(echo().send(&edge.url).await.tool_text(), "done");
}

#[tokio::test]
async fn a_forwarded_response_is_followed_by_none_of_ours() {
    let mock = Mock::start(Era::Modern).await;
    let edge = mock
        .edge()
        .config("limits.call_timeout = '2s'")
        .start()
        .await;
    let answers: [fn() -> Answer; 3] = [
        || events(result(&json!(1))),
        || events("data: {\"jsonrpc\":\"2.0\",\"id\":1,\"result\":null}\n\n".into()),
        || {
            let never_ends = stream::iter([Ok::<_, Infallible>(result(&json!(1)) + "\n\n")])
                .chain(stream::pending());
            Answer::With(
                (
                    [("content-type", "text/event-stream")],
                    Body::from_stream(never_ends),
                )
                    .into_response(),
            )
        },
    ];
    for answer in answers {
        mock.script(move |seen| {
            if seen.is("tools/call") {
                answer()
            } else {
                Answer::Usual
            }
        });
        assert_eq!(echo().send(&edge.url).await.messages().len(), 1);
    }
}

#[tokio::test]
async fn a_server_that_is_its_own_issuer_works_once_its_paths_pass() {
    let port = free_port().to_string();
    let mut server = python("upstream/fastmcp_server.py");
    let (_server, url) = serve(
        server
            .args(["oauth", &format!("http://localhost:{port}")])
            .env("FASTMCP_CHECK_FOR_UPDATES", "off"),
    )
    .await;
    Edge::start(&["--upstream", &url])
        .await
        .process
        .wait_for_line("upstream.pass_paths")
        .await;

    let config = "upstream.pass_paths = ['/.well-known/oauth-authorization-server', '/register', '/authorize', '/token']";
    let edge = Edge::builder()
        .args(&["--upstream", &url, "--listen", &port])
        .config(config)
        .start()
        .await;
    for report in use_in_both_eras(&edge.url, json!([{"name": "report"}]), &["--sign-in"]).await {
        assert_answered(&report, 0, "Done.");
    }
}

#[tokio::test]
async fn a_path_that_passes_has_the_checks_and_none_of_our_secrets() {
    let mock = Mock::start(Era::Modern).await;
    let edge = mock
        .edge()
        .config("[upstream]\npass_paths = ['/token']\nheaders.X-Key = 'secret'")
        .start()
        .await;
    let form =
        || Request::post("code=1").header("content-type", "application/x-www-form-urlencoded");
    assert_eq!(
        form().send(&edge.at("/token?a=b")).await.text,
        "<h1>Not found</h1>"
    );
    let seen = mock
        .seen("POST")
        .into_iter()
        .find(|seen| seen.uri == "/token?a=b")
        .unwrap();
    assert_eq!((&*seen.body, seen.header("x-key")), ("code=1", ""));
    for (request, status) in [
        (form().header("host", "evil.example"), 403),
        (form().header("origin", "https://evil.example"), 403),
        (echo(), 400),
    ] {
        assert_eq!(request.send(&edge.at("/token")).await.status, status);
    }
    assert!(
        mock.edge()
            .config("upstream.pass_paths = ['/mcp/']")
            .refusal()
            .await
            .contains("an MCP endpoint")
    );
}
