//! A handler with its type erased.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use tower::{Service, ServiceExt};

use crate::call::{BoxError, Call, Error, Outcome};

pub(crate) type BoxOutcome = Pin<Box<dyn Future<Output = Result<Outcome, Error>> + Send>>;

/// The service from a [`Call`] to its [`Outcome`] that a tower layer wraps.
#[derive(Clone)]
pub struct Route(Arc<dyn Fn(Call) -> BoxOutcome + Send + Sync>);

impl Route {
    pub(crate) fn from_fn(run: impl Fn(Call) -> BoxOutcome + Send + Sync + 'static) -> Self {
        Self(Arc::new(run))
    }

    /// Erases the type of a handler, so that another can hold several.
    pub fn new<S>(service: S) -> Self
    where
        S: Service<Call, Response = Outcome, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        Self::from_fn(move |call| {
            let outcome = service.clone().oneshot(call);
            Box::pin(async { outcome.await.map_err(|error| Error::from(error.into())) })
        })
    }

    /// Gives the handler a call.
    pub fn run(&self, call: Call) -> Pin<Box<dyn Future<Output = Result<Outcome, Error>> + Send>> {
        (self.0)(call)
    }
}

pub(crate) fn settled(outcome: Result<Outcome, Error>) -> BoxOutcome {
    Box::pin(std::future::ready(outcome))
}

impl Service<Call> for Route {
    type Response = Outcome;
    type Error = Error;
    type Future = BoxOutcome;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> Self::Future {
        call.outbox().begin_attempt();
        let (mut unfinished, outcome) = (Unfinished(Some(call.clone())), self.run(call));
        Box::pin(async move {
            let outcome = outcome.await;
            unfinished.0.take();
            outcome
        })
    }
}

/// Tells the work that a handler has spawned when a layer drops the handler.
struct Unfinished(Option<Call>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.0.iter().for_each(|call| call.outbox().abandon());
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route").finish_non_exhaustive()
    }
}
