use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use serde_json::{Value, json};
use tower::service_fn;

use super::*;
use crate::{
    envelope::Message,
    guard::RefusedBy,
    identity::Principal,
    testing::{call, inner, json, legacy, modern, post, with_header},
};

type TestRequest = Request<Full<Bytes>>;

const TOOLS: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"a","x":0.10},{"name":"b"},{}],"cacheScope":"public"}}"#;
const ONLY_A: &str =
    r#"{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"a","x":0.10}],"cacheScope":"private"}}"#;
const JSON: &[(&str, &str)] = &[
    ("content-type", "application/json"),
    ("content-length", "1"),
];
const EVENTS: &[(&str, &str)] = &[("content-type", "text/event-stream")];

fn status(policy: &Policy, request: TestRequest) -> u16 {
    call(policy.layer(inner()), request).status().as_u16()
}

fn tool(name: &str) -> TestRequest {
    modern("tools/call", json!({"name": name}))
}

fn read(uri: &str) -> TestRequest {
    legacy("resources/read", json!({"uri": uri}))
}

fn holding(scopes: &[&str], mut request: TestRequest) -> TestRequest {
    request
        .extensions_mut()
        .insert(Principal::new("p").with_scopes(scopes.iter().copied()));
    request
}

/// The response when the inner service sends `body` in small pieces.
fn answer<L, B>(
    layer: &L,
    request: TestRequest,
    headers: &[(&str, &str)],
    body: &str,
) -> Response<Bytes>
where
    L: Layer<
            Upstream,
            Service: tower::Service<TestRequest, Response = Response<B>, Error = Infallible>,
        >,
    B: http_body::Body<Error: std::fmt::Debug>,
{
    let head = headers
        .iter()
        .fold(Response::builder(), |head, (name, value)| {
            head.header(*name, *value)
        });
    let response = head.body(body.to_owned()).unwrap();
    let upstream = service_fn(move |request: TestRequest| {
        assert!(!request.headers().contains_key("accept-encoding"));
        std::future::ready(Ok(response.clone().map(|body| {
            let frames = body
                .as_bytes()
                .chunks(7)
                .map(|piece| Ok(Frame::data(Bytes::copy_from_slice(piece))));
            StreamBody::new(stream::iter(frames.collect::<Vec<_>>()))
        })))
    });
    call(layer.layer(Upstream::new(upstream)), request)
}

type Pieces = StreamBody<stream::Iter<std::vec::IntoIter<Result<Frame<Bytes>, Infallible>>>>;
type Upstream = tower::util::BoxCloneService<TestRequest, Response<Pieces>, Infallible>;

fn no_b() -> Policy {
    Policy::new().deny(Names::tools(["b"]))
}

fn list() -> TestRequest {
    with_header(modern("tools/list", json!({})), "accept-encoding", "gzip")
}

#[test]
fn deny_wins_and_an_allow_rule_closes_its_kind() {
    let policy = Policy::new()
        .allow(Names::tools(["get_*", "a"]))
        .deny(Names::tools(["get_secret"]));
    assert_eq!(
        ["a", "get_x", "get_secret", "b", "A"].map(|name| status(&policy, tool(name))),
        [200, 200, 403, 403, 403]
    );

    let response = call(policy.layer(inner()), holding(&[], tool("b")));
    assert_eq!(json(&response)["id"], 1);
    assert_eq!(response.extensions().get(), Some(&RefusedBy("Policy")));
    assert!(
        response.extensions().get::<Message>().is_some()
            && response.extensions().get::<Principal>().is_some()
    );
}

#[test]
fn an_allowlist_of_tools_closes_the_kinds_that_have_none_except_for_ui_pages() {
    let statuses = |policy: &Policy| {
        let completion = legacy(
            "completion/complete",
            json!({"ref": {"uri": "notes://{id}"}}),
        );
        [
            tool("a"),
            modern("prompts/get", json!({"name": "a"})),
            read("notes://1"),
            completion,
            read("ui://a/page"),
        ]
        .map(|request| status(policy, request))
    };
    let tools = Policy::new().allow(Names::tools(["a"]));
    assert_eq!(statuses(&tools), [200, 403, 403, 403, 200]);
    assert_eq!(
        statuses(&tools.clone().allow(Names::prompts(["*"]))),
        [200, 200, 403, 403, 200]
    );
    assert_eq!(
        statuses(&tools.clone().allow(Names::resources(["notes://*"]))),
        [200, 403, 200, 200, 403]
    );
    assert_eq!(
        statuses(&tools.clone().deny(Names::resources(["ui://*"]))),
        [200, 403, 403, 403, 403]
    );
    assert_eq!(
        statuses(&Policy::new().allow(Names::prompts(["b"]))),
        [200, 403, 200, 200, 200]
    );

    let listed = json!({"result": {"resources": [{"uri": "notes://1"}, {"uri": "ui://a/page"}]}})
        .to_string();
    let response = answer(&tools, legacy("resources/list", json!({})), JSON, &listed);
    assert_eq!(
        json(&response)["result"]["resources"],
        json!([{"uri": "ui://a/page"}])
    );
}

#[test]
fn what_is_denied_to_a_scope_needs_a_principal() {
    let policy = Policy::new()
        .deny_for("readonly", Names::tools(["write", "sign_in"]))
        .unwrap();
    let policy = policy.allow_anonymous(["sign_in"]);
    assert_eq!(
        ["write", "sign_in", "read"].map(|name| status(&policy, tool(name))),
        [401, 200, 200]
    );
    assert!(
        call(policy.layer(inner()), tool("write"))
            .headers()
            .contains_key("www-authenticate")
    );
    assert_eq!(
        [&["readonly"][..], &[]].map(|scopes| status(&policy, holding(scopes, tool("write")))),
        [403, 200]
    );
}

#[test]
fn a_rule_on_a_template_covers_its_uris() {
    let cases = [
        (
            "notes://audit/{id}",
            "notes://audit/7 NOTES://audit/a%2Fb notes://audit/7?x=1",
            "notes://audit notes://a/7",
        ),
        ("file:///{+path}.key", "file:///a/b.key", "file:///a/b.pub"),
        (
            "db://t{/id}{?a,b}",
            "db://t db://t/1 db://t?a=1 db://t/1?b=2",
            "db://table",
        ),
        (
            "https://{tenant}.example/x",
            "https://a.example/x https://A.example:443/x",
            "https://a.example/y",
        ),
    ];
    for (template, covered, others) in cases {
        let denied = Policy::new().deny(Names::resources([template]));
        let required = Policy::new()
            .require_scope("admin", Names::resources([template]))
            .unwrap();
        for (uris, expected) in [
            (covered, [403, 401]),
            (template, [403, 401]),
            (others, [200, 200]),
        ] {
            for uri in uris.split(' ') {
                assert_eq!(
                    [status(&denied, read(uri)), status(&required, read(uri))],
                    expected,
                    "{uri}"
                );
            }
        }
    }
}

#[test]
fn an_allowed_template_admits_its_uris_and_no_more() {
    let policy = Policy::new().allow(Names::resources([
        "repo://{owner}/public/{+path}",
        "notes://{id}{?rev}",
    ]));
    for uri in [
        "repo://a/public/x/y",
        "notes://7",
        "notes://7?rev=2",
        "notes://{id}{?rev}",
    ] {
        assert_eq!(status(&policy, read(uri)), 200, "{uri}");
    }
    for uri in [
        "repo://a/secret/public/x",
        "repo://a/public/..%2fsecret",
        "notes://audit/7",
        "notes://audit%2f7",
    ] {
        assert_eq!(status(&policy, read(uri)), 403, "{uri}");
    }
}

#[test]
fn a_required_scope_leaves_the_rest_open() {
    let policy = Policy::new()
        .require_scope("admin", Names::tools(["delete_*"]))
        .unwrap();
    assert_eq!(
        [
            status(&policy, tool("get")),
            status(&policy, tool("delete_x"))
        ],
        [200, 401]
    );
    assert_eq!(status(&policy, holding(&["admin"], tool("delete_x"))), 200);
    let response = call(policy.layer(inner()), holding(&["other"], tool("DELETE_x")));
    assert_eq!(response.status(), 403);
    assert_eq!(
        response.headers()["www-authenticate"],
        r#"Bearer error="insufficient_scope", scope="admin""#
    );
}

#[test]
fn rules_can_depend_on_a_scope() {
    let policy = Policy::new()
        .allow_for("r", Names::tools(["a"]))
        .unwrap()
        .allow_for("w", Names::tools(["*"]))
        .unwrap();
    let policy = policy.deny_for("guest", Names::tools(["a"])).unwrap();
    let cases: [(&[&str], _); 4] = [
        (&["r"], "a"),
        (&["w"], "a"),
        (&["r"], "b"),
        (&["w", "guest"], "a"),
    ];
    assert_eq!(
        cases.map(|(scopes, name)| status(&policy, holding(scopes, tool(name)))),
        [200, 200, 403, 403]
    );
}

#[test]
fn no_other_spelling_gets_round_a_deny_rule() {
    let policy = Policy::new()
        .deny(Names::tools(["Shell"]))
        .deny(Names::resources([
            "file:///secret/*",
            "db://x/users",
            "*.env",
            "*/keys/*",
        ]));
    for name in ["shell", " SHELL\n", "ſhell"] {
        assert_eq!(
            status(&policy, legacy("tools/call", json!({"name": name}))),
            403,
            "{name}"
        );
    }
    assert_eq!(
        status(&policy, legacy("Tools/Call", json!({"name": "shell"}))),
        403
    );
    let uris = [
        "FILE:///a/../%73ecret/x",
        "file://localhost/secret",
        "db://x/users/?a#b",
        "a:/.ENV?x",
        "a:///%6beys/x",
    ];
    for uri in uris {
        assert_eq!(status(&policy, read(uri)), 403, "{uri}");
    }
    assert_eq!(status(&policy, read("file:///secrets")), 200);
}

#[test]
fn an_allow_rule_must_hold_for_every_spelling() {
    let policy = Policy::new().allow(Names::resources(["file:///pub/*.txt"]));
    assert_eq!(status(&policy, read("file:///pub/a.txt?v=.txt")), 200);
    for uri in [
        "file:///pub/..%2fa.txt",
        "file:///PUB/a.txt",
        "file:///pub/key?.txt",
        "file:///pub/key#.txt",
    ] {
        assert_eq!(status(&policy, read(uri)), 403, "{uri}");
    }
    assert_eq!(
        status(
            &Policy::new().allow(Names::resources(["*"])),
            read("file:///a")
        ),
        200
    );
}

#[test]
fn completions_and_subscriptions_are_covered() {
    let policy = Policy::new()
        .deny(Names::prompts(["no"]))
        .deny(Names::resources(["a:no"]));
    let ask = |method, params| {
        let body = format!(r#" {{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#);
        status(&policy, post().body(body.into()).unwrap())
    };
    assert_eq!(
        ask(
            "completion/complete",
            r#"{"ref": {"name": "ok", "uri": null }}"#
        ),
        200
    );
    assert_eq!(
        ask(
            "subscriptions/listen",
            r#"{"notifications":{"resourceSubscriptions":[ "a:ok" ]}}"#
        ),
        200
    );
    for (method, params) in [
        (
            "completion/complete",
            r#"{"ref":{"name":"no","name":"ok"}}"#,
        ),
        (
            "completion/complete",
            r#"{"REF":{"Uri":"a:no"},"ref":{"uri":"a:ok"}}"#,
        ),
        ("completion/complete", r#"{"ref":{"name":["no"]}}"#),
        ("resources/subscribe", r#"{"uri":"a:no"}"#),
        (
            "subscriptions/listen",
            r#"{"notifications":{"reſourceSubscriptions":["a:ok","a:no"]},"notifications":{}}"#,
        ),
    ] {
        assert_eq!(ask(method, params), 403, "{params}");
    }
}

#[test]
fn a_json_list_is_filtered_and_private() {
    let response = answer(&no_b(), list(), JSON, TOOLS);
    assert_eq!(response.body(), ONLY_A);
    assert!(!response.headers().contains_key("content-length"));

    let policy = Policy::new().deny(Names::resources(["file:///secret/*"]));
    let templates =
        json!({"result": {"resourceTemplates": [{"uriTemplate": "file:///secret/{name}"}]}})
            .to_string();
    let response = answer(
        &policy,
        legacy("resources/templates/list", json!({})),
        JSON,
        &templates,
    );
    assert_eq!(json(&response)["result"], json!({"resourceTemplates": []}));
}

#[test]
fn a_list_in_a_stream_is_filtered_even_when_replayed() {
    let stream = |list| {
        format!("id: 0\ndata: \n\n: alive\n\ndata: {{\"method\":\"x\"}}\n\nid: 1\ndata: {list}\n\n")
    };
    for request in [list(), Request::get("/mcp").body(Full::default()).unwrap()] {
        assert_eq!(
            answer(&no_b(), request, EVENTS, &stream(TOOLS)).body(),
            &stream(ONLY_A)
        );
    }
}

#[test]
fn an_unreadable_event_after_the_response_gets_no_second_response() {
    let body = answer(
        &no_b(),
        list(),
        EVENTS,
        &format!("data: {TOOLS}\n\ndata: [DONE]\n\n"),
    )
    .into_body();
    assert_eq!(body, format!("data: {ONLY_A}\n\n\n"));
}

#[test]
fn what_cannot_be_filtered_is_not_sent() {
    let is_error =
        |body: &[u8]| serde_json::from_slice::<Value>(body).unwrap()["error"]["code"] == -32603;
    let small = no_b().max_list_size(20);
    assert!(is_error(answer(&small, list(), JSON, TOOLS).body()));
    assert!(is_error(
        &answer(&small, list(), EVENTS, &format!("data: {TOOLS}\n\n")).body()[6..]
    ));
    let deep = format!(
        r#"{{"result":{{"tools":[{{"name":"b","x":{}{}}}]}}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    assert!(answer(&no_b(), list(), JSON, &deep).body().len() < 1000);
    assert_eq!(
        answer(&no_b(), list(), EVENTS, &format!("{TOOLS}\n\n")).body(),
        "\n"
    );
    for body in [
        format!("[{TOOLS}]"),
        format!("{{}}{TOOLS}"),
        TOOLS[..70].to_owned(),
    ] {
        assert!(is_error(answer(&no_b(), list(), JSON, &body).body()));
    }
    assert_eq!(
        answer(&no_b(), list(), &[("content-encoding", "gzip")], TOOLS).status(),
        502
    );
}

#[test]
fn other_responses_are_untouched() {
    let response = answer(&no_b(), tool("a"), JSON, TOOLS);
    assert!(response.body() == TOOLS && response.headers().contains_key("content-length"));
}

#[cfg(feature = "_stack")]
#[test]
fn a_stack_opens_only_the_anonymous_tools() {
    use crate::{
        authenticate::{Authenticate, Verification},
        identity::{CallerSource, Credential},
        stack::Stack,
    };

    let callers = CallerSource::everyone();
    let authenticate = Authenticate::new(callers.clone())
        .verifier(|_: &Credential| Verification::Verified(Principal::new("p")))
        .challenge(Challenge::new().scopes(["mcp"]).unwrap());
    let open = Stack::new(callers)
        .policy(Policy::new().allow_anonymous(["a"]))
        .authenticate(authenticate.clone());
    let closed = open.clone().authenticate(authenticate.require());
    let whole = |request| {
        with_header(
            with_header(request, "host", "localhost"),
            "content-type",
            "application/json",
        )
    };
    let send = |stack: &Stack, request| call(stack.layer(inner()), whole(request));

    assert_eq!(send(&open, tool("b")).status(), 200);
    assert_eq!(send(&closed, tool("a")).status(), 200);
    assert_eq!(send(&closed, legacy("initialize", json!({}))).status(), 200);
    assert_eq!(
        send(&closed, with_header(tool("b"), "authorization", "Bearer x")).status(),
        200
    );
    for request in [
        tool("b"),
        read("a:b"),
        legacy("prompts/list", json!({})),
        legacy("notifications/x", json!({})),
    ] {
        let response = send(&closed, request);
        assert_eq!(response.status(), 401);
        assert_eq!(
            response.headers()["www-authenticate"],
            r#"Bearer scope="mcp""#
        );
    }
    assert_eq!(answer(&closed, whole(list()), JSON, TOOLS).body(), ONLY_A);
    assert_eq!(send(&closed.policy(no_b()), tool("a")).status(), 401);
}

#[test]
fn a_template_rule_holds_for_every_way_to_write_a_uri() {
    let denied = Policy::new().deny(Names::resources([
        "notes://audit/{id}",
        "db://t?table=s&id={id}",
    ]));
    for uri in [
        "NOTES://audit/7%2F..",
        "NOTES://audit/?7",
        "notes://audit/",
        "db://t?id=1&table=s",
        "db://t?x=1&id=1&table=s",
    ] {
        assert_eq!(status(&denied, read(uri)), 403, "{uri}");
    }
    assert_eq!(
        [
            status(&denied, read("notes://audit")),
            status(&denied, read("db://t?id=1&table=u"))
        ],
        [200; 2]
    );

    let allowed = Policy::new().allow(Names::resources(["db://t?id={id}", "file:///pub{?rev}"]));
    for (uri, expected) in [
        ("db://t?id=1", 200),
        ("db://t?id=1&table=s", 403),
        ("file:///pub?rev=1", 200),
        ("file:///pub&x/key", 403),
    ] {
        assert_eq!(status(&allowed, read(uri)), expected, "{uri}");
    }
}

fn notification(method: &str) -> TestRequest {
    post()
        .body(
            json!({"jsonrpc": "2.0", "method": method})
                .to_string()
                .into(),
        )
        .unwrap()
}

fn get_method_status(policy: &Policy, method: &str) -> u16 {
    status(policy, legacy(method, json!({"name": "a"})))
}

#[test]
fn an_allowlist_closes_every_method_that_no_rule_opens() {
    for policy in [
        Policy::new().allow(Names::tools(["a"])),
        Policy::new().allow(Names::prompts(["a"])),
    ] {
        for method in [
            "skills/list",
            "acme/exec",
            "Tools/Call",
            "PING",
            "tasks/purge",
            "notifications/cancelled",
            "",
        ] {
            assert!(
                matches!(get_method_status(&policy, method), 400 | 403),
                "{method}"
            );
        }
        assert_eq!(get_method_status(&policy, "skills/list"), 403);
        for method in [
            "initialize",
            "ping",
            "logging/setLevel",
            "tools/call",
            "tasks/get",
            "tasks/result",
        ] {
            assert_eq!(get_method_status(&policy, method), 200, "{method}");
        }
        let notifications = [
            "notifications/initialized",
            "notifications/cancelled",
            "notifications/acme",
            "acme/exec",
        ];
        assert_eq!(
            notifications.map(|method| status(&policy, notification(method))),
            [200, 200, 403, 403]
        );
        let response = post()
            .body(r#"{"jsonrpc":"2.0","id":1,"result":{}}"#.into())
            .unwrap();
        assert_eq!(status(&policy, response), 200);
    }
    assert_eq!(get_method_status(&no_b(), "skills/list"), 200);
}

#[test]
fn an_allow_rule_opens_methods_in_their_exact_case() {
    let methods = [
        "skills/list",
        "Skills/List",
        "acme/exec",
        "tools/call",
        "tasks/get",
        "ping",
    ];
    let policy = Policy::new().allow(Names::methods(["skills/*"]));
    assert_eq!(
        methods.map(|method| get_method_status(&policy, method)),
        [200, 403, 403, 403, 403, 200]
    );
    let policy = policy
        .allow(Names::tools(["a"]))
        .allow_for("admin", Names::methods(["acme/*"]))
        .unwrap();
    assert_eq!(
        methods.map(|method| get_method_status(&policy, method)),
        [200, 403, 401, 200, 200, 200]
    );
    assert_eq!(
        status(&policy, holding(&["admin"], legacy("acme/exec", json!({})))),
        200
    );

    let policy = policy.allow(Names::methods(["*"]));
    assert_eq!(
        [status(&policy, tool("b")), status(&policy, read("a:b"))],
        [403, 403]
    );
}

#[test]
fn restricting_rules_match_methods_in_any_case() {
    let policy = Policy::new().deny(Names::methods(["acme/*", "logging/setLevel"]));
    let policy = policy
        .require_scope("admin", Names::methods(["skills/*"]))
        .unwrap();
    let methods = ["ACME/exec", "logging/setLevel", "Skills/list", "other/x"];
    assert_eq!(
        methods.map(|method| get_method_status(&policy, method)),
        [403, 403, 401, 200]
    );
    assert_eq!(status(&policy, notification("acme/exec")), 403);
    assert_eq!(
        status(
            &policy,
            holding(&["admin"], legacy("skills/list", json!({})))
        ),
        200
    );
}

#[test]
fn tasks_need_an_allowed_tool() {
    let policy = Policy::new()
        .allow_for("staff", Names::tools(["a"]))
        .unwrap();
    let get_status = |scopes| {
        status(
            &policy,
            holding(scopes, legacy("tasks/get", json!({"taskId": "1"}))),
        )
    };
    assert_eq!([get_status(&["staff"]), get_status(&["guest"])], [200, 403]);
}
