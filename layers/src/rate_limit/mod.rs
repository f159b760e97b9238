//! Rate limiting by caller, method and `Mcp-Name`.

mod budgets;
mod limiters;
mod named;
#[cfg(feature = "_stack")]
pub(crate) mod refusals;
#[cfg(feature = "shared-limits")]
mod shared;
mod store;
#[cfg(test)]
mod tests;
mod throttled;

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use self::budgets::{Admission, Budgets};
pub(crate) use self::limiters::{Exhausted, Limiters};
#[cfg(feature = "shared-limits")]
pub use self::shared::SharedLimits;
pub use crate::identity::Quota;
use crate::{
    envelope::{Envelope, EnvelopeService},
    guard::{DeferredFuture, ResponseBody, deferred::RemoteDecision},
    identity::CallerSource,
};

/// Gives each caller a budget for each method and name, 100 a second by default, and a ceiling
/// across all of them.
///
/// The name is the body's, in both eras, so this layer reads the body unless an [`Envelope`] above
/// it has. A throttled `tools/call` is a 200 result with `isError`; other methods get 429. Both
/// carry `Retry-After`. Clones, and all services made from them, share the budgets, until
/// a clone is given another quota.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Router, body::Body, http::Request};
/// use mcp_edge_layers::{CallerSource, Quota, RateLimit};
/// use tower::ServiceExt;
///
/// let limit = RateLimit::new(CallerSource::everyone()).quota_for("search", Quota::per_minute(1));
/// let app = Router::new().route("/mcp", axum::routing::post(async || "served").layer(limit));
///
/// let search = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search"}}"#;
/// app.clone().oneshot(Request::post("/mcp").body(Body::from(search))?).await?;
/// let response = app.oneshot(Request::post("/mcp").body(Body::from(search))?).await?;
/// assert_eq!(response.headers()["retry-after"], "60");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RateLimit(Arc<Budgets>);

impl RateLimit {
    /// A limiter that learns who is calling from `callers`.
    pub fn new(callers: CallerSource) -> Self {
        Self(Arc::new(Budgets::new(callers)))
    }

    /// The quota of every name that has none of its own.
    pub fn quota(mut self, quota: Quota) -> Self {
        Arc::make_mut(&mut self.0).with_own_budgets().default = quota;
        self
    }

    /// The quota of a tool, a prompt or a resource URI, or of those that fit a pattern with `*` or a URI template.
    ///
    /// Each tool or prompt of a pattern has its own budget, and the URIs of a pattern share one. An
    /// exact name comes before a pattern, and of several patterns the slowest counts.
    pub fn quota_for(mut self, name: impl Into<String>, quota: Quota) -> Self {
        Arc::make_mut(&mut self.0)
            .with_own_budgets()
            .named
            .insert(name.into(), quota);
        self
    }

    /// A caller's ceiling across all names, in place of ten times the default quota.
    pub fn ceiling(mut self, quota: Quota) -> Self {
        Arc::make_mut(&mut self.0).with_own_budgets().ceiling = Some(quota);
        self
    }

    /// Keeps one budget across all instances that use the same store.
    #[cfg(feature = "shared-limits")]
    pub fn shared(mut self, store: SharedLimits) -> Self {
        Arc::make_mut(&mut self.0).shared = Some(store);
        self
    }

    /// Goes on with what callers have spent under `earlier`, for each quota that is the same. Call it last.
    pub fn continuing(mut self, earlier: &Self) -> Self {
        Arc::make_mut(&mut self.0).limiters = Arc::clone(&earlier.0.limiters);
        self
    }

    /// Applies the quotas to what `servers` makes of each name and URI.
    #[doc(hidden)]
    pub fn across(mut self, servers: Arc<dyn crate::protocol::locate::Locate>) -> Self {
        Arc::make_mut(&mut self.0).servers = Some(servers);
        self
    }

    /// The same limiter for an intermediary that never reads bodies.
    ///
    /// It trusts `Mcp-Method` and `Mcp-Name` only under a modern version header, where the server
    /// must check them. A caller's other requests share one budget. It always answers 429.
    pub fn headers_only(self) -> HeaderRateLimit {
        HeaderRateLimit(self.0)
    }
}

impl From<CallerSource> for RateLimit {
    fn from(callers: CallerSource) -> Self {
        Self::new(callers)
    }
}

impl<S> Layer<S> for RateLimit {
    type Service = EnvelopeService<RateLimitService<S>>;

    fn layer(&self, inner: S) -> Self::Service {
        Envelope::fallback()
            .client_info_optional()
            .layer(RateLimitService::new(Some(self), inner))
    }
}

/// One budget for each key, for work other than calls.
#[doc(hidden)]
#[derive(Debug)]
pub struct KeyedLimiter(Limiters, Quota);

impl KeyedLimiter {
    /// Gives each key this quota.
    pub fn new(quota: Quota) -> Self {
        Self(Limiters::default(), quota)
    }

    /// Spends one from the budget of `key`, if there is any.
    pub fn try_spend(&self, key: impl std::hash::Hash) -> bool {
        self.0.spend(self.0.bucket(key), self.1).is_ok()
    }
}

/// The layer that [`RateLimit::headers_only`] makes.
#[derive(Clone, Debug)]
pub struct HeaderRateLimit(Arc<Budgets>);

impl<S> Layer<S> for HeaderRateLimit {
    type Service = RateLimitService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        RateLimitService {
            limiter: Some(Arc::clone(&self.0)),
            inner,
        }
    }
}

/// The service that spends a request's budgets.
#[derive(Clone, Debug)]
pub struct RateLimitService<S> {
    limiter: Option<Arc<Budgets>>,
    inner: S,
}

impl<S> RateLimitService<S> {
    /// For use beneath an [`Envelope`]. Without a limit, every request passes.
    pub(crate) fn new(limit: Option<&RateLimit>, inner: S) -> Self {
        Self {
            limiter: limit.map(|limit| Arc::clone(&limit.0)),
            inner,
        }
    }
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for RateLimitService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone,
    ReqBody: Send + 'static,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = S::Error;
    type Future = DeferredFuture<RemoteDecision<ReqBody>, S, ReqBody>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let Some(limiter) = &self.limiter else {
            return DeferredFuture::decided(Ok(request), &mut self.inner);
        };
        let (mut head, body) = request.into_parts();
        limiter.defer_if_unresolved(&mut head);
        let decision = match limiter.admit(&head) {
            Ok(Admission::Granted) => Ok(Request::from_parts(head, body)),
            #[cfg(feature = "shared-limits")]
            Ok(Admission::IfStoreAgrees(claim)) => {
                let decision = async move {
                    claim
                        .spend()
                        .await
                        .map_err(|exhausted| budgets::throttle(exhausted, &head))?;
                    Ok(Request::from_parts(head, body))
                };
                return DeferredFuture::deciding(Box::pin(decision), &mut self.inner);
            }
            Err(reply) => Err(reply),
        };
        DeferredFuture::decided(decision, &mut self.inner)
    }
}
