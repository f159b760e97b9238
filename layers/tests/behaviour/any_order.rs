//! What one layer refuses alone is refused in any order of all the layers.

use futures_util::FutureExt;
use http::{Request, Response, request::Builder};
use mcp_edge_layers::{
    AuthParse, Authenticate, CallerSource, ContentTypeGuard, Credential, Envelope, HostAllowlist,
    MethodGuard, Names, OriginAllowlist, PathGuard, Policy, Principal, Quota, RateLimit,
    Verification, envelope::ByteBudget,
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use tower::{ServiceExt, service_fn};

use crate::fixtures::{Erased, Served, card, documents, erase, meta};

fn layers() -> Vec<Box<dyn Fn(Erased) -> Erased>> {
    let verify = |credential: &Credential| match credential.expose() {
        "unknown" => Verification::Unrecognized,
        "bad" => Verification::Rejected("it is bad".into()),
        scope => Verification::Verified(Principal::new("p").with_scopes([scope])),
    };
    let policy = Policy::new()
        .deny(Names::tools(["shell"]))
        .deny(Names::resources(["notes://audit/{id}"]));
    let policy = policy
        .deny_for("readonly", Names::tools(["write"]))
        .unwrap();
    let policy = policy
        .require_scope("admin", Names::tools(["purge"]))
        .unwrap();
    vec![
        erase(HostAllowlist::default()),
        erase(card()),
        erase(OriginAllowlist::default()),
        erase(documents()),
        erase(PathGuard::default()),
        erase(MethodGuard::with_sessions()),
        erase(ContentTypeGuard::new()),
        erase(AuthParse::new()),
        erase(
            Authenticate::new(CallerSource::everyone())
                .verifier(verify)
                .require(),
        ),
        erase(Envelope::new().max_body_size(1024).client_info_optional()),
        erase(Envelope::new()),
        erase(
            Envelope::new()
                .budget(ByteBudget::new(1 << 30))
                .client_info_optional(),
        ),
        erase(policy),
        erase(RateLimit::new(CallerSource::everyone()).quota_for("sea*", Quota::per_minute(1))),
    ]
}

fn head(changes: &[(&str, &str)]) -> Builder {
    let mut head = Request::post("/mcp");
    let usual = [
        ("host", "localhost"),
        ("content-type", "application/json"),
        ("authorization", "Bearer user"),
    ];
    for (name, value) in usual
        .iter()
        .filter(|(name, _)| changes.iter().all(|(other, _)| name != other))
        .chain(changes)
    {
        head = if value.is_empty() {
            head
        } else {
            head.header(*name, *value)
        };
    }
    head
}

fn message(method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()
}

fn tool(name: &str) -> String {
    message("tools/call", json!({"name": name}))
}

/// Requests that at least one layer refuses alone, by the second time that they are sent.
fn faulty() -> Vec<(Builder, String)> {
    let modern = [
        ("mcp-protocol-version", "2026-07-28"),
        ("mcp-method", "tools/list"),
    ];
    let mut anonymous_client = meta("2026-07-28");
    anonymous_client
        .as_object_mut()
        .unwrap()
        .remove("io.modelcontextprotocol/clientInfo");
    vec![
        (head(&[("host", "other.example")]), tool("echo")),
        (head(&[]).uri("/mcp/server-card"), tool("echo")),
        (head(&[("origin", "https://other.example")]), tool("echo")),
        (head(&[]).uri("/health"), tool("echo")),
        (head(&[]).uri("/sse"), tool("echo")),
        (head(&[]).method("PUT"), tool("echo")),
        (head(&[("content-type", "text/plain")]), tool("echo")),
        (head(&[("authorization", "")]), tool("echo")),
        (head(&[("authorization", "Bearer bad")]), tool("echo")),
        (head(&[("authorization", "Bearer unknown")]), tool("echo")),
        (head(&[]), tool("echo") + &" ".repeat(1024)),
        (head(&[]), format!("[{}]", tool("echo"))),
        (
            head(&modern),
            message("tools/list", json!({"_meta": anonymous_client})),
        ),
        (
            head(&modern),
            message("ping", json!({"_meta": meta("2026-07-28")})),
        ),
        (head(&[]), tool("Shell")),
        (
            head(&[("mcp-session-id", "1")]).method("DELETE"),
            tool("shell"),
        ),
        (
            head(&[]),
            message("resources/read", json!({"uri": "notes://audit/7"})),
        ),
        (head(&[("authorization", "Bearer readonly")]), tool("write")),
        (head(&[]), tool("purge")),
        (head(&[]), tool("search")),
    ]
}

/// Whether the second of two such requests gets through the layers at these indices.
fn is_served(order: &[usize], (head, body): (Builder, String)) -> bool {
    let served = service_fn(async |_| {
        Ok(Response::builder()
            .extension(Served)
            .body(Default::default())
            .unwrap())
    });
    let layers = layers();
    let service = order
        .iter()
        .rev()
        .fold(Erased::new(served), |inner, &at| layers[at](inner));
    let request = head.body(body.into()).unwrap();
    let [_, second] = [(); 2].map(|()| {
        service
            .clone()
            .oneshot(request.clone())
            .now_or_never()
            .unwrap()
            .unwrap()
    });
    second.extensions().get::<Served>().is_some()
}

#[test]
fn each_faulty_request_is_refused_by_some_layer_alone() {
    for fault in 0..faulty().len() {
        assert!(
            (0..layers().len()).any(|layer| !is_served(&[layer], faulty().remove(fault))),
            "{fault}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    #[test]
    fn no_order_lets_more_through(order in Just(Vec::from_iter(0..layers().len())).prop_shuffle()) {
        assert!(is_served(&order, (head(&[]), tool("echo"))));
        for (at, fault) in faulty().into_iter().enumerate() {
            assert!(!is_served(&order, fault), "request {at}");
        }
    }
}
