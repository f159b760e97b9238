//! `mcp-edge check`: verifies a deployment from outside.

mod cases;
mod probe;

use std::{
    io::Write,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Context;
use http::HeaderValue;
use serde::Serialize;

use self::{cases::Case, probe::Target};
use crate::config::{
    CREDENTIAL_VARIABLE, Unquoted,
    values::{HttpUrl, Span},
};
use crate::ops::escape::escape_controls;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The MCP endpoint; a bare origin gets /mcp
    #[arg(value_parser = Unquoted::<HttpUrl>::new())]
    url: HttpUrl,
    /// Fail unless /health reports this commit, in full or by its first seven or more digits
    #[arg(long, value_name = "SHA", value_parser = parse_commit)]
    commit: Option<String>,
    /// Wait up to this long for the endpoint, its commit and its upstream to appear
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    wait: Span,
    /// The variable that holds the value of the Authorization header [default: MCP_EDGE_AUTHORIZATION, if set]
    #[arg(long, value_name = "NAME")]
    credential_env: Option<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const UPSTREAM: &str = "the upstream answers";

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    found: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<&'static str>,
}

fn parse_commit(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_lowercase())
        .filter(|commit| commit.len() >= 7)
        .ok_or("give at least seven digits of the commit")
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let findings = runtime.block_on(run_all(&arguments))?;
    let failed = findings.iter().filter(|finding| !finding.ok).count();
    let mut out = std::io::stdout().lock();
    if arguments.json {
        writeln!(
            out,
            "{:#}",
            serde_json::json!({"ok": failed == 0, "checks": findings})
        )?;
    } else {
        for finding in &findings {
            match finding.found.as_ref().zip(finding.fix) {
                Some((found, fix)) => writeln!(out, "FAIL  {}: {found}. Fix: {fix}", finding.name)?,
                None => writeln!(out, "ok    {}", finding.name)?,
            }
        }
        writeln!(
            out,
            "{} of {} checks hold",
            findings.len() - failed,
            findings.len()
        )?;
    }
    Ok(if failed == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

async fn run_all(arguments: &Arguments) -> anyhow::Result<Vec<Finding>> {
    let target = Target::new(
        &arguments.url.0,
        credential(arguments.credential_env.as_deref())?,
    )?;
    let deadline = Instant::now() + arguments.wait.0;
    let preflight = || {
        [
            Some(cases::reachable()),
            arguments.commit.clone().map(cases::commit),
        ]
        .into_iter()
        .flatten()
        .collect()
    };
    let mut findings = run_cases(&target, preflight()).await;
    while findings.iter().any(|finding| !finding.ok) && Instant::now() < deadline {
        tokio::time::sleep(POLL_INTERVAL).await;
        findings = run_cases(&target, preflight()).await;
    }
    if findings[0].ok {
        // The servers behind a new instance may still be starting.
        while Instant::now() < deadline
            && run_cases(&target, vec![cases::list_tools()])
                .await
                .iter()
                .any(|finding| finding.name == UPSTREAM)
        {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        findings.extend(run_cases(&target, cases::all(&target).await).await);
    }
    Ok(findings)
}

async fn run_cases(target: &Target, cases: Vec<Case>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Case {
        name,
        probe,
        verify,
        fix,
    } in cases
    {
        let (failure, fix) = match target.send(probe).await {
            Ok(reply) if reply.status == 401 && verify(&reply).is_err() => (
                Some("401".into()),
                "put a valid Authorization value in the variable MCP_EDGE_AUTHORIZATION, or name another with --credential-env",
            ),
            // What depends on the upstream cannot be checked, and would all be blamed on the wrong thing.
            Ok(reply)
                if is_about_the_upstream(reply.status.as_u16(), &reply.json)
                    && name != cases::REACHABLE =>
            {
                if findings
                    .iter()
                    .all(|finding: &Finding| finding.name != UPSTREAM)
                {
                    let cause = reply.json["error"]["message"]
                        .as_str()
                        .and_then(|it| it.split(". ").next())
                        .unwrap_or("no cause");
                    let found =
                        escape_controls(&format!("got {}: {cause:.200}", reply.status.as_u16()))
                            .into_owned();
                    let fix = "start the server behind the endpoint, or correct its URL, command or credential; the endpoint's log has the cause";
                    findings.push(Finding {
                        name: UPSTREAM,
                        ok: false,
                        found: Some(found),
                        fix: Some(fix),
                    });
                }
                continue;
            }
            Ok(reply) => (verify(&reply).err(), fix),
            Err(error) => (Some(format!("{error:#}")), fix),
        };
        let found = failure.map(|failure| escape_controls(&failure).into_owned());
        findings.push(Finding {
            name,
            ok: found.is_none(),
            fix: found.is_some().then_some(fix),
            found,
        });
    }
    findings
}

fn credential(variable: Option<&str>) -> anyhow::Result<Option<HeaderValue>> {
    let name = variable.unwrap_or(CREDENTIAL_VARIABLE);
    let text = std::env::var(name)
        .ok()
        .filter(|text| !text.trim().is_empty());
    anyhow::ensure!(
        text.is_some() || variable.is_none(),
        "the variable {name} is not set; set it to the value of the Authorization header"
    );
    text.map(|text| {
        HeaderValue::try_from(text.trim())
            .with_context(|| format!("the variable {name} must hold one line"))
    })
    .transpose()
}

/// A 403 with this code says that its settings need something that the caller lacks.
fn is_about_the_upstream(status: u16, json: &serde_json::Value) -> bool {
    matches!(status, 502 | 504)
        || (status == 403 && json["error"]["code"] == mcp_edge_layers::code::INTERNAL_ERROR)
}
