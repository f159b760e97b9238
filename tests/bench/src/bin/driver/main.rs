//! Measures mcp-edge beside its peers. Run it through `tests/bench/run`, which installs and builds first.

mod callgrind;
mod chart;
mod expect;
mod gateway;
mod instructions;
mod issuer;
mod latency;
mod load;
mod machine;
mod measure;
mod payload;
mod pipes;
mod process;
mod report;
mod request;
mod server;
mod stress;
mod suite;
mod workload;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};

use crate::{callgrind::Callgrind, machine::Machine, measure::Schedule, server::Server};

/// Measures mcp-edge beside its peers, and prints the results as Markdown.
#[derive(Debug, Parser)]
struct Cli {
    /// Run the workloads whose name contains this. `scaling` and `workers` run only when asked for.
    #[arg(long, value_name = "SUBSTRING")]
    only: Option<String>,

    /// How many runs each median is taken from.
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,

    /// How long each run lasts.
    #[arg(long, value_name = "S", default_value_t = 1, value_parser = value_parser!(u32).range(1..=600))]
    seconds: u32,

    /// Measure only these servers.
    #[arg(long, value_delimiter = ',')]
    servers: Vec<Server>,

    /// Run the stress trials in place of the benchmark.
    #[arg(long)]
    stress: bool,

    /// Measure the time that mcp-edge adds, in place of the benchmark.
    #[arg(long)]
    latency: bool,

    /// Count user-space instructions per request with callgrind, in place of timing.
    #[arg(long, conflicts_with_all = ["stress", "latency", "chart"])]
    instructions: bool,

    /// Also draw the results as a bar chart.
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let machine = Machine::inspect(cli.instructions.then(Callgrind::new).transpose()?)?;
    if cli.stress {
        return stress::run(&machine, cli.only.as_deref().unwrap_or_default());
    }
    if cli.latency {
        return latency::run(&machine);
    }
    let schedule = Schedule {
        rounds: cli.rounds,
        seconds: cli.seconds,
    };

    let mut workloads = suite::workloads(&payload::source_text(&machine.repository)?);
    workloads.retain_mut(|workload| {
        workload
            .entrants
            .retain(|entrant| cli.servers.is_empty() || cli.servers.contains(&entrant.server));
        let chosen = cli
            .only
            .as_ref()
            .map_or(workload.by_default, |only| workload.name.contains(only));
        chosen && !workload.entrants.is_empty()
    });
    ensure!(
        !workloads.is_empty(),
        "no workload matches --only and --servers"
    );

    if cli.instructions {
        instructions::run(&workloads, &machine)?;
        println!("\n{}", machine.describe()?);
        return Ok(());
    }
    let rows = workloads
        .iter()
        .map(|workload| {
            measure::workload(workload, schedule, &machine).with_context(|| workload.name.clone())
        })
        .collect::<Result<Vec<_>>>()?;

    println!(
        "{}\n{}\n{}",
        report::summary(&rows),
        report::details(&rows),
        report::method(schedule)
    );
    println!("{}", machine.describe()?);
    if let Some(path) = cli.chart {
        fs::write(&path, chart::draw(&rows))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
