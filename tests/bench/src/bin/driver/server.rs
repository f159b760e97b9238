//! How each server is started.

use std::{
    fmt, fs,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use clap::ValueEnum;
use tempfile::TempDir;

use crate::{
    gateway::{self, Backend, Behind},
    issuer::Issuer,
    machine::{Core, Machine},
    process::{Process, output},
};

/// A column of the results.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Server {
    #[value(name = "mcp-edge")]
    Edge,
    Rmcp,
    TowerMcp,
    Typescript,
    Hyper,
    Nginx,
    /// The crate.
    McpProxy,
    /// Another program of the same name.
    McpProxyNpm,
    RmcpOpenapi,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// What a server must offer for a workload.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Setup {
    /// `echo` and `countdown`.
    Plain,
    /// `records`, which the built-in server lacks.
    Records,
    /// This many generated tools.
    Tools(usize),
    Upstream,
    /// The same server, spoken to in the other era.
    Translated,
    /// `Upstream` behind TLS and HTTP/2, with a key, a policy and metrics.
    Deployed,
    Stdio,
    /// `Stdio`, for a legacy client in a session.
    Session,
    /// `Stdio` with this many generated tools, under this many patterns.
    Patterns {
        tools: usize,
        patterns: usize,
    },
    /// `Merged`, under a policy that hides each server's first ten tools.
    Filtered(Behind),
    Openapi,
    /// `Plain`, with metrics and the JSON audit.
    Observed,
    Merged(Behind),
    /// `echo`, on the server's own standard input and output.
    Pipes,
    ApiKey,
    Jwt,
    Throttled,
    /// This many workers or the default, with nothing pinned.
    Workers {
        count: Option<u32>,
        has_child: bool,
    },
}

/// A server that is listening. Fields drop in order: the server ends before what it depends on.
#[derive(Debug)]
pub(crate) struct Running {
    pub(crate) process: Process,
    pub(crate) address: SocketAddr,
    /// The `Authorization` value that it requires.
    pub(crate) credential: Option<String>,
    pub(crate) is_secure: bool,
    _upstream: Option<Process>,
    pub(crate) directory: TempDir,
}

impl Running {
    pub(crate) fn url(&self, path: &str) -> String {
        format!(
            "http{}://{}{path}",
            if self.is_secure { "s" } else { "" },
            self.address
        )
    }
}

impl Server {
    pub(crate) fn path(self) -> &'static str {
        if self == Self::McpProxy { "/" } else { "/mcp" }
    }
    pub(crate) fn on_pipes(self, machine: &Machine) -> Command {
        let binary = if self == Self::Edge {
            "bench-edge"
        } else {
            "bench-rmcp"
        };
        let mut command = machine.command(Core::Server, machine.binary(binary));
        command.arg("--stdio");
        command
    }

    pub(crate) fn start(self, setup: Setup, machine: &Machine) -> Result<Running> {
        let directory = tempfile::tempdir()?;
        let mut launch = Launch {
            machine,
            setup,
            directory: directory.path(),
            address: free_address()?,
            credential: None,
            upstream: None,
        };
        let command = match (self, setup) {
            (Self::Edge, Setup::Records | Setup::Tools(_)) => launch.fixtures("bench-edge"),
            (Self::Edge, _) => launch.edge()?,
            (Self::Rmcp, _) => launch.fixtures("bench-rmcp"),
            (Self::TowerMcp, _) => launch.fixtures("bench-tower-mcp"),
            (Self::Hyper, _) => launch.fixtures("bench-hyper"),
            (Self::Typescript, _) => launch.typescript(),
            (Self::Nginx, _) => launch.nginx()?,
            (Self::McpProxy, _) => launch.mcp_proxy()?,
            (Self::McpProxyNpm, _) => launch.mcp_proxy_npm(),
            (Self::RmcpOpenapi, _) => launch.rmcp_openapi()?,
        };
        let Launch {
            address,
            credential,
            upstream,
            ..
        } = launch;
        let process = Process::listening(command, address, &directory.path().join("server.log"))?;
        Ok(Running {
            process,
            address,
            credential,
            is_secure: matches!(setup, Setup::Deployed),
            _upstream: upstream,
            directory,
        })
    }
}

/// Builds a server's command, and collects what that needs beside it.
struct Launch<'a> {
    machine: &'a Machine,
    setup: Setup,
    directory: &'a Path,
    address: SocketAddr,
    credential: Option<String>,
    upstream: Option<Process>,
}

impl Launch<'_> {
    fn edge(&mut self) -> Result<Command> {
        let binary = self.machine.binary("mcp-edge");
        let (core, workers) = if let Setup::Workers { count, .. } = self.setup {
            (Core::Any, count)
        } else {
            (Core::Server, Some(1))
        };
        // Otherwise high enough that the limiter runs and never fires.
        let quota = if matches!(self.setup, Setup::Throttled) {
            "1/min"
        } else {
            "100000000/s"
        };
        let mut command = self.machine.command(core, &binary);
        command.args(["--listen", &self.address.to_string(), "--rate-limit", quota]);
        command.args(workers.map(|count| format!("--workers={count}")));
        match self.setup {
            Setup::Upstream | Setup::Translated | Setup::Deployed => {
                command
                    .arg("--upstream")
                    .arg(format!("http://{}/mcp", self.start_upstream()?));
            }
            Setup::Openapi => {
                let (description, base) = self.start_api()?;
                command
                    .arg("--openapi")
                    .arg(description)
                    .arg("--upstream")
                    .arg(base);
            }
            _ => {}
        }
        let config = self.edge_config()?;
        if !config.is_empty() {
            command
                .arg("--config")
                .arg(self.write("config.toml", &config)?);
        }
        match self.setup {
            Setup::Stdio
            | Setup::Session
            | Setup::Workers {
                has_child: true, ..
            } => self.append_child(&mut command),
            Setup::Patterns { tools, .. } => {
                _ = command
                    .arg("--")
                    .args(gateway::child(self.machine, Some(tools)))
            }
            Setup::ApiKey | Setup::Deployed => {
                let keys = self.directory.join("keys");
                self.credential = Some(output(
                    Command::new(binary)
                        .args(["key", "new", "bench", "--api-keys"])
                        .arg(&keys),
                )?);
                command.arg("--api-keys").arg(keys);
            }
            Setup::Jwt => {
                let (issuer, config) = (Issuer::start()?, self.directory.join("config.toml"));
                let url = format!("http://{}/mcp", self.address);
                fs::write(&config, issuer.config())?;
                self.credential = Some(format!("Bearer {}", issuer.token(&url)?));
                command
                    .args(["--require-auth", "--public-url", &url, "--config"])
                    .arg(config);
            }
            _ => {}
        }
        Ok(command)
    }

    fn edge_config(&mut self) -> Result<String> {
        let admin = "admin_listen = '127.0.0.1:0'\n";
        Ok(match self.setup {
            Setup::Merged(_) => gateway::edge_config(&self.backends()?)?,
            Setup::Filtered(_) => {
                gateway::edge_config(&self.backends()?)?
                    + &gateway::denial(["*_search_000*".into()])
            }
            Setup::Patterns { patterns, .. } => gateway::denial(gateway::patterns(patterns)),
            Setup::Translated => "upstream.protocol = 'legacy'".into(),
            Setup::Observed => format!("{admin}log = {{ format = 'json', audit = true }}"),
            Setup::Deployed => {
                self.make_certificate()?;
                format!(
                    "{admin}tls = {{ certificate = 'chain.pem', key = 'key.pem' }}\n{}",
                    gateway::denial(gateway::patterns(10))
                )
            }
            _ => String::new(),
        })
    }

    fn make_certificate(&self) -> Result<()> {
        let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench -out chain.pem -keyout key.pem";
        output(
            Command::new("openssl")
                .args(arguments.split(' '))
                .current_dir(self.directory),
        )
        .map(drop)
    }

    /// Starts a REST API. Returns its description and its base URL.
    fn start_api(&mut self) -> Result<(PathBuf, String)> {
        let (process, address) =
            gateway::start_upstream("bench-hyper", self.machine, self.directory)?;
        self.upstream = Some(process);
        Ok((
            self.write("openapi.json", include_str!("openapi.json"))?,
            format!("http://{address}"),
        ))
    }

    fn rmcp_openapi(&mut self) -> Result<Command> {
        let (description, base) = self.start_api()?;
        let mut command = self.machine.command(
            Core::Server,
            self.machine.binary("../peers/bin/rmcp-openapi-server"),
        );
        command.arg(description).args([
            "--base-url",
            &base,
            "--port",
            &self.address.port().to_string(),
        ]);
        command
            .env("RMCP_OPENAPI_LOG", "error")
            .env("RUST_LOG", "error");
        Ok(command)
    }

    fn fixtures(&self, binary: &str) -> Command {
        self.with_options(
            self.machine
                .command(Core::Server, self.machine.binary(binary)),
        )
    }

    fn typescript(&self) -> Command {
        self.with_options(self.node("bench-server.ts"))
    }

    fn mcp_proxy(&mut self) -> Result<Command> {
        let config = gateway::mcp_proxy_config(&self.backends()?, self.address)?;
        let mut command = self
            .machine
            .command(Core::Server, self.machine.binary("../peers/bin/mcp-proxy"));
        command
            .arg("--config")
            .arg(self.write("config.toml", &config)?);
        Ok(command)
    }

    fn backends(&mut self) -> Result<Vec<Backend>> {
        let behind = match self.setup {
            Setup::Merged(behind) | Setup::Filtered(behind) => behind,
            Setup::Upstream | Setup::Translated => Behind::Http,
            _ => Behind::Child,
        };
        let backends;
        (backends, self.upstream) = behind.start(self.machine, self.directory)?;
        Ok(backends)
    }

    fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        fs::write(self.directory.join(name), text)?;
        Ok(self.directory.join(name))
    }

    fn mcp_proxy_npm(&self) -> Command {
        let mut command = self.node("node_modules/.bin/mcp-proxy");
        command.args([
            "--host",
            &self.address.ip().to_string(),
            "--port",
            &self.address.port().to_string(),
        ]);
        command.args([
            "--server",
            "stream",
            "--stateless",
            "--no-eventStore",
            "--upstreamProtocol",
            "modern",
        ]);
        self.append_child(&mut command);
        command
    }

    fn nginx(&mut self) -> Result<Command> {
        let is_secure = matches!(self.setup, Setup::Deployed);
        is_secure.then(|| self.make_certificate()).transpose()?;
        let tls = " ssl http2; ssl_protocols TLSv1.3; ssl_certificate chain.pem; ssl_certificate_key key.pem";
        let config = include_str!("nginx.conf")
            .replace("@TLS@", if is_secure { tls } else { "" })
            .replace("@LISTEN@", &self.address.to_string())
            .replace("@UPSTREAM@", &self.start_upstream()?.to_string());
        fs::write(self.directory.join("nginx.conf"), config)?;
        let mut command = self.machine.command(Core::Server, "nginx");
        command
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(self.directory);
        Ok(command)
    }

    fn node(&self, script: &str) -> Command {
        let mut command = self.machine.command(Core::Server, self.machine.node());
        command
            .env("NODE_ENV", "production")
            .arg(self.machine.node_file(script));
        command
    }

    fn with_options(&self, mut command: Command) -> Command {
        command.arg("--listen").arg(self.address.to_string());
        if let Setup::Tools(count) = self.setup {
            command.arg("--tools").arg(count.to_string());
        }
        command
    }

    fn start_upstream(&mut self) -> Result<SocketAddr> {
        let (process, address) =
            gateway::start_upstream("bench-rmcp", self.machine, self.directory)?;
        self.upstream = Some(process);
        Ok(address)
    }

    fn append_child(&self, command: &mut Command) {
        command.arg("--").args(gateway::child(self.machine, None));
    }
}

pub(crate) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}
