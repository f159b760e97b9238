//! The `${…}` variables of a client's JSON file.

use std::{cell::RefCell, collections::BTreeMap, env, path::Path};

use anyhow::{Context, bail};

pub(super) struct Variables<'a> {
    workspace: &'a Path,
    /// The name and the value of each environment variable that has been expanded.
    expanded: RefCell<BTreeMap<String, String>>,
}

impl<'a> Variables<'a> {
    /// For a file in `directory`. An editor keeps it one level beneath the workspace.
    pub(super) fn beside(directory: &'a Path) -> Self {
        let is_hidden = directory
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        Self {
            workspace: directory
                .parent()
                .filter(|_| is_hidden)
                .unwrap_or(directory),
            expanded: RefCell::default(),
        }
    }

    /// The name and the value of each environment variable that has been expanded.
    pub(super) fn into_expanded(self) -> BTreeMap<String, String> {
        self.expanded.into_inner()
    }

    /// A directory, which starts at the workspace unless it is absolute or begins with `~`.
    pub(super) fn directory(&self, text: &str) -> std::path::PathBuf {
        match (Path::new(text).strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.workspace.join(text),
        }
    }

    /// Like [`expand`](Self::expand), for a value that may also be `$NAME` as a whole, as in Gemini's samples.
    pub(super) fn expand_whole(&self, text: &str) -> anyhow::Result<String> {
        let is_name = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_uppercase())
                && name
                    .chars()
                    .all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'))
        };
        text.strip_prefix('$')
            .filter(is_name)
            .map_or_else(|| self.expand(text), |name| self.value_of(name))
    }

    /// A value is not expanded again.
    pub(super) fn expand(&self, mut text: &str) -> anyhow::Result<String> {
        let mut expanded = String::new();
        while let Some((before, (expression, after))) = text
            .split_once("${")
            .and_then(|(before, rest)| Some((before, split_at_close(rest)?)))
        {
            expanded.extend([before, &self.value_of(expression)?]);
            text = after;
        }
        Ok(expanded + text)
    }

    fn value_of(&self, expression: &str) -> anyhow::Result<String> {
        let (name, default) = expression
            .split_once(":-")
            .map_or((expression, None), |(name, it)| (name, Some(it)));
        let name = match name.trim().split_once(':') {
            Some(("env", name)) => name,
            Some((kind @ ("input" | "command" | "config"), _)) => {
                bail!(
                    "only the editor can fill in ${{{kind}:…}}; write ${{NAME}}, and set that variable"
                )
            }
            _ => match name.trim() {
                "workspaceFolder" => return Ok(self.workspace.display().to_string()),
                "workspaceFolderBasename" => {
                    return Ok(self
                        .workspace
                        .file_name()
                        .unwrap_or_default()
                        .display()
                        .to_string());
                }
                "pathSeparator" | "/" => return Ok("/".into()),
                "userHome" if let Ok(home) = env::var("HOME") => return Ok(home),
                "userHome" => "HOME",
                name => name,
            },
        };
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            bail!(
                "a ${{…}} names no variable; write ${{NAME}}, ${{NAME:-default}} or ${{env:NAME}}"
            );
        }
        let value = env::var(name).ok();
        self.expanded
            .borrow_mut()
            .extend(value.clone().map(|value| (name.to_owned(), value)));
        match (value, default) {
            (value, Some(default)) => value
                .filter(|value| !value.is_empty())
                .map_or_else(|| self.expand(default), Ok),
            (value, None) => value.with_context(|| {
                format!("the variable {name} is not set; set it, or write ${{{name}:-default}}")
            }),
        }
    }
}

/// The text before and after the brace that closes an expression, whose default may hold others.
fn split_at_close(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    let end = text.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_expanded_and_other_text_stays() {
        let (variables, path) = (
            Variables::beside(Path::new("/work/.vscode")),
            env::var("PATH").unwrap(),
        );
        let text = "${PATH} ${env:PATH} ${NO_SUCH:-${workspaceFolder}/a} ${NO_SUCH:-} $PATH ${open";
        assert_eq!(
            variables.expand(text).unwrap(),
            format!("{path} {path} /work/a  $PATH ${{open")
        );
        assert!(
            variables.expand("${NO_SUCH}").is_err() && variables.expand("${input:key}").is_err()
        );
    }
}
