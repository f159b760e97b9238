//! Large arguments.

use std::{fs, io, path::Path};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use mcp_edge_bench::fixtures::Record;
use serde_json::json;

/// The project's own Rust source. Real text has quotes and newlines to escape, where filler has none.
pub(crate) fn source_text(repository: &Path) -> Result<String> {
    let mut text = String::new();
    for directory in ["layers/src", "service/src", "bin/src"] {
        append_sources(&repository.join(directory), &mut text)?;
    }
    ensure!(
        !text.is_empty(),
        "there is no Rust source under {}",
        repository.display()
    );
    Ok(text)
}

fn append_sources(directory: &Path, text: &mut String) -> io::Result<()> {
    let mut paths = fs::read_dir(directory)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        if path.is_dir() {
            append_sources(&path, text)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            text.push_str(&fs::read_to_string(path)?);
        }
    }
    Ok(())
}

/// `size` bytes of `source`, repeated as needed and cut between characters.
pub(crate) fn text(source: &str, size: usize) -> String {
    let mut text = source.repeat(size.div_ceil(source.len()));
    text.truncate(text.floor_char_boundary(size));
    text
}

/// `size` bytes of `source` with its small letters in Cyrillic, for UTF-8 that is not ASCII.
pub(crate) fn cyrillic(source: &str, size: usize) -> String {
    let in_cyrillic = |letter| {
        ('a'..='z')
            .zip('а'..='я')
            .find(|(latin, _)| *latin == letter)
            .map(|pair| pair.1)
    };
    text(
        &source
            .chars()
            .map(|letter| in_cyrillic(letter).unwrap_or(letter))
            .collect::<String>(),
        size,
    )
}

/// `size` bytes of base64.
pub(crate) fn base64(source: &str, size: usize) -> String {
    STANDARD.encode(text(source, size / 4 * 3))
}

/// As many small objects as fit in `size` bytes of JSON.
pub(crate) fn objects(size: usize) -> Vec<Record> {
    let mut used = 0;
    (0..)
        .map(Record::new)
        .take_while(|record| {
            used += json!(record).to_string().len() + ",".len();
            used < size
        })
        .collect()
}
