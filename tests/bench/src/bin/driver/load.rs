//! One run of wrk, or of h2load.

use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};
use http::StatusCode;
use serde::Deserialize;

use crate::{process::output, request::Request, server::Running};

/// Posts a file and prints a [`Run`]. A `response` hook would slow the load, so replies are checked apart.
const SCRIPT: &str = r#"
function init(args)
  wrk.method = "POST"
  wrk.body = assert(io.open(args[1], "rb")):read("*a")
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests":%d,"micros":%d,"p99_micros":%d,"refused":%d,"socket_errors":%d}',
    summary.requests, summary.duration, latency:percentile(99), errors.status,
    errors.connect + errors.read + errors.write + errors.timeout))
end
"#;

/// What wrk saw.
#[derive(Debug, Deserialize)]
pub(crate) struct Run {
    pub(crate) requests: u64,
    pub(crate) micros: u64,
    pub(crate) p99_micros: u64,
    /// Replies with a status of 400 or more.
    refused: u64,
    socket_errors: u64,
}

impl Run {
    pub(crate) fn faultless(requests: u64, micros: u64, p99_micros: u64) -> Self {
        Self {
            requests,
            micros,
            p99_micros,
            refused: 0,
            socket_errors: 0,
        }
    }
}

/// A request to repeat, and the status that every reply must have.
#[derive(Debug)]
pub(crate) struct Load<'a> {
    pub(crate) request: &'a Request,
    pub(crate) status: StatusCode,
    pub(crate) connections: u32,
    pub(crate) seconds: u32,
}

impl Load<'_> {
    pub(crate) fn run(&self, mut wrk: Command, server: &Running) -> Result<Run> {
        let (script, body) = (
            server.directory.path().join("load.lua"),
            server.directory.path().join("body.json"),
        );
        fs::write(&script, SCRIPT)?;
        fs::write(&body, &self.request.body)?;

        wrk.args(["--threads", "1", "--timeout", "30s", "--script"])
            .arg(script);
        wrk.args([
            "--connections",
            &self.connections.to_string(),
            "--duration",
            &self.seconds.to_string(),
        ]);
        for (name, value) in &self.request.headers {
            wrk.arg("--header").arg(format!("{name}: {value}"));
        }
        let printed = output(wrk.arg(server.url(self.request.path)).arg(body))?;
        let run: Run = serde_json::from_str(printed.lines().last().unwrap_or_default())
            .with_context(|| format!("wrk printed no summary:\n{printed}"))?;

        let refusals = if self.status.is_success() {
            0
        } else {
            run.requests
        };
        ensure!(
            run.refused == refusals,
            "{} of {} requests were refused, not {refusals}",
            run.refused,
            run.requests
        );
        ensure!(
            run.socket_errors == 0,
            "{} socket errors or timeouts",
            run.socket_errors
        );
        Ok(run)
    }

    /// One stream on each connection, as clients have.
    pub(crate) fn run_over_http2(&self, mut h2load: Command, server: &Running) -> Result<Run> {
        let (body, log) = (
            server.directory.path().join("body.json"),
            server.directory.path().join("requests.tsv"),
        );
        fs::write(&body, &self.request.body)?;
        fs::write(&log, "")?;
        h2load.args([
            "--clients",
            &self.connections.to_string(),
            "--duration",
            &self.seconds.to_string(),
        ]);
        for (name, value) in &self.request.headers {
            h2load.arg("--header").arg(format!("{name}: {value}"));
        }
        let printed = output(
            h2load
                .arg("--data")
                .arg(body)
                .arg("--log-file")
                .arg(&log)
                .arg(server.url(self.request.path)),
        )?;
        ensure!(
            printed.contains("protocol: h2") && printed.contains(" 0 failed, 0 errored"),
            "h2load printed:\n{printed}"
        );
        let log = fs::read_to_string(log)?;
        let mut micros: Vec<u64> = log
            .lines()
            .filter_map(|line| line.split('\t').nth(2)?.parse().ok())
            .collect();
        micros.sort_unstable();
        let p99 = micros
            .get(micros.len() * 99 / 100)
            .context("no request finished")?;
        Ok(Run::faultless(
            micros.len() as u64,
            u64::from(self.seconds) * 1_000_000,
            *p99,
        ))
    }
}
