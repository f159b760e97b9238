//! Verifying keys.

use std::{fmt, path::PathBuf, sync::Arc};

use super::{
    KeyFile, KeyFileError,
    key::SecretHash,
    watcher::{GRACE_PERIOD, KeyState, Watcher},
};
use crate::{
    authenticate::{Verification, Verifier},
    identity::{ApiKey, Credential},
    support::FileWatch,
};

/// Verifies `ApiKey <orgId>:<64 hex>`, and the same as a Bearer value, against a [`KeyFile`].
///
/// The principal's id is `key:<name>`. A new key with an old name has another [`Principal::owner`](crate::Principal::owner).
///
/// ```
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use mcp_edge_layers::{ApiKeys, Authenticate, CallerSource, KeyFile, api_keys::NewKey};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("keys.json");
/// let key = KeyFile::new(&path).create(NewKey::new("ci").scopes(["read"]))?;
/// assert!(key.to_header_value().to_str()?.starts_with("ApiKey ci:"));
///
/// let authenticate = Authenticate::new(CallerSource::peer()).verifier(ApiKeys::watch(&path)?).require();
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ApiKeys {
    state: Arc<KeyState>,
    _watcher: Option<FileWatch>,
}

impl ApiKeys {
    /// Loads the keys from `path` once.
    pub fn load(path: impl Into<PathBuf>) -> Result<Self, KeyFileError> {
        Ok(Self::from_state(KeyState::new(KeyFile::new(path).list()?)))
    }

    /// Loads the keys from `path`, and reloads them within a second of a change.
    ///
    /// The file must be valid now. If it is later missing, unreadable or invalid for five seconds, an
    /// [outage](Self::outage) lasts until it is valid again.
    pub fn watch(path: impl Into<PathBuf>) -> Result<Self, KeyFileError> {
        let file = KeyFile::new(path);
        let mut watcher = Watcher::new(file.clone(), GRACE_PERIOD)?;
        let state = Arc::clone(&watcher.state);
        let thread = FileWatch::start_polling(move || watcher.poll_file())
            .map_err(|error| file.error(format_args!("cannot watch it: {error}")))?;
        Ok(Self {
            state,
            _watcher: Some(thread),
        })
    }

    pub(super) fn from_state(state: Arc<KeyState>) -> Self {
        Self {
            state,
            _watcher: None,
        }
    }

    /// The cause of the current outage of the [watched](Self::watch) file, for a readiness probe.
    ///
    /// During an outage every key is [`Unavailable`](Verification::Unavailable), and `subscriptions/listen` and GET
    /// streams end. Nothing is revoked: running calls finish, and no [removal](crate::Principal::removal) fires.
    pub fn outage(&self) -> Option<KeyFileError> {
        self.state.get_outage()
    }

    fn look_up(&self, key: &ApiKey) -> Verification {
        if self.outage().is_some() {
            return Verification::Unavailable;
        }
        let table = self.state.table.load();
        match table
            .entries
            .get(&SecretHash::of(key))
            .filter(|entry| entry.org_id == key.org_id())
        {
            Some(entry) if entry.has_expired() => {
                let cause = if entry.is_replaced {
                    "been replaced by a new one"
                } else {
                    "expired"
                };
                Verification::Expired(
                    format!(
                        "the API {} has {cause}",
                        entry.principal.id().replacen(':', " ", 1)
                    )
                    .into(),
                )
            }
            Some(entry) => Verification::Verified(entry.principal.clone()),
            None => Verification::Declined("the API key is unknown or has been revoked".into()),
        }
    }
}

impl Verifier for ApiKeys {
    fn verify(&self, credential: &Credential) -> Verification {
        match credential {
            Credential::ApiKey(key) => self.look_up(key),
            Credential::Bearer(token) => token
                .expose_secret()
                .parse()
                .map_or(Verification::Unrecognized, |key| self.look_up(&key)),
        }
    }
}

impl fmt::Debug for ApiKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiKeys")
            .field("keys", &self.state.table.load().entries.len())
            .finish_non_exhaustive()
    }
}
