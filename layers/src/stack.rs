//! All the layers, in their order.

mod response;

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use http::Response;

use tower::{Layer, Service, ServiceBuilder, util::Either};

use self::response::Wrapped;
pub use self::response::{StackBody, StackFuture};
use crate::{
    authenticate::{Authenticate, AuthenticateService},
    checks::{
        AuthParse, ContentTypeGuard, HostAllowlist, MethodGuard, OriginAllowlist, PathGuard,
        ServerCard, WellKnown,
    },
    envelope::{Envelope, EnvelopeService},
    guard::{Check, Checks, Guard, cors::Cors},
    policy::{Policy, PolicyService},
    protocol::locate::Locate,
    rate_limit::{RateLimit, RateLimitService, refusals::RefusalLimit},
};

/// The whole front door as one layer: the eight checks, [`Authenticate`], [`Envelope`], [`Policy`]
/// and [`RateLimit`].
///
/// It starts with each layer's default, and with no card, metadata or health document.
/// `Authenticate` and `Policy` do nothing until they are set.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use std::net::SocketAddr;
///
/// use axum::{Router, body::Body, extract::connect_info::MockConnectInfo, http::Request};
/// use tower::ServiceExt;
/// use mcp_edge_layers::{CallerSource, HostAllowlist, ServerCard, Stack, card::Card};
///
/// let stack = Stack::new(CallerSource::peer())
///     .hosts(HostAllowlist::default().allow(["mcp.example.com"])?)
///     .card(ServerCard::new(&Card::new("com.example/weather", "1.0.0", "Forecasts."))?);
/// let app = Router::new().fallback(async || "an MCP server").layer(stack);
///
/// // Serve it with `into_make_service_with_connect_info::<SocketAddr>()`. A test makes an address up.
/// let app = app.layer(MockConnectInfo(SocketAddr::from(([192, 0, 2, 1], 4000))));
/// for (host, status) in [("mcp.example.com", 200), ("other.example", 403)] {
///     let request = Request::post("/mcp").header("host", host).header("content-type", "application/json");
///     let request = request.body(Body::from(r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#))?;
///     assert_eq!(app.clone().oneshot(request).await?.status(), status);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Stack {
    hosts: HostAllowlist,
    card: Option<ServerCard>,
    origins: OriginAllowlist,
    well_known: WellKnown,
    paths: PathGuard,
    methods: MethodGuard,
    authenticate: Option<Authenticate>,
    envelope: Envelope,
    policy: Option<Policy>,
    rate_limit: Option<RateLimit>,
}

/// The service that [`Stack`] makes of `S`.
#[derive(Clone, Debug)]
pub struct Stacked<S>(Chain<S>);

type Chain<S> = Guard<Checks, Either<Cors<Routed<S>>, Routed<S>>>;
type Routed<S> = Guard<
    Checks,
    AuthenticateService<RefusalLimit<EnvelopeService<PolicyService<RateLimitService<S>>>>>,
>;

impl<S> Layer<S> for Stack {
    type Service = Stacked<S>;

    fn layer(&self, inner: S) -> Self::Service {
        let origins = self.origins.clone().with_hosts(self.hosts.clone());
        let card = self
            .card
            .clone()
            .map(|card| card.beneath(self.paths.endpoint()));
        let (authenticate, policy) = self.access();
        let before_cors = Checks::new()
            // First, so that a rebound DNS name learns nothing at all.
            .then(self.hosts.clone())
            // Above the Origin check, so that a crawler in a browser can read it.
            .then(card)
            .then(origins.clone());
        let after_cors = Checks::new()
            // Above the path and method checks, which would refuse these documents.
            .then(self.well_known.clone())
            .then(self.paths.clone())
            .then(self.methods.clone())
            .then(ContentTypeGuard)
            .then(AuthParse);
        let chain = ServiceBuilder::new()
            .layer(before_cors)
            // A preflight has no credential and is no POST, and pages must read the refusals below.
            .option_layer(origins.cors())
            .layer(after_cors)
            // Above Envelope, so that a stranger cannot make us hold a body.
            .layer_fn(|inner| AuthenticateService::new(authenticate.as_ref(), inner))
            // Above what it charges for: reading a body and matching its name.
            .layer_fn(|inner| RefusalLimit::new(self.rate_limit.as_ref(), inner))
            // The body is read only for a request that passed every check of its head.
            .layer(&self.envelope)
            .layer_fn(|inner| PolicyService::new(policy.as_ref(), inner))
            // Last, so that it counts only calls that passed every other check.
            .layer_fn(|inner| RateLimitService::new(self.rate_limit.as_ref(), inner))
            .service(inner);
        Stacked(chain)
    }
}

impl<S, Request, B> Service<Request> for Stacked<S>
where
    Chain<S>: Service<Request, Response = Response<Wrapped<B>>>,
{
    type Response = Response<StackBody<B>>;
    type Error = <Chain<S> as Service<Request>>::Error;
    type Future = StackFuture<<Chain<S> as Service<Request>>::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request) -> Self::Future {
        StackFuture::new(self.0.call(request))
    }
}

impl Stack {
    /// The default stack, with this [`RateLimit`] or with the default one for a [`CallerSource`](crate::CallerSource).
    pub fn new(rate_limit: impl Into<RateLimit>) -> Self {
        Self {
            hosts: HostAllowlist::default(),
            card: None,
            origins: OriginAllowlist::default(),
            well_known: WellKnown::default(),
            paths: PathGuard::default(),
            methods: MethodGuard::default(),
            authenticate: None,
            envelope: Envelope::new(),
            policy: None,
            rate_limit: Some(rate_limit.into()),
        }
    }

    /// The hostnames that both `Host` and `Origin` may name.
    pub fn hosts(mut self, hosts: HostAllowlist) -> Self {
        self.hosts = hosts;
        self
    }

    /// The card, served beneath the endpoint's path.
    pub fn card(mut self, card: ServerCard) -> Self {
        self.card = Some(card);
        self
    }

    /// The exact origins, which get CORS. Its hostnames are replaced by those of [`hosts`](Self::hosts).
    pub fn origins(mut self, origins: OriginAllowlist) -> Self {
        self.origins = origins;
        self
    }

    /// Admits these exact origins as well, and turns on CORS for them.
    pub fn allow_origins(
        mut self,
        origins: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, crate::setting::InvalidSetting> {
        self.origins = self.origins.allow_exact(origins)?;
        Ok(self)
    }

    /// The health and metadata documents.
    pub fn well_known(mut self, well_known: WellKnown) -> Self {
        self.well_known = well_known;
        self
    }

    /// The endpoint's paths.
    pub fn paths(mut self, paths: PathGuard) -> Self {
        self.paths = paths;
        self
    }

    /// The HTTP methods, for a server that keeps sessions.
    pub fn methods(mut self, methods: MethodGuard) -> Self {
        self.methods = methods;
        self
    }

    /// Verifies credentials. The card, the metadata and health stay open.
    pub fn authenticate(mut self, authenticate: impl Into<Option<Authenticate>>) -> Self {
        self.authenticate = authenticate.into();
        self
    }

    /// Decides who may use what. Its challenge is that of [`authenticate`](Self::authenticate).
    pub fn policy(mut self, policy: impl Into<Option<Policy>>) -> Self {
        self.policy = policy.into();
        self
    }

    /// The limits of the body and the keys of the envelope.
    pub fn envelope(mut self, envelope: Envelope) -> Self {
        self.envelope = envelope;
        self
    }

    /// Another limiter, or `None` for no limits.
    pub fn rate_limit(mut self, rate_limit: impl Into<Option<RateLimit>>) -> Self {
        self.rate_limit = rate_limit.into();
        self
    }

    /// Applies its policy and its quotas to what `servers` makes of each name. Call it last.
    #[doc(hidden)]
    pub fn across(mut self, servers: Option<Arc<dyn Locate>>) -> Self {
        if let Some(servers) = servers {
            self.policy = self
                .policy
                .map(|policy| policy.across(Arc::clone(&servers)));
            self.rate_limit = self.rate_limit.map(|limit| limit.across(servers));
        }
        self
    }

    /// Its policy and its need of a credential, as one policy.
    #[doc(hidden)]
    pub fn whole_policy(&self) -> Policy {
        let policy = self.policy.clone().unwrap_or_default();
        if self
            .authenticate
            .as_ref()
            .is_some_and(Authenticate::is_required)
        {
            policy.require_credential()
        } else {
            policy
        }
    }

    /// The two layers that decide on access, each told what it must know of the other.
    fn access(&self) -> (Option<Authenticate>, Option<Policy>) {
        match (self.authenticate.clone(), self.policy.clone()) {
            (Some(authenticate), Some(policy)) => {
                let policy = policy.challenge(authenticate.current_challenge());
                // Only the body tells whether a request is for an anonymous tool, so Policy takes over.
                if authenticate.is_required() && policy.has_anonymous_tools() {
                    return (
                        Some(authenticate.admit_absent()),
                        Some(policy.require_credential()),
                    );
                }
                (Some(authenticate), Some(policy))
            }
            apart => apart,
        }
    }
}

/// Without a card, its path is one like any other.
impl Check for Option<ServerCard> {
    fn check(&self, head: &mut http::request::Parts) -> crate::guard::Verdict {
        self.as_ref()
            .map_or(crate::guard::Verdict::Pass, |card| card.check(head))
    }
}
