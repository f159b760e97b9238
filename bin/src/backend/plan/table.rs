//! From one server's table to its settings, with its secrets read.

use std::{ffi::OsString, path::Path};

use anyhow::{Context as _, bail, ensure};
use http::{HeaderName, HeaderValue};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use url::Url;

use crate::{
    backend::{
        openapi::{ApiSettings, Credentials, Secret},
        personal::{CallerTemplate, unescape_placeholders},
        selection::Selection,
        upstream::{
            http::{HttpSettings, OwnHeaders, PassedCredentials},
            stdio::{ProcessEnvironment, StdioSettings},
        },
    },
    config::{
        self, Config,
        values::{Description, FileOrUrl, Isolation},
    },
};

/// What one of several children gets of our environment, beside each `LC_*`.
const BASIC_VARIABLES: [&str; 9] = [
    "HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER",
];

/// The end of each error about a placeholder.
pub(super) const ESCAPE_HINT: &str =
    "for the literal text, double the braces, as in {{caller}} or {{claim.NAME}}";

/// The value of a secret that has no placeholder.
pub(super) fn reveal_fixed(secret: &config::Secret) -> anyhow::Result<String> {
    secret.map_text(unescape_placeholders).reveal()
}

/// `url` with each escaped placeholder as literal text.
fn unescape_url(url: &http::Uri) -> String {
    unescape_placeholders(&url.to_string())
}

/// One server's table, and what is around it.
pub(super) struct Table<'a> {
    pub(super) table: &'a config::Upstream,
    pub(super) config: &'a Config,
    pub(super) label: &'a str,
    pub(super) is_alone: bool,
}

impl Table<'_> {
    /// Where one would stay as it is, all callers would share what each was meant to have alone.
    pub(super) fn check_placeholders(&self) -> anyhow::Result<()> {
        let (table, label) = (self.table, self.label);
        let url = table.url.as_ref().map(|url| url.0.to_string());
        let places = table
            .command
            .iter()
            .map(|word| ("command", word.clone()))
            .chain(url.map(|url| ("url", url)));
        let prefixes = table
            .secrets()
            .map(|secret| ("secret's prefix", secret.prefix().to_owned()));
        if let Some((key, _)) = places
            .chain(prefixes)
            .find(|(_, text)| CallerTemplate::parse(text).is_some())
        {
            bail!(
                "{label}: a {{caller}} or a {{claim.NAME}} has no effect in a {key}; use headers, env, cwd or a secret's file; {ESCAPE_HINT}"
            );
        }
        let has_nameless_claim = table
            .secrets()
            .filter_map(CallerTemplate::of)
            .any(|it| it.has_nameless_claim());
        ensure!(
            !has_nameless_claim,
            "{label} has a {{claim.}} with no name; write one such as {{claim.email}}; {ESCAPE_HINT}"
        );
        Ok(())
    }

    /// A reply may repeat all of a request, and has a frame around it.
    fn max_message_size(&self) -> usize {
        self.config.limits.body_size.0.saturating_add(4096)
    }

    pub(super) fn http(&self, url: &http::Uri, metadata_url: &str) -> anyhow::Result<HttpSettings> {
        let Self {
            table,
            config,
            is_alone,
            ..
        } = *self;
        let passed_credentials =
            config
                .passes_credentials_to(table, is_alone)
                .then(|| PassedCredentials {
                    metadata_url: metadata_url.to_owned(),
                    names_own_issuer: !is_alone
                        || !config.oauth.is_empty()
                        || !config.metadata.authorization_servers.is_empty(),
                    verifies_tokens: !config.oauth.is_empty(),
                });
        Ok(HttpSettings {
            url: unescape_url(url).parse()?,
            authorities: self.authorities()?,
            headers: self.headers()?,
            credentials: self.collect_credentials(&[])?,
            passes_headers: table.pass_credentials.unwrap_or(is_alone),
            passed_credentials,
            protocol: table.protocol,
            has_other_paths: !table.pass_paths.is_empty(),
            is_shared: table.shared,
            isolation: table.isolation.unwrap_or(Isolation::Session),
            is_stateless: table.stateless,
            max_sessions: table.max_sessions.get(),
            idle_timeout: table.idle_timeout.0,
            max_message_size: self.max_message_size(),
        })
    }

    pub(super) fn api(
        &self,
        description: &Description,
        selection: Selection,
    ) -> anyhow::Result<ApiSettings> {
        let Self {
            table,
            config,
            is_alone,
            label,
        } = *self;
        let parse =
            |url: &str| Url::parse(url).with_context(|| format!("{label} has a malformed URL"));
        let document = match &description.0 {
            FileOrUrl::Url(url) => parse(&url.0.to_string())?,
            FileOrUrl::File(path) => Url::from_file_path(std::path::absolute(path)?)
                .ok()
                .context("it is no path")?,
        };
        let secret = |(scheme, secret): (&String, &config::Secret)| {
            let fixed = || {
                reveal_fixed(secret)
                    .with_context(|| format!("in {label}.credentials.{scheme}"))
                    .map(Secret::Fixed)
            };
            Ok((
                scheme.trim().into(),
                CallerTemplate::of(secret)
                    .map_or_else(fixed, |it| Ok(Secret::CallerTemplate(it)))?,
            ))
        };
        Ok(ApiSettings {
            // Parsing resolves any `..` in a path.
            document: document.as_str().parse()?,
            base: table
                .url
                .as_ref()
                .map(|url| parse(&unescape_url(&url.0)))
                .transpose()?,
            authorities: self.authorities()?,
            credentials: Credentials {
                headers: self.headers()?,
                secrets: table
                    .credentials
                    .iter()
                    .map(secret)
                    .collect::<anyhow::Result<_>>()?,
                passes_own: table.pass_credentials.unwrap_or(is_alone),
            },
            selection,
            is_public: !config.verifies_credentials(),
            max_reply_size: config.limits.body_size.0,
        })
    }

    fn authorities(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let read = |path: &Path| {
            let text = std::fs::read_to_string(path)
                .with_context(|| format!("cannot read {} as PEM text", path.display()))?;
            // The parser's errors quote the file, which may be a key by mistake.
            let all =
                CertificateDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes())
                    .collect::<Result<Vec<_>, _>>();
            all.ok()
                .filter(|all| !all.is_empty())
                .with_context(|| format!("{} holds no PEM certificate", path.display()))
        };
        self.table
            .ca_file
            .as_deref()
            .map_or(Ok(Vec::new()), read)
            .with_context(|| format!("in {}.ca_file", self.label))
    }

    fn headers(&self) -> anyhow::Result<OwnHeaders> {
        let mut headers = OwnHeaders::default();
        for (key, secret) in &self.table.headers {
            let name = key.0.parse::<HeaderName>()?;
            if let Some(personal) = CallerTemplate::of(secret) {
                headers.personal.push((name, personal));
                continue;
            }
            let value = reveal_fixed(secret).and_then(|text| {
                HeaderValue::try_from(text).context("the value must be one line of text")
            });
            let mut value = value.with_context(|| format!("in {}.headers.{name}", self.label))?;
            value.set_sensitive(true);
            headers.fixed.insert(name, value);
        }
        Ok(headers)
    }

    pub(super) fn stdio(&self) -> anyhow::Result<StdioSettings> {
        let table = self.table;
        let personal_directory = table
            .cwd
            .as_ref()
            .and_then(|path| CallerTemplate::parse(path.to_str()?));
        let directory = match &table.cwd {
            Some(path) if personal_directory.is_none() => Some(
                path.to_str()
                    .map_or_else(|| path.clone(), |text| unescape_placeholders(text).into()),
            ),
            _ => None,
        };
        let (mut common, mut personal_variables) = (
            ProcessEnvironment {
                directory,
                variables: Vec::new(),
            },
            Vec::new(),
        );
        for (name, secret) in &table.env {
            match CallerTemplate::of(secret) {
                Some(personal) => personal_variables.push((name.clone(), personal)),
                None => common.variables.push((
                    name.clone(),
                    reveal_fixed(secret)
                        .with_context(|| format!("in {}.env.{name}", self.label))?,
                )),
            }
        }
        // Two children of one caller would both write that caller's files.
        let is_personal = !personal_variables.is_empty() || personal_directory.is_some();
        let default_isolation = if is_personal {
            Isolation::Caller
        } else {
            Isolation::Session
        };
        let inherited = self.inherited_variables();
        Ok(StdioSettings {
            command: table
                .command
                .iter()
                .map(|word| unescape_placeholders(word))
                .collect(),
            credentials: self.collect_credentials(&inherited)?,
            inherited,
            common,
            personal_variables,
            personal_directory,
            is_shared: table.shared,
            isolation: table.isolation.unwrap_or(default_isolation),
            is_stateless: table.stateless,
            max_children: table.max_children.get(),
            idle_timeout: table.idle_timeout.0,
            max_line_size: self.max_message_size(),
            passes_roots: table.roots,
            protocol: table.protocol,
        })
    }

    /// Never one that holds a secret of ours.
    fn inherited_variables(&self) -> Vec<OsString> {
        let is_basic = |name: &str| BASIC_VARIABLES.contains(&name) || name.starts_with("LC_");
        let passes = |name: &OsString| match self.is_alone {
            true => !self.config.secret_variables().any(|secret| name == secret),
            false => name.to_str().is_some_and(is_basic),
        };
        std::env::vars_os()
            .map(|(name, _)| name)
            .filter(passes)
            .collect()
    }
}
