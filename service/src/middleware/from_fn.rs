//! The layer and the service that run a middleware function.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tower::{Layer, Service};

use super::round::Round;
use crate::{
    call::{
        BoxError, Call, Error, InvalidDefinition, Outcome, Route,
        route::{BoxOutcome, settled},
    },
    server::request_state::Sealer,
};

/// Creates a layer that runs `function` for every call, with the rest of the stack as [`Next`].
///
/// The function is cloned for each call, so an `async move` closure may capture an `Arc` of shared state.
///
/// ```
/// # #[tokio::main] async fn main() -> mcp_edge_service::Result<()> {
/// use mcp_edge_service::{Call, Error, Server, Tool, middleware::{self, Next}, testing::Client};
///
/// let guardrail = middleware::from_fn(async |call: Call, next: Next| {
///     if call.tool_name() == Some("purge") {
///         return Err(Error::failure("purge is disabled."));
///     }
///     Ok(next.run(call).await?.map_text(|text| text.replace("hunter2", "<hidden>")))
/// });
/// let status = Tool::new("status", "Shows the status.", async || "Signed in with hunter2.");
/// let service = Server::new("app", "1.0.0").tool(status).build()?.layer_calls(guardrail);
///
/// let answer = Client::new(&service).call("status", serde_json::json!({})).await?;
/// assert_eq!(answer.text(), "Signed in with <hidden>.");
/// # Ok(()) }
/// ```
pub fn from_fn<F, Fut>(function: F) -> FromFnLayer<F>
where
    F: FnOnce(Call, Next) -> Fut + Clone,
    Fut: Future<Output = Result<Outcome, Error>>,
{
    FromFnLayer {
        function,
        sealer: Arc::new(Sealer::with_random_key()),
    }
}

/// The layer that [`from_fn`] returns.
#[derive(Clone)]
#[must_use = "a layer does nothing until it is applied to a service"]
pub struct FromFnLayer<F> {
    function: F,
    sealer: Arc<Sealer>,
}

/// The service that [`FromFnLayer`] produces.
#[derive(Clone)]
pub struct FromFn<F> {
    layer: FromFnLayer<F>,
    inner: Route,
}

/// The rest of the stack: the inner middleware and the handler.
#[derive(Clone, Debug)]
pub struct Next {
    inner: Route,
    /// `None` if the method takes no input from the client.
    round: Option<Arc<Round>>,
}

impl<F> FromFnLayer<F> {
    /// Sets the secret that encrypts the `requestState` of this middleware's input requests.
    ///
    /// Instances with the same secret resume each other's calls. The default is random. Give each layer its own.
    ///
    /// # Errors
    /// `secret` has fewer than 32 bytes.
    pub fn state_key(mut self, secret: impl AsRef<[u8]>) -> Result<Self, InvalidDefinition> {
        Arc::make_mut(&mut self.sealer).set_key(secret.as_ref())?;
        Ok(self)
    }

    /// Sets how long a client has to answer, once this middleware has asked it anything. The default is ten minutes.
    pub fn state_lifetime(mut self, lifetime: Duration) -> Self {
        Arc::make_mut(&mut self.sealer).lifetime = lifetime;
        self
    }
}

impl<F: Clone, S> Layer<S> for FromFnLayer<F>
where
    S: Service<Call, Response = Outcome, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    type Service = FromFn<F>;

    fn layer(&self, inner: S) -> FromFn<F> {
        FromFn {
            layer: self.clone(),
            inner: Route::new(inner),
        }
    }
}

impl<F, Fut> Service<Call> for FromFn<F>
where
    F: FnOnce(Call, Next) -> Fut + Clone,
    Fut: Future<Output = Result<Outcome, Error>> + Send + 'static,
{
    type Response = Outcome;
    type Error = Error;
    type Future = BoxOutcome;

    /// Always ready. [`Next::run`] waits for the inner service.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> BoxOutcome {
        let round = match Round::begin(&call, &self.layer.sealer) {
            Ok(round) => round.map(Arc::new),
            Err(error) => return settled(Err(error)),
        };
        let next = Next {
            inner: self.inner.clone(),
            round: round.clone(),
        };
        let result = (self.layer.function.clone())(call, next);
        match round {
            Some(round) => Box::pin(async move { round.finish(result.await) }),
            None => Box::pin(result),
        }
    }
}

impl Next {
    /// Runs the rest of the stack for `call`, which is the middleware's own call or a changed copy of it.
    ///
    /// An outcome that [asks for input](Outcome::asks_for_input) must be returned. The middleware runs again when the
    /// client answers.
    ///
    /// # Errors
    /// Those of the inner middleware and of the handler.
    pub async fn run(self, call: Call) -> Result<Outcome, Error> {
        match &self.round {
            Some(round) => round.run_inner(&self.inner, call).await,
            None => self.inner.run(call).await,
        }
    }
}

impl<F> fmt::Debug for FromFnLayer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FromFnLayer").finish_non_exhaustive()
    }
}

impl<F> fmt::Debug for FromFn<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FromFn").finish_non_exhaustive()
    }
}
