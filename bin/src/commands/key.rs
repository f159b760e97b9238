//! `mcp-edge key`: the API keys in a file.

use std::{
    io::Write,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use clap::{Args, Subcommand};
use mcp_edge_layers::{KeyFile, Quota, api_keys::NewKey};

use crate::{config::values::parse_duration, ops::escape::escape_controls};

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Add a key, and print its Authorization value; it cannot be shown again
    New {
        /// The key's name, which is unique in the file
        name: String,
        /// The organisation in the key [default: the name]
        #[arg(long, value_name = "ID")]
        org: Option<String>,
        /// Grant this scope
        #[arg(long = "scope", value_name = "SCOPE", value_delimiter = ',')]
        scopes: Vec<String>,
        /// The key's own quota, in place of the server's default
        #[arg(long, value_name = "N/s|N/min")]
        rate_limit: Option<Quota>,
        /// Have it stop working after this time, such as 90d [default: never]
        #[arg(long, value_name = "DURATION", value_parser = lifetime)]
        expires: Option<Duration>,
        /// Allow the name of a revoked key; the new key gets every file and secret that {caller} selects for it
        #[arg(long)]
        reuse_name: bool,
        #[command(flatten)]
        file: File,
    },
    /// Give a key a new secret, and print its Authorization value; its identity, scopes and quota stay
    Rotate {
        /// The key's name
        name: String,
        /// Let the old secret work for this long, such as 1h
        #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = span)]
        overlap: Duration,
        /// Have it stop working after this time [default: when it would have]
        #[arg(long, value_name = "DURATION", value_parser = lifetime)]
        expires: Option<Duration>,
        #[command(flatten)]
        file: File,
    },
    /// List the keys, without their secrets
    List {
        #[command(flatten)]
        file: File,
    },
    /// Remove a key and reserve its name; a running server refuses it within a second
    Revoke {
        /// The key's name
        name: String,
        #[command(flatten)]
        file: File,
    },
}

#[derive(Debug, Args)]
pub(crate) struct File {
    /// The key file
    #[arg(long, value_name = "FILE")]
    api_keys: PathBuf,
}

fn span(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("write a time with its unit, such as 30m, 1h or 90d")
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    Some(span(text)?)
        .filter(|span| span.as_secs() > 0)
        .ok_or("a key must last a second at least; leave this out for one that never expires")
}

/// Clamped, since the file can be edited by hand and the formatter fails past the year 9999.
fn date(seconds: u64) -> String {
    humantime::format_rfc3339_seconds(
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.min(253_402_300_799)),
    )
    .to_string()
}

pub(crate) fn run(command: Command) -> anyhow::Result<()> {
    let mut out = std::io::stdout().lock();
    match command {
        Command::New {
            name,
            org,
            scopes,
            rate_limit,
            expires,
            reuse_name,
            file,
        } => {
            let scopes = scopes.iter().flat_map(|scopes| scopes.split_whitespace());
            let mut key = NewKey::new(name)
                .scopes(scopes)
                .quota(rate_limit)
                .expires_in(expires);
            if let Some(org) = org {
                key = key.org_id(org);
            }
            if reuse_name {
                key = key.reuse_name();
            }
            let key = KeyFile::new(file.api_keys).create(key)?;
            writeln!(out, "ApiKey {}:{}", key.org_id(), key.expose_secret())?;
        }
        Command::Rotate {
            name,
            overlap,
            expires,
            file,
        } => {
            let key = KeyFile::new(file.api_keys).rotate(&name, overlap, expires)?;
            writeln!(out, "ApiKey {}:{}", key.org_id(), key.expose_secret())?;
        }
        Command::List { file } => {
            let keys = KeyFile::new(file.api_keys).list()?;
            writeln!(
                out,
                "{:<20} {:<20} {:<20} {:<20} {:<10} SCOPES",
                "NAME", "ORGANISATION", "CREATED", "EXPIRES", "QUOTA"
            )?;
            for key in keys {
                let (created, expires) =
                    (date(key.created), key.expires.map_or("never".into(), date));
                let quota = key
                    .quota
                    .map_or("default".into(), |quota| quota.to_string());
                let overlap = key
                    .overlap_ends()
                    .map(|end| format!(" (an old secret works until {})", date(end)));
                let (scopes, overlap) = (key.scopes.join(" "), overlap.unwrap_or_default());
                let name = escape_controls(&key.name);
                let org_id = escape_controls(&key.org_id);
                let scopes = escape_controls(&scopes);
                writeln!(
                    out,
                    "{name:<20} {org_id:<20} {created} {expires:<20} {quota:<10} {scopes}{overlap}"
                )?;
            }
        }
        Command::Revoke { name, file } => KeyFile::new(file.api_keys).revoke(&name)?,
    }
    Ok(())
}
