//! Ties an upstream's session id to the principal who opened the session, or who first used it.

use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::SystemTime,
};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::HeaderValue;
use mcp_edge_layers::Principal;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// How many sessions that were opened anonymously and then claimed are remembered.
const MAX_CLAIMS: usize = 100_000;

/// A client gets the id with a time and a signature appended, so that only claims need a table.
pub(super) struct SessionBinding {
    key: hmac::Key,
    hasher: RandomState,
    claims: Mutex<Claims>,
    /// Notified of each new claim.
    claimed: Notify,
}

/// A session as the upstream names it, with the time in milliseconds at which its id was first signed.
pub(super) struct UpstreamSession {
    pub(super) id: HeaderValue,
    opened: u64,
    /// Its hash, under which a claim is kept.
    pub(super) key: u64,
}

#[derive(Default)]
struct Claims {
    /// From the hash of a session id to that of its principal.
    owners: HashMap<u64, u64>,
    order: VecDeque<(u64, u64)>,
    /// A session from this time or before may have a claim that was evicted, and so is closed to anyone new.
    horizon: u64,
}

impl SessionBinding {
    pub(super) fn new(secret: &[u8]) -> Self {
        Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, secret),
            hasher: RandomState::new(),
            claims: Mutex::default(),
            claimed: Notify::new(),
        }
    }

    /// Waits until a principal claims the session with this key, which ends its anonymous streams.
    pub(super) async fn claimed(self: Arc<Self>, key: u64) {
        loop {
            let next_claim = self.claimed.notified();
            if self.claims.lock().owners.contains_key(&key) {
                return;
            }
            next_claim.await;
        }
    }

    /// The client's form of the id in a reply to a request that was made in the session `used`.
    pub(super) fn bind(
        &self,
        id: HeaderValue,
        used: Option<UpstreamSession>,
        principal: Option<&Principal>,
    ) -> HeaderValue {
        let opened = used
            .filter(|used| used.id == id)
            .map_or_else(now, |used| used.opened);
        let stamped = [id.as_bytes(), format!(".{opened:x}").as_bytes()].concat();
        let signature =
            BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.key, &signed_text(&stamped, principal)));
        HeaderValue::from_bytes(&[&stamped, b".".as_slice(), signature.as_bytes()].concat())
            .expect("base64 fits a header")
    }

    /// The session that a client's id stands for. Another caller's is one that does not exist.
    pub(super) fn unbind(
        &self,
        bound: &HeaderValue,
        principal: Option<&Principal>,
    ) -> Option<UpstreamSession> {
        let (stamped, signature) = bound.to_str().ok()?.rsplit_once('.')?;
        let (id, opened) = stamped.rsplit_once('.')?;
        let (opened, key) = (
            u64::from_str_radix(opened, 16).ok()?,
            self.hasher.hash_one(stamped),
        );
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
        let is_signed_for = |principal| {
            hmac::verify(
                &self.key,
                &signed_text(stamped.as_bytes(), principal),
                &signature,
            )
            .is_ok()
        };
        if !(principal.is_some() && is_signed_for(principal)) {
            let mut claims = is_signed_for(None).then(|| self.claims.lock())?;
            let is_new = principal.is_some() && !claims.owners.contains_key(&key);
            claims
                .admit(
                    key,
                    opened,
                    principal.map(|it| self.hasher.hash_one(it.owner())),
                )
                .then_some(())?;
            if is_new {
                self.claimed.notify_waiters();
            }
        }
        Some(UpstreamSession {
            id: id.parse().ok()?,
            opened,
            key,
        })
    }
}

impl Claims {
    /// Whether `owner` may use a session that was opened anonymously. The first principal keeps it.
    fn admit(&mut self, session: u64, opened: u64, owner: Option<u64>) -> bool {
        if let Some(&claimant) = self.owners.get(&session) {
            return owner == Some(claimant);
        }
        if opened <= self.horizon {
            return false;
        }
        if let Some(owner) = owner {
            self.owners.insert(session, owner);
            self.order.push_back((session, opened));
        }
        if self.order.len() > MAX_CLAIMS
            && let Some((oldest, opened)) = self.order.pop_front()
        {
            self.owners.remove(&oldest);
            self.horizon = self.horizon.max(opened);
        }
        true
    }
}

/// A header holds no line feed, so the two parts cannot run into each other.
fn signed_text(id: &[u8], principal: Option<&Principal>) -> Vec<u8> {
    [id, b"\n", principal.map_or("", Principal::owner).as_bytes()].concat()
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_evicted_claim_opens_its_session_to_nobody() {
        let mut claims = Claims::default();
        assert!((1..=MAX_CLAIMS as u64 + 1).all(|session| claims.admit(session, session, Some(7))));
        assert_eq!(claims.owners.len(), MAX_CLAIMS);
        assert!(
            !claims.admit(1, 1, None)
                && !claims.admit(1, 1, Some(8))
                && claims.admit(2, 2, Some(7))
        );
    }
}
