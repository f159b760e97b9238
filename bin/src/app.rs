//! From a config, and what the last app leaves to it, to a running service.

mod access;
mod catalog;
mod documents;
mod other_paths;
mod policy;
mod reload;
mod stack;
mod standing;

use std::{convert::Infallible, sync::Arc};

use anyhow::{bail, ensure};
use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use mcp_edge_layers::{CallerSource, RateLimit, Stack, envelope::ByteBudget};
use mcp_edge_service::{BoxError, CancellationToken};
use tokio_util::sync::DropGuard;
use tower::{Service, ServiceBuilder, ServiceExt};

use self::{
    access::{Verifiers, with_key_header},
    documents::{Documents, Publisher},
    other_paths::OtherPaths,
    reload::{BoxService, Generation, Handover, Newest, RequestBody, Routes, boxed},
};
pub(crate) use self::{catalog::Catalog, reload::Reloadable};
use crate::{
    backend::{
        Backend, Gauges, Plan,
        merge::Namespace,
        upstream::{Context, ResetTrackers},
    },
    background::Background,
    config::Config,
    ops::{
        admin::Admin,
        capacity::Capacity,
        memory::MemoryWatch,
        telemetry::{self, Metrics, Observer},
    },
};

/// What a reload does not replace. Dropping it ends every task.
pub(crate) struct ProcessState {
    pub(crate) callers: CallerSource,
    pub(crate) background: Background,
    pub(crate) observer: Arc<Observer>,
    pub(crate) capacity: Arc<Capacity>,
    budget: ByteBudget,
    gauges: Gauges,
    reset_trackers: ResetTrackers,
    newest: Arc<Newest>,
    port: u16,
    _stop: DropGuard,
}

/// Everything that serves one config.
pub(crate) struct App {
    pub(crate) config: Config,
    pub(crate) process_state: Arc<ProcessState>,
    pub(crate) stack: Stack,
    pub(crate) namespace: Option<Arc<Namespace>>,
    verifiers: Verifiers,
    rate_limit: Option<RateLimit>,
    documents: Arc<Documents>,
    publisher: Arc<Publisher>,
    backend: Backend,
    other_paths: Option<OtherPaths>,
    generation: Arc<Generation>,
}

/// All that can be built and checked without starting anything.
pub(crate) struct ValidatedConfig {
    callers: CallerSource,
    budget: ByteBudget,
    documents: Arc<Documents>,
    verifiers: Verifiers,
    rate_limit: Option<RateLimit>,
    stack: Stack,
    plan: Plan,
}

impl ValidatedConfig {
    pub(crate) async fn new(
        config: &Config,
        port: u16,
        last: Option<&App>,
    ) -> anyhow::Result<Self> {
        ensure!(
            config.limits.buffered_bytes.0 >= config.limits.body_size.0,
            "limits.buffered_bytes is below limits.body_size; raise it"
        );
        let callers = CallerSource::peer()
            .configured_by("--trusted-proxy")
            .trust_proxies(&config.trusted_proxies)?;
        let new_budget =
            || ByteBudget::new(config.limits.buffered_bytes.0).shared_between(callers.clone());
        let budget = last.map_or_else(new_budget, |last| last.process_state.budget.clone());
        let documents = Arc::new(Documents::new(config, &config.public_url(port)?.0)?);
        let plan = Plan::new(config, documents.metadata_url()).await?;
        check_exposure(config, &plan)?;
        let mut verifiers = Verifiers::new(
            config,
            documents.public_url(),
            last.map(|last| &last.verifiers),
        )?;
        let mut rate_limit = stack::rate_limit(config, &callers, plan.namespace())?;
        if let Some(spent) = last.and_then(|last| last.rate_limit.as_ref()) {
            rate_limit = rate_limit.map(|limit| limit.continuing(spent));
        }
        let stack = stack::checks(config, &callers, &budget, &documents)?
            .authenticate(verifiers.authenticate(config, &callers, documents.metadata_url())?)
            .policy(policy::policy(config, plan.namespace())?)
            .rate_limit(rate_limit.clone());
        Ok(Self {
            callers,
            budget,
            documents,
            verifiers,
            rate_limit,
            stack,
            plan,
        })
    }
}

impl App {
    /// Starts the backend of a server that listens on `port`. Standing streams end at `drain`.
    pub(crate) async fn start(
        config: Config,
        port: u16,
        drain: CancellationToken,
    ) -> anyhow::Result<Self> {
        let checked = ValidatedConfig::new(&config, port, None).await?;
        let (callers, budget) = (checked.callers.clone(), checked.budget.clone());
        let (background, gauges) = (Background::default(), Gauges::default());
        let metrics = config
            .admin_listen
            .is_some()
            .then(|| Metrics::new(checked.plan.known_names(), &gauges));
        let observer = Observer::new(metrics, config.log.audit, callers.clone());
        let capacity = Capacity::new(
            &config.limits,
            MemoryWatch::new(&config.limits),
            budget.clone(),
            drain,
        );
        let _stop = background.stopping.clone().drop_guard();
        let process_state = ProcessState {
            callers,
            background,
            observer,
            capacity,
            budget,
            gauges,
            reset_trackers: ResetTrackers::default(),
            newest: Arc::default(),
            port,
            _stop,
        };
        Self::new(config, checked, process_state.into(), None)
    }

    /// The app for a changed config, which shares with this one all that is unchanged. An error changes nothing.
    pub(crate) async fn successor(&self, mut config: Config) -> anyhow::Result<Self> {
        let fixed = config.keep_fixed(&self.config);
        let checked = ValidatedConfig::new(&config, self.process_state.port, Some(self)).await?;
        let next = Self::new(config, checked, Arc::clone(&self.process_state), Some(self))?;
        for setting in fixed {
            tracing::warn!(setting, "this setting has changed, and needs a restart");
        }
        Ok(next)
    }

    /// Gives `next` the standing streams, and stops each server that it lacks once that has answered its calls.
    pub(crate) fn transfer_to(self, next: &Self) {
        let service = next.service(next.stack.clone().rate_limit(None));
        self.generation
            .pass_to(BoxService::new(service.map_response(boxed)));
        self.backend.retire_all_but(&next.backend);
    }

    fn new(
        config: Config,
        checked: ValidatedConfig,
        process_state: Arc<ProcessState>,
        last: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let ValidatedConfig {
            documents,
            verifiers,
            rate_limit,
            stack,
            plan,
            ..
        } = checked;
        let (mut publisher, namespace) = (Publisher::new(&documents), plan.namespace().cloned());
        let context = Context {
            background: process_state.background.clone(),
            callers: process_state.callers.clone(),
            budget: process_state.budget.clone(),
            calls: process_state.capacity.calls.clone(),
            call_timeout: config.limits.call_timeout.0,
            publish: publisher.listener(),
            is_merged: false,
            gauges: Default::default(),
            reset_trackers: process_state.reset_trackers.clone(),
            resets: Default::default(),
            retries: Default::default(),
            in_flight: Default::default(),
            predecessor: None,
        };
        let backend = plan.start(
            &context,
            &process_state.gauges,
            last.map(|last| &last.backend),
        )?;
        let stack = stack.across(backend.name_resolver());
        if let Some(last) = last.filter(|last| backend.shares_a_server_with(&last.backend)) {
            publisher = Arc::clone(&last.publisher);
            publisher.redirect(&documents);
        }
        let proxy = backend
            .proxy()
            .filter(|_| !config.upstream.pass_paths.is_empty());
        let other_paths = proxy
            .map(|proxy| {
                let last = last.and_then(|last| last.other_paths.as_ref());
                OtherPaths::new(
                    &config,
                    documents.public_url(),
                    &process_state.callers,
                    proxy,
                    last,
                )
            })
            .transpose()?;
        let generation = Generation::new(&process_state.newest).into();
        Ok(Self {
            config,
            process_state,
            stack,
            namespace,
            verifiers,
            rate_limit,
            documents,
            publisher,
            backend,
            other_paths,
            generation,
        })
    }

    pub(crate) fn routes(&self) -> Routes<impl Endpoint + use<>> {
        Routes {
            endpoint: self.service(self.stack.clone()),
            other_paths: self.other_paths.clone(),
        }
    }

    /// The way of a request, from top to bottom.
    fn service(&self, stack: Stack) -> impl Endpoint + use<> {
        let callers = self.process_state.callers.clone();
        let key_header = self
            .config
            .api_key_header
            .as_ref()
            .and_then(|name| name.0.parse().ok());
        ServiceBuilder::new()
            .map_request(move |request| with_key_header(request, key_header.as_ref()))
            .layer(stack)
            .map_request(move |request| with_caller(telemetry::admitted(request), &callers))
            .layer_fn(|inner| Handover {
                generation: Arc::clone(&self.generation),
                inner,
            })
            .layer_fn(|inner| self.process_state.capacity.around(inner))
            .service(self.backend.service())
    }

    /// The probes and metrics, which turn unready at `leaving`.
    pub(crate) fn admin(&self, leaving: CancellationToken) -> Arc<Admin> {
        let (observer, capacity) = (
            Arc::clone(&self.process_state.observer),
            Arc::clone(&self.process_state.capacity),
        );
        let health = self.documents.health.clone();
        let api_keys = self.verifiers.api_keys().cloned();
        Admin {
            health,
            api_keys,
            backend: self.backend.clone(),
            leaving,
            observer,
            capacity,
        }
        .into()
    }
}

/// A name for the bounds of an app's service.
pub(crate) trait Endpoint:
    Service<Request<RequestBody>, Response = Response<Self::Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> Endpoint for S
where
    S: Service<Request<RequestBody>, Response = Response<B>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
}

/// Adds the [`Caller`](mcp_edge_layers::Caller) extension, so that nothing beneath works it out again.
fn with_caller<B>(request: Request<B>, callers: &CallerSource) -> Request<B> {
    let (mut head, body) = request.into_parts();
    if let Ok(caller) = callers.identify(&head).map(|caller| caller.into_owned()) {
        head.extensions.insert(caller);
    }
    Request::from_parts(head, body)
}

fn check_exposure(config: &Config, plan: &Plan) -> anyhow::Result<()> {
    ensure!(
        !(config.require_auth && config.allow_anonymous),
        "--allow-anonymous contradicts --require-auth, which --api-keys and required_scopes imply; keep one"
    );
    let ignores_absent_tokens = config
        .oauth
        .first()
        .map(|_| "[oauth] alone lets in any caller that sends no token".into());
    let reason = plan.lacks_own_authentication().or(ignores_absent_tokens);
    let Some(reason) = reason.filter(|_| !config.require_auth && !config.allow_anonymous) else {
        return Ok(());
    };
    let exposure = match config.hosts()?.beyond_loopback().first() {
        _ if !config.listen.0.ip().to_canonical().is_loopback() => {
            format!("the listen address {}", config.listen.0)
        }
        Some(host) => format!("the allowed host {host}"),
        None => return Ok(()),
    };
    bail!(
        "{reason}, and {exposure} is not loopback; require a credential with --api-keys or --require-auth, or let anyone in with --allow-anonymous"
    )
}
