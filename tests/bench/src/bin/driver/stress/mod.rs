//! Puts the binary under strain on loopback, and fails unless it holds. Each trial stops by itself.

mod client;
mod failures;
mod greed;
mod memory;

use std::{net::SocketAddr, process::Command, time::Duration};

use anyhow::{Context, Result};
use tokio::{runtime, time::timeout};

use crate::{machine::Machine, process::Process, server::free_address};

const TRIAL_LIMIT: Duration = Duration::from_secs(900);

/// High enough that the limiter runs and never fires.
const AMPLE_QUOTA: [&str; 2] = ["--rate-limit", "100000000/s"];

/// Runs the trials whose name contains `only`, and prints a Markdown row for each.
pub(crate) fn run(machine: &Machine, only: &str) -> Result<()> {
    let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    files.current = files.maximum;
    rustix::process::setrlimit(rustix::process::Resource::Nofile, files)?;

    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let trial =
        |name: &str, trial: std::pin::Pin<Box<dyn Future<Output = Result<String>> + '_>>| {
            if name.contains(only) {
                let figures = runtime
                    .block_on(async { timeout(TRIAL_LIMIT, trial).await? })
                    .context(name.to_owned())?;
                println!("| {name} | {figures} |");
            }
            anyhow::Ok(())
        };
    println!("| Trial | Result |\n|---|---|");
    for greedy in greed::trials() {
        trial(&greedy.to_string(), Box::pin(greedy.run(machine)))?;
    }
    trial(
        "10,000 idle connections",
        Box::pin(memory::idle_connections(machine)),
    )?;
    trial(
        "5,000 open streams",
        Box::pin(memory::open_streams(machine)),
    )?;
    trial(
        "1,000 stalled and 200 real 16 MB uploads",
        Box::pin(memory::uploads(machine)),
    )?;
    trial(
        "Small calls beside 16 MB ones",
        Box::pin(memory::beside_large_calls(machine)),
    )?;
    trial(
        "Five million mixed requests",
        Box::pin(memory::mixed_requests(machine)),
    )?;
    trial(
        "SIGTERM under load",
        Box::pin(failures::termination(machine)),
    )?;
    trial(
        "Two instances and one store",
        Box::pin(failures::shared_store(machine)),
    )
}

struct Edge {
    process: Process,
    address: SocketAddr,
}

impl Edge {
    fn start(machine: &Machine, arguments: &[&str]) -> Result<Self> {
        Self::start_as(Command::new(machine.binary("mcp-edge")), arguments)
    }

    fn start_as(mut command: Command, arguments: &[&str]) -> Result<Self> {
        let address = free_address()?;
        command
            .args(["--listen", &address.to_string(), "--workers", "2"])
            .args(arguments);
        Ok(Self {
            process: Process::listening(command, address, tempfile::NamedTempFile::new()?.path())?,
            address,
        })
    }
}
