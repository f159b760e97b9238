//! The results as Markdown.

use clap::ValueEnum;

use crate::{
    measure::{Figures, Row, Schedule},
    server::Server,
    workload::{Role, Target},
};

/// CPU per request, with a row for each workload and a column for each server.
pub(crate) fn summary(rows: &[Row<'_>]) -> String {
    let mut servers = Server::value_variants().to_vec();
    servers.retain(|&server| rows.iter().any(|row| find(row, server).is_some()));

    let mut table = line(
        "Server CPU per request, µs",
        servers.iter().map(Server::to_string),
    );
    table += &line("---", servers.iter().map(|_| "--:".to_owned()));
    for row in rows {
        let cpu = |&server| {
            find(row, server).map_or("–".to_owned(), |figures| number(figures.cpu_micros))
        };
        table += &line(row.name, servers.iter().map(cpu));
    }
    table
}

/// Every figure, and each comparison beside its target.
pub(crate) fn details(rows: &[Row<'_>]) -> String {
    let mut table = String::from(
        "| Workload | Server | CPU, µs | Requests/s | p99, ms | Idle RSS, MiB | Peak RSS, MiB | mcp-edge | Target |\n\
         | --- | --- | --: | --: | --: | --: | --: | --- | --- |\n",
    );
    for row in rows {
        for (index, figures) in row.figures.iter().enumerate() {
            let numbers = [
                figures.cpu_micros,
                figures.per_second,
                figures.p99_millis,
                figures.idle_mib,
                figures.peak_mib,
            ];
            let cells = [figures.entrant.label()]
                .into_iter()
                .chain(numbers.map(number))
                .chain(verdict(row, figures));
            table += &line(if index == 0 { row.name } else { "" }, cells);
        }
    }
    table
}

pub(crate) fn method(Schedule { rounds, seconds }: Schedule) -> String {
    format!(
        "- Method: the median of {rounds} alternating runs of {seconds} s, after a warm-up, in a fresh process for each \
         workload. Except for `workers`, the server has one core, and wrk shares another with any upstream or child. \
         Idle memory is read before the first request."
    )
}

/// About three significant digits.
pub(crate) fn number(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

/// mcp-edge comes first in a row, so this finds it rather than its baseline.
fn find<'a>(row: &'a Row<'_>, server: Server) -> Option<&'a Figures<'a>> {
    row.figures
        .iter()
        .find(|figures| figures.entrant.server == server)
}

/// How mcp-edge compares with `other`, and whether that meets the target.
fn verdict(row: &Row<'_>, other: &Figures<'_>) -> [String; 2] {
    let target = other.entrant.target();
    let Some(ours) = row
        .subject()
        .filter(|_| other.entrant.role != Role::Subject)
    else {
        return [
            String::new(),
            target.map(|target| target.to_string()).unwrap_or_default(),
        ];
    };
    let cost = ours.cpu_micros / other.cpu_micros;
    let throughput = ours.per_second / other.per_second;
    let ratio = match (target, &other.entrant.role) {
        (Some(Target::MoreThroughput), _) => format!("{}× its throughput", number(throughput)),
        (Some(Target::Faster(_)), _) | (None, Role::Peer(_)) => {
            format!("{}× as fast", number(cost.recip()))
        }
        (Some(Target::Cost(_)) | None, _) => format!("{}× its cost", number(cost)),
    };
    let outcome = target.map(|target| {
        let met = match target {
            Target::Faster(factor) => cost.recip() >= factor,
            Target::Cost(factor) => cost <= factor,
            Target::MoreThroughput => throughput > 1.0,
        };
        format!("{target}: {}", if met { "met" } else { "**missed**" })
    });
    [ratio, outcome.unwrap_or_default()]
}

fn line(first: &str, cells: impl Iterator<Item = String>) -> String {
    format!("| {first} | {} |\n", cells.collect::<Vec<_>>().join(" | "))
}
