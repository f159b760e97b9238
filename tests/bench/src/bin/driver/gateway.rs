//! The servers behind a gateway, and the config that names them to each gateway.

use std::{fmt::Write, net::SocketAddr, path::Path, process::Command};

use anyhow::Result;
use serde_json::json;

use crate::{
    machine::{Core, Machine},
    process::Process,
    server::free_address,
};

/// What a gateway merges. The servers are named `s0`, `s1` and so on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Behind {
    Http,
    Child,
    /// Children with generated tools.
    Lists {
        servers: usize,
        tools: usize,
    },
}

pub(crate) enum Backend {
    Url(String),
    Command(Vec<String>),
}

/// Starts one of our HTTP servers.
pub(crate) fn start_upstream(
    binary: &str,
    machine: &Machine,
    directory: &Path,
) -> Result<(Process, SocketAddr)> {
    let address = free_address()?;
    let mut command = machine.command(Core::Load, machine.binary(binary));
    command.arg("--listen").arg(address.to_string());
    Ok((
        Process::listening(command, address, &directory.join("upstream.log"))?,
        address,
    ))
}

/// The words that run an rmcp server on stdio.
pub(crate) fn child(machine: &Machine, tools: Option<usize>) -> Vec<String> {
    let mut child: Command = machine.command(Core::Load, machine.binary("bench-rmcp"));
    child
        .arg("--stdio")
        .args(tools.map(|count| format!("--tools={count}")));
    [child.get_program()]
        .into_iter()
        .chain(child.get_args())
        .map(|word| word.to_string_lossy().into())
        .collect()
}

impl Behind {
    pub(crate) fn start(
        self,
        machine: &Machine,
        directory: &Path,
    ) -> Result<(Vec<Backend>, Option<Process>)> {
        Ok(match self {
            Self::Http => {
                let (process, address) = start_upstream("bench-rmcp", machine, directory)?;
                (
                    vec![Backend::Url(format!("http://{address}/mcp"))],
                    Some(process),
                )
            }
            Self::Child => (vec![Backend::Command(child(machine, None))], None),
            Self::Lists { servers, tools } => (
                (0..servers)
                    .map(|_| Backend::Command(child(machine, Some(tools))))
                    .collect(),
                None,
            ),
        })
    }
}

pub(crate) fn edge_config(backends: &[Backend]) -> Result<String> {
    let mut config = String::new();
    for (number, backend) in backends.iter().enumerate() {
        match backend {
            Backend::Url(url) => writeln!(config, "[servers.s{number}]\nurl = {url:?}")?,
            Backend::Command(words) => {
                writeln!(config, "[servers.s{number}]\ncommand = {}", json!(words))?
            }
        }
    }
    Ok(config)
}

/// Patterns of several shapes, many of which share text with the generated tools. The first hides ten of those.
pub(crate) fn patterns(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|n| match n % 4 {
        _ if n == 0 => "search_000*".into(),
        0 => format!("delete_{n}_*"),
        1 => format!("*_admin{n}"),
        2 => format!("search_*_v{n}"),
        _ => format!("*{n}*internal*"),
    })
}

pub(crate) fn denial(patterns: impl IntoIterator<Item = String>) -> String {
    format!(
        "[[policy.deny]]\ntools = {}\n",
        json!(Vec::from_iter(patterns))
    )
}

pub(crate) fn mcp_proxy_config(backends: &[Backend], address: SocketAddr) -> Result<String> {
    let mut config = format!(
        "[proxy]\nname = 'bench'\nseparator = '_'\n[proxy.listen]\nhost = '{}'\nport = {}\n\
         [observability]\nlog_level = 'error'\n",
        address.ip(),
        address.port()
    );
    for (number, backend) in backends.iter().enumerate() {
        writeln!(config, "[[backends]]\nname = 's{number}'")?;
        match backend {
            Backend::Url(url) => writeln!(config, "transport = 'http'\nurl = {url:?}")?,
            Backend::Command(words) => {
                writeln!(
                    config,
                    "transport = 'stdio'\ncommand = {:?}\nargs = {}",
                    words[0],
                    json!(words[1..])
                )?;
            }
        }
    }
    Ok(config)
}
