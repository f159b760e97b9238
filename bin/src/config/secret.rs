//! A setting that must not be shown.

use std::{
    convert::Infallible,
    env, fmt, fs,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize, Serializer};

/// Inline text, or text read from a variable or a file, after an optional prefix such as `Bearer `.
#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "write a string, { env = \"NAME\" } or { file = \"PATH\" }; the last two take a prefix too"
)]
pub(crate) enum Secret {
    Text(String),
    Variable(Variable),
    File(File),
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Variable {
    env: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    prefix: String,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    pub(crate) file: PathBuf,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) prefix: String,
}

impl Secret {
    pub(crate) fn reveal(&self) -> anyhow::Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::Variable(Variable { env: name, prefix }) => {
                let text = env::var(name).ok().with_context(|| {
                    format!("the variable {name} is not set; set it to the secret")
                })?;
                after(prefix, &text, &format!("the variable {name}"))
            }
            Self::File(File { file, prefix }) => Self::in_file(file, prefix),
        }
    }

    pub(crate) fn in_file(file: &Path, prefix: &str) -> anyhow::Result<String> {
        let source = format!("the file {}", file.display());
        after(
            prefix,
            &fs::read_to_string(file).with_context(|| format!("cannot read {source}"))?,
            &source,
        )
    }

    pub(crate) fn prefix(&self) -> &str {
        match self {
            Self::Text(_) => "",
            Self::Variable(Variable { prefix, .. }) | Self::File(File { prefix, .. }) => prefix,
        }
    }

    /// The variable that holds the secret.
    pub(crate) fn variable(&self) -> Option<&str> {
        match self {
            Self::Variable(variable) => Some(&variable.env),
            _ => None,
        }
    }

    /// This secret with `map` applied to its inline text, its file's path and its prefix.
    pub(crate) fn map_text(&self, map: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Text(text) => Self::Text(map(text)),
            Self::Variable(Variable { env, prefix }) => Self::Variable(Variable {
                env: env.clone(),
                prefix: map(prefix),
            }),
            Self::File(File { file, prefix }) => {
                let file = file
                    .to_str()
                    .map_or_else(|| file.clone(), |path| map(path).into());
                Self::File(File {
                    file,
                    prefix: map(prefix),
                })
            }
        }
    }

    pub(super) fn rebase(&mut self, directory: &Path) {
        if let Self::File(File { file, .. }) = self {
            *file = directory.join(&*file);
        }
    }
}

fn after(prefix: &str, text: &str, source: &str) -> anyhow::Result<String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    ensure!(!text.is_empty(), "{source} is empty; put the secret in it");
    Ok(format!("{prefix}{text}"))
}

impl FromStr for Secret {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::Text(text.trim().to_owned()))
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(_) => serializer.serialize_str("<hidden>"),
            Self::Variable(variable) => variable.serialize(serializer),
            Self::File(file) => file.serialize(serializer),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
