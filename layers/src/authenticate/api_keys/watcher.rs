//! Reloading the key file, and detecting its outage.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::{ArcSwap, ArcSwapOption};

use super::{KeyFile, KeyFileError, KeyInfo, table::Table};

/// How long the last valid keys stay in force while the file is invalid, as it is while an editor saves it.
pub(super) const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// The state that a [`Watcher`] writes and the verifier reads.
pub(super) struct KeyState {
    pub(super) table: ArcSwap<Table>,
    failure: ArcSwapOption<Failure>,
}

/// Why the table is not known to match the file.
struct Failure {
    cause: KeyFileError,
    /// The end of the grace period.
    deadline: Instant,
}

impl KeyState {
    pub(super) fn new(keys: Vec<KeyInfo>) -> Arc<Self> {
        let table = ArcSwap::from_pointee(Table::new(keys, &Table::default()));
        Arc::new(Self {
            table,
            failure: ArcSwapOption::empty(),
        })
    }

    pub(super) fn get_outage(&self) -> Option<KeyFileError> {
        let failure = self.failure.load();
        failure
            .as_ref()
            .filter(|failure| failure.deadline <= Instant::now())
            .map(|failure| failure.cause.clone())
    }
}

pub(super) struct Watcher {
    pub(super) state: Arc<KeyState>,
    file: KeyFile,
    grace_period: Duration,
    /// The text from which the table was built. `None` after a failure, so that recovery rebuilds the table.
    loaded_text: Option<Vec<u8>>,
}

impl Watcher {
    pub(super) fn new(file: KeyFile, grace_period: Duration) -> Result<Self, KeyFileError> {
        let text = file.read_regular_file()?;
        let state = KeyState::new(file.parse(&text)?.keys);
        Ok(Self {
            state,
            file,
            grace_period,
            loaded_text: Some(text),
        })
    }

    /// Reads the file once, and applies the result.
    pub(super) fn poll_file(&mut self) {
        self.state.table.load().revoke_replaced_secrets();
        let previous = self.state.failure.load_full();
        let deadline = previous.as_ref().map_or_else(
            || Instant::now() + self.grace_period,
            |failure| failure.deadline,
        );
        if previous.is_none() {
            // Recorded before the read, so that a read that blocks on a stalled mount also becomes an outage.
            self.record_failure(self.file.error("reading it has timed out"), deadline);
        }
        let Err(error) = self.reload_table() else {
            return self.state.failure.store(None);
        };
        self.loaded_text = None;
        self.record_failure(error.clone(), deadline);
        if previous.is_none() {
            let seconds = self.grace_period.as_secs();
            tracing::warn!(%error, "the last valid API keys stay in force for {seconds} s");
        }
        let table = self.state.table.load();
        if deadline <= Instant::now() && !table.suspension.is_revoked() {
            table.suspension.revoke();
            tracing::error!(%error, "every API key gets 503 until the key file is valid");
        }
    }

    fn reload_table(&mut self) -> Result<(), KeyFileError> {
        let text = self.file.read_regular_file()?;
        if self.loaded_text.as_ref() != Some(&text) {
            let keys = self.file.parse(&text)?.keys;
            let key_count = keys.len();
            let table = Arc::new(Table::new(keys, &self.state.table.load()));
            self.state
                .table
                .swap(Arc::clone(&table))
                .revoke_missing_from(&table);
            self.loaded_text = Some(text);
            tracing::info!(keys = key_count, "reloaded the API keys");
        }
        Ok(())
    }

    fn record_failure(&self, cause: KeyFileError, deadline: Instant) {
        self.state
            .failure
            .store(Some(Arc::new(Failure { cause, deadline })));
    }
}
