//! CORS for the exact origins of an [`OriginAllowlist`](crate::OriginAllowlist).

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use http::{
    Method, Request, Response,
    header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN},
};
use pin_project_lite::pin_project;
use tower_http::cors;
use tower_layer::Layer;
use tower_service::Service;

use crate::guard::release::Releaser;

/// The layer that [`OriginAllowlist::cors`](crate::OriginAllowlist::cors) makes.
///
/// It is tower-http's, except that an OPTIONS request that is not a preflight goes to the inner service.
#[derive(Clone, Debug)]
pub struct CorsLayer(pub(crate) cors::CorsLayer);

impl<S> Layer<S> for CorsLayer {
    type Service = Cors<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Cors {
            inner: self.0.layer(inner),
            releaser: Releaser::new(),
        }
    }
}

/// The service that [`CorsLayer`] makes.
#[derive(Clone, Debug)]
pub struct Cors<S> {
    inner: cors::Cors<S>,
    releaser: Releaser<S>,
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for Cors<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
    ResBody: Default,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = CorsFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        if request.method() == Method::OPTIONS {
            let headers = request.headers();
            if !(headers.contains_key(ORIGIN)
                && headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD))
            {
                return CorsFuture {
                    state: State::Passed {
                        future: self.inner.get_mut().call(request),
                    },
                };
            }
            self.releaser.release(self.inner.get_mut());
        }
        CorsFuture {
            state: State::Cors {
                future: self.inner.call(request),
            },
        }
    }
}

pin_project! {
    /// The response future of [`Cors`].
    #[doc(hidden)]
    pub struct CorsFuture<F> {
        #[pin]
        state: State<F>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F> {
        Cors { #[pin] future: cors::ResponseFuture<F> },
        Passed { #[pin] future: F },
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B: Default, E> Future for CorsFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            StateProjection::Cors { future } => future.poll(cx),
            StateProjection::Passed { future } => future.poll(cx),
        }
    }
}

impl<F> std::fmt::Debug for CorsFuture<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CorsFuture").finish_non_exhaustive()
    }
}
