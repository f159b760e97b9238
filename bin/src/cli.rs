//! The command line, and how it overrides the config file.

use std::{
    env, error::Error, io::Write, num::NonZeroUsize, path::PathBuf, process::ExitCode, str::FromStr,
};

use anyhow::Context;
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::{
    commands::{check, init, key, serve, tools},
    config::{Config, Secret, Tls, Unquoted, redact_expansions, values::*},
    ops::escape::escape_toml,
};

const EXAMPLES: &str = "\
Examples:
  mcp-edge                                        Serve the built-in server
  mcp-edge --upstream http://127.0.0.1:3000/mcp   Stand in front of an HTTP server
  mcp-edge -- python server.py                    Stand in front of a stdio server
  mcp-edge --servers mcp.json                     Serve every server of a client's file
  mcp-edge --openapi openapi.yaml                 Serve a REST API as tools
  mcp-edge check https://mcp.example.com/mcp      Verify a deployment";

/// The HTTP front door of an MCP server: checks, limits, and both protocol eras on one path.
#[derive(Debug, Parser)]
#[command(version = concat!(env!("CARGO_PKG_VERSION"), " (", env!("BUILD_COMMIT"), ")"))]
#[command(args_conflicts_with_subcommands = true, subcommand_value_name = "SUBCOMMAND", after_help = EXAMPLES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) options: Options,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Verify a deployment, ours or any other, without calling a tool
    Check(check::Arguments),
    /// List what a caller would get, and why not the rest
    Tools {
        /// The caller: the name of an API key [default: one with no credential]
        #[arg(long = "as", value_name = "KEY")]
        key: Option<String>,
        #[command(flatten)]
        options: Box<Options>,
    },
    /// Make, list, rotate and revoke API keys
    #[command(subcommand)]
    Key(key::Command),
    /// Validate the settings and print them as they take effect, with secrets hidden
    Config(Box<Options>),
    /// Print the completion script of a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Debug, Args)]
pub(crate) struct Options {
    /// A TOML file of settings; flags and variables win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<ListenAddress>,
    /// The endpoint's URL as clients write it, for the card and the metadata; its host is allowed
    #[arg(long, value_name = "URL", value_parser = Unquoted::<PublicUrl>::new())]
    public_url: Option<PublicUrl>,
    /// The number of worker threads [default: one for each core]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,

    /// Stand in front of the MCP server at this URL; with --openapi, the API's base URL
    #[arg(long, value_name = "URL", value_parser = Unquoted::<HttpUrl>::new(), conflicts_with = "child", help_heading = "Upstream")]
    upstream: Option<HttpUrl>,
    /// Serve the REST API that this OpenAPI or Swagger document describes, as tools
    #[arg(long, value_name = "FILE|URL", value_parser = Unquoted::<Description>::new(), conflicts_with_all = ["child", "servers"], help_heading = "Upstream")]
    openapi: Option<Description>,
    /// Serve every server of this JSON file, as Claude, Cursor, Gemini or VS Code has it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["upstream", "child"], help_heading = "Upstream")]
    servers: Option<PathBuf>,
    /// Stand in front of this stdio server, which is run without a shell
    #[arg(last = true, value_name = "COMMAND", help_heading = "Upstream")]
    child: Vec<String>,

    /// Allow this Host beside loopback: a name or *.example.com [env: ALLOWED_HOSTS]
    #[arg(long, value_name = "NAME", help_heading = "Checks")]
    allow_host: Vec<HostList>,
    /// Admit this browser origin, and turn on CORS for it
    #[arg(long, value_name = "ORIGIN", help_heading = "Checks")]
    allow_origin: Vec<OriginList>,
    /// Whether a 2026-07-28 request must carry clientInfo [default: required]
    #[arg(long, value_name = "required|optional", help_heading = "Checks")]
    client_info: Option<ClientInfo>,

    /// Calls for each caller, method and name, with a burst of N [default: 100/s]
    #[arg(long, value_name = "N/s|N/min|off", help_heading = "Rate limits")]
    rate_limit: Option<Rate>,
    /// Keep one budget across instances in this Valkey or Redis, such as redis://host:6379 [env: MCP_EDGE_SHARED_LIMITS]
    #[arg(long, value_name = "URL", help_heading = "Rate limits")]
    shared_limits: Option<Secret>,
    /// Believe X-Forwarded-For from this address or range [env: TRUSTED_PROXIES]
    #[arg(long, value_name = "CIDR", help_heading = "Rate limits")]
    trusted_proxy: Vec<ProxyList>,

    /// Require a key from this file, which `mcp-edge key new` writes
    #[arg(long, value_name = "FILE", help_heading = "Authentication")]
    api_keys: Option<PathBuf>,
    /// Refuse a caller without a verified credential; implied by --api-keys
    #[arg(long, help_heading = "Authentication")]
    require_auth: bool,
    /// Expose a server that has no authentication of its own to anyone who can reach it
    #[arg(long, help_heading = "Authentication")]
    allow_anonymous: bool,

    /// Serve TLS with this PEM certificate chain; a renewed one is picked up
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_key",
        help_heading = "Operation"
    )]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_cert",
        help_heading = "Operation"
    )]
    tls_key: Option<PathBuf>,
    /// Serve /health, /ready and /metrics here, outside the Host check
    #[arg(long, value_name = "ADDR", help_heading = "Operation")]
    admin_listen: Option<ListenAddress>,
    /// After SIGTERM, go on accepting for this long while /ready fails [default: 0s]
    #[arg(long, value_name = "DURATION", help_heading = "Operation")]
    drain_delay: Option<Span>,
    /// The least severe log line: error, warn, info, debug or trace [default: info] [env: MCP_EDGE_LOG]
    #[arg(long, value_name = "LEVEL", help_heading = "Operation")]
    log_level: Option<LogLevel>,
    /// The form of the log [default: text]
    #[arg(long, value_name = "text|json", help_heading = "Operation")]
    log_format: Option<LogFormat>,
    /// Log a line for each call, without its arguments, and for each refusal
    #[arg(long, help_heading = "Operation")]
    audit: bool,
}

impl Cli {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        self.run_command().map_err(|error| {
            let message = format!("{error:#}");
            anyhow::anyhow!(
                "{}",
                String::from_utf8_lossy(&redact_expansions(message.as_bytes()))
            )
        })
    }

    fn run_command(self) -> anyhow::Result<ExitCode> {
        match self.command {
            None => {
                let Options {
                    config,
                    servers,
                    openapi,
                    ..
                } = &self.options;
                let has_files = config.is_some() || servers.is_some() || openapi.is_some();
                // Before anything is read, since a config may be a pipe.
                if std::process::id() == 1 && (has_files || !self.options.child.is_empty()) {
                    return init::run();
                }
                let reread = || {
                    config.as_deref().map(Config::check_not_empty).transpose()?;
                    self.options.clone().into_config()
                };
                return serve::run(
                    self.options.clone().into_config()?,
                    has_files.then_some(&reread),
                );
            }
            Some(Command::Tools { key, options }) => {
                tools::run(options.into_config()?, key.as_deref())?
            }
            Some(Command::Check(arguments)) => return check::run(arguments),
            Some(Command::Key(command)) => key::run(command)?,
            Some(Command::Config(options)) => {
                let config = options.into_config()?;
                serve::validate(&config)?;
                write!(
                    std::io::stdout(),
                    "{}",
                    escape_toml(&config.into_redacted_toml()?)?
                )?;
            }
            Some(Command::Completions { shell }) => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "mcp-edge", &mut script);
                std::io::stdout().write_all(&script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Options {
    pub(crate) fn into_config(self) -> anyhow::Result<Config> {
        let mut config = self
            .config
            .as_deref()
            .map(Config::read)
            .transpose()?
            .unwrap_or_default();
        set(&mut config.listen, self.listen);
        set(&mut config.public_url, self.public_url.map(Some));
        set(&mut config.workers, self.workers.map(Some));
        set(
            &mut config.allow_hosts,
            non_empty(with_variable(self.allow_host, "ALLOWED_HOSTS")?),
        );
        set(&mut config.allow_origins, non_empty(self.allow_origin));
        set(
            &mut config.trusted_proxies,
            non_empty(with_variable(self.trusted_proxy, "TRUSTED_PROXIES")?),
        );
        set(&mut config.client_info, self.client_info);
        set(&mut config.admin_listen, self.admin_listen.map(Some));
        set(&mut config.api_keys, self.api_keys.map(Some));
        set(&mut config.rate_limit.default, self.rate_limit);
        set(
            &mut config.rate_limit.shared,
            self.shared_limits
                .or(variable("MCP_EDGE_SHARED_LIMITS")?)
                .map(Some),
        );
        set(&mut config.drain.delay, self.drain_delay);
        set(
            &mut config.log.level,
            self.log_level.or(variable("MCP_EDGE_LOG")?),
        );
        set(&mut config.log.format, self.log_format);
        if let (Some(certificate), Some(key)) = (self.tls_cert, self.tls_key) {
            config.tls = Some(Tls { certificate, key });
        }
        config.require_auth |= self.require_auth || config.api_keys.is_some();
        // Otherwise a caller who lacks them would only have to leave its token out.
        config.require_auth |= config
            .oauth
            .iter()
            .any(|oauth| !oauth.required_scopes.is_empty());
        config.allow_anonymous |= self.allow_anonymous;
        config.log.audit |= self.audit;
        if !self.child.is_empty() {
            config.upstream.openapi = None;
        }
        if self.upstream.is_some() || !self.child.is_empty() {
            (config.upstream.url, config.upstream.command) = (self.upstream, self.child);
        }
        if self.openapi.is_some() {
            (config.upstream.openapi, config.upstream.command) = (self.openapi, Vec::new());
        }
        set(&mut config.servers_file, self.servers.map(Some));
        config.add_servers_of_file()?;
        Ok(config)
    }
}

fn set<T>(setting: &mut T, given: Option<T>) {
    if let Some(given) = given {
        *setting = given;
    }
}

fn non_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}

/// A variable adds to its flag, where clap would have the flag replace it.
fn with_variable<T: FromStr<Err = Invalid>>(
    mut flags: Vec<T>,
    name: &str,
) -> anyhow::Result<Vec<T>> {
    flags.extend(variable(name)?);
    Ok(flags)
}

/// An empty variable counts as unset, since deployment templates often leave variables empty.
fn variable<T: FromStr<Err: Error + Send + Sync + 'static>>(
    name: &str,
) -> anyhow::Result<Option<T>> {
    let value = env::var_os(name).unwrap_or_default();
    let value = value.to_string_lossy();
    let is_set = !value
        .trim_matches(|c: char| c == ',' || c.is_whitespace())
        .is_empty();
    is_set
        .then(|| {
            value
                .parse()
                .with_context(|| format!("in the variable {name}"))
        })
        .transpose()
}
