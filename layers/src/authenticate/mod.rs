//! From a parsed credential to a verified principal.

#[cfg(feature = "api-keys")]
pub mod api_keys;
mod gate;
#[cfg(feature = "oauth")]
pub(crate) mod oauth;
mod revocable;
#[cfg(test)]
mod tests;
mod verifier;

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response, request::Parts};
use tower_layer::Layer;
use tower_service::Service;

use self::gate::{Gate, Progress};
#[doc(hidden)]
pub use self::revocable::{Revocable, RevocableBody, RevocableFuture};
pub use self::verifier::{Verification, Verifier};
pub use crate::guard::Challenge;
use crate::{
    guard::{DeferredFuture, ResponseBody, deferred::RemoteDecision},
    identity::{CallerSource, Quota},
};

/// Verifies a request's credential, and puts its [`Principal`](crate::Principal) in the extensions.
///
/// A credential that a verifier rejects is 401. A request with none, or with one that no verifier
/// recognises, goes on without a principal unless a credential is [required](Self::require).
/// It parses `Authorization` itself unless an [`AuthParse`](crate::AuthParse) above it has.
///
/// When a principal's credential is revoked, its calls and event streams end. When it expires, its
/// `subscriptions/listen` and GET streams end, and a running call finishes.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Router, body::Body, http::Request};
/// use mcp_edge_layers::{Authenticate, CallerSource, Credential, Principal, Verification};
/// use tower::ServiceExt;
///
/// # fn look_up(_: &str) -> Option<String> { None }
/// let sessions = |credential: &Credential| match look_up(credential.expose()) {
///     Some(user) => Verification::Verified(Principal::new(user)),
///     None => Verification::Rejected("the session has ended".into()),
/// };
/// let authenticate = Authenticate::new(CallerSource::everyone()).verifier(sessions).require();
/// let app = Router::new().fallback(async || "served").layer(authenticate);
///
/// let response = app.oneshot(Request::post("/mcp").body(Body::empty())?).await?;
/// assert_eq!(response.status(), 401);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Authenticate(Arc<Gate>);

impl Authenticate {
    /// A layer with no verifiers, which counts failures against the addresses from `callers`.
    pub fn new(callers: CallerSource) -> Self {
        Self(Arc::new(Gate::new(callers)))
    }

    /// Adds a verifier. They are asked in order, and the first that recognises a credential decides.
    pub fn verifier(self, verifier: impl Verifier) -> Self {
        self.add(move |head| {
            head.extensions
                .get()
                .map_or(Verification::Unrecognized, |it| verifier.verify(it))
        })
    }

    /// Adds a verifier that sees the whole head of each request, for a cookie or a header such as `X-API-Key`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use axum::{Router, body::Body, http::Request};
    /// use mcp_edge_layers::{Authenticate, CallerSource, Principal, Verification};
    /// use tower::ServiceExt;
    ///
    /// # fn look_up(key: &[u8]) -> Option<&'static str> { (key == b"k1").then_some("ci") }
    /// let authenticate = Authenticate::new(CallerSource::everyone()).require().request_verifier(|head| {
    ///     let Some(key) = head.headers.get("x-api-key") else { return Verification::Unrecognized };
    ///     match look_up(key.as_bytes()) {
    ///         Some(user) => Verification::Verified(Principal::new(user)),
    ///         None => Verification::Rejected("the key is unknown".into()),
    ///     }
    /// });
    /// let app = Router::new().fallback(async || "served").layer(authenticate);
    ///
    /// for (key, status) in [("k1", 200), ("k2", 401)] {
    ///     let request = Request::post("/mcp").header("x-api-key", key).body(Body::empty())?;
    ///     assert_eq!(app.clone().oneshot(request).await?.status(), status);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn request_verifier(
        mut self,
        verify: impl Fn(&Parts) -> Verification + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).challenge.takes_other_headers = true;
        self.add(verify)
    }

    fn add(mut self, verify: impl Fn(&Parts) -> Verification + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).verifiers.push(Arc::new(verify));
        self
    }

    /// Refuses a request whose credential is absent, or is one that no verifier recognises, unless a
    /// layer above has put a [`Principal`](crate::Principal) in its extensions.
    pub fn require(mut self) -> Self {
        Arc::make_mut(&mut self.0).required = true;
        self
    }

    /// What a 401 tells the client about signing in.
    pub fn challenge(mut self, mut challenge: Challenge) -> Self {
        challenge.takes_other_headers = self.0.challenge.takes_other_headers;
        Arc::make_mut(&mut self.0).challenge = challenge;
        self
    }

    /// How many bad credentials from one address get 401 before they get 429: 30 a minute by default.
    ///
    /// A valid credential always passes, and an absent or expired one does not count.
    pub fn failure_quota(mut self, quota: Quota) -> Self {
        Arc::make_mut(&mut self.0).set_failure_quota(quota);
        self
    }

    /// Goes on with the bad credentials that `earlier` has counted. Call it after [`failure_quota`](Self::failure_quota).
    pub fn continuing(mut self, earlier: &Self) -> Self {
        Arc::make_mut(&mut self.0).failures = Arc::clone(&earlier.0.failures);
        self
    }
}

#[cfg(feature = "_stack")]
impl Authenticate {
    pub(crate) fn is_required(&self) -> bool {
        self.0.required
    }

    pub(crate) fn current_challenge(&self) -> Challenge {
        self.0.challenge.clone()
    }

    /// Passes requests with no credential, leaving an inner layer to refuse them.
    pub(crate) fn admit_absent(mut self) -> Self {
        Arc::make_mut(&mut self.0).admits_absent = true;
        self
    }
}

impl<S> Layer<S> for Authenticate {
    type Service = AuthenticateService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        AuthenticateService::new(Some(self), inner)
    }
}

/// The service that [`Authenticate`] makes.
#[derive(Clone, Debug)]
pub struct AuthenticateService<S> {
    gate: Option<Arc<Gate>>,
    inner: Revocable<S>,
}

impl<S> AuthenticateService<S> {
    /// Without a layer, every request passes.
    pub(crate) fn new(layer: Option<&Authenticate>, inner: S) -> Self {
        let gate = layer.map(|layer| Arc::clone(&layer.0));
        Self {
            inner: Revocable::new(gate.clone(), inner),
            gate,
        }
    }
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for AuthenticateService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone,
    ReqBody: Send + 'static,
{
    type Response = Response<ResponseBody<RevocableBody<ResBody>>>;
    type Error = S::Error;
    type Future = DeferredFuture<RemoteDecision<ReqBody>, Revocable<S>, ReqBody>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let Some(gate) = &self.gate else {
            return DeferredFuture::decided(Ok(request), &mut self.inner);
        };
        let (mut head, body) = request.into_parts();
        match gate.begin(&mut head) {
            Progress::Decided(decision) => DeferredFuture::decided(
                decision.map(|()| Request::from_parts(head, body)),
                &mut self.inner,
            ),
            waiting => {
                let gate = Arc::clone(gate);
                let decision = async move {
                    gate.finish(waiting, &mut head).await?;
                    Ok(Request::from_parts(head, body))
                };
                DeferredFuture::deciding(Box::pin(decision), &mut self.inner)
            }
        }
    }
}
