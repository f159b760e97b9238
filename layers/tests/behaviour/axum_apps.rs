//! The layers among axum's own middleware and routing, in the code that its users write first.

use std::{convert::Infallible, net::SocketAddr};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{ConnectInfo, Request, connect_info::MockConnectInfo},
    middleware::{Next, from_fn},
    response::Response,
    routing::post,
};
use futures_util::stream;
use mcp_edge_layers::{
    Authenticate, CallerSource, Credential, Envelope, Message, Principal, Quota, RateLimit, Stack,
    StackBody, Verification,
};
use tower::{Layer, ServiceExt, util::BoxCloneSyncService};
use tower_http::limit::RequestBodyLimitLayer;

use crate::fixtures::{PING, card};

fn ping(path: &str) -> Request {
    let request = Request::post(path)
        .header("host", "localhost")
        .header("content-type", "application/json");
    request
        .header("authorization", "Bearer of-the-app")
        .body(PING.into())
        .unwrap()
}

fn echo() -> Router {
    Router::new().fallback(async |body: String| body)
}

fn stack() -> Stack {
    Stack::new(CallerSource::everyone())
}

async fn status(app: &Router, request: Request) -> u16 {
    app.clone()
        .oneshot(request)
        .await
        .unwrap()
        .status()
        .as_u16()
}

async fn name_the_method(request: Request, next: Next) -> Response {
    let method = request
        .extensions()
        .get::<Message>()
        .unwrap()
        .method()
        .parse()
        .unwrap();
    let mut response = next.run(request).await;
    response.headers_mut().insert("x-method", method);
    response
}

#[tokio::test]
async fn the_peer_is_in_connect_info_or_its_mock() {
    let address = |last| SocketAddr::from(([192, 0, 2, last], 1));
    let app = echo().layer(Stack::new(
        RateLimit::new(CallerSource::peer()).quota(Quota::per_hour(1)),
    ));
    let mocked = app.clone().layer(MockConnectInfo(address(1)));
    assert_eq!(
        [
            status(&mocked, ping("/mcp")).await,
            status(&mocked, ping("/mcp")).await
        ],
        [200, 429]
    );

    let mut from_another = ping("/mcp");
    from_another
        .extensions_mut()
        .insert(ConnectInfo(address(2)));
    assert_eq!(status(&mocked, from_another).await, 200);
    assert_eq!(status(&app, ping("/mcp")).await, 500);
}

#[tokio::test]
async fn axum_middleware_stands_between_and_beneath_the_layers() {
    let between = (
        Envelope::new(),
        from_fn(name_the_method),
        RateLimit::new(CallerSource::everyone()),
    );
    let boxed: BoxCloneSyncService<Request, Response, Infallible> =
        BoxCloneSyncService::new(from_fn(name_the_method).layer(echo()));
    let named: Response<StackBody<Body>> = stack()
        .layer(boxed.clone())
        .oneshot(ping("/mcp"))
        .await
        .unwrap();
    assert_eq!(named.status(), 200);

    let apps = [
        echo().layer(between),
        echo().layer((stack(), from_fn(name_the_method))),
        Router::new().fallback_service(stack().layer(boxed)),
    ];
    for app in apps {
        let response = app.oneshot(ping("/mcp")).await.unwrap();
        assert_eq!(response.headers()["x-method"], "ping");
        assert_eq!(to_bytes(response.into_body(), 100).await.unwrap(), PING);
    }
}

#[tokio::test]
async fn a_nested_stack_knows_its_path_with_the_prefix() {
    let nested = Router::new().nest_service("/mcp", stack().card(card()).layer(echo()));
    for (app, prefix) in [
        (nested.clone(), ""),
        (Router::new().nest("/api", nested), "/api"),
    ] {
        assert_eq!(status(&app, ping(&format!("{prefix}/mcp"))).await, 200);
        let card = Request::get(format!("{prefix}/mcp/server-card")).header("host", "localhost");
        let card = app
            .clone()
            .oneshot(card.body(Body::empty()).unwrap())
            .await
            .unwrap();
        assert!(card.headers().contains_key("etag"));
        for other in ["/mcp/", "/mcp/sse", "/mcp/x/mcp"] {
            assert_eq!(
                status(&app, ping(&format!("{prefix}{other}"))).await,
                404,
                "{other}"
            );
        }
    }
    assert_eq!(
        status(
            &Router::new().nest_service("/other", stack().layer(echo())),
            ping("/other")
        )
        .await,
        404
    );
}

#[tokio::test]
async fn a_caller_whom_the_app_has_verified_is_admitted() {
    let sign_in = async |mut request: Request, next: Next| {
        request.extensions_mut().insert(Principal::new("user"));
        next.run(request).await
    };
    let declines =
        |_: &Credential| Verification::Declined("the token is from another issuer".into());
    let required = Authenticate::new(CallerSource::everyone()).require();
    for authenticate in [required.clone(), required.verifier(declines)] {
        let app = echo().layer(authenticate);
        assert_eq!(status(&app, ping("/mcp")).await, 401);
        assert_eq!(
            status(&app.layer(from_fn(sign_in)), ping("/mcp")).await,
            200
        );
    }
}

#[tokio::test]
async fn a_token_that_an_outer_layer_accepts_can_still_be_declined() {
    let with = |answer: fn() -> Verification| {
        Authenticate::new(CallerSource::everyone()).verifier(move |_: &Credential| answer())
    };
    let outer = with(|| Verification::Verified(Principal::new("user")));
    let inner = with(|| Verification::Declined("the token's audience is not this server".into()));
    assert_eq!(
        status(&echo().layer((outer, inner)), ping("/mcp")).await,
        401
    );
}

#[tokio::test]
async fn a_body_past_an_outer_limit_is_too_large() {
    let limit = RequestBodyLimitLayer::new(10);
    let apps = [
        echo().layer(Envelope::new()).layer(limit),
        Router::new().route(
            "/mcp",
            post(async || "served").layer((limit, Envelope::new())),
        ),
    ];
    for app in apps {
        let chunked =
            ping("/mcp").map(|_| Body::from_stream(stream::iter([Ok::<_, Infallible>(PING)])));
        assert_eq!(status(&app, chunked).await, 413);
    }
}
