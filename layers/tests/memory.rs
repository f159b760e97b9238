//! What the layers allocate. A binary of its own, since `allocation_counter` replaces the allocator.

use std::{cell::Cell, convert::Infallible, future::ready, net::Ipv4Addr};

use allocation_counter::measure;
use futures_util::FutureExt;
use http::{Request, Response};
use mcp_edge_layers::{
    AuthParse, CallerSource, ContentTypeGuard, Health, HostAllowlist, MethodGuard, OriginAllowlist,
    PathGuard, Peer, RateLimit, ResourceMetadata, ServerCard, WellKnown, card::Card, header,
};
use tower::{Layer, Service, ServiceExt, service_fn, util::ServiceFn};

type Served = std::future::Ready<Result<Response<()>, Infallible>>;
type Inner = ServiceFn<fn(Request<()>) -> Served>;

fn inner() -> Inner {
    service_fn(|_| ready(Ok(Response::new(()))))
}

/// The allocations of cloning the layer's service, as servers do, and of passing one request through it.
fn allocations<B>(
    layer: impl Layer<
        Inner,
        Service: Service<Request<()>, Response = Response<B>, Error = Infallible> + Clone,
    >,
    authorization: Option<&str>,
) -> u64 {
    let head = Request::post("/mcp?a=b")
        .header("host", "MCP.Example.com:8080")
        .header("origin", "https://app.example.com")
        .header("content-type", "Application/JSON; charset=utf-8");
    let request = authorization
        .iter()
        .fold(head, |head, value| head.header("authorization", *value))
        .body(())
        .unwrap();
    let service = layer.layer(inner());
    measure(|| {
        assert_eq!(
            service
                .clone()
                .oneshot(request)
                .now_or_never()
                .unwrap()
                .unwrap()
                .status(),
            200
        )
    })
    .count_total
}

#[test]
fn the_eight_checks_allocate_nothing_on_a_request_that_passes() {
    let card = Card::new("com.example/test", "1.0.0", "A test.");
    let metadata = ResourceMetadata::new("https://mcp.example.com/mcp");
    let counts = [
        allocations(HostAllowlist::new(["*.example.com"]).unwrap(), None),
        allocations(ServerCard::new(&card).unwrap(), None),
        allocations(OriginAllowlist::new(["app.example.com"]).unwrap(), None),
        allocations(
            WellKnown::default()
                .health(&Health::new("test", "0"))
                .metadata(&metadata)
                .unwrap(),
            None,
        ),
        allocations(PathGuard::default(), None),
        allocations(MethodGuard::default(), None),
        allocations(ContentTypeGuard::new(), None),
        allocations(AuthParse::new(), None),
    ];
    assert_eq!(counts, [0; 8]);
}

#[test]
fn a_credential_costs_its_text_and_its_place_in_the_extensions() {
    let place = measure(|| _ = http::Extensions::new().insert(0_u8)).count_total;
    for authorization in ["Bearer token".to_owned(), format!("ApiKey org:{:064}", 0)] {
        assert_eq!(
            allocations(AuthParse::new(), Some(&authorization)),
            1 + place
        );
    }
}

/// The peak of the heap while a million calls pass, each changed by `vary`.
///
/// The limiter keeps the same state whether it reads the name from the body or from the headers,
/// and parsing a million bodies is slow in a debug build.
fn peak_of_a_million(vary: impl Fn(&mut Request<()>, u32)) -> u64 {
    let request = Request::post("/mcp")
        .header(&header::PROTOCOL_VERSION, "2026-07-28")
        .header(&header::METHOD, "tools/call")
        .header(&header::NAME, "search")
        .extension(Peer((Ipv4Addr::LOCALHOST, 1).into()))
        .body(())
        .unwrap();
    let request = Cell::new(Some(request));
    // The inner service hands the request back, so that it is built once. A throttled one is lost.
    let recycle = service_fn(|passed| {
        request.set(Some(passed));
        ready(Ok::<_, Infallible>(Response::new(())))
    });
    let flood = || {
        // No budget is whole again within the test, so none is forgotten for that reason.
        let limit = RateLimit::new(CallerSource::peer()).quota("1/h".parse().unwrap());
        let mut service = limit
            .ceiling("1000000/h".parse().unwrap())
            .headers_only()
            .layer(recycle);
        for number in 0..1_000_000 {
            let mut next = request.take().expect("a first call was throttled");
            vary(&mut next, number);
            service.call(next).now_or_never();
        }
    };
    measure(flood).bytes_max
}

#[test]
fn a_million_names_add_at_most_64_mib() {
    let peak = peak_of_a_million(|request, number| {
        _ = request.headers_mut().insert(&header::NAME, number.into())
    });
    assert!(peak <= 64 << 20, "{peak} bytes");
}

#[test]
fn a_million_callers_add_at_most_64_mib() {
    let peak = peak_of_a_million(|request, number| {
        request
            .extensions_mut()
            .get_mut::<Peer>()
            .unwrap()
            .0
            .set_ip(Ipv4Addr::from_bits(number).into());
    });
    assert!(peak <= 64 << 20, "{peak} bytes");
}
