//! The JSON file in which a client, such as Claude, Cursor, Gemini or VS Code, keeps its servers.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Map, Value};

use super::{
    Secret, Upstream, expansions::Expansion, read_text, values::Protocol, variables::Variables,
};

/// Adds the file's servers to `servers`. A table of the same name has further settings for that server.
pub(super) fn add_to(servers: &mut BTreeMap<String, Upstream>, path: &Path) -> anyhow::Result<()> {
    let file =
        parse(&read_text(path)?).with_context(|| format!("{} is not JSON", path.display()))?;
    let (entries, path) = (entries_of(&file), std::path::absolute(path)?);
    ensure!(
        entries.clone().next().is_some(),
        "{} has no servers; name them in \"mcpServers\" or \"servers\"",
        path.display()
    );
    let directory = path.parent().unwrap_or(&path);
    for (name, entry) in entries {
        let table = servers.entry(name.clone()).or_default();
        let add = |table: &mut Upstream| {
            ensure!(
                !table.names_a_server(),
                "it is defined twice; keep one url or command"
            );
            let members = entry
                .as_object()
                .context("write an object, with a command or a url")?;
            let entry = Entry {
                members,
                variables: Variables::beside(directory),
            };
            let outcome = entry.add_to(table);
            let expanded = entry.variables.into_expanded();
            table.expansions = expanded
                .into_iter()
                .map(|(name, value)| Expansion { name, value })
                .collect();
            table.expansions.iter().for_each(Expansion::register);
            outcome
        };
        // Gemini's settings turn servers off by name.
        let names = |key: &str| {
            file["mcp"][key]
                .as_array()
                .map(|names| names.iter().any(|it| it == name))
        };
        table.disabled |= names("excluded") == Some(true) || names("allowed") == Some(false);
        add(table).with_context(|| format!("{}, server {name:?}", path.display()))?;
    }
    Ok(())
}

/// Whether `text` is such a file.
pub(super) fn is_one(text: &str) -> bool {
    parse(text).is_ok_and(|file| entries_of(&file).next().is_some())
}

fn parse(text: &str) -> anyhow::Result<Value> {
    jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default())
        .map_err(|error| anyhow!("line {}: {}", error.line_display(), error.kind()))
}

fn entries_of(file: &Value) -> impl Iterator<Item = (&String, &Value)> + Clone {
    // The last is in VS Code's settings.json.
    [
        &file["mcpServers"],
        &file["servers"],
        &file["mcp"]["servers"],
    ]
    .into_iter()
    .filter_map(Value::as_object)
    .flatten()
}

/// One server in the file. No message quotes a value, which may be a secret.
struct Entry<'a> {
    members: &'a Map<String, Value>,
    variables: Variables<'a>,
}

impl Entry<'_> {
    fn add_to(&self, table: &mut Upstream) -> anyhow::Result<()> {
        table.disabled |=
            self.flag("disabled")? == Some(true) || self.flag("enabled")? == Some(false);
        if table.disabled {
            return Ok(());
        }
        ensure!(
            self.get("envFile").is_none(),
            "envFile is not read; set its variables here, and name them in env as ${{NAME}}"
        );
        let kind = self
            .text("type")?
            .unwrap_or_default()
            .to_ascii_lowercase()
            .replace(['-', '_', ' '], "");
        match (
            self.text("command")?,
            self.text("httpUrl")?
                .or(self.text("url")?)
                .or(self.text("serverUrl")?),
        ) {
            (Some(command), None) if matches!(&*kind, "" | "stdio" | "local") => {
                table.command = [command.trim().to_owned()]
                    .into_iter()
                    .chain(self.list("args")?.unwrap_or_default())
                    .collect();
                table.cwd = table
                    .cwd
                    .take()
                    .or(self.text("cwd")?.map(|cwd| self.variables.directory(&cwd)));
                for (name, value) in self.table("env")? {
                    table.env.entry(name).or_insert(Secret::Text(value));
                }
            }
            (None, Some(url))
                if matches!(&*kind, "" | "http" | "streamablehttp" | "remote" | "sse") =>
            {
                table.url = Some(url.parse().context("in url")?);
                table.protocol = table.protocol.or((kind == "sse").then_some(Protocol::Sse));
                // The transport needs its own values for these.
                let is_ours = |name: &str| {
                    ["accept", "content-type"].contains(&&*name.trim().to_ascii_lowercase())
                };
                for (name, value) in self
                    .table("headers")?
                    .into_iter()
                    .filter(|(name, _)| !is_ours(name))
                {
                    table
                        .headers
                        .entry(name.parse().context("in headers")?)
                        .or_insert(Secret::Text(value.trim().into()));
                }
            }
            (None, None) => bail!("it has neither a command nor a url; give it one"),
            (Some(_), Some(_)) => bail!("it has both a command and a url; keep one"),
            _ => bail!(
                "its type does not fit; write \"stdio\" for a command, and \"http\" or \"sse\" for a url"
            ),
        }
        // A tool that the file turns off must not be served.
        let of_copilot = self.list("tools").ok().flatten();
        table.include = table
            .include
            .take()
            .or(self.list("includeTools")?)
            .or(of_copilot);
        table.exclude.extend(
            self.list("excludeTools")?
                .into_iter()
                .chain(self.list("disabledTools")?)
                .flatten(),
        );
        Ok(())
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.members
            .get(key)
            .filter(|value| !value.is_null() && *value != "")
    }

    fn flag(&self, key: &str) -> anyhow::Result<Option<bool>> {
        self.get(key)
            .map(|value| {
                value
                    .as_bool()
                    .with_context(|| format!("in {key}: write true or false, without quotes"))
            })
            .transpose()
    }

    fn text(&self, key: &str) -> anyhow::Result<Option<String>> {
        self.get(key)
            .map(|value| self.expanded(value).with_context(|| format!("in {key}")))
            .transpose()
    }

    fn list(&self, key: &str) -> anyhow::Result<Option<Vec<String>>> {
        let read = |value: &Value| -> anyhow::Result<_> {
            value
                .as_array()
                .context("write a list in brackets")?
                .iter()
                .map(|item| self.expanded(item))
                .collect()
        };
        self.get(key)
            .map(read)
            .transpose()
            .with_context(|| format!("in {key}"))
    }

    fn table(&self, key: &str) -> anyhow::Result<Vec<(String, String)>> {
        let members = self.get(key).map(|value| {
            value
                .as_object()
                .with_context(|| format!("in {key}: write an object"))
        });
        let members = members
            .transpose()?
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null());
        let read = |(name, value): (&String, &Value)| {
            let text = value.as_str().map_or_else(
                || self.expanded(value),
                |text| self.variables.expand_whole(text),
            );
            Ok((
                name.clone(),
                text.with_context(|| format!("in {key}.{name}"))?,
            ))
        };
        members.map(read).collect()
    }

    fn expanded(&self, value: &Value) -> anyhow::Result<String> {
        match value {
            Value::String(text) => self.variables.expand(text),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => bail!("write one value in quotes"),
        }
    }
}
