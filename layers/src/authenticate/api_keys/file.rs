//! The key file's format, and changing it safely.

use std::{collections::HashSet, fmt, fs, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    KeyInfo, NewKey,
    key::after,
    storage::{self, Update},
};
use crate::identity::ApiKey;

/// The format version that is written. Every version from 1 to this one is read.
const VERSION: u64 = 3;

/// A file of hashed API keys, created with mode 0600. No key is lost to a crash or to concurrent writers.
///
/// It is changed in place, so it keeps its owner and mode, and a container that mounts it sees each change.
///
/// Its methods block. [`ApiKeys`](super::ApiKeys) has an example.
#[derive(Clone, Debug)]
pub struct KeyFile {
    path: PathBuf,
}

/// Why a key file could not be read or changed. The message names the file and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyFileError(String);

#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Contents {
    version: u64,
    pub(super) keys: Vec<KeyInfo>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    revoked_names: Vec<String>,
}

impl KeyFile {
    /// The key file at `path`. The first [`create`](Self::create) creates it.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    /// Adds a key and returns it. This is the only time that its secret can be seen.
    ///
    /// # Errors
    /// If another key has the name, or a revoked key had it and [`NewKey::reuse_name`] is not set. Letter case is
    /// ignored, because a name can select a file on a case-insensitive file system.
    pub fn create(&self, key: NewKey) -> Result<ApiKey, KeyFileError> {
        key.check().map_err(|error| self.error(error))?;
        let may_reuse_name = key.may_reuse_name;
        let (key, info) = key.generate().map_err(|error| self.error(error))?;
        self.update(true, |Contents { keys, revoked_names, .. }| {
            let is_same_name = |name: &str| name.eq_ignore_ascii_case(&info.name);
            if let Some(existing) = keys.iter().find(|other| is_same_name(&other.name)) {
                return Err(self.error(format_args!(
                    "a key is named {:?} already, and names must differ in more than letter case; \
                     rotate that key or choose another name",
                    existing.name
                )));
            }
            if !may_reuse_name && let Some(revoked) = revoked_names.iter().find(|name| is_same_name(name)) {
                return Err(self.error(format_args!(
                    "the name {revoked:?} belonged to a revoked key, and a new key would get every file and secret \
                     that is stored under it; choose another name, or pass --reuse-name (NewKey::reuse_name)"
                )));
            }
            revoked_names.retain(|name| !is_same_name(name));
            keys.push(info);
            Ok(key)
        })
    }

    /// The keys, oldest first.
    pub fn list(&self) -> Result<Vec<KeyInfo>, KeyFileError> {
        Ok(self.parse(&self.read()?)?.keys)
    }

    /// Removes the key named `name`, and records the name so that [`create`](Self::create) does not reuse it.
    pub fn revoke(&self, name: &str) -> Result<(), KeyFileError> {
        self.update(
            false,
            |Contents {
                 keys,
                 revoked_names,
                 ..
             }| {
                let revoked = keys.remove(self.position(keys, name)?);
                if !revoked_names.contains(&revoked.name) {
                    revoked_names.push(revoked.name);
                }
                Ok(())
            },
        )
    }

    /// Gives the key named `name` a new secret, and returns it. Its principal, scopes and quota stay.
    ///
    /// The old secret works for `overlap` more. The key expires after `lifetime`, or else when it would have.
    pub fn rotate(
        &self,
        name: &str,
        overlap: Duration,
        lifetime: Option<Duration>,
    ) -> Result<ApiKey, KeyFileError> {
        self.update(false, |Contents { keys, .. }| {
            let at = self.position(keys, name)?;
            let (key, info) = (
                keys[at]
                    .rotate(overlap)
                    .map_err(|error| self.error(error))?,
                &mut keys[at],
            );
            info.expires = lifetime.map(after).or(info.expires);
            match info.expires {
                Some(end) if end <= after(Duration::ZERO) => {
                    Err(self.error("that key has expired; give it a new expiry"))
                }
                _ => Ok(key),
            }
        })
    }

    fn position(&self, keys: &[KeyInfo], name: &str) -> Result<usize, KeyFileError> {
        // The name is not quoted, since people paste the key itself here.
        let at = keys.iter().position(|key| key.name == name);
        at.ok_or_else(|| self.error("no key has that name; list the keys to see their names"))
    }

    pub(super) fn read(&self) -> Result<Vec<u8>, KeyFileError> {
        storage::read(&self.path).map_err(|error| self.error(error))
    }

    /// Reads a file that will be read again. A pipe could block in `open`, and has its contents only once.
    pub(super) fn read_regular_file(&self) -> Result<Vec<u8>, KeyFileError> {
        if !fs::metadata(&self.path)
            .map_err(|error| self.error(error))?
            .is_file()
        {
            return Err(self.error("it is not a regular file"));
        }
        self.read()
    }

    pub(super) fn parse(&self, text: &[u8]) -> Result<Contents, KeyFileError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        // The parser's own message quotes the file, which may be the wrong one and hold secrets.
        let malformed = |error: serde_json::Error| {
            let (line, column) = (error.line(), error.column());
            self.error(format_args!(
                "it is not a valid key file, at line {line} column {column}"
            ))
        };
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        if text.trim_ascii().is_empty() {
            return Err(self.error("it is empty"));
        }
        let Versioned { version } = serde_json::from_slice(text).map_err(malformed)?;
        if !(1..=VERSION).contains(&version) {
            let cause = format!(
                "it has format version {version}, and this release reads up to version {VERSION}; use the release that wrote it"
            );
            return Err(self.error(cause));
        }
        let contents: Contents = serde_json::from_slice(text).map_err(malformed)?;
        let (mut names, mut hashes) = (HashSet::new(), HashSet::new());
        let mut is_new = |key: &KeyInfo| {
            hashes.insert(key.sha256) && key.replaced.iter().all(|it| hashes.insert(it.sha256))
        };
        match contents
            .keys
            .iter()
            .find(|key| !names.insert(&key.name) || !is_new(key))
        {
            Some(key) => Err(self.error(format_args!(
                "the name or the hash of {:?} comes twice; remove one",
                key.name
            ))),
            None => Ok(contents),
        }
    }

    fn update<T>(
        &self,
        may_create: bool,
        change: impl FnOnce(&mut Contents) -> Result<T, KeyFileError>,
    ) -> Result<T, KeyFileError> {
        let cannot_write =
            |error: std::io::Error| self.error(format_args!("cannot write it: {error}"));
        let update = Update::begin(&self.path, may_create).map_err(cannot_write)?;
        let is_new_file = update.contents.trim_ascii().is_empty();
        let mut contents = if is_new_file {
            Contents::default()
        } else {
            self.parse(&update.contents)?
        };
        update.remove_orphaned_copies(|text| {
            contents
                .keys
                .iter()
                .any(|key| key.sha256.is_contained_in(text))
        });
        let outcome = change(&mut contents)?;
        contents.version = VERSION;
        let json = serde_json::to_string_pretty(&contents).expect("its keys are strings");
        update.commit(json + "\n").map_err(cannot_write)?;
        Ok(outcome)
    }

    pub(super) fn error(&self, cause: impl fmt::Display) -> KeyFileError {
        KeyFileError(format!("key file {}: {cause}", self.path.display()))
    }
}

impl fmt::Display for KeyFileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for KeyFileError {}
