//! From one server's table to its handler.

use std::{mem::take, sync::Arc};

use anyhow::{Context as _, ensure};
use mcp_edge_service::Route;
use tracing::Instrument;

use super::table::{ESCAPE_HINT, Table};
use crate::{
    backend::{
        Server,
        credentials::ServerCredentials,
        openapi::RestApi,
        selection::Selection,
        source::Source,
        upstream::{
            Context, Upstream, UpstreamEvent,
            http::{HttpServer, HttpSettings},
            stdio::{StdioConnector, StdioSettings},
        },
    },
    config::{self, Config},
};

pub(crate) struct ServerPlan {
    pub(super) name: String,
    pub(super) prefix: String,
    /// Its table, for messages.
    label: String,
    settings: Arc<Settings>,
    credentials: ServerCredentials,
    tools: Selection,
}

pub(in crate::backend) enum Settings {
    Stdio(StdioSettings),
    Http(HttpSettings),
    Api(Arc<RestApi>),
}

impl Settings {
    /// Whether a server that was started with `running` can serve in place of a new one.
    fn are_met_by(&self, running: &Self) -> bool {
        match (self, running) {
            (Self::Stdio(ours), Self::Stdio(theirs)) => ours == theirs,
            (Self::Http(ours), Self::Http(theirs)) => ours == theirs,
            // Its tools stand in while the description cannot be had.
            (Self::Api(ours), Self::Api(theirs)) => {
                !ours.is_loaded() && ours.settings == theirs.settings
            }
            _ => false,
        }
    }
}

impl ServerPlan {
    /// `name` is that of one among several.
    pub(super) async fn new(
        name: Option<&str>,
        table: &config::Upstream,
        config: &Config,
        metadata_url: &str,
    ) -> anyhow::Result<Self> {
        let label = name.map_or("upstream".into(), |name| format!("servers.{name}"));
        let reader = Table {
            table,
            config,
            label: &label,
            is_alone: name.is_none(),
        };
        reader.check_placeholders()?;
        let mut tools = Selection::new(table.include.as_deref(), &table.exclude);
        let settings = match (&table.openapi, &table.url) {
            // An API knows its tools by their tags and methods too, so it chooses them itself.
            (Some(description), _) => {
                Settings::Api(RestApi::new(reader.api(description, take(&mut tools))?).into())
            }
            (None, Some(url)) => Settings::Http(reader.http(&url.0, metadata_url)?),
            (None, None) => Settings::Stdio(reader.stdio()?),
        };
        let credentials = match &settings {
            Settings::Stdio(settings) => settings.credentials.clone(),
            Settings::Http(settings) => settings.credentials.clone(),
            Settings::Api(_) => reader.collect_credentials(&[])?,
        };
        let is_personal = match &settings {
            Settings::Stdio(settings) => settings.is_personal(),
            Settings::Http(settings) => settings.headers.are_personal(),
            Settings::Api(api) => api.settings.credentials.are_personal(),
        };
        if is_personal {
            let start = format!("{label} has a {{caller}} or a {{claim.NAME}}");
            ensure!(
                !table.shared,
                "{start}, and so cannot be shared; remove one; {ESCAPE_HINT}"
            );
            ensure!(
                config.verifies_credentials(),
                "{start}, and nothing verifies a caller; add --api-keys or [oauth]; {ESCAPE_HINT}"
            );
        }
        let prefix = name
            .map(|name| table.prefix.as_deref().unwrap_or(name))
            .unwrap_or_default()
            .into();
        let name = name.unwrap_or("upstream");
        if let Settings::Api(api) = &settings {
            let loading = api
                .load(reader.is_alone)
                .instrument(tracing::error_span!("server", server = name));
            loading
                .await
                .with_context(|| format!("in {label}.openapi"))?;
        }
        Ok(Self {
            name: name.into(),
            prefix,
            label,
            settings: settings.into(),
            credentials,
            tools,
        })
    }

    pub(super) fn lacks_own_authentication(&self) -> Option<String> {
        let (has_secrets, passes_own) = match &*self.settings {
            Settings::Stdio(_) => {
                return Some("a stdio server has no authentication of its own".into());
            }
            Settings::Http(settings) => (
                settings.headers.names().next().map(|_| "headers"),
                settings.passes_headers,
            ),
            Settings::Api(api) => (
                api.settings.credentials.configured_in(),
                api.settings.credentials.passes_own,
            ),
        };
        match has_secrets {
            Some(key) => Some(format!(
                "every call reaches the upstream with the secrets in {}.{key}",
                self.label
            )),
            None => (!passes_own).then(|| {
                format!(
                    "{} gets no caller's credential, and so cannot check one",
                    self.label
                )
            }),
        }
    }

    /// The `running` server of this name, if it can go on, or else the plan back.
    pub(super) fn resume(
        self,
        running: Option<&Server>,
        is_merged: bool,
    ) -> Result<Server, Box<Self>> {
        match running.filter(|server| {
            server.context.is_merged == is_merged && self.settings.are_met_by(&server.settings)
        }) {
            Some(server) => Ok(Server {
                prefix: self.prefix,
                tools: self.tools,
                ..server.clone()
            }),
            None => Err(self.into()),
        }
    }

    pub(super) fn start(
        self,
        mut context: Context,
        predecessor: Option<&Server>,
    ) -> anyhow::Result<Server> {
        let waiting = predecessor
            .map(|server| server.waiting.clone())
            .unwrap_or_default();
        if let Some(server) = predecessor {
            context.inherit(&server.context);
        }
        context.publish = redact_events(context.publish, self.credentials.clone());
        let (handler, source, http): (_, Arc<dyn Source>, _) = match &*self.settings {
            Settings::Stdio(settings) => {
                let upstream = Upstream::new(
                    StdioConnector::start(settings.clone(), context.clone())?,
                    &context,
                    waiting.clone(),
                );
                (Route::new(upstream.clone()), Arc::new(upstream), None)
            }
            Settings::Http(settings) => {
                let server = HttpServer::start(settings.clone(), context.clone())?;
                let upstream = Upstream::new(Arc::clone(&server), &context, waiting.clone());
                (
                    Route::new(upstream.clone()),
                    Arc::new(upstream),
                    Some(server),
                )
            }
            Settings::Api(api) => {
                let had_tools = predecessor.is_some_and(
                    |it| matches!(&*it.settings, Settings::Api(api) if api.is_loaded()),
                );
                ensure!(
                    api.is_loaded() || !had_tools,
                    "{} has changed, and its description cannot be read now",
                    self.label
                );
                (api.start(&context), Arc::clone(api) as _, None)
            }
        };
        Ok(Server {
            name: self.name,
            prefix: self.prefix,
            settings: self.settings,
            handler: self.credentials.wrap_handler(handler),
            source,
            http,
            tools: self.tools,
            waiting,
            context,
        })
    }
}

/// The card and the metadata are public, and are made from what the server sends.
fn redact_events(
    publish: Arc<dyn Fn(UpstreamEvent) + Send + Sync>,
    credentials: ServerCredentials,
) -> Arc<dyn Fn(UpstreamEvent) + Send + Sync> {
    Arc::new(move |event| {
        publish(match event {
            UpstreamEvent::Identity {
                implementation,
                forwarded,
            } => UpstreamEvent::Identity {
                implementation: credentials.redact_value(implementation),
                forwarded,
            },
            UpstreamEvent::Metadata(metadata) => UpstreamEvent::Metadata(
                metadata
                    .into_iter()
                    .map(|(key, value)| (key, credentials.redact_value(value)))
                    .collect(),
            ),
        });
    })
}
