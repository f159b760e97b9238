//! The settings, as the TOML file has them.

pub(crate) mod access;
pub(crate) mod documents;
mod expansions;
mod limits;
mod one_or_many;
pub(crate) mod redaction;
mod secret;
mod servers_file;
mod unquoted;
mod upstream;
pub(crate) mod values;
mod variables;

use std::{
    collections::BTreeMap,
    fs,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow};
use mcp_edge_layers::{HostAllowlist, Quota};
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    expansions::redact_expansions, limits::Limits, secret::Secret, unquoted::Unquoted,
    upstream::Upstream,
};
use self::{one_or_many::one_or_many, values::*};

/// The variable in which `mcp-edge check` looks for a credential.
pub(crate) const CREDENTIAL_VARIABLE: &str = "MCP_EDGE_AUTHORIZATION";

#[derive(Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) listen: ListenAddress,
    pub(crate) admin_listen: Option<ListenAddress>,
    pub(crate) public_url: Option<PublicUrl>,
    pub(crate) paths: Vec<EndpointPath>,
    pub(crate) workers: Option<NonZeroUsize>,
    pub(crate) allow_hosts: Vec<HostList>,
    pub(crate) allow_origins: Vec<OriginList>,
    pub(crate) trusted_proxies: Vec<ProxyList>,
    pub(crate) client_info: ClientInfo,
    pub(crate) api_keys: Option<PathBuf>,
    pub(crate) api_key_header: Option<HeaderKey>,
    pub(crate) require_auth: bool,
    pub(crate) allow_anonymous: bool,
    /// Not shown, since its servers are.
    #[serde(skip_serializing)]
    pub(crate) servers_file: Option<PathBuf>,
    pub(crate) card: documents::Card,
    pub(crate) metadata: documents::Metadata,
    pub(crate) health: documents::Health,
    pub(crate) rate_limit: RateLimit,
    #[serde(
        deserialize_with = "one_or_many",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub(crate) oauth: Vec<access::OAuth>,
    pub(crate) policy: access::Policy,
    pub(crate) upstream: Upstream,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) servers: BTreeMap<String, Upstream>,
    pub(crate) tls: Option<Tls>,
    pub(crate) limits: Limits,
    pub(crate) drain: Drain,
    pub(crate) log: Log,
    /// The file that these settings were read from.
    #[serde(skip)]
    pub(crate) path: Option<PathBuf>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RateLimit {
    pub(crate) default: Rate,
    pub(crate) ceiling: Option<Allowance>,
    pub(crate) shared: Option<Secret>,
    pub(crate) shared_prefix: Option<String>,
    #[serde(deserialize_with = "limits::above_zero")]
    pub(crate) shared_timeout: Span,
    pub(crate) names: BTreeMap<String, Allowance>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tls {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Drain {
    pub(crate) delay: Span,
    pub(crate) grace: Span,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Log {
    pub(crate) level: LogLevel,
    pub(crate) format: LogFormat,
    pub(crate) audit: bool,
}

impl Config {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        let text = read_text(path)?;
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            if servers_file::is_one(&text) {
                return anyhow!(
                    "{} is a client's JSON file of servers; give it to --servers, not --config",
                    path.display()
                );
            }
            // The parser's own rendering quotes the line, which may hold a secret.
            let before = error
                .span()
                .and_then(|span| text.as_bytes().get(..span.start))
                .unwrap_or_default();
            let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
            anyhow!(
                "{}, line {line}: {}",
                path.display(),
                explain_toml_error(error.message())
            )
        })?;
        config.rebase(path.parent().unwrap_or(path));
        config.path = Some(path.into());
        Ok(config)
    }

    /// The settings as TOML, without secrets and without the values of a servers file's variables.
    pub(crate) fn into_redacted_toml(mut self) -> anyhow::Result<String> {
        self.servers
            .values_mut()
            .for_each(Upstream::redact_expansions);
        Ok(toml::to_string(&self)?)
    }

    /// For a reload. A failed write, or a pipe that has been read, must not turn every setting off.
    pub(crate) fn check_not_empty(path: &Path) -> anyhow::Result<()> {
        let has_text = path.is_file() && !read_text(path)?.trim().is_empty();
        anyhow::ensure!(
            has_text,
            "{} is empty, gone or no regular file",
            path.display()
        );
        Ok(())
    }

    /// Keeps the settings that only a restart can change as they are in `running`, and names those that differ.
    pub(crate) fn keep_fixed(&mut self, running: &Self) -> Vec<&'static str> {
        let mut changed = Vec::new();
        macro_rules! keep {
            ($($setting:ident),+) => {$(
                let given = std::mem::replace(&mut self.$setting, Clone::clone(&running.$setting));
                if serde_json::json!(given) != serde_json::json!(running.$setting) {
                    changed.push(stringify!($setting));
                }
            )+};
        }
        keep!(
            listen,
            admin_listen,
            workers,
            trusted_proxies,
            tls,
            limits,
            drain,
            log
        );
        changed
    }

    pub(crate) fn add_servers_of_file(&mut self) -> anyhow::Result<()> {
        self.servers_file
            .iter()
            .try_for_each(|path| servers_file::add_to(&mut self.servers, path))
    }

    /// Resolves relative paths against the config file's directory.
    fn rebase(&mut self, directory: &Path) {
        let tls = self
            .tls
            .iter_mut()
            .flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
        for path in tls.chain(&mut self.api_keys).chain(&mut self.servers_file) {
            *path = directory.join(&*path);
        }
        self.rate_limit
            .shared
            .iter_mut()
            .for_each(|secret| secret.rebase(directory));
        self.servers
            .values_mut()
            .chain([&mut self.upstream])
            .for_each(|table| table.rebase(directory));
    }

    /// The variables that hold our own secrets.
    pub(crate) fn secret_variables(&self) -> impl Iterator<Item = &str> {
        let secrets = self.upstream.secrets().chain(&self.rate_limit.shared);
        secrets.filter_map(Secret::variable).chain([
            "MCP_EDGE_SHARED_LIMITS",
            CREDENTIAL_VARIABLE,
            "OTEL_EXPORTER_OTLP_HEADERS",
            "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
        ])
    }

    /// Loopback, the allowed hosts, and the host of the public URL.
    pub(crate) fn hosts(&self) -> anyhow::Result<HostAllowlist> {
        Ok(HostAllowlist::default()
            .allow(&self.allow_hosts)?
            .allow(self.public_url.iter().map(|url| &url.0))?)
    }

    pub(crate) fn has_upstream(&self) -> bool {
        self.upstream.names_a_server() || !self.servers.is_empty()
    }

    /// Whether legacy clients may have sessions: ours, or an upstream's.
    pub(crate) fn has_sessions(&self) -> bool {
        self.has_upstream() && self.upstream.openapi.is_none()
    }

    pub(crate) fn verifies_credentials(&self) -> bool {
        self.api_keys.is_some() || !self.oauth.is_empty()
    }

    /// Whether a client's `Authorization` can reach an HTTP upstream, which may then run its own OAuth flow.
    pub(crate) fn passes_credentials_to(&self, table: &Upstream, is_alone: bool) -> bool {
        let is_replaced = table.headers.keys().any(|name| name.0 == "authorization");
        table.mcp_url().is_some()
            && table.pass_credentials.unwrap_or(is_alone)
            && !self.require_auth
            && !is_replaced
    }

    /// Whether the metadata may name an authorization server: ours, or the upstream's.
    pub(crate) fn offers_sign_in(&self) -> bool {
        !self.oauth.is_empty()
            || !self.metadata.authorization_servers.is_empty()
            || self.passes_credentials_to(&self.upstream, true)
    }

    pub(crate) fn endpoint_path(&self) -> &str {
        self.paths.first().map_or("/mcp", AsRef::as_ref)
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// The URL for the card and the metadata, and how it was chosen.
    pub(crate) fn public_url(&self, port: u16) -> anyhow::Result<(String, &'static str)> {
        let path = self.endpoint_path();
        Ok(
            match (&self.public_url, &self.hosts()?.beyond_loopback()[..]) {
                (Some(url), _) => (url.0.clone(), "as configured"),
                (None, [host]) if !host.starts_with('*') => (
                    format!("https://{host}{path}"),
                    "from the one allowed host; --public-url sets another",
                ),
                _ => (
                    format!("{}://localhost:{port}{path}", self.scheme()),
                    "the default; --public-url sets another",
                ),
            },
        )
    }
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    fs::read_to_string(path)
        .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))
}

/// Rewords a parser error in TOML terms, without the quoted string, which may be a secret.
fn explain_toml_error(message: &str) -> String {
    let Some((found, expected)) = message
        .rsplit_once(", expected ")
        .filter(|_| message.starts_with("invalid "))
    else {
        return message.to_owned();
    };
    if !found.contains(':') {
        // A syntax error. An unquoted address, for example, is parsed as a malformed number.
        return format!(
            "{found}; if it is text, put it in quotes, and in single ones if it has a backslash"
        );
    }
    let found = found.split(" \"").next().unwrap_or(found);
    let fix = match expected {
        "a sequence" => {
            "a list in brackets, such as [\"a\", \"b\"], or [[name]] above each table of a list"
        }
        "a boolean" => "true or false, without quotes",
        "a nonzero usize" => "a whole number above zero, without quotes",
        "a string" | "path string" => "one value in quotes",
        table if table == "a map" || table.starts_with("struct ") => {
            "a table: [name] on a line, and its keys below"
        }
        other => other,
    };
    format!("{found}; write {fix}")
}

/// Nothing outside a container can reach its loopback.
fn is_in_our_image() -> bool {
    std::env::var_os("MCP_EDGE_CONTAINER").is_some_and(|value| value == "1")
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: ListenAddress(
                (
                    if is_in_our_image() {
                        [0; 4]
                    } else {
                        [127, 0, 0, 1]
                    },
                    8080,
                )
                    .into(),
            ),
            admin_listen: None,
            public_url: None,
            paths: vec![EndpointPath("/mcp".into())],
            workers: None,
            allow_hosts: Vec::new(),
            allow_origins: Vec::new(),
            trusted_proxies: Vec::new(),
            client_info: ClientInfo(true),
            api_keys: None,
            api_key_header: None,
            require_auth: false,
            allow_anonymous: false,
            servers_file: None,
            card: Default::default(),
            metadata: Default::default(),
            health: Default::default(),
            rate_limit: Default::default(),
            oauth: Vec::new(),
            policy: Default::default(),
            upstream: Default::default(),
            servers: BTreeMap::new(),
            tls: None,
            limits: Default::default(),
            drain: Default::default(),
            log: Default::default(),
            path: None,
        }
    }
}

impl Default for RateLimit {
    fn default() -> Self {
        Self {
            default: Rate(Some(Quota::per_second(100))),
            ceiling: None,
            shared: None,
            shared_prefix: None,
            shared_timeout: Span(Duration::from_millis(100)),
            names: BTreeMap::new(),
        }
    }
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            delay: Span(Duration::ZERO),
            grace: Span(mcp_edge_service::listener::Limits::default().drain_grace),
        }
    }
}

impl Default for Log {
    fn default() -> Self {
        Self {
            level: LogLevel(tracing::Level::INFO),
            format: LogFormat(false),
            audit: false,
        }
    }
}
