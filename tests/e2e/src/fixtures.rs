//! The files that an operator gives the binary.

use std::path::PathBuf;

use tempfile::TempDir;
use tokio::process::Command;

use crate::{ProcessOutput, binary, run};

/// A key file, managed through `mcp-edge key`.
#[derive(Debug)]
pub struct Keys {
    /// Where it is.
    pub path: String,
    _directory: TempDir,
}

impl Default for Keys {
    fn default() -> Self {
        let directory = TempDir::new().unwrap();
        Self {
            path: directory.path().join("keys.json").display().to_string(),
            _directory: directory,
        }
    }
}

impl Keys {
    /// Runs `mcp-edge key` on this file.
    pub async fn command(&self, arguments: &[&str]) -> ProcessOutput {
        run(binary()
            .arg("key")
            .args(arguments)
            .args(["--api-keys", &self.path]))
        .await
    }

    /// Adds a key, and returns its `Authorization` value.
    pub async fn add(&self, name: &str, options: &[&str]) -> String {
        self.command(&[&["new", name], options].concat())
            .await
            .success()
            .trim_end()
            .to_owned()
    }
}

/// A self-signed certificate for 127.0.0.1 and `mcp.test`, and its key.
#[derive(Debug)]
pub struct Certificate {
    /// The certificate's PEM file.
    pub chain: String,
    /// The key's PEM file.
    pub key: String,
    _directory: TempDir,
}

impl Certificate {
    /// Makes a new one.
    pub async fn generate() -> Self {
        let directory = TempDir::new().unwrap();
        let [chain, key] =
            ["chain.pem", "key.pem"].map(|name| directory.path().join(name).display().to_string());
        let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=e2e \
                         -addext subjectAltName=IP:127.0.0.1,DNS:mcp.test -addext basicConstraints=critical,CA:FALSE";
        run(Command::new("openssl")
            .args(arguments.split(' '))
            .args(["-out", &chain, "-keyout", &key]))
        .await
        .success();
        Self {
            chain,
            key,
            _directory: directory,
        }
    }
}

/// A config file in a directory of its own.
#[derive(Debug)]
pub struct ConfigFile {
    /// Where it is.
    pub path: PathBuf,
    _directory: TempDir,
}

impl ConfigFile {
    /// Writes it.
    pub fn new(toml: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("settings.toml");
        std::fs::write(&path, toml).unwrap();
        Self {
            path,
            _directory: directory,
        }
    }

    /// `mcp-edge config` with this file.
    pub fn show(&self) -> Command {
        let mut command = binary();
        command.args(["config", "--config"]).arg(&self.path);
        command
    }
}
