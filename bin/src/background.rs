//! The tasks that run beside the requests.

use std::time::Duration;

use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{Instrument, Span};

/// Ending a child takes up to three seconds.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(4);

/// Spawns tasks that all end with the process, or with their server. Clones share them.
#[derive(Clone, Debug)]
pub(crate) struct Background {
    tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
    /// What the tasks' log lines are about.
    pub(crate) span: Span,
}

impl Default for Background {
    fn default() -> Self {
        Self {
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            span: Span::none(),
        }
    }
}

impl Background {
    /// For the tasks of one server, whose log lines name it.
    pub(crate) fn of_server(&self, name: &str) -> Self {
        // At the highest level, so that no line is without it.
        let span = tracing::error_span!(parent: None, "server", server = name);
        Self {
            tasks: self.tasks.clone(),
            stopping: self.stopping.child_token(),
            span,
        }
    }

    /// Runs `task` until `stopping` is cancelled.
    pub(crate) fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        let task = self
            .stopping
            .child_token()
            .run_until_cancelled_owned(async { drop(task.await) });
        self.tasks.spawn(task.instrument(self.span.clone()));
    }

    /// Runs a task that ends by itself, and that a stop waits for.
    pub(crate) fn spawn_cleanup(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task.instrument(self.span.clone()));
    }

    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        _ = timeout(SHUTDOWN_TIMEOUT, self.tasks.wait()).await;
    }
}
