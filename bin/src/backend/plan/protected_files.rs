//! Refusing to start a child whose arguments give it the files that authentication depends on.

use std::path::{Component, Path, PathBuf};

use anyhow::bail;
use wildmatch::WildMatchPattern;

use crate::{
    backend::personal::{CallerTemplate, unescape_placeholders},
    config::{Config, Secret, Upstream},
};

/// Stands for a placeholder in a path. No real path contains it.
const WILDCARD: char = '\0';
/// As in Linux.
const MAX_SYMLINK_COUNT: usize = 40;
const SHELLS: [&str; 7] = ["ash", "bash", "dash", "fish", "ksh", "sh", "zsh"];

/// A file that a caller must not be able to read or replace through a child.
struct ProtectedFile {
    description: &'static str,
    path: PathBuf,
    /// The file itself and each symbolic link that leads to it.
    locations: Vec<PathBuf>,
}

/// Fails if credentials are required and an argument of an untrusted child is, or contains, a protected file.
pub(super) fn check_child_arguments(config: &Config) -> anyhow::Result<()> {
    if !config.require_auth {
        return Ok(());
    }
    let files = list_protected_files(config)?;
    let servers = config
        .servers
        .iter()
        .map(|(name, table)| (format!("servers.{name}"), table));
    for (label, table) in servers.chain([("upstream".into(), &config.upstream)]) {
        if table.disabled || table.trusted {
            continue;
        }
        let cwd = std::path::absolute(to_pattern(table.cwd.as_deref().unwrap_or(Path::new("."))))?;
        for index in 1..table.command.len() {
            for path in extract_paths(table, index) {
                let root = resolve_links(&cwd.join(path)).target;
                let is_exposed = |file: &&ProtectedFile| {
                    file.locations.iter().any(|path| contains_path(&root, path))
                };
                if let Some(ProtectedFile {
                    description, path, ..
                }) = files.iter().find(is_exposed)
                {
                    // The argument is not quoted, since it may hold a secret.
                    bail!(
                        "argument {index} of {label}.command gives the child access to {description}, {}, so any caller \
                         could read or replace it; move that file out of the argument's path, or, if the child does not \
                         serve those files, set trusted = true in [{label}] of the --config file",
                        path.display()
                    );
                }
            }
        }
    }
    Ok(())
}

fn list_protected_files(config: &Config) -> anyhow::Result<Vec<ProtectedFile>> {
    let mut files = Vec::new();
    let mut add_file = |description, path: &Path, pattern: &Path| {
        let Resolution { target, links } = resolve_links(&std::path::absolute(pattern)?);
        files.push(ProtectedFile {
            description,
            path: path.into(),
            locations: [links, vec![target]].concat(),
        });
        anyhow::Ok(())
    };
    for (description, path) in [
        ("the key file", config.api_keys.as_ref()),
        ("the config file", config.path.as_ref()),
        ("the servers file", config.servers_file.as_ref()),
        ("the TLS key", config.tls.as_ref().map(|tls| &tls.key)),
    ] {
        if let Some(path) = path {
            add_file(description, path, path)?;
        }
    }
    let secrets = config
        .servers
        .values()
        .chain([&config.upstream])
        .flat_map(Upstream::secrets);
    for secret in secrets.chain(&config.rate_limit.shared) {
        if let Secret::File(secret) = secret {
            add_file("a secret's file", &secret.file, &to_pattern(&secret.file))?;
        }
    }
    Ok(files)
}

/// `path` with a [`WILDCARD`] for each placeholder.
fn to_pattern(path: &Path) -> PathBuf {
    let Some(text) = path.to_str() else {
        return path.into();
    };
    CallerTemplate::parse(text)
        .map_or_else(
            || unescape_placeholders(text),
            |template| template.to_pattern(WILDCARD),
        )
        .into()
}

/// Each path that the argument at `index` could name: itself, an option's value, an item of a list, or a script's word.
fn extract_paths(table: &Upstream, index: usize) -> Vec<PathBuf> {
    let argument = unescape_placeholders(&table.command[index]);
    let is_shell = |word: &String| SHELLS.contains(&word.rsplit('/').next().unwrap_or(word));
    let option = &table.command[index - 1];
    let is_script = option.starts_with('-')
        && option.ends_with('c')
        && table.command[..index].iter().any(is_shell);
    let mut words = vec![argument.as_str()];
    if is_script {
        words.extend(argument.split(|c: char| c.is_whitespace() || ";&|()<>".contains(c)));
        words.extend(argument.split(['"', '\'']).skip(1).step_by(2));
    }

    let mut paths = Vec::new();
    for word in words {
        let value = word.split_once('=').map(|(_, value)| value);
        let short_option_value = word
            .strip_prefix('-')
            .and_then(|rest| rest.strip_prefix(char::is_alphabetic));
        for text in [word].into_iter().chain(value).chain(short_option_value) {
            paths.extend(
                url::Url::parse(text)
                    .ok()
                    .filter(|url| url.scheme() == "file")
                    .and_then(|url| url.to_file_path().ok()),
            );
            // What follows a URL's scheme is not a path.
            let items = text
                .split([',', ':', '=', '"', '\''])
                .filter(|item| !item.starts_with("//"));
            for item in [text]
                .into_iter()
                .chain(items)
                .filter(|item| !item.is_empty())
            {
                paths.extend(expand_directory_prefix(item, table));
            }
        }
    }
    paths
}

/// `text` as it is, and with a leading `~`, `$HOME` or `$PWD` expanded, as a shell or the child may do.
fn expand_directory_prefix(text: &str, table: &Upstream) -> Vec<PathBuf> {
    let path = Path::new(text);
    let strip_any = |prefixes: &[&str]| {
        prefixes
            .iter()
            .find_map(|prefix| path.strip_prefix(prefix).ok())
    };
    let mut paths = vec![path.to_owned()];
    paths.extend(strip_any(&["$PWD", "${PWD}"]).map(|rest| Path::new(".").join(rest)));
    if let Some(rest) = strip_any(&["~", "$HOME", "${HOME}"]) {
        let child_home = table
            .env
            .get("HOME")
            .and_then(|secret| secret.reveal().ok());
        let home = child_home
            .map(|home| to_pattern(home.as_ref()))
            .or_else(std::env::home_dir);
        paths.extend(home.map(|home| home.join(rest)));
    }
    paths
}

struct Resolution {
    target: PathBuf,
    /// Where each symbolic link on the way is.
    links: Vec<PathBuf>,
}

/// Resolves the absolute `path`. Unlike `canonicalize`, this reports the links and accepts a path that does not exist.
fn resolve_links(path: &Path) -> Resolution {
    let mut resolution = Resolution {
        target: PathBuf::new(),
        links: Vec::new(),
    };
    resolution.append_path(path);
    resolution
}

impl Resolution {
    fn append_path(&mut self, path: &Path) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = self.target.pop(),
                _ => self.target.push(component),
            }
            if self.links.len() < MAX_SYMLINK_COUNT
                && let Ok(link_target) = self.target.read_link()
            {
                self.links.push(self.target.clone());
                self.target.pop();
                self.append_path(&link_target);
            }
        }
    }
}

/// Whether `path` is `root` or lies beneath it, for some value of each wildcard.
fn contains_path(root: &Path, path: &Path) -> bool {
    let matches =
        |pattern: &str, name: &str| WildMatchPattern::<WILDCARD, '/'>::new(pattern).matches(name);
    let mut names = path.iter().map(|name| name.to_string_lossy()).peekable();
    root.iter()
        .map(|name| name.to_string_lossy())
        .all(|root_name| {
            names.next().is_some_and(|name| {
                // A wildcard in `root` comes from a per-caller `cwd`, which must be a directory.
                matches(&name, &root_name) || (names.peek().is_some() && matches(&root_name, &name))
            })
        })
}
