//! The service and future that all synchronous checks share.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Method, Request, Response, request::Parts};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::guard::{Refusal, Reply, ResponseBody, release::Releaser};

/// Implements [`Layer`] for a [`Check`].
macro_rules! check_is_a_layer {
    ($check:ty) => {
        impl<S> tower_layer::Layer<S> for $check {
            type Service = $crate::Guard<Self, S>;

            fn layer(&self, inner: S) -> Self::Service {
                $crate::Guard::new(self.clone(), inner)
            }
        }
    };
}

pub(crate) use check_is_a_layer;

/// A synchronous decision on the head of a request.
///
/// Services are cloned often, so cloning a check should be cheap.
pub trait Check: Clone {
    /// Lets the request go on, or answers it.
    fn check(&self, head: &mut Parts) -> Verdict;
}

impl<F: Fn(&mut Parts) -> Verdict + Clone> Check for F {
    fn check(&self, head: &mut Parts) -> Verdict {
        self(head)
    }
}

/// What a [`Check`] decided.
#[derive(Debug)]
pub enum Verdict {
    /// The request goes on to the inner service.
    Pass,
    /// The request ends here, with this reply.
    Reply(Reply),
}

impl From<Refusal> for Verdict {
    fn from(refusal: Refusal) -> Self {
        Self::Reply(refusal.into())
    }
}

/// Turns a check of your own into a [`Layer`].
///
/// ```
/// use http::StatusCode;
/// use mcp_edge_layers::{CheckLayer, Refusal, Verdict};
///
/// let tenant = CheckLayer::from_fn(|head| match head.headers.get("x-tenant") {
///     Some(_) => Verdict::Pass,
///     None => Refusal::new(StatusCode::BAD_REQUEST, "Send an X-Tenant header.").into(),
/// });
/// let app: axum::Router = axum::Router::new().layer(tenant);
/// ```
#[derive(Clone, Debug)]
pub struct CheckLayer<C>(C);

impl<C: Check> CheckLayer<C> {
    /// A layer that applies `check`.
    pub fn new(check: C) -> Self {
        Self(check)
    }
}

impl<F: Fn(&mut Parts) -> Verdict + Clone> CheckLayer<F> {
    /// A layer that applies a closure, whose argument then needs no annotation.
    pub fn from_fn(check: F) -> Self {
        Self(check)
    }
}

impl<C: Check, S> Layer<S> for CheckLayer<C> {
    type Service = Guard<C, S>;

    fn layer(&self, inner: S) -> Self::Service {
        Guard::new(self.0.clone(), inner)
    }
}

/// Several checks as one, and as one [`Layer`]. The first that replies ends the request.
///
/// ```
/// use mcp_edge_layers::{Checks, HostAllowlist, OriginAllowlist};
///
/// let checks = Checks::new().then(HostAllowlist::default()).then(OriginAllowlist::default());
/// let app: axum::Router = axum::Router::new().layer(checks);
/// ```
#[derive(Clone, Default)]
pub struct Checks(Arc<Vec<Arc<ErasedCheck>>>);

type ErasedCheck = dyn Fn(&mut Parts) -> Verdict + Send + Sync;

impl Checks {
    /// An empty list of checks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a check after the others.
    pub fn then(mut self, check: impl Check + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).push(Arc::new(move |head| check.check(head)));
        self
    }
}

impl Check for Checks {
    fn check(&self, head: &mut Parts) -> Verdict {
        let mut verdicts = self.0.iter().map(|check| check(head));
        verdicts
            .find(|verdict| matches!(verdict, Verdict::Reply(_)))
            .unwrap_or(Verdict::Pass)
    }
}

check_is_a_layer!(Checks);

impl fmt::Debug for Checks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checks")
            .field("count", &self.0.len())
            .finish()
    }
}

/// A service that applies the check `C` before it calls `S`.
#[derive(Clone, Debug)]
pub struct Guard<C, S> {
    check: C,
    inner: S,
    releaser: Releaser<S>,
}

impl<C, S> Guard<C, S> {
    /// Puts `check` in front of `inner`.
    pub fn new(check: C, inner: S) -> Self {
        Self {
            check,
            inner,
            releaser: Releaser::new(),
        }
    }
}

impl<C, S, ReqBody, ResBody> Service<Request<ReqBody>> for Guard<C, S>
where
    C: Check,
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = S::Error;
    type Future = GuardFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        match self.check.check(&mut head) {
            Verdict::Pass => GuardFuture::passed(self.inner.call(Request::from_parts(head, body))),
            Verdict::Reply(reply) => {
                self.releaser.release(&mut self.inner);
                GuardFuture::replied(if head.method == Method::HEAD {
                    reply.without_body()
                } else {
                    reply
                })
            }
        }
    }
}

pin_project! {
    /// The response future of a [`Guard`].
    #[derive(Debug)]
    pub struct GuardFuture<F> {
        #[pin]
        state: State<F>,
    }
}

pin_project! {
    #[project = StateProjection]
    #[derive(Debug)]
    enum State<F> {
        Passed { #[pin] future: F },
        Replied { reply: Option<Reply> },
    }
}

impl<F> GuardFuture<F> {
    pub(crate) fn passed(future: F) -> Self {
        Self {
            state: State::Passed { future },
        }
    }

    pub(crate) fn replied(reply: Reply) -> Self {
        Self {
            state: State::Replied { reply: Some(reply) },
        }
    }
}

impl<F, B, E> Future for GuardFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = Result<Response<ResponseBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            StateProjection::Passed { future } => future
                .poll(cx)
                .map_ok(|response| response.map(ResponseBody::inner)),
            StateProjection::Replied { reply } => {
                let reply = reply.take().expect("polled after completion");
                Poll::Ready(Ok(reply.into_response().map(ResponseBody::from)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use http::StatusCode;
    use tower::{ServiceExt, service_fn};

    use super::*;
    use crate::testing::{post, send};

    #[test]
    fn an_inner_error_passes_through() {
        let failing = service_fn(|_: Request<()>| async { Err::<Response<()>, _>("inner") });
        let guard = CheckLayer::from_fn(|_| Verdict::Pass).layer(failing);
        let outcome = guard.oneshot(Request::new(())).now_or_never().unwrap();
        assert_eq!(outcome.unwrap_err(), "inner");
    }

    #[test]
    fn a_reply_to_head_has_the_length_but_no_body() {
        let layer = CheckLayer::from_fn(|_| Refusal::new(StatusCode::FORBIDDEN, "No.").into());
        let length = send(&layer, post()).body().len();
        let response = send(&layer, post().method("HEAD"));
        assert_eq!(response.headers()["content-length"], length.to_string());
        assert!(response.body().is_empty());
    }
}
