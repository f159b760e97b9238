//! A REST API as a handler, from its Swagger 2.0 or OpenAPI 3 description.

// Each module depends only on those below it, and on the types here.
mod fetch;
mod tools;

mod handler;

mod call;

mod reply;

mod exchange;
mod operation;

mod body;
mod security;

mod fields;

mod arguments;
mod base;
mod request;

mod schema;

mod document;

mod media;
mod multipart;
mod path;
mod style;
mod yaml;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context as _;
use futures_util::future::BoxFuture;
use mcp_edge_layers::policy::DeferredChecks;
use mcp_edge_service::{Call, Error, Outcome, Route};
use rustls::pki_types::CertificateDer;
use tokio::time::{sleep, timeout};
use url::Url;

pub(super) use self::security::{Credentials, Secret};
use self::{call::LateBudget, document::Unavailable, tools::Tools};
use super::{
    deferred_checks::run_deferred_checks,
    failure::build_bad_gateway_error,
    owner::IsolationKey,
    selection::Selection,
    source::{Lister, OmittedOperations, OperationLabels, Source},
    upstream::{Context, UpstreamEvent},
};

const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a description's server may keep a start or a reload waiting.
const INITIAL_LOAD_TIMEOUT: Duration = Duration::from_secs(5);
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
pub(super) struct ApiSettings {
    /// A `file:` URL for a file.
    pub(super) document: Url,
    pub(super) base: Option<Url>,
    pub(super) authorities: Vec<CertificateDer<'static>>,
    pub(super) credentials: Credentials,
    pub(super) selection: Selection,
    /// Whether anyone may see the list.
    pub(super) is_public: bool,
    pub(super) max_reply_size: usize,
}

pub(super) struct RestApi {
    pub(super) settings: ApiSettings,
    /// Empty until a description that is fetched has come.
    tools: OnceLock<Tools>,
    budget: LateBudget,
}

impl RestApi {
    pub(super) fn new(settings: ApiSettings) -> Self {
        Self {
            settings,
            tools: OnceLock::new(),
            budget: LateBudget::default(),
        }
    }

    /// Reads the description. We can start before its server does, and then read it later.
    pub(super) async fn load(&self, is_alone: bool) -> anyhow::Result<()> {
        let is_fetched = self.settings.document.scheme() != "file";
        match self
            .read(if is_fetched {
                INITIAL_LOAD_TIMEOUT
            } else {
                FETCH_TIMEOUT
            })
            .await
        {
            Err(error) if is_fetched && (!is_alone || error.is::<Unavailable>()) => {
                tracing::warn!("{error:#}");
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn read(&self, limit: Duration) -> anyhow::Result<()> {
        let read = async {
            let document = timeout(limit, fetch::document(&self.settings))
                .await
                .context(Unavailable)??;
            let (settings, budget, span) = (
                self.settings.clone(),
                Arc::clone(&self.budget),
                tracing::Span::current(),
            );
            tokio::task::spawn_blocking(move || {
                span.in_scope(|| tools::of(&document, &settings, &budget))
            })
            .await?
        };
        let location = &self.settings.document[..url::Position::AfterPath];
        let tools = read.await.with_context(|| {
            format!(
                "cannot serve the description {}",
                location.trim_start_matches("file://")
            )
        })?;
        self.tools.get_or_init(|| tools);
        Ok(())
    }

    pub(super) fn is_loaded(&self) -> bool {
        self.tools.get().is_some()
    }

    /// The JSON text of its `serverInfo`.
    pub(super) fn identity(&self) -> Option<String> {
        self.tools.get().map(|tools| tools.identity.to_string())
    }

    pub(super) fn start(self: &Arc<Self>, context: &Context) -> Route {
        self.budget.get_or_init(|| context.budget.clone());
        self.announce_when_loaded(context);
        let this = Arc::clone(self);
        Route::new(tower::service_fn(move |call| this.serve(call)))
    }

    fn announce_when_loaded(self: &Arc<Self>, context: &Context) {
        let (this, publish) = (Arc::clone(self), Arc::clone(&context.publish));
        let is_merged = context.is_merged;
        let announce = move |tools: &Tools| {
            // A merge logs these itself, since `exclude` also matches its prefixed names.
            if !is_merged {
                let labels = tools.labels.collect_labels();
                tools.labels.selection.warn_of_unused(&labels, &labels);
            }
            publish(UpstreamEvent::Identity {
                implementation: tools.identity.clone(),
                forwarded: None,
            });
        };
        if let Some(tools) = self.tools.get() {
            return announce(tools);
        }
        context.background.spawn(async move {
            let (mut pause, mut last_cause) = (INITIAL_BACKOFF, String::new());
            while let Err(error) = this.read(FETCH_TIMEOUT).await {
                let cause = format!("{error:#}");
                if !last_cause.is_empty() && cause != last_cause {
                    tracing::warn!("{cause}");
                }
                sleep(pause).await;
                (pause, last_cause) = (MAX_BACKOFF.min(pause * 2), cause);
            }
            this.tools.get().map(announce)
        });
    }

    fn serve(&self, call: Call) -> BoxFuture<'static, Result<Outcome, Error>> {
        let Some(tools) = self.tools.get() else {
            return Box::pin(async {
                Err(build_bad_gateway_error("has not given its description yet"))
            });
        };
        // The description may have loaded after the layers admitted the call.
        let Some(checks) = DeferredChecks::take(call.extensions()) else {
            return tools.handler.run(call);
        };
        let handler = tools.handler.clone();
        Box::pin(async move {
            run_deferred_checks(Some(checks)).await?;
            handler.run(call).await
        })
    }
}

impl Source for RestApi {
    /// Its list is the same for all.
    fn owner_of(&self, _: &Call) -> IsolationKey {
        IsolationKey::EVERYONE
    }

    fn is_ready(&self) -> BoxFuture<'_, bool> {
        Box::pin(async {
            let Some(Tools { base, .. }) = self.tools.get() else {
                return false;
            };
            base.origin.is_reachable(Default::default()).await
        })
    }

    fn is_used_by(&self, _: &Call) -> bool {
        false
    }

    fn lister_for(&self, _: &Call) -> Lister {
        Lister::Common
    }

    fn left_out(&self) -> Option<&OmittedOperations> {
        self.tools.get().map(|tools| &tools.left_out)
    }

    fn operation_labels(&self) -> Option<&OperationLabels> {
        self.tools.get().map(|tools| &tools.labels)
    }
}
