//! Budgets that several instances keep in one Valkey or Redis.

mod store;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc, time::Duration};

use sha2::{Digest, Sha256};

use self::store::Store;
use super::{Exhausted, Quota};
use crate::{identity::Caller, setting::InvalidSetting};

/// A Valkey or Redis server in which instances keep their budgets together.
///
/// It is asked only about calls that the instance's own limiter has passed. While it is down or
/// slow, each instance limits alone, and rejoins by itself. The connection is made at the first
/// call, on the tokio runtime that serves it.
///
/// ```
/// # fn main() -> Result<(), mcp_edge_layers::InvalidSetting> {
/// use mcp_edge_layers::{CallerSource, RateLimit, SharedLimits};
///
/// let limit = RateLimit::new(CallerSource::peer()).shared(SharedLimits::new("redis://127.0.0.1:6379")?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SharedLimits {
    store: Arc<Store>,
    timeout: Duration,
}

const DEFAULT_PREFIX: &str = "mcp-edge";

/// One call's demand on the store: the caller's ceiling, then the budget of the name.
pub(super) struct Claim {
    limits: SharedLimits,
    budgets: [(String, Quota); 2],
}

impl SharedLimits {
    /// The store at `redis://[user:password@]host[:port][/database]`, or `rediss://…` for TLS.
    pub fn new(url: &str) -> Result<Self, InvalidSetting> {
        // Nobody can tell which part of a malformed URL is the password.
        let fix = "write redis://[user:password@]host[:port][/database], or rediss:// for TLS";
        let client = redis::Client::open(url)
            .map_err(|_| InvalidSetting::new("shared limits URL", "…", fix))?;
        Ok(Self {
            store: Arc::new(Store::new(client, DEFAULT_PREFIX)),
            timeout: Duration::from_millis(100),
        })
    }

    /// How long a call waits for the store before the instance limits alone: 100 ms by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// What each key starts with, in place of `mcp-edge`, so that deployments with one store keep other budgets.
    pub fn key_prefix(self, prefix: &str) -> Result<Self, InvalidSetting> {
        let prefix = prefix.trim().trim_end_matches(':');
        // A brace would put every key in one slot of a cluster.
        if prefix.is_empty()
            || !prefix
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && !b"{}".contains(&byte))
        {
            return Err(InvalidSetting::new(
                "key prefix",
                prefix,
                "write one word of ASCII without braces",
            ));
        }
        Ok(Self {
            store: Arc::new(Store::new(self.store.client.clone(), prefix)),
            ..self
        })
    }

    /// What to ask of the store, or `None` while it is down.
    pub(super) fn claim(
        &self,
        caller: &Caller<'_>,
        method: &str,
        name: Option<&str>,
        quotas: [Quota; 2],
    ) -> Option<Claim> {
        if self.store.is_down() {
            return None;
        }
        // The braces keep a caller's keys in one slot, which a proxy in front of a cluster needs.
        let start = format!(
            "{}:{{{}}}",
            self.store.prefix,
            digest([&*caller.to_string()])
        );
        let ceiling = format!("{start}:{}", quotas[0]);
        let named = format!(
            "{start}:{}:{}",
            quotas[1],
            digest([method].into_iter().chain(name))
        );
        Some(Claim {
            limits: self.clone(),
            budgets: [(ceiling, quotas[0]), (named, quotas[1])],
        })
    }
}

impl Claim {
    /// If the store fails, the local decision stands.
    pub(super) async fn spend(self) -> Result<(), Exhausted> {
        self.limits
            .store
            .spend(&self.budgets, self.limits.timeout)
            .await
            .map_or(Ok(()), Err)
    }
}

/// The same on every instance, and of one size whatever a peer sends.
fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..16])
}

impl fmt::Debug for SharedLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedLimits")
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
