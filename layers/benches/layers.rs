//! The cost of each layer alone, on a request that passes. Subtract `baseline` from each figure.
//!
//! Run with `cargo bench -p mcp-edge-layers`.

use std::{
    convert::Infallible,
    future::{Ready, ready},
};

use bytes::Bytes;
use divan::{Bencher, black_box};
use futures_util::FutureExt;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use mcp_edge_layers::{
    AuthParse, CallerSource, ContentTypeGuard, Envelope, Health, HostAllowlist, MethodGuard,
    OriginAllowlist, PathGuard, Peer, Quota, RateLimit, RefusedBy, ResourceMetadata, ServerCard,
    Stack, WellKnown, card::Card,
};
use tower::{Layer, Service, layer::util::Identity, service_fn, util::ServiceFn};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BODY: &str = concat!(
    r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"text":"hello"},"_meta":{"#,
    r#""io.modelcontextprotocol/protocolVersion":"2026-07-28","#,
    r#""io.modelcontextprotocol/clientInfo":{"name":"bench","version":"1.0.0"},"#,
    r#""io.modelcontextprotocol/clientCapabilities":{}}}}"#,
);

type Call = Request<Full<Bytes>>;
type Inner = ServiceFn<fn(Call) -> Ready<Result<Response<Call>, Infallible>>>;

fn main() {
    divan::main();
}

fn call() -> Call {
    Request::post("/mcp")
        .header("host", "mcp.example.com")
        .header("origin", "https://mcp.example.com")
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream")
        .header("authorization", format!("ApiKey acme:{:064}", 0))
        .header("mcp-protocol-version", "2026-07-28")
        .header("mcp-method", "tools/call")
        .header("mcp-name", "echo")
        .extension(Peer(([192, 0, 2, 1], 1).into()))
        .body(BODY.into())
        .unwrap()
}

fn measure<B>(
    bencher: Bencher,
    layer: impl Layer<Inner, Service: Service<Call, Response = Response<B>, Error = Infallible>>,
) {
    // The request leaves inside the response, which divan drops outside the timing.
    let mut service = layer.layer(service_fn(|request| ready(Ok(Response::new(request)))));
    let mut send = |request| {
        black_box(&mut service)
            .call(request)
            .now_or_never()
            .unwrap()
            .unwrap()
    };
    let passes = |response: Response<B>| {
        response.status() == StatusCode::OK && response.extensions().get::<RefusedBy>().is_none()
    };
    assert!(passes(send(call())));
    bencher.with_inputs(call).bench_local_values(&mut send);
    assert!(passes(send(call())));
}

fn hosts(count: usize) -> HostAllowlist {
    let others = (1..count).map(|number| format!("host{number}.example.com"));
    HostAllowlist::new(others.chain(["mcp.example.com".into()])).unwrap()
}

fn card() -> ServerCard {
    ServerCard::new(&Card::new("com.example/bench", "1.0.0", "A benchmark.")).unwrap()
}

fn documents() -> WellKnown {
    let metadata = ResourceMetadata::new("https://mcp.example.com/mcp");
    WellKnown::default()
        .health(&Health::new("bench", "0"))
        .metadata(&metadata)
        .unwrap()
}

fn limit() -> RateLimit {
    RateLimit::new(CallerSource::peer()).quota(Quota::per_second(100_000_000))
}

#[divan::bench]
fn baseline(bencher: Bencher) {
    measure(bencher, Identity::new());
}

#[divan::bench(args = [3, 10_000])]
fn host_allowlist(bencher: Bencher, count: usize) {
    measure(bencher, hosts(count));
}

#[divan::bench]
fn server_card(bencher: Bencher) {
    measure(bencher, card());
}

#[divan::bench]
fn origin_allowlist(bencher: Bencher) {
    measure(bencher, OriginAllowlist::default().with_hosts(hosts(3)));
}

#[divan::bench]
fn well_known(bencher: Bencher) {
    measure(bencher, documents());
}

#[divan::bench]
fn path_guard(bencher: Bencher) {
    measure(bencher, PathGuard::default());
}

#[divan::bench]
fn method_guard(bencher: Bencher) {
    measure(bencher, MethodGuard::default());
}

#[divan::bench]
fn content_type_guard(bencher: Bencher) {
    measure(bencher, ContentTypeGuard::new());
}

#[divan::bench]
fn auth_parse(bencher: Bencher) {
    measure(bencher, AuthParse::new());
}

#[divan::bench]
fn envelope(bencher: Bencher) {
    measure(bencher, Envelope::new());
}

#[divan::bench]
fn rate_limit_reading_the_body(bencher: Bencher) {
    measure(bencher, limit());
}

#[divan::bench]
fn rate_limit_headers_only(bencher: Bencher) {
    measure(bencher, limit().headers_only());
}

#[divan::bench]
fn stack(bencher: Bencher) {
    measure(
        bencher,
        Stack::new(limit())
            .hosts(hosts(3))
            .card(card())
            .well_known(documents()),
    );
}
