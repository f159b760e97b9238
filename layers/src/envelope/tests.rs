use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response, request::Parts};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use serde_json::{Value, json};
use tower::{Layer, Service, ServiceExt, limit::ConcurrencyLimit};

use super::*;
use crate::testing::{call, inner, json, legacy, message, modern, post, with_header};

fn send(request: Request<Full<Bytes>>) -> Response<Bytes> {
    call(Envelope::new().layer(inner()), request)
}

fn send_body(body: impl Into<Bytes>) -> Response<Bytes> {
    send(post().body(Full::new(body.into())).unwrap())
}

fn echo() -> Request<Full<Bytes>> {
    modern("tools/call", json!({"name": "echo"}))
}

fn without(mut request: Request<Full<Bytes>>, header: &str) -> Request<Full<Bytes>> {
    request.headers_mut().remove(header);
    request
}

#[track_caller]
fn passed(response: &Response<Bytes>) -> (&Parts, &Message) {
    let head = response
        .extensions()
        .get::<Parts>()
        .unwrap_or_else(|| panic!("{response:?}"));
    (head, head.extensions.get().unwrap())
}

#[track_caller]
fn assert_refused(response: &Response<Bytes>, code: i64, says: &str) {
    assert_eq!(response.status(), 400, "{response:?}");
    assert_eq!(json(response)["error"]["code"], code, "{response:?}");
    assert!(message(response).contains(says), "{response:?}");
}

#[test]
fn hands_on_the_original_bytes_with_what_it_parsed() {
    let body = r#" {"jsonrpc":"2.0", "id":"\u0061", "m\u0065thod":"tools\/call", "params":{"name":"e\u0063ho","arguments":{"n":1e400}}} "#;
    let response = send_body(body);
    let (_, message) = passed(&response);
    assert_eq!((message.text(), message.id()), (body, Some(r#""\u0061""#)));
    assert_eq!(
        (message.method(), message.name()),
        ("tools/call", Some("echo"))
    );
    assert_eq!(message.param("arguments"), Some(r#"{"n":1e400}"#));
    assert_eq!(message.to_object().get("method"), Some(r#""tools\/call""#));
    assert_eq!(
        message.params_to_object().to_json(),
        r#"{"name":"e\u0063ho","arguments":{"n":1e400}}"#
    );
}

#[test]
fn refuses_what_is_not_one_json_value() {
    let bodies: [&[u8]; 8] = [
        b"",
        b"{",
        b"{} {}",
        b"{\"a\":\"\xff\"}",
        b"[1,",
        b"{\"id\":1,\"id\":2,",
        b"{\"a\":01}",
        b"{\"a\":\"\n\"}",
    ];
    for body in bodies {
        assert_refused(&send_body(body), -32700, "");
    }
    assert_refused(&send_body("\u{feff}{}"), -32700, "byte-order mark");
    assert!(!message(&send_body(r#"{"password":"hunter2"x"#)).contains("hunter2"));
}

#[test]
fn nesting_is_limited_and_strings_do_not_count() {
    let with_arguments = |json: String| {
        send_body(format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"x","params":{{"arguments":{json}}}}}"#
        ))
    };
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    passed(&with_arguments(nested(MAX_DEPTH - 2)));
    assert_refused(&with_arguments(nested(MAX_DEPTH - 1)), -32700, "128");
    assert_refused(&send_body(nested(100_000)), -32700, "128");
    passed(&with_arguments(format!(r#"["\"{}"]"#, "[".repeat(1000))));
    assert_refused(
        &with_arguments(format!(r#"["\\",{}]"#, nested(200))),
        -32700,
        "128",
    );
}

#[test]
fn refuses_what_is_not_one_message() {
    let cases = [
        (r#"[{"jsonrpc":"2.0","id":1,"method":"ping"}]"#, "batch"),
        ("7", "object"),
        (r#"{"id":1,"method":"ping"}"#, "2.0"),
        (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#, "id"),
        (r#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#, "id"),
        (r#"{"jsonrpc":"2.0","id":1,"method":7}"#, "method"),
        (
            r#"{"jsonrpc":"2.0","id":1,"method":"ping","params":[]}"#,
            "params",
        ),
        (
            r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"a"}}"#,
            "no id",
        ),
    ];
    for (body, says) in cases {
        assert_refused(&send_body(body), -32600, says);
    }
}

#[test]
fn a_routing_key_comes_once_and_in_lower_case() {
    let with = |top: &str, params: &str| {
        send_body(format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call",{top}"params":{{{params}"name":"a"}}}}"#
        ))
    };
    for top in [
        r#""id":2,"#,
        r#""Method":"x","#,
        r#""p\u0061rams":{},"#,
        r#""paramſ":{},"#,
    ] {
        assert_refused(&with(top, ""), -32600, "twice");
    }
    for params in [
        r#""name":"b","#,
        r#""n\u0061me":"b","#,
        r#""NAME":"b","#,
        r#""_meta":{},"_meta":{},"#,
    ] {
        assert_refused(&with("", params), -32600, "twice");
    }
    assert_eq!(
        json(&with(r#""method":"x","id":2,"ID":3,"#, ""))["id"],
        Value::Null
    );
    assert_eq!(
        json(&send_body(r#"{"method":"a","id":1,"id":2,"method":"b"}"#))["id"],
        Value::Null
    );
    passed(&with("", r#""arguments":{"name":1,"name":2,"ID":3},"#));
}

#[test]
fn the_number_of_parameters_is_limited() {
    let with_members = |count: usize| {
        send(legacy(
            "x",
            (0..count).map(|key| (key.to_string(), 0)).collect(),
        ))
    };
    passed(&with_members(MAX_PARAMS));
    assert_refused(&with_members(MAX_PARAMS + 1), -32600, "10000 members");
    assert_refused(&with_members(10 * MAX_PARAMS), -32600, "10000 members");

    let members = |count: usize| r#""a":0,"#.repeat(count);
    for count in [MAX_PARAMS + 1, 10 * MAX_PARAMS] {
        let crowd = members(count);
        for rest in [
            format!(r#"{crowd}"params":{{}}"#),
            format!(r#""params":{{"_meta":{{{crowd}"a":0}}}}"#),
        ] {
            let response = send_body(format!(r#"{{"jsonrpc":"2.0","id":1,"method":"x",{rest}}}"#));
            assert_refused(&response, -32600, "10000 members");
        }
    }
}

#[test]
fn dense_values_hide_nothing_that_follows_them() {
    let dense = json!(vec![json!({"a": [1]}); 50_000]);
    let info = json!({"icons": dense, "name": "test", "version": "1"});
    let meta = json!({"clientCapabilities": {"a": dense}, "clientInfo": info});
    let response = send(modern(
        "tools/call",
        json!({"_meta": meta, "arguments": dense, "name": "echo"}),
    ));
    let (_, message) = passed(&response);
    assert_eq!(message.name(), Some("echo"));
    assert_eq!(
        message
            .param_outline("arguments")
            .unwrap()
            .root()
            .elements()
            .count(),
        50_000
    );
}

#[test]
fn the_id_goes_back_exactly_as_it_came() {
    for id in ["123456789012345678901234567890", "-0", r#""\u00e9""#] {
        let response = send_body(format!(r#"{{"jsonrpc":"1.0","id":{id},"method":"x"}}"#));
        assert!(
            str::from_utf8(response.body())
                .unwrap()
                .contains(&format!(r#""id":{id},"#))
        );
    }
}

#[test]
fn each_envelope_key_is_required_and_named() {
    for key in ["protocolVersion", "clientInfo", "clientCapabilities"] {
        for value in [Value::Null, json!(7), json!(["a", "b"])] {
            assert_refused(
                &send(modern("tools/list", json!({"_meta": {key: value}}))),
                -32602,
                key,
            );
        }
    }
    let optional = Envelope::new().client_info_optional().layer(inner());
    passed(&call(
        optional.clone(),
        modern("tools/list", json!({"_meta": {"clientInfo": null}})),
    ));
    assert_refused(
        &call(
            optional,
            modern("tools/list", json!({"_meta": {"clientInfo": {}}})),
        ),
        -32602,
        "clientInfo",
    );
}

#[test]
fn the_first_failing_rule_answers() {
    let future = |meta: Value| {
        with_header(
            modern("tools/call", json!({"name": "a", "_meta": meta})),
            "mcp-protocol-version",
            "2099-01-01",
        )
    };
    let whole = || future(json!({"protocolVersion": "2099-01-01"}));
    assert_refused(
        &send(future(json!({"clientInfo": null}))),
        -32602,
        "clientInfo",
    );
    assert_refused(&send(future(json!({}))), -32020, "Version");
    assert_refused(
        &send(with_header(whole(), "mcp-method", "x")),
        -32020,
        "Mcp-Method",
    );
    assert_refused(&send(without(whole(), "mcp-method")), -32022, "");
    let response = send(with_header(whole(), "mcp-name", "b"));
    assert_eq!(
        json(&response)["error"]["data"],
        json!({"supported": crate::protocol::Revision::ALL, "requested": "2099-01-01"})
    );
    assert_eq!(json(&response)["id"], 1);
}

#[test]
fn modern_headers_are_required_once_and_match_the_body() {
    for header in ["mcp-protocol-version", "mcp-method", "mcp-name"] {
        assert_refused(&send(without(echo(), header)), -32020, "absent");
        let mut twice = echo();
        let value = twice.headers()[header].clone();
        twice.headers_mut().append(header, value);
        assert_refused(&send(twice), -32020, "twice");
    }
    assert_refused(
        &send(with_header(echo(), "mcp-name", "Echo")),
        -32020,
        "differs",
    );
    passed(&send(with_header(
        echo(),
        "mcp-name",
        "=?base64?ZWNobw==?=",
    )));
}

#[test]
fn only_three_methods_have_a_name() {
    let response = send(with_header(
        modern("x/y", json!({"name": "a"})),
        "mcp-name",
        "b",
    ));
    let (head, message) = passed(&response);
    assert_eq!(
        (message.name(), head.headers["mcp-name"].to_str().unwrap()),
        (None, "b")
    );
    assert_eq!(
        passed(&send(legacy(
            "resources/read",
            json!({"name": "a", "uri": "b"})
        )))
        .1
        .name(),
        Some("b")
    );
    assert_eq!(
        json(&send(legacy("tools/call", json!({"name": ["a"]}))))["error"]["code"],
        -32602
    );
}

#[test]
fn a_legacy_requests_own_claims_count_for_nothing() {
    let lying = with_header(
        with_header(
            legacy("tools/call", json!({"name": "é"})),
            "mcp-name",
            "other",
        ),
        "mcp-method",
        "ping",
    );
    let response = send(lying);
    let (head, message) = passed(&response);
    assert_eq!(head.headers["mcp-method"], "tools/call");
    assert_eq!(head.headers["mcp-name"], "=?base64?w6k=?=");
    assert_eq!(message.revision(), crate::protocol::Revision::V2025_03_26);
    assert_refused(
        &send(with_header(
            legacy("ping", json!({})),
            "mcp-protocol-version",
            "2020-01-01",
        )),
        -32022,
        "",
    );
}

#[test]
fn lets_through_notifications_legacy_responses_and_bodiless_methods() {
    let as_modern = |body: &'static str| {
        send(with_header(
            post().body(body.into()).unwrap(),
            "mcp-protocol-version",
            "2026-07-28",
        ))
    };
    passed(&as_modern(
        r#"{"jsonrpc":"2.0","method":"notifications/cancelled"}"#,
    ));
    let answer = r#"{"jsonrpc":"2.0","id":1,"result":{}}"#;
    assert!(!passed(&send_body(answer)).1.is_request());
    assert_refused(&as_modern(answer), -32600, "responses");
    assert_eq!(
        send(post().method("GET").body(Full::default()).unwrap()).status(),
        200
    );
}

/// A body that sends these chunks and then stalls.
fn stalling(chunks: Vec<Bytes>) -> Request<impl http_body::Body<Error = Infallible>> {
    let frames = stream::iter(chunks)
        .map(|chunk| Ok::<_, Infallible>(Frame::data(chunk)))
        .chain(stream::pending());
    post().body(StreamBody::new(frames)).unwrap()
}

async fn status(
    envelope: &Envelope,
    request: Request<impl http_body::Body<Error = Infallible>>,
) -> u16 {
    envelope
        .layer(inner())
        .oneshot(request)
        .await
        .unwrap()
        .status()
        .as_u16()
}

#[tokio::test(start_paused = true)]
async fn the_read_has_a_size_limit_and_a_deadline() {
    let envelope = Envelope::new()
        .max_body_size(10)
        .body_timeout(Duration::from_secs(1));
    assert_eq!(status(&envelope, echo()).await, 413);
    assert_eq!(
        status(&envelope, stalling(vec!["123456".into(); 2])).await,
        413
    );
    assert_eq!(
        status(&envelope, stalling(vec!["12345".into(); 2])).await,
        408
    );
}

#[tokio::test(start_paused = true)]
async fn large_bodies_share_a_budget_that_spares_small_ones() {
    let envelope = Envelope::new().budget(ByteBudget::new(1 << 20));
    let large = || legacy("x", json!({"text": "x".repeat(600_000)}));
    let held = envelope.read(large()).await.unwrap();
    assert_eq!(status(&envelope, large()).await, 503);
    assert_eq!(status(&envelope, echo()).await, 200);
    drop(held);
    assert_eq!(status(&envelope, large()).await, 200);
}

#[tokio::test(start_paused = true)]
async fn many_small_stalled_bodies_are_bounded_too() {
    let envelope = Envelope::new().budget(ByteBudget::new(400_000));
    let stalled = (0..6).map(|_| status(&envelope, stalling(vec![vec![b' '; 100_000].into()])));
    assert_eq!(
        futures_util::future::join_all(stalled).await,
        [408, 408, 408, 408, 408, 503]
    );
}

#[tokio::test]
async fn calls_the_instance_that_was_polled_ready() {
    let mut service = Envelope::new().layer(ConcurrencyLimit::new(inner(), 1));
    for _ in 0..2 {
        let ready = ServiceExt::<Request<Full<Bytes>>>::ready(&mut service)
            .await
            .unwrap();
        assert_eq!(ready.call(echo()).await.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn unread_replies_keep_out_large_uploads_but_not_small_ones() {
    let budget = ByteBudget::new(1 << 20);
    let (envelope, _unread) = (
        Envelope::new().budget(budget.clone()),
        budget.track(vec![0; 2 << 20].into()),
    );
    assert_eq!(
        status(&envelope, legacy("x", json!({"text": "x".repeat(200_000)}))).await,
        503
    );
    assert_eq!(
        status(&envelope, legacy("x", json!({"text": "x".repeat(100_000)}))).await,
        200
    );
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_holds_nothing_may_upload_beside_anothers_unread_replies() {
    let budget = ByteBudget::new(8 << 20);
    let _unread = budget.track_reply(
        Holder::from(&crate::identity::Caller::Everyone),
        vec![0; 9 << 20].into(),
    );
    assert_eq!(
        status(
            &Envelope::new().budget(budget),
            legacy("x", json!({"text": "x".repeat(200_000)}))
        )
        .await,
        200
    );
}

#[test]
fn applies_the_uri_limit_to_every_method_that_names_a_uri() {
    let cases = [
        ("resources/subscribe", r#"{"uri":"URI"}"#),
        ("resources/unsubscribe", r#"{"uri":"URI"}"#),
        (
            "completion/complete",
            r#"{"ref":{"type":"ref/resource","uri":"URI"}}"#,
        ),
        ("completion/complete", r#"{"ref":{"uri":"URI","uri":"a:"}}"#),
        (
            "subscriptions/listen",
            r#"{"notifications":{"resourceSubscriptions":["a:\"\\","URI"]}}"#,
        ),
        (
            "subscriptions/listen",
            r#"{"Notifications":{"resourceSubscriptions":["URI"]},"notifications":{}}"#,
        ),
    ];
    for (method, params) in cases {
        for slash in ["/", r"\/", r"\u002f"] {
            let send_uri = |size: usize| {
                let params = params.replace("URI", &format!("a:{}", slash.repeat(size - 2)));
                send_body(format!(
                    r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#
                ))
            };
            passed(&send_uri(MAX_URI_SIZE));
            assert_refused(
                &send_uri(MAX_URI_SIZE + 1),
                -32600,
                "The URI is longer than 16384 bytes",
            );
        }
    }
    let completion = legacy(
        "completion/complete",
        json!({"ref": {"name": "a".repeat(MAX_NAME_SIZE + 1)}}),
    );
    assert_refused(
        &send(completion),
        -32600,
        "The name is longer than 4096 bytes",
    );
}
