//! Which values of a server's table are credentials.

use std::ffi::OsString;

use anyhow::Context;

use super::table::{Table, reveal_fixed};
use crate::{
    backend::{
        credentials::{CallerCredential, ServerCredentials},
        personal::{CallerTemplate, Place, unescape_placeholders},
    },
    config::{
        redaction::{Redactor, is_credential_name},
        values::{Description, FileOrUrl},
    },
};

/// An inherited variable with a shorter value is a flag or a number, such as `MAX_TOKENS=4096`.
const MIN_INHERITED_LENGTH: usize = 8;

impl Table<'_> {
    /// `inherited_variables` are those of our environment that the server gets.
    pub(super) fn collect_credentials(
        &self,
        inherited_variables: &[OsString],
    ) -> anyhow::Result<ServerCredentials> {
        let table = self.table;
        let mut fixed = Redactor::default();
        let mut per_caller = Vec::new();

        let headers = table
            .headers
            .iter()
            .map(|(name, secret)| ("headers", &name.0, secret));
        let variables = table.env.iter().map(|(name, secret)| ("env", name, secret));
        let schemes = table
            .credentials
            .iter()
            .map(|(name, secret)| ("credentials", name, secret));
        for (key, name, secret) in headers.chain(variables).chain(schemes) {
            if !(key == "credentials"
                || is_credential_name(name)
                || secret.variable().is_some_and(is_credential_name))
            {
                continue;
            }
            let prefix = unescape_placeholders(secret.prefix());
            if let Some(template) = CallerTemplate::of(secret) {
                let place = if key == "env" {
                    Place::Path
                } else {
                    Place::Header
                };
                per_caller.push(CallerCredential {
                    name: name.clone(),
                    template,
                    place,
                    prefix,
                });
            } else {
                let value = reveal_fixed(secret)
                    .with_context(|| format!("in {}.{key}.{name}", self.label))?;
                fixed.add_named_value(name, &value, &prefix);
            }
        }

        let description_url = match &table.openapi {
            Some(Description(FileOrUrl::Url(url))) => Some(url),
            _ => None,
        };
        for url in table.url.iter().chain(description_url) {
            fixed.add_query(url.0.query().unwrap_or_default());
        }

        for expansion in &table.expansions {
            if is_credential_name(&expansion.name) {
                fixed.add_credential(&expansion.value);
            }
            if table
                .url
                .as_ref()
                .is_some_and(|url| url.0.to_string().contains(expansion.value.trim()))
            {
                expansion.add_for_diagnostics(&mut fixed);
            }
        }

        for name in inherited_variables.iter().filter_map(|name| name.to_str()) {
            if is_credential_name(name)
                && let Ok(value) = std::env::var(name)
                && value.len() >= MIN_INHERITED_LENGTH
            {
                fixed.add_credential(&value);
            }
        }
        Ok(ServerCredentials::new(fixed, per_caller))
    }
}
