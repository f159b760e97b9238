//! The connection to the store: using it, losing it and getting it back.

use std::{
    sync::{Arc, Once, Weak},
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, RedisError, Script, aio::MultiplexedConnection,
};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{identity::Quota, rate_limit::Exhausted};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A time limit is waited out in this many parts, with the connection polled between them.
const SLICES: u32 = 16;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Store {
    pub(super) client: Client,
    pub(super) prefix: String,
    script: Script,
    link: watch::Sender<Link>,
    supervised: Once,
}

#[derive(Clone)]
enum Link {
    Starting,
    Up(MultiplexedConnection),
    Down,
}

impl Store {
    pub(super) fn new(client: Client, prefix: &str) -> Self {
        let script = Script::new(include_str!("spend.lua"));
        Self {
            client,
            prefix: prefix.into(),
            script,
            link: watch::Sender::new(Link::Starting),
            supervised: Once::new(),
        }
    }

    pub(super) fn is_down(&self) -> bool {
        matches!(*self.link.borrow(), Link::Down)
    }

    /// Spends from every budget, or returns one that has run out. A failure counts as spent.
    pub(super) async fn spend(
        self: &Arc<Self>,
        budgets: &[(String, Quota)],
        patience: Duration,
    ) -> Option<Exhausted> {
        self.supervised
            .call_once(|| drop(tokio::spawn(supervise(Arc::downgrade(self), patience))));
        let ask = async {
            let link = self
                .link
                .subscribe()
                .wait_for(|link| !matches!(link, Link::Starting))
                .await
                .as_deref()
                .ok()
                .cloned();
            match link {
                Some(Link::Up(mut connection)) => self.run(&mut connection, budgets).await,
                _ => Ok(None),
            }
        };
        self.within(patience, ask)
            .await
            .inspect_err(|cause| self.lose(cause))
            .ok()
            .flatten()
    }

    async fn run(
        &self,
        connection: &mut MultiplexedConnection,
        budgets: &[(String, Quota)],
    ) -> Result<Option<Exhausted>, RedisError> {
        let mut call = self.script.prepare_invoke();
        for (key, quota) in budgets {
            call.key(key)
                .arg(quota.interval().as_micros().max(1) as u64)
                .arg(quota.burst().get());
        }
        let (wait, at): (u64, usize) = call.invoke_async(connection).await?;
        Ok(budgets
            .get(at)
            .filter(|_| wait > 0)
            .map(|&(_, quota)| Exhausted {
                quota,
                wait: Duration::from_micros(wait),
            }))
    }

    /// Probes the connection, or a new one if there is none.
    async fn probe(&self, patience: Duration) -> Result<(), String> {
        let link = self.link.borrow().clone();
        let is_new = !matches!(link, Link::Up(_));
        let mut connection = match link {
            Link::Up(connection) => connection,
            _ => self.within(CONNECT_TIMEOUT, self.connect()).await?,
        };
        // The real script, which a store that is slow, full or read-only fails as a call would.
        let budget = [(
            format!("{}:probe", self.prefix),
            Quota::per_second(1_000_000),
        )];
        self.within(patience, self.run(&mut connection, &budget))
            .await?;
        if is_new && matches!(self.link.send_replace(Link::Up(connection)), Link::Down) {
            tracing::info!(store = %self.address(), "rate limits are shared again");
        }
        Ok(())
    }

    async fn connect(&self) -> Result<MultiplexedConnection, RedisError> {
        // redis uses the process's default provider, and rustls panics if it cannot pick one.
        if matches!(self.address(), ConnectionAddr::TcpTls { .. })
            && CryptoProvider::get_default().is_none()
        {
            _ = aws_lc_rs::default_provider().install_default();
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let mut connection = self
            .client
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        self.script.load_async(&mut connection).await?;
        Ok(connection)
    }

    fn lose(&self, cause: &str) {
        if !matches!(self.link.send_replace(Link::Down), Link::Down) {
            tracing::warn!(store = %self.address(), cause, "this instance limits alone until the shared store answers");
        }
    }

    /// The outcome of `work`, or a cause that is fit for the log.
    async fn within<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = Result<T, RedisError>>,
    ) -> Result<T, String> {
        // Busy workers stretch each slice, so the time for which we did not look counts only once.
        let mut work = std::pin::pin!(work);
        for _ in 0..SLICES {
            if let Ok(outcome) = timeout(patience / SLICES, &mut work).await {
                return outcome.map_err(|error| self.without_password(&error.to_string()));
            }
        }
        Err(format!("no answer within {patience:?}"))
    }

    /// A server's message can quote the command's arguments, whole or cut short.
    fn without_password(&self, message: &str) -> String {
        let message = message
            .split(", with args beginning with")
            .next()
            .unwrap_or_default();
        let password = self
            .client
            .get_connection_info()
            .redis_settings()
            .password()
            .filter(|it| !it.is_empty());
        password.map_or_else(
            || message.to_owned(),
            |password| message.replace(password, "<hidden>"),
        )
    }

    /// The host and port, without the credentials.
    fn address(&self) -> &ConnectionAddr {
        self.client.get_connection_info().addr()
    }
}

/// Connects in the background, so that no call waits for a store that is down.
async fn supervise(store: Weak<Store>, patience: Duration) {
    while let Some(store) = store.upgrade() {
        if let Err(cause) = store.probe(patience).await {
            store.lose(&cause);
        }
        drop(store);
        sleep(PROBE_INTERVAL).await;
    }
}
