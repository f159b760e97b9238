//! From a reply to a result.

use mcp_edge_e2e::assert_contains_all;

use super::*;

async fn start(settings: &str) -> (Api, Edge) {
    let api = Api::start(openapi(
        json!({"/a": {"get": {"operationId": "get"}, "post": {"operationId": "post"}}}),
    ))
    .await;
    let edge = api.edge(settings).start().await;
    (api, edge)
}

async fn result(edge: &Edge, tool: &str) -> Value {
    Request::call(tool, json!({})).send(&edge.url).await.json()["result"].take()
}

#[tokio::test]
async fn each_kind_of_reply_has_its_own_block() {
    let (api, edge) = start("").await;
    let blob = json!({"uri": "reply:get", "mimeType": "application/pdf", "blob": "AP8="});
    for (content_type, body, block, structured) in [
        (
            "application/hal+json",
            &b"[1]"[..],
            json!({"type": "text", "text": "[1]"}),
            json!([1]),
        ),
        (
            "application/json",
            br#"["\ud83d"]"#,
            json!({"type": "text", "text": r#"["\ud83d"]"#}),
            Value::Null,
        ),
        (
            "application/json",
            b"{oops",
            json!({"type": "text", "text": "{oops"}),
            Value::Null,
        ),
        (
            "text/plain; charset=\"ISO-8859-1\"",
            b"\xe9",
            json!({"type": "text", "text": "é"}),
            Value::Null,
        ),
        (
            "IMAGE/PNG",
            b"\x00\xff",
            json!({"type": "image", "data": "AP8=", "mimeType": "image/png"}),
            Value::Null,
        ),
        (
            "application/pdf",
            b"\x00\xff",
            json!({"type": "resource", "resource": blob}),
            Value::Null,
        ),
        (
            "application/json",
            b"",
            json!({"type": "text", "text": "HTTP 200 OK"}),
            Value::Null,
        ),
    ] {
        api.script(move |_| reply(200, &[("content-type", content_type)], body));
        let result = result(&edge, "get").await;
        assert_eq!(
            [&result["content"], &result["structuredContent"]],
            [&json!([block]), &structured]
        );
    }
    api.script(|_| {
        reply(
            200,
            &[
                ("link", "</a?page=2>; rel=next"),
                ("x-total-count", "9"),
                ("set-cookie", "next=1"),
            ],
            "[]",
        )
    });
    assert_eq!(
        result(&edge, "get").await["content"][1]["text"],
        "HTTP 200 OK\nlink: </a?page=2>; rel=next\nx-total-count: 9"
    );
}

#[tokio::test]
async fn an_error_has_the_apis_message_and_what_to_do() {
    let (api, edge) = start("").await;
    for (status, tool, advice) in [
        (401, "get", "Sign in"),
        (429, "get", "Wait 7 s"),
        (422, "get", "Correct"),
        (500, "post", "may have run"),
    ] {
        api.script(move |_| {
            reply(
                status,
                &[("retry-after", "7")],
                format!("its own words {}", "x ".repeat(9000)),
            )
        });
        let result = result(&edge, tool).await.to_string();
        assert_contains_all(
            &result,
            &[
                &status.to_string(),
                "its own words",
                advice,
                r#""isError":true"#,
            ],
        );
        assert!(result.len() < 5000);
    }
    api.script(|_| {
        reply(
            403,
            &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "99")],
            &b"limit\xe9"[..],
        )
    });
    assert_contains_all(
        &result(&edge, "get").await.to_string(),
        &[
            "limit\u{fffd}",
            "x-ratelimit-reset: 99",
            "Wait for the reset",
        ],
    );
    assert_eq!(api.seen.lock().len(), 5);
}

#[tokio::test]
async fn size_and_time_are_bounded() {
    let (api, edge) = start("[limits]\nbody_size = '64KiB'\ncall_timeout = '2s'").await;
    let endless = || futures_util::stream::repeat(Ok::<_, &str>("endless"));
    api.script(move |_| reply(200, &[], Body::from_stream(endless())));
    assert_contains_all(
        &result(&edge, "get").await.to_string(),
        &["more than 64", r#""isError":true"#],
    );
    api.script(|_| {
        reply(
            200,
            &[],
            Body::from_stream(futures_util::stream::pending::<std::io::Result<Bytes>>()),
        )
    });
    assert_eq!(result(&edge, "post").await["isError"], true);
    api.script(|_| {
        reply(
            200,
            &[],
            Body::from_stream(futures_util::stream::iter([Ok("a"), Err("cut")])),
        )
    });
    assert_contains_all(&result(&edge, "post").await.to_string(), &["may have run"]);
    assert_eq!(api.seen.lock().len(), 3);
}

#[tokio::test]
async fn a_redirect_is_followed_within_the_origin_only() {
    let ((api, edge), other) = (
        start("headers.X-Key = 'hunter2'").await,
        Api::start("").await,
    );
    for (status, last) in [(307, "POST /b"), (303, "GET /b"), (301, "POST /a")] {
        api.script(move |seen| {
            if seen.line.ends_with("/a") {
                reply(status, &[("location", "b")], "")
            } else {
                reply(200, &[], "")
            }
        });
        assert_eq!(
            api.request(&edge, Request::call("post", json!({})))
                .await
                .line,
            last
        );
    }
    api.script(|seen| {
        reply(
            if seen.line.ends_with("/a") { 303 } else { 503 },
            &[("location", "b")],
            "",
        )
    });
    assert_contains_all(
        &result(&edge, "post").await.to_string(),
        &[r"303 See Other.\nlocation: b", "outcome is unknown"],
    );
    let elsewhere = other.url.clone();
    api.script(move |_| reply(302, &[("location", &elsewhere)], ""));
    assert_contains_all(
        &result(&edge, "get").await.to_string(),
        &[&other.url, "not followed"],
    );
    assert!(other.seen.lock().is_empty());
}
