//! An early reply gives back what `poll_ready` reserved.

use std::{convert::Infallible, time::Duration};

use futures_util::FutureExt;
use http::{Request, Response};
use mcp_edge_layers::{
    Authenticate, CallerSource, Envelope, HostAllowlist, Names, OriginAllowlist, Policy, Quota,
    RateLimit,
};
use tower::{Layer, Service, ServiceExt, limit::ConcurrencyLimit, service_fn};

use crate::fixtures::{Erased, PING, erase, post, stack};

#[test]
fn a_service_that_has_replied_early_holds_no_permit() {
    let callers = CallerSource::everyone;
    let preflight = || {
        let head = Request::options("/mcp").header("origin", "https://app.example");
        head.header("access-control-request-method", "POST")
    };
    let cors = OriginAllowlist::default()
        .allow_exact(["https://app.example"])
        .unwrap()
        .cors()
        .unwrap();
    let shell = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"shell"}}"#;
    let cases = [
        (erase(stack()), post().uri("/health"), PING),
        (erase(HostAllowlist::default()), Request::post("/mcp"), PING),
        (erase(cors), preflight(), ""),
        (erase(Authenticate::new(callers()).require()), post(), PING),
        (erase(Envelope::new()), post(), "{"),
        (
            erase(Policy::new().deny(Names::tools(["shell"]))),
            post(),
            shell,
        ),
        (
            erase(
                RateLimit::new(callers())
                    .quota(Quota::per_minute(1))
                    .headers_only(),
            ),
            post(),
            PING,
        ),
    ];
    for (at, (layer, head, body)) in cases.into_iter().enumerate() {
        let limited = ConcurrencyLimit::new(service_fn(async |_| Ok(Response::default())), 1);
        let request = head.body(body.into()).unwrap();
        let first = layer(Erased::new(limited));
        // Like kept-alive connections, these all outlive their requests.
        let mut connections = [first.clone(), first];
        for turn in [0, 1, 0, 1] {
            let ready = connections[turn]
                .ready()
                .now_or_never()
                .unwrap_or_else(|| panic!("case {at} hangs"))
                .unwrap();
            ready.call(request.clone()).now_or_never().unwrap().unwrap();
        }
    }
}

#[tokio::test]
async fn a_check_still_serves_a_service_that_is_not_clone() {
    let inner = service_fn(async |_: Request<()>| Ok::<_, Infallible>(Response::new(())));
    let limited = tower::limit::RateLimit::new(
        inner,
        tower::limit::rate::Rate::new(1, Duration::from_secs(1)),
    );
    assert_eq!(
        HostAllowlist::default()
            .layer(limited)
            .oneshot(Request::new(()))
            .await
            .unwrap()
            .status(),
        403
    );
}
