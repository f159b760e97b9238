//! The future shared by all layers that may wait before they decide.

use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use crate::guard::{GuardFuture, Reply, ResponseBody};

pin_project! {
    /// The response future of a layer that calls `S`, with a body `B`, once `D` has let the request pass.
    pub struct DeferredFuture<D, S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        state: State<D, S, S::Future>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<D, S, F> {
        Deciding { #[pin] decision: D, inner: S },
        Decided { #[pin] future: GuardFuture<F> },
    }
}

impl<D, S: Service<Request<B>>, B> DeferredFuture<D, S, B> {
    pub(crate) fn deciding(decision: D, inner: &mut S) -> Self
    where
        S: Clone,
    {
        // Take the instance that was polled ready: a fresh clone holds no permit.
        let clone = inner.clone();
        Self {
            state: State::Deciding {
                decision,
                inner: mem::replace(inner, clone),
            },
        }
    }

    #[cfg(feature = "rate-limit")]
    pub(crate) fn decided(decision: Result<Request<B>, Reply>, inner: &mut S) -> Self
    where
        S: Clone,
    {
        if decision.is_err() {
            crate::guard::release::release(inner);
        }
        Self {
            state: State::Decided {
                future: call_or_reply(decision, inner),
            },
        }
    }
}

fn call_or_reply<S: Service<Request<B>>, B>(
    decision: Result<Request<B>, Reply>,
    inner: &mut S,
) -> GuardFuture<S::Future> {
    match decision {
        Ok(request) => GuardFuture::passed(inner.call(request)),
        Err(reply) => GuardFuture::replied(reply),
    }
}

impl<D, S, B, ResBody> Future for DeferredFuture<D, S, B>
where
    D: Future<Output = Result<Request<B>, Reply>>,
    S: Service<Request<B>, Response = Response<ResBody>>,
{
    type Output = Result<Response<ResponseBody<ResBody>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                StateProjection::Deciding { decision, inner } => {
                    let future = call_or_reply(ready!(decision.poll(cx)), inner);
                    state.set(State::Decided { future });
                }
                StateProjection::Decided { future } => return future.poll(cx),
            }
        }
    }
}

impl<D, S: Service<Request<B>>, B> fmt::Debug for DeferredFuture<D, S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeferredFuture").finish_non_exhaustive()
    }
}

/// A decision that waits on another server. Only these are boxed.
#[cfg(feature = "rate-limit")]
pub(crate) type RemoteDecision<B> = Pin<Box<dyn Future<Output = Result<Request<B>, Reply>> + Send>>;
