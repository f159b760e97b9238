//! An API key: its settings, its stored record and the hash of its secret.

use std::{
    fmt,
    hash::{Hash, Hasher},
    io,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use constant_time_eq::constant_time_eq_32;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    guard::Challenge,
    identity::{ApiKey, Principal, Quota},
    setting::InvalidSetting,
};

/// A key to [create](super::KeyFile::create).
#[derive(Clone, Debug)]
pub struct NewKey {
    name: String,
    org_id: Option<String>,
    scopes: Vec<String>,
    quota: Option<Quota>,
    lifetime: Option<Duration>,
    pub(super) may_reuse_name: bool,
}

impl NewKey {
    /// A key with no scopes. Its name is 1 to 64 letters, digits and `-_.@`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            org_id: None,
            scopes: Vec::new(),
            quota: None,
            lifetime: None,
            may_reuse_name: false,
        }
    }

    /// The part before the colon, which is the name by default and has the same form.
    pub fn org_id(mut self, org_id: impl Into<String>) -> Self {
        self.org_id = Some(org_id.into());
        self
    }

    /// Grants these scopes.
    pub fn scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.scopes.extend(scopes.into_iter().map(Into::into));
        self
    }

    /// Gives the key its own quota, in place of the limiter's default.
    pub fn quota(mut self, quota: impl Into<Option<Quota>>) -> Self {
        self.quota = quota.into();
        self
    }

    /// Has the key expire after this time.
    pub fn expires_in(mut self, lifetime: impl Into<Option<Duration>>) -> Self {
        self.lifetime = lifetime.into();
        self
    }

    /// Allows the name of a revoked key. The new key gets whatever is stored under that [`Principal::id`].
    pub fn reuse_name(mut self) -> Self {
        self.may_reuse_name = true;
        self
    }

    pub(super) fn check(&self) -> Result<(), InvalidSetting> {
        check_word("key name", &self.name)?;
        self.org_id
            .iter()
            .try_for_each(|org_id| check_word("organisation id", org_id))?;
        self.scopes
            .iter()
            .try_for_each(|scope| Challenge::check_scope(scope))
    }

    /// Generates the secret. Call `check` first.
    pub(super) fn generate(self) -> io::Result<(ApiKey, KeyInfo)> {
        let Self {
            name,
            org_id,
            scopes,
            quota,
            lifetime,
            ..
        } = self;
        let org_id = org_id.unwrap_or_else(|| name.clone());
        let key = random_key(&org_id)?;
        let (created, expires, sha256) = (
            after(Duration::ZERO),
            lifetime.map(after),
            SecretHash::of(&key),
        );
        Ok((
            key,
            KeyInfo {
                name,
                org_id,
                scopes,
                quota,
                created,
                expires,
                sha256,
                identity: None,
                replaced: Vec::new(),
            },
        ))
    }
}

fn random_key(org_id: &str) -> io::Result<ApiKey> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret)?;
    format!("{org_id}:{}", hex::encode(secret))
        .parse()
        .map_err(io::Error::other)
}

/// The time that is `span` from now, in seconds since the Unix epoch.
pub(super) fn after(span: Duration) -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .saturating_add(span)
        .as_secs()
}

fn check_word(what: &str, word: &str) -> Result<(), InvalidSetting> {
    if (1..=64).contains(&word.len())
        && word
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte))
    {
        return Ok(());
    }
    Err(InvalidSetting::new(
        what,
        word,
        "write 1 to 64 letters, digits and the characters - _ . @",
    ))
}

/// One key's record in a key file. It holds no secret.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct KeyInfo {
    /// The name, which is unique in its file.
    pub name: String,
    /// The part of the key before the colon.
    pub org_id: String,
    /// The granted scopes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    /// The key's own quota.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota: Option<Quota>,
    /// When the key was made, in seconds since the Unix epoch.
    pub created: u64,
    /// When it stops working, in the same way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<u64>,
    pub(super) sha256: SecretHash,
    /// The [generation](Self::generation) of its first secret, once that has been replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    identity: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) replaced: Vec<Replaced>,
}

/// An earlier secret, which still works for a time.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Replaced {
    pub(super) sha256: SecretHash,
    pub(super) expires: u64,
}

impl KeyInfo {
    /// When the last of its earlier secrets stops working, if any still does.
    pub fn overlap_ends(&self) -> Option<u64> {
        self.replaced
            .iter()
            .map(|secret| secret.expires)
            .max()
            .filter(|&end| end > after(Duration::ZERO))
    }

    /// Gives it a new secret. No earlier one works for longer than `overlap`, or than it would have.
    pub(super) fn rotate(&mut self, overlap: Duration) -> io::Result<ApiKey> {
        let (key, end) = (random_key(&self.org_id)?, after(overlap));
        self.identity = Some(self.generation());
        let sha256 = std::mem::replace(&mut self.sha256, SecretHash::of(&key));
        self.replaced.push(Replaced {
            sha256,
            expires: self.expires.unwrap_or(end),
        });
        self.replaced
            .iter_mut()
            .for_each(|secret| secret.expires = secret.expires.min(end));
        self.replaced
            .retain(|secret| secret.expires > after(Duration::ZERO));
        Ok(key)
    }

    /// Names can be reused, so the hash identifies the key. It is hashed again so that it never leaves the file.
    fn generation(&self) -> String {
        self.identity
            .clone()
            .unwrap_or_else(|| hex::encode(&Sha256::digest(self.sha256.0)[..12]))
    }

    /// The principal that the key's holder is.
    pub fn principal(&self) -> Principal {
        let principal = Principal::new(format!("key:{}", self.name))
            .with_generation(&self.generation())
            .with_scopes(&self.scopes);
        if let Some(quota) = self.quota {
            principal.with_quota(quota)
        } else {
            principal
        }
    }
}

/// The SHA-256 of a secret's 32 bytes. They are random, so a slow hash is not needed.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct SecretHash(#[serde(with = "hex")] [u8; 32]);

impl SecretHash {
    pub(super) fn of(key: &ApiKey) -> Self {
        // A parsed key is all hex digits. Unlike `hex::decode`, this does not branch on the secret.
        let value = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
        let mut secret = [0; 32];
        for (byte, &[high, low]) in secret
            .iter_mut()
            .zip(key.expose_secret().as_bytes().as_chunks().0)
        {
            *byte = value(high) << 4 | value(low);
        }
        Self(Sha256::digest(secret).into())
    }

    /// Whether `text` contains this hash in hex, as a key file does.
    pub(super) fn is_contained_in(&self, text: &str) -> bool {
        text.contains(&hex::encode(self.0))
    }
}

impl PartialEq for SecretHash {
    fn eq(&self, other: &Self) -> bool {
        constant_time_eq_32(&self.0, &other.0)
    }
}

impl Eq for SecretHash {}

impl Hash for SecretHash {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0[..8]);
    }
}

impl fmt::Debug for SecretHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretHash").finish_non_exhaustive()
    }
}
