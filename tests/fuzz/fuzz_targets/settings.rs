//! A setting is refused, or does what it says.
#![no_main]

use std::{convert::Infallible, net::IpAddr};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, StatusCode, request::Builder};
use http_body_util::Full;
use mcp_edge_layers::{
    CallerSource, Check, HostAllowlist, OriginAllowlist, PathGuard, Quota, RateLimit, Verdict,
};
use serde_json::json;
use tower::{Layer, ServiceExt, service_fn};

libfuzzer_sys::fuzz_target!(|entry: &str| {
    if let Ok(hosts) = HostAllowlist::new([entry]) {
        for host in hosts.beyond_loopback() {
            assert_eq!(
                HostAllowlist::new([&host]).unwrap().beyond_loopback(),
                [&*host]
            );
            assert!(
                passes(
                    &hosts,
                    Request::builder().header("host", host.replace('*', "a"))
                ) || host.len() > 253
            );
        }
    }
    if let Ok(origins) = OriginAllowlist::default().allow_exact([entry]) {
        assert!(!passes(
            &origins,
            Request::builder().header("origin", "null")
        ));
    }
    if let Ok(paths) = PathGuard::new([entry]) {
        assert!(passes(&paths, Request::builder().uri(paths.endpoint())));
    }
    let callers = CallerSource::peer().trust_proxies([entry]);
    if let Ok(address) = entry.parse::<IpAddr>() {
        assert!(callers.unwrap().trusts(address));
    }
    if let Ok(quota) = entry.parse::<Quota>() {
        assert_eq!(quota.to_string().parse(), Ok(quota));
        assert_eq!(
            read_twice(
                RateLimit::new(CallerSource::everyone()).quota(quota),
                ["a", "b"]
            ),
            [StatusCode::OK; 2]
        );
    }
    let limit = RateLimit::new(CallerSource::everyone()).quota_for(entry, Quota::per_minute(1));
    assert_eq!(
        read_twice(limit, [entry, entry]),
        [StatusCode::OK, StatusCode::TOO_MANY_REQUESTS]
    );
});

fn passes(check: &impl Check, request: Builder) -> bool {
    matches!(
        check.check(&mut request.body(()).unwrap().into_parts().0),
        Verdict::Pass
    )
}

fn read_twice(limit: RateLimit, uris: [&str; 2]) -> [StatusCode; 2] {
    let service = limit.layer(service_fn(async |_| Ok::<_, Infallible>(Response::new(()))));
    uris.map(|uri| {
        let body =
            json!({"jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": {"uri": uri}});
        let request = Request::post("/mcp")
            .body(Full::<Bytes>::from(body.to_string()))
            .unwrap();
        service
            .clone()
            .oneshot(request)
            .now_or_never()
            .unwrap()
            .unwrap()
            .status()
    })
}
