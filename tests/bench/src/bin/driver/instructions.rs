//! User-space instructions per request, counted by callgrind. Unlike a timing, a count does not drift with the machine.

use anyhow::{Context, Result, ensure};

use crate::{
    machine::Machine,
    measure::Trial,
    server::{Server, Setup},
    workload::{Entrant, Workload},
};

/// The load generator abandons one request at the end of a run, which adds at most 0.2% at this count.
const MIN_REQUEST_COUNT: u64 = 500;
const MAX_SECONDS: u32 = 30;

/// Prints a Markdown table with a row for each entrant that can be counted.
pub(crate) fn run(workloads: &[Workload], machine: &Machine) -> Result<()> {
    println!("| Work | Server | Instructions per request |\n| --- | --- | --: |");
    for workload in workloads {
        for entrant in workload
            .entrants
            .iter()
            .filter(|entrant| is_countable(entrant))
        {
            let label = entrant.label();
            let count = count_per_request(entrant, machine)
                .with_context(|| format!("{}: {label}", workload.name))?;
            println!("| {} | {label} | {count} |", workload.name);
        }
    }
    Ok(())
}

/// Node's count depends on its JIT compiler, and callgrind runs one thread at a time.
fn is_countable(entrant: &Entrant) -> bool {
    !matches!(entrant.server, Server::Typescript | Server::McpProxyNpm)
        && !matches!(entrant.setup, Setup::Workers { .. })
}

fn count_per_request(entrant: &Entrant, machine: &Machine) -> Result<u64> {
    let callgrind = machine
        .callgrind
        .as_ref()
        .context("the servers do not run under callgrind")?;
    let mut trial = Trial::start(entrant, 1, machine)?;
    let per_second = trial.load(1, machine)?.requests.max(1);
    let seconds = u32::try_from(MIN_REQUEST_COUNT.div_ceil(per_second))?.min(MAX_SECONDS);
    callgrind.reset_count(trial.process_id())?;
    let request_count = trial.load(seconds, machine)?.requests;
    let total = callgrind.read_count(trial.process_id())?;
    ensure!(request_count > 0, "no request finished in {seconds} s");
    trial.check()?;
    Ok(total / request_count)
}
