//! The start-up banner.

use std::{
    io::Write,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use crate::{config::Config, ops::escape::escape_lines};

pub(crate) fn print(
    config: &Config,
    mut address: SocketAddr,
    admin: Option<SocketAddr>,
) -> anyhow::Result<()> {
    let (public_url, choice) = config.public_url(address.port())?;
    let reach = if address.ip().is_unspecified() {
        " (on every interface)"
    } else {
        ""
    };
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let is_localhost = address.ip() == Ipv4Addr::LOCALHOST || address.ip() == Ipv6Addr::LOCALHOST;
    // An OAuth client requires exactly the URL in the metadata.
    let url = match format!(
        "{}://localhost:{}{}",
        config.scheme(),
        address.port(),
        config.endpoint_path()
    ) {
        url if url == public_url && is_localhost && config.offers_sign_in() => url,
        _ => format!("{}://{address}{}", config.scheme(), config.endpoint_path()),
    };
    let admin = admin
        .map(|admin| format!("Probes and metrics: http://{admin}/ready\n"))
        .unwrap_or_default();
    let curl = curl(config, is_localhost, &url);
    let banner = format!(
        "mcp-edge serves {url}{reach}\nPublic URL: {public_url} ({choice})\n{admin}Try it:\n  {curl}"
    );
    // A closed stdout must not stop the server.
    let _ = writeln!(std::io::stdout(), "{}", escape_lines(&banner));
    Ok(())
}

fn curl(config: &Config, is_allowed_host: bool, url: &str) -> String {
    let (method, name, params) = if config.has_upstream() {
        ("tools/list", "", "")
    } else {
        (
            "tools/call",
            " -H 'Mcp-Name: echo'",
            r#""name":"echo","arguments":{"text":"hello"},"#,
        )
    };
    let options = [
        // The certificate names the public host, and not this address.
        (config.tls.is_some(), " --insecure"),
        (!is_allowed_host, " -H 'Host: localhost'"),
        (
            config.require_auth,
            " -H \"Authorization: $MCP_EDGE_AUTHORIZATION\"",
        ),
    ];
    let options: String = options
        .into_iter()
        .filter_map(|(applies, option)| applies.then_some(option))
        .collect();
    let headers = format!(
        "-H 'Content-Type: application/json' -H 'MCP-Protocol-Version: 2026-07-28' -H 'Mcp-Method: {method}'{name}"
    );
    let envelope = r#""io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientInfo":{"name":"curl","version":"1"},"io.modelcontextprotocol/clientCapabilities":{}"#;
    let body = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{{params}"_meta":{{{envelope}}}}}}}"#
    );
    let url = url.replace('\'', r"'\''");
    format!(
        "curl -s '{url}'{options} -H 'Accept: application/json, text/event-stream' {headers} -d '{body}'"
    )
}
