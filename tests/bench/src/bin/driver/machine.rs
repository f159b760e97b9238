//! Where the programs are, which cores they run on, and how to say so in the report.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::{
    callgrind::Callgrind,
    process::{output, proc_field},
};

/// Where a process runs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Core {
    /// The core that the measured server has to itself.
    Server,
    /// The core of the load, and of whatever stands behind a proxy.
    Load,
    Any,
}

/// The machine that the benchmark runs on.
#[derive(Debug)]
pub(crate) struct Machine {
    pub(crate) repository: PathBuf,
    /// If set, what runs on [`Core::Server`] runs under it.
    pub(crate) callgrind: Option<Callgrind>,
    binaries: PathBuf,
    cores: Vec<u32>,
}

impl Machine {
    pub(crate) fn inspect(callgrind: Option<Callgrind>) -> Result<Self> {
        let mut cores = Vec::new();
        for range in proc_field("self/status", "Cpus_allowed_list")
            .context("the benchmark needs Linux")?
            .split(',')
        {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cores.extend(first.parse::<u32>()?..=last.parse()?);
        }
        if cores.len() < 2 {
            bail!("the benchmark needs two cores: one for the server and one for the load");
        }
        let repository = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../..")
            .canonicalize()?;
        Ok(Self {
            repository,
            callgrind,
            binaries: env::current_exe()?.with_file_name(""),
            cores,
        })
    }

    /// A program that cargo built beside this one.
    pub(crate) fn binary(&self, name: &str) -> PathBuf {
        self.binaries.join(name)
    }

    /// A file of the Node project.
    pub(crate) fn node_file(&self, path: &str) -> PathBuf {
        self.repository.join("tests/node").join(path)
    }

    pub(crate) fn node(&self) -> PathBuf {
        self.node_file("node_modules/.bin/node")
    }

    /// A command that runs `program` on `core`. `taskset` becomes the program, so the process id is the program's.
    pub(crate) fn command(&self, core: Core, program: impl AsRef<OsStr>) -> Command {
        let number = match core {
            Core::Server => self.cores[0],
            Core::Load => self.cores[1],
            Core::Any => return Command::new(program),
        };
        let mut command = Command::new("taskset");
        command.arg("--cpu-list").arg(number.to_string());
        if let (Core::Server, Some(callgrind)) = (core, &self.callgrind) {
            command.args(callgrind.get_launcher());
        }
        command.arg(program);
        command
    }

    /// The hardware and the versions, as a Markdown list.
    pub(crate) fn describe(&self) -> Result<String> {
        let unknown = |_| "unknown".to_owned();
        let cpu = proc_field("cpuinfo", "model name").unwrap_or_else(unknown);
        let memory = proc_field("meminfo", "MemTotal")?
            .trim_end_matches(" kB")
            .parse::<u64>()?
            >> 20;
        let system = output(Command::new("uname").arg("-srm"))?;
        let git = output(
            Command::new("git")
                .args(["describe", "--always", "--dirty"])
                .current_dir(&self.repository),
        );

        let lock = fs::read_to_string(self.repository.join("Cargo.lock"))?;
        let crates = [
            "mcp-edge",
            "rmcp",
            "tower-mcp",
            "hyper",
            "tokio",
            "mimalloc",
        ]
        .map(|name| {
            let entry = lock.split_once(&format!("name = \"{name}\"\nversion = \""));
            format!(
                "{name} {}",
                entry
                    .and_then(|(_, rest)| rest.split('"').next())
                    .unwrap_or("unknown")
            )
        });
        let manifest: Value = serde_json::from_slice(&fs::read(self.node_file("package.json"))?)?;
        let packages = ["node", "@modelcontextprotocol/server", "mcp-proxy"].map(|name| {
            format!(
                "{name} {}",
                manifest["devDependencies"][name]
                    .as_str()
                    .unwrap_or("unknown")
            )
        });

        Ok([
            format!(
                "- Machine: {cpu}, {} cores, {memory} GiB, {system}",
                self.cores.len()
            ),
            format!("- Commit: {}", git.unwrap_or_else(unknown)),
            format!(
                "- Rust: rustc {}, {}",
                version("rustc", "-V")?,
                crates.join(", ")
            ),
            format!("- Node: {}", packages.join(", ")),
            format!(
                "- Others: {}, wrk {}",
                version("nginx", "-v")?,
                version("wrk", "-v")?
            ),
        ]
        .join("\n"))
    }
}

/// The first word with a digit that a program prints. nginx uses standard error, and wrk exits with a failure.
fn version(program: &str, flag: &str) -> Result<String> {
    let output = Command::new(program)
        .arg(flag)
        .output()
        .with_context(|| format!("cannot start {program}"))?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    let word = text
        .split_whitespace()
        .find(|word| word.contains(|c: char| c.is_ascii_digit()));
    Ok(word.unwrap_or("unknown").to_owned())
}
