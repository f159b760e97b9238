//! A running `mcp-edge`.

use std::ffi::OsStr;

use tempfile::TempDir;
use tokio::process::Command;

use crate::{Process, binary, wait_until};

const CONFIG_FILE: &str = "mcp-edge.toml";

/// The binary, on a port of its own choice.
#[derive(Debug)]
pub struct Edge {
    /// Its process.
    pub process: Process,
    /// Its MCP endpoint.
    pub url: String,
    directory: TempDir,
}

/// The settings of an [`Edge`].
#[derive(Debug)]
pub struct EdgeBuilder {
    command: Command,
    has_address: bool,
    child: Option<Command>,
    directory: TempDir,
}

impl Edge {
    /// Settings to add to.
    pub fn builder() -> EdgeBuilder {
        EdgeBuilder {
            command: binary(),
            has_address: false,
            child: None,
            directory: TempDir::new().unwrap(),
        }
    }

    /// Starts it with these arguments.
    pub async fn start(arguments: &[&str]) -> Self {
        Self::builder().args(arguments).start().await
    }

    /// Replaces its config file and sends SIGHUP. Returns the log's line on how that went.
    pub async fn reload(&self, toml: &str) -> String {
        let verdicts = || {
            let output = self.process.output();
            let is_verdict = |line: &&str| {
                line.contains("reloaded the settings") || line.contains("the settings stay")
            };
            output
                .lines()
                .filter(is_verdict)
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        let before = verdicts().len();
        std::fs::write(self.directory.path().join(CONFIG_FILE), toml).unwrap();
        self.process.signal(rustix::process::Signal::HUP);
        wait_until("the reload", async || verdicts().into_iter().nth(before)).await
    }

    /// The URL of another path.
    pub fn at(&self, path: &str) -> String {
        format!(
            "{}{path}",
            self.url.split('/').take(3).collect::<Vec<_>>().join("/")
        )
    }

    /// Its address and port.
    pub fn address(&self) -> &str {
        self.url.split('/').nth(2).unwrap()
    }

    /// The URL of a path on the admin listener.
    pub async fn admin(&self, path: &str) -> String {
        url_in(&self.process.wait_for_line("Probes and metrics").await).replace("/ready", path)
    }
}

impl EdgeBuilder {
    /// Adds arguments.
    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.has_address |= arguments.contains(&"--listen");
        self.command.args(arguments);
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Gives it a config file with this text.
    pub fn config(mut self, toml: &str) -> Self {
        let path = self.directory.path().join(CONFIG_FILE);
        std::fs::write(&path, toml).unwrap();
        self.command.arg("--config").arg(path);
        self
    }

    /// Puts it in front of this stdio server.
    pub fn child(mut self, child: Command) -> Self {
        self.child = Some(child);
        self
    }

    /// Starts it, and waits until it serves.
    pub async fn start(mut self) -> Edge {
        let process = self.spawn();
        let url = url_in(&process.wait_for_line("mcp-edge serves").await);
        Edge {
            process,
            url,
            directory: self.directory,
        }
    }

    /// Expects the start to fail, and returns the output.
    pub async fn refusal(mut self) -> String {
        let mut process = self.spawn();
        assert!(!process.exit().await.success());
        process.output()
    }

    fn spawn(&mut self) -> Process {
        if !self.has_address {
            self.command.args(["--listen", "127.0.0.1:0"]);
        }
        if let Some(child) = self.child.as_ref().map(Command::as_std) {
            self.command
                .arg("--")
                .arg(child.get_program())
                .args(child.get_args());
        }
        Process::spawn(&mut self.command)
    }
}

fn url_in(line: &str) -> String {
    line.split(' ')
        .find(|word| word.starts_with("http"))
        .unwrap()
        .to_owned()
}
