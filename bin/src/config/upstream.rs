//! The table of one server: `[upstream]`, or `[servers.NAME]`.

use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};

use super::{
    Secret,
    expansions::Expansion,
    limits,
    redaction::{Redactor, TextKind},
    values::*,
};

#[derive(Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Upstream {
    pub(crate) url: Option<HttpUrl>,
    /// Takes the place of `url` when the settings are printed, since a redacted URL does not parse.
    #[serde(
        rename(serialize = "url"),
        skip_deserializing,
        skip_serializing_if = "Option::is_none"
    )]
    redacted_url: Option<String>,
    #[serde(serialize_with = "program_only")]
    pub(crate) command: Vec<String>,
    pub(crate) openapi: Option<Description>,
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) protocol: Option<Protocol>,
    pub(crate) shared: bool,
    /// Unset, it is `caller` where `env` or `cwd` differs by caller, and else `session`.
    pub(crate) isolation: Option<Isolation>,
    pub(crate) stateless: bool,
    pub(crate) roots: bool,
    /// Whether the child's arguments may name a directory that holds a key, config or secret file.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) trusted: bool,
    /// Unset, it holds for a single upstream only.
    pub(crate) pass_credentials: Option<bool>,
    pub(crate) pass_paths: Vec<EndpointPath>,
    pub(crate) max_sessions: NonZeroUsize,
    pub(crate) max_children: NonZeroUsize,
    pub(crate) idle_timeout: Span,
    pub(crate) session_key: Option<Secret>,
    pub(crate) prefix: Option<String>,
    pub(crate) include: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) exclude: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) disabled: bool,
    pub(crate) headers: BTreeMap<HeaderKey, Secret>,
    pub(crate) env: BTreeMap<String, Secret>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) credentials: BTreeMap<String, Secret>,
    /// The variables that its entry in a servers file has used.
    #[serde(skip)]
    pub(crate) expansions: Vec<Expansion>,
}

impl Upstream {
    pub(crate) fn names_a_server(&self) -> bool {
        self.url.is_some() || !self.command.is_empty() || self.openapi.is_some()
    }

    /// The URL of an MCP server, and not the base of an API.
    pub(crate) fn mcp_url(&self) -> Option<&http::Uri> {
        self.url
            .as_ref()
            .filter(|_| self.openapi.is_none())
            .map(|url| &url.0)
    }

    /// Refuses a key that would have no effect. `table` is its name in messages.
    pub(crate) fn check(&self, table: &str, is_merged: bool) -> anyhow::Result<()> {
        let (is_api, is_stdio) = (self.openapi.is_some(), !self.command.is_empty());
        let is_http = is_api || self.url.is_some();
        let key = if is_api { "openapi" } else { "url" };
        ensure!(
            !(is_http && is_stdio),
            "{table}.{key} and {table}.command are both set; keep one"
        );
        ensure!(
            !is_merged || self.names_a_server(),
            "{table} names no server; give it a url, a command or an openapi"
        );
        let for_http = (
            is_http,
            if is_merged {
                "an HTTP server; give its url"
            } else {
                "an HTTP upstream; set --upstream"
            },
        );
        let for_stdio = (is_stdio, "a stdio server; give its command");
        let for_one = (!is_merged, "a single HTTP upstream; move it to [upstream]");
        let for_several = (
            is_merged,
            "one of several servers; name the table [servers.NAME]",
        );
        let for_mcp = (
            !is_api,
            "an MCP server, and openapi names a REST API; keep one",
        );
        let for_api = (is_api, "a REST API; give its openapi");
        let for_choice = (is_merged || is_api, for_several.1);
        let keys = [
            ("protocol", self.protocol.is_some(), for_mcp),
            ("shared", self.shared, for_mcp),
            ("isolation", self.isolation.is_some(), for_mcp),
            ("stateless", self.stateless, for_mcp),
            ("pass_paths", !self.pass_paths.is_empty(), for_mcp),
            ("session_key", self.session_key.is_some(), for_mcp),
            ("credentials", !self.credentials.is_empty(), for_api),
            ("headers", !self.headers.is_empty(), for_http),
            (
                "protocol = \"sse\"",
                self.protocol == Some(Protocol::Sse),
                for_http,
            ),
            ("ca_file", self.ca_file.is_some(), for_http),
            (
                "pass_credentials",
                self.pass_credentials == Some(true),
                for_http,
            ),
            ("pass_paths", !self.pass_paths.is_empty(), for_one),
            ("pass_paths", !self.pass_paths.is_empty(), for_http),
            ("session_key", self.session_key.is_some(), for_one),
            ("env", !self.env.is_empty(), for_stdio),
            ("cwd", self.cwd.is_some(), for_stdio),
            ("roots", self.roots, for_stdio),
            ("trusted", self.trusted, for_stdio),
            ("prefix", self.prefix.is_some(), for_several),
            ("include", self.include.is_some(), for_choice),
            ("exclude", !self.exclude.is_empty(), for_choice),
            ("disabled", self.disabled, for_several),
        ];
        if let Some((key, _, (_, purpose))) = keys
            .iter()
            .find(|(_, is_set, (applies, _))| *is_set && !applies)
        {
            bail!("{table}.{key} is for {purpose}, or remove it");
        }
        ensure!(
            !(self.roots && self.shared),
            "{table}.roots would let one client choose every caller's directories; remove it, or {table}.shared"
        );
        ensure!(
            !(self.isolation.is_some() && self.shared),
            "{table}.isolation contradicts {table}.shared, under which all callers share the server; keep one"
        );
        Ok(())
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.headers
            .values()
            .chain(self.env.values())
            .chain(self.credentials.values())
            .chain(&self.session_key)
    }

    /// Hides the values of variables in each setting that is printed. The table is then fit only for printing.
    pub(super) fn redact_expansions(&mut self) {
        let mut redactor = Redactor::default();
        self.expansions
            .iter()
            .for_each(|expansion| expansion.add_to(&mut redactor));
        let redact = |text: &str| {
            redactor
                .redact_text(text, TextKind::Diagnostic)
                .into_owned()
        };
        self.redacted_url = self.url.take().map(|url| redact(&without_query(&url.0)));
        self.cwd = self
            .cwd
            .take()
            .map(|path| redact(&path.to_string_lossy()).into());
        for text in self
            .command
            .iter_mut()
            .chain(self.include.iter_mut().flatten())
            .chain(&mut self.exclude)
        {
            *text = redact(text);
        }
    }

    pub(super) fn rebase(&mut self, directory: &Path) {
        self.cwd
            .iter_mut()
            .chain(&mut self.ca_file)
            .for_each(|path| *path = directory.join(&*path));
        if let Some(Description(FileOrUrl::File(path))) = &mut self.openapi {
            *path = directory.join(&*path);
        }
        let tables = self
            .headers
            .values_mut()
            .chain(self.env.values_mut())
            .chain(self.credentials.values_mut());
        for secret in tables.chain(&mut self.session_key) {
            secret.rebase(directory);
        }
    }
}

/// Hides the command's arguments, which often include a key.
fn program_only<S: serde::Serializer>(
    command: &[String],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(
        command
            .iter()
            .enumerate()
            .map(|(at, word)| if at == 0 { word } else { "<hidden>" }),
    )
}

impl Default for Upstream {
    fn default() -> Self {
        Self {
            url: None,
            redacted_url: None,
            command: Vec::new(),
            openapi: None,
            cwd: None,
            ca_file: None,
            protocol: None,
            shared: false,
            isolation: None,
            stateless: false,
            roots: false,
            trusted: false,
            pass_credentials: None,
            pass_paths: Vec::new(),
            max_sessions: limits::count(1000),
            max_children: limits::count(32),
            idle_timeout: Span(Duration::from_secs(600)),
            session_key: None,
            prefix: None,
            include: None,
            exclude: Vec::new(),
            disabled: false,
            headers: BTreeMap::new(),
            env: BTreeMap::new(),
            credentials: BTreeMap::new(),
            expansions: Vec::new(),
        }
    }
}
