//! A backend whose settings are checked and whose secrets are read, but which has not started.

mod credentials;
mod protected_files;
mod server;
mod table;

use std::sync::Arc;

use anyhow::{Context as _, ensure};
use futures_util::future::try_join_all;
use mcp_edge_service::{McpService, Route, Sessions};
use tower::service_fn;

use self::server::ServerPlan;
pub(super) use self::server::Settings;
use super::{
    Backend, Gauges, Server, Serving, builtin,
    merge::{Merge, Namespace},
    owner::IsolationKey,
    proxy::HttpProxy,
    upstream::{CLIENT_INFO, Context},
};
use crate::config::Config;

pub(crate) enum Plan {
    BuiltIn,
    One(Box<ServerPlan>, SessionKey),
    Merged(Arc<Namespace>, Vec<ServerPlan>),
}

/// What ties an HTTP server's session ids to principals.
pub(crate) enum SessionKey {
    /// There are no principals.
    Unneeded,
    Generated,
    Given(Arc<[u8]>),
}

impl Plan {
    pub(crate) async fn new(config: &Config, metadata_url: &str) -> anyhow::Result<Self> {
        config.upstream.check("upstream", false)?;
        check_pass_paths(config)?;
        protected_files::check_child_arguments(config)?;
        let plan = |name, table| ServerPlan::new(name, table, config, metadata_url);
        if config.servers.is_empty() {
            if !config.has_upstream() {
                return Ok(Self::BuiltIn);
            }
            return Ok(Self::One(
                plan(None, &config.upstream).await?.into(),
                session_key(config)?,
            ));
        }
        ensure!(
            serde_json::json!(config.upstream)
                == serde_json::json!(crate::config::Upstream::default()),
            "both one upstream and several servers are set; move the upstream's settings to a [servers.NAME] table"
        );
        let enabled = config.servers.iter().filter(|(_, table)| !table.disabled);
        ensure!(
            enabled.clone().next().is_some(),
            "every server is disabled; enable one"
        );
        let namespace = Namespace::new(
            enabled
                .clone()
                .map(|(name, table)| (&**name, table.prefix.as_deref())),
        )?;
        enabled
            .clone()
            .try_for_each(|(name, table)| table.check(&format!("servers.{name}"), true))?;
        Ok(Self::Merged(
            namespace.into(),
            try_join_all(enabled.map(|(name, table)| plan(Some(name), table))).await?,
        ))
    }

    pub(crate) fn namespace(&self) -> Option<&Arc<Namespace>> {
        if let Self::Merged(namespace, _) = self {
            Some(namespace)
        } else {
            None
        }
    }

    /// The names of tools and prompts that are known before any list has passed.
    pub(crate) fn known_names(&self) -> &[&'static str] {
        if matches!(self, Self::BuiltIn) {
            &builtin::NAMES
        } else {
            &[]
        }
    }

    /// Why the backend would serve any caller that we admit, if it would.
    pub(crate) fn lacks_own_authentication(&self) -> Option<String> {
        match self {
            Self::BuiltIn => None,
            Self::One(server, _) => server.lacks_own_authentication(),
            Self::Merged(_, servers) => servers
                .iter()
                .find_map(ServerPlan::lacks_own_authentication),
        }
    }

    fn has_server(&self, name: &str) -> bool {
        match self {
            Self::BuiltIn => false,
            Self::One(server, _) => server.name == name,
            Self::Merged(_, servers) => servers.iter().any(|server| server.name == name),
        }
    }

    /// Starts each server that `last` does not run with the same settings.
    pub(crate) fn start(
        self,
        context: &Context,
        gauges: &Gauges,
        last: Option<&Backend>,
    ) -> anyhow::Result<Backend> {
        let generated_key =
            last.map_or_else(random_key, |last| Ok(Arc::clone(&last.generated_key)))?;
        let running = last.map_or(&[][..], |last| &last.servers);
        let (kept, removed): (Vec<_>, Vec<_>) = running
            .iter()
            .partition(|server| self.has_server(&server.name));
        let mut started = Vec::new();
        let mut assigned = Vec::new();
        let mut start = |plan: ServerPlan, is_merged| {
            let namesake = kept.iter().copied().find(|server| server.name == plan.name);
            let own_resets = namesake.map(|server| Arc::clone(&server.context.resets));
            let mut resets = context
                .reset_trackers
                .get(&plan.prefix)
                .or(own_resets.clone())
                .unwrap_or_default();
            // A server that takes over another's prefix restarts, so that the clients of that prefix get the notice.
            let is_own = own_resets.is_some_and(|own| Arc::ptr_eq(&own, &resets));
            let mut in_use = kept
                .iter()
                .map(|server| &server.context.resets)
                .chain(&assigned);
            if !is_own && in_use.any(|other| Arc::ptr_eq(other, &resets)) {
                resets = Arc::new(resets.fork());
            }
            assigned.push(Arc::clone(&resets));
            plan.resume(namesake.filter(|_| is_own), is_merged)
                .or_else(|plan| {
                    let context = Context {
                        resets,
                        ..context.of_server(&plan.name, gauges, is_merged)
                    };
                    started.push(context.background.stopping.clone().drop_guard());
                    let renamed = || {
                        removed
                            .iter()
                            .copied()
                            .find(|server| server.prefix == plan.prefix)
                    };
                    let predecessor = namesake.or_else(renamed);
                    plan.start(context, predecessor)
                })
        };
        let (endpoint, servers) = match self {
            Self::BuiltIn => (
                Serving::Stateless(builtin::server()?.private_for_principals()),
                Vec::new(),
            ),
            Self::One(plan, key) => {
                let server = start(*plan, false)?;
                let key = match key {
                    SessionKey::Unneeded => None,
                    SessionKey::Generated => Some(Arc::clone(&generated_key)),
                    SessionKey::Given(key) => Some(key),
                };
                (build_endpoint(&server, key, last), vec![server])
            }
            Self::Merged(namespace, plans) => {
                let servers = plans
                    .into_iter()
                    .map(|plan| start(plan, true))
                    .collect::<anyhow::Result<Vec<_>>>()?;
                let merge = Arc::new(Merge::new(
                    namespace,
                    servers.clone(),
                    last.and_then(Backend::merge),
                ));
                let handler = Arc::clone(&merge);
                let service = build_service(
                    Route::new(service_fn(move |call| Arc::clone(&handler).serve(call))),
                    last,
                );
                (
                    Serving::Service(service.identified_as(CLIENT_INFO), Some(merge)),
                    servers,
                )
            }
        };
        started.into_iter().for_each(|guard| drop(guard.disarm()));
        servers.iter().for_each(|server| {
            context
                .reset_trackers
                .insert(&server.prefix, &server.context.resets)
        });
        Ok(Backend {
            endpoint,
            servers,
            generated_key,
        })
    }
}

fn build_endpoint(server: &Server, key: Option<Arc<[u8]>>, last: Option<&Backend>) -> Serving {
    if let Settings::Api(api) = &*server.settings {
        let service = McpService::new(server.handler.clone())
            .cancellable_by(IsolationKey::of)
            .private_for_principals();
        return Serving::Stateless(
            service.identified_as(&api.identity().unwrap_or(CLIENT_INFO.into())),
        );
    }
    match (
        &server.http,
        last.filter(|last| last.runs(server))
            .map(|last| &last.endpoint),
    ) {
        (None, _) => Serving::Service(build_service(server.handler.clone(), last), None),
        (Some(_), Some(same @ Serving::Proxy(_, known))) if *known == key => same.clone(),
        (Some(http), _) => Serving::Proxy(
            HttpProxy::new(Arc::clone(http), server.handler.clone(), key.as_deref()),
            key,
        ),
    }
}

/// With the sessions of `last`, if that has any.
fn build_service(handler: Route, last: Option<&Backend>) -> McpService {
    match last.map(|last| &last.endpoint) {
        Some(Serving::Service(service, _)) => service.clone().with_handler(handler),
        _ => McpService::new(handler)
            .cancellable_by(IsolationKey::of)
            .private_for_principals()
            .sessions(Sessions::new()),
    }
}

fn check_pass_paths(config: &Config) -> anyhow::Result<()> {
    let Some(url) = &config.upstream.url else {
        return Ok(());
    };
    for path in &config.upstream.pass_paths {
        let mut endpoints = config.paths.iter().map(AsRef::as_ref).chain([url.0.path()]);
        ensure!(
            !endpoints.any(
                |endpoint: &str| endpoint.trim_end_matches('/') == path.0.trim_end_matches('/')
            ),
            "upstream.pass_paths names {}, an MCP endpoint, which would then have no checks; remove it",
            path.0
        );
        ensure!(
            !path.0.contains('*'),
            "upstream.pass_paths takes no patterns, as in {}; name each path",
            path.0
        );
    }
    Ok(())
}

fn random_key() -> anyhow::Result<Arc<[u8]>> {
    let mut key = [0; 32];
    aws_lc_rs::rand::fill(&mut key).context("the system gives no random bytes")?;
    Ok(key.into())
}

fn session_key(config: &Config) -> anyhow::Result<SessionKey> {
    if config.upstream.mcp_url().is_none() || !config.verifies_credentials() {
        return Ok(SessionKey::Unneeded);
    }
    let Some(secret) = &config.upstream.session_key else {
        return Ok(SessionKey::Generated);
    };
    let key = secret.reveal().context("in upstream.session_key")?;
    ensure!(
        key.len() >= 32,
        "upstream.session_key is too short; give at least 32 random characters"
    );
    Ok(SessionKey::Given(key.as_bytes().into()))
}
