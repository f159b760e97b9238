//! A description and the documents that it refers to, as trees.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::task::spawn_blocking;
use url::Url;

use super::yaml;

/// For all of a description's files together.
pub(super) const MAX_SIZE: usize = 128 << 20;
const MAX_FILES: usize = 5000;
/// The most references that may lead from one to the next.
pub(super) const MAX_CHAIN: usize = 32;

/// The cause of a failure that may pass by itself.
#[derive(Debug)]
pub(super) struct Unavailable;

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("its server does not answer")
    }
}

pub(super) struct Document {
    pub(super) location: Url,
    /// The description itself comes first. A `$ref` to any other has been rewritten to `INDEX#POINTER`.
    files: Vec<Result<Value, String>>,
}

impl Document {
    /// Reads the description `text`, which came from `location`, and with `read` each file that it refers to.
    pub(super) async fn load<F: Future<Output = anyhow::Result<Bytes>>>(
        location: Url,
        text: Bytes,
        read: impl Fn(Url) -> F,
    ) -> anyhow::Result<Self> {
        let (mut urls, mut files, mut size) = (Urls::default(), Vec::new(), text.len());
        urls.index_of(location.clone());
        let mut file = Ok(check_version(parse(text).await?)?);
        loop {
            if let Ok(tree) = &mut file {
                urls.relink(tree, files.len());
            }
            files.push(file.map_err(|error: anyhow::Error| format!("{error:#}")));
            let Some(url) = urls.all.get(files.len()).cloned() else {
                return Ok(Self { location, files });
            };
            ensure!(
                urls.all.len() <= MAX_FILES,
                "it refers to more than {MAX_FILES} files"
            );
            let name = url
                .path_segments()
                .and_then(|mut path| path.next_back())
                .unwrap_or_default()
                .to_owned();
            let text = match check_beside(&url, &location) {
                Ok(()) => read(url).await,
                Err(error) => Err(error),
            };
            if text.as_ref().is_err_and(anyhow::Error::is::<Unavailable>) {
                return text.and(Err(anyhow::Error::msg(Unavailable)));
            }
            size += text.as_ref().map_or(0, Bytes::len);
            ensure!(
                size <= MAX_SIZE,
                "its files have more than {} MiB",
                MAX_SIZE >> 20
            );
            file = async { parse(text?).await }
                .await
                .with_context(|| format!("a $ref to {name} is not followed"));
        }
    }

    pub(super) fn root(&self) -> &Value {
        self.files[0]
            .as_ref()
            .expect("a description that cannot be read is not loaded")
    }

    pub(super) fn is_swagger(&self) -> bool {
        self.root().get("openapi").is_none()
    }

    /// Whether its schemas are JSON Schema itself, as they are from OpenAPI 3.1 on.
    pub(super) fn has_json_schemas(&self) -> bool {
        text(&self.root()["openapi"])
            .is_some_and(|version| version != "3" && !version.starts_with("3.0"))
    }

    /// What the `$ref` of `value` points at, if it has one.
    pub(super) fn target_of(&self, value: &Value) -> anyhow::Result<Option<&Value>> {
        let Some(reference) = value["$ref"].as_str() else {
            return Ok(None);
        };
        let (file, pointer) = reference
            .split_once('#')
            .with_context(|| format!("the $ref {reference:?} is no URL"))?;
        let file = if file.is_empty() {
            self.files.first()
        } else {
            file.parse().ok().and_then(|at: usize| self.files.get(at))
        };
        let file = file.with_context(|| format!("the $ref {reference:?} is no URL"))?;
        let target = file
            .as_ref()
            .map_err(|cause| anyhow::anyhow!("{cause}"))?
            .pointer(&percent_decode_str(pointer).decode_utf8_lossy());
        target
            .with_context(|| format!("the $ref #{pointer} leads nowhere"))
            .map(Some)
    }

    /// `value`, or the end of its chain of references.
    pub(super) fn resolve<'a>(&'a self, mut value: &'a Value) -> anyhow::Result<&'a Value> {
        for _ in 0..MAX_CHAIN {
            match self.target_of(value)? {
                Some(target) => value = target,
                None => return Ok(value),
            }
        }
        bail!("its references lead in a circle")
    }
}

#[derive(Default)]
struct Urls {
    all: Vec<Url>,
    indexes: HashMap<Url, usize>,
}

impl Urls {
    fn index_of(&mut self, url: Url) -> usize {
        *self.indexes.entry(url).or_insert_with_key(|url| {
            self.all.push(url.clone());
            self.all.len() - 1
        })
    }

    /// Makes each reference of the file at `index` independent of where it stands.
    fn relink(&mut self, value: &mut Value, index: usize) {
        if let Some(Value::String(reference)) = value.get_mut("$ref") {
            let (path, pointer) = reference.split_once('#').unwrap_or((reference, ""));
            match path {
                "" if index == 0 => {}
                "" => *reference = format!("{index}#{pointer}"),
                _ => {
                    if let Ok(url) = self.all[index].join(path) {
                        *reference = format!("{}#{pointer}", self.index_of(url));
                    }
                }
            }
        }
        match value {
            Value::Object(members) => members
                .values_mut()
                .for_each(|value| self.relink(value, index)),
            Value::Array(items) => items.iter_mut().for_each(|value| self.relink(value, index)),
            _ => {}
        }
    }
}

fn check_beside(url: &Url, description: &Url) -> anyhow::Result<()> {
    if description.scheme() != "file" {
        ensure!(
            url.origin() == description.origin(),
            "it is not at the description's origin"
        );
        return Ok(());
    }
    // Decoding can give a path a `..` that its URL did not have.
    let path = url
        .to_file_path()
        .ok()
        .filter(|path| url.scheme() == "file" && path.iter().all(|part| part != ".."));
    let directory = description.join(".")?.to_file_path().ok();
    let is_inside = path
        .zip(directory)
        .is_some_and(|(path, directory)| path.starts_with(directory));
    ensure!(
        is_inside,
        "it is not in or beneath the description's directory"
    );
    Ok(())
}

async fn parse(text: Bytes) -> anyhow::Result<Value> {
    spawn_blocking(move || {
        let text = str::from_utf8(&text)
            .context("it is not UTF-8 text")?
            .trim_start_matches('\u{feff}');
        if text.trim_start().starts_with('{') {
            return serde_json::from_str(text).context("it is not valid JSON");
        }
        yaml::parse(text, MAX_SIZE).context("it is not valid YAML, or is past a limit")
    })
    .await?
}

fn check_version(description: Value) -> anyhow::Result<Value> {
    // YAML reads an unquoted `2.0` as a number.
    let is = |key: &str, major| {
        description[key]
            .to_string()
            .trim_matches('"')
            .split('.')
            .next()
            == Some(major)
    };
    ensure!(
        is("openapi", "3") || is("swagger", "2"),
        "it has neither `openapi: 3.x` nor `swagger: 2.0`; give the description itself, such as openapi.json, and no page that shows it"
    );
    Ok(description)
}

/// The items of a list. Anything else has none.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The members of an object. Anything else has none.
pub(super) fn members(value: &Value) -> impl Iterator<Item = (&str, &Value)> + Clone {
    value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), value))
}

/// A string that is not blank, or a number, which YAML makes of an unquoted `1.0`.
pub(super) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// At most `limit` bytes of `text`, ending with a whole word.
pub(super) fn shortened(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.into();
    }
    let start = &text[..text.floor_char_boundary(limit)];
    let end = start
        .rfind(char::is_whitespace)
        .filter(|&end| end > limit / 2)
        .unwrap_or(start.len());
    format!("{}…", start[..end].trim_end())
}
