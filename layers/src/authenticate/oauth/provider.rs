//! Keeping the issuer's keys current.

use std::sync::{Arc, Once, Weak};

use arc_swap::ArcSwapOption;
use jsonwebtoken::{TokenData, dangerous::insecure_decode, get_current_timestamp};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{Settings, claims::precheck, fetch::Fetcher, keys::KeySet};
use crate::{authenticate::Verification, identity::Principal};

pub(super) struct Provider {
    pub(super) settings: Settings,
    keys: ArcSwapOption<KeySet>,
    fetcher: Fetcher,
    /// Locked during a fetch, so that concurrent callers share it.
    last_fetch: Arc<Mutex<Option<Fetch>>>,
    refreshing: Once,
}

#[derive(Clone, Copy)]
struct Fetch {
    ended: Instant,
    succeeded: bool,
}

impl Provider {
    pub(super) fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            settings,
            keys: ArcSwapOption::empty(),
            fetcher: Fetcher::default(),
            last_fetch: Arc::default(),
            refreshing: Once::new(),
        })
    }

    /// The principal of a token that was verified earlier and has not expired.
    pub(super) fn cached(&self, token: &str) -> Option<Principal> {
        self.keys
            .load()
            .as_ref()?
            .verified
            .get(token, get_current_timestamp())
    }

    pub(super) fn verify(self: &Arc<Self>, token: &str) -> Verification {
        // These unverified claims are only used to refuse the token. The signature is checked below.
        let Ok(TokenData { header, claims }) = insecure_decode(token) else {
            return Verification::Declined(
                "the token is not a JWT signed with an accepted algorithm".into(),
            );
        };
        if let Some(refusal) = precheck(&header, &claims, &self.settings) {
            return refusal;
        }
        if let Some(answer) = self
            .keys
            .load()
            .as_ref()
            .and_then(|keys| keys.verify(token, &header, &self.settings))
        {
            return answer;
        }
        let (this, token) = (Arc::clone(self), token.to_owned());
        Verification::pending(async move {
            this.refreshing
                .call_once(|| drop(tokio::spawn(refresh_periodically(Arc::downgrade(&this)))));
            let is_current = this.refresh().await;
            match this
                .keys
                .load()
                .as_ref()
                .and_then(|keys| keys.verify(&token, &header, &this.settings))
            {
                Some(answer) => answer,
                None if is_current => Verification::Rejected(
                    "the token is not signed with a key of the issuer".into(),
                ),
                None => Verification::Unavailable,
            }
        })
    }

    /// Fetches the keys unless that was just done, and tells whether the last fetch succeeded.
    async fn refresh(self: &Arc<Self>) -> bool {
        let mut last = Arc::clone(&self.last_fetch).lock_owned().await;
        if let Some(last) =
            last.filter(|last| last.ended.elapsed() < self.settings.min_fetch_interval)
        {
            return last.succeeded;
        }
        let this = Arc::clone(self);
        // Spawned, so that callers that disconnect can neither abort a fetch nor start many.
        let fetch = tokio::spawn(async move {
            let succeeded = this.fetch(last.is_some_and(|last| !last.succeeded)).await;
            *last = Some(Fetch {
                ended: Instant::now(),
                succeeded,
            });
            succeeded
        });
        fetch.await.unwrap_or(false)
    }

    async fn fetch(&self, was_down: bool) -> bool {
        let issuer = &self.settings.issuer;
        match self.fetcher.keys(&self.settings).await {
            Ok(published) => {
                if was_down {
                    tracing::info!(issuer, "the issuer's keys can be fetched again");
                }
                if self
                    .keys
                    .load()
                    .as_ref()
                    .is_none_or(|keys| keys.published != published)
                {
                    self.keys
                        .store(Some(Arc::new(KeySet::new(published, issuer))));
                }
                true
            }
            Err(error) => {
                if !was_down {
                    tracing::warn!(issuer, %error, "cannot fetch the issuer's keys; any fetched earlier stay in force");
                }
                false
            }
        }
    }
}

/// Polls the issuer, since nothing else reveals that a key was withdrawn.
async fn refresh_periodically(provider: Weak<Provider>) {
    while let Some(interval) = provider
        .upgrade()
        .map(|provider| provider.settings.refresh_interval)
    {
        sleep(interval).await;
        if let Some(provider) = provider.upgrade() {
            provider.refresh().await;
        }
    }
}
