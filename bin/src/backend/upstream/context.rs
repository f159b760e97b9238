//! What the app gives an upstream.

use std::{collections::HashMap, sync::Arc, time::Duration};

use mcp_edge_layers::{
    CallerSource, Revision,
    envelope::{ByteBudget, FairSemaphore},
};
use mcp_edge_service::{Call, Interests};
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{reset::ResetTracker, retries::Retries};
use crate::{
    backend::gauges::{Gauges, ServerGauges},
    background::Background,
};

/// How long a call that has been admitted may take to reach its server.
const DISPATCH_GRACE_PERIOD: Duration = Duration::from_millis(250);

/// What an upstream has learned about its server.
#[derive(Clone)]
pub(crate) enum UpstreamEvent {
    /// Its name, version and so on, or null where those were told to one caller only. `forwarded` is its
    /// latest legacy revision, where legacy clients negotiate with the server itself.
    Identity {
        implementation: Value,
        forwarded: Option<Revision>,
    },
    /// Its protected-resource metadata.
    Metadata(Map<String, Value>),
}

/// The tracker for each prefix that the process has served, since clients know a server by its prefix.
#[derive(Clone, Default)]
pub(crate) struct ResetTrackers(Arc<Mutex<HashMap<String, Arc<ResetTracker>>>>);

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) background: Background,
    pub(crate) callers: CallerSource,
    pub(crate) budget: ByteBudget,
    /// The pool of calls in flight, and the time for one.
    pub(crate) calls: FairSemaphore,
    pub(crate) call_timeout: Duration,
    pub(crate) publish: Arc<dyn Fn(UpstreamEvent) + Send + Sync>,
    /// Whether it is one of several servers. A session's changes then go through `subscriptions/listen`, as its
    /// URIs are not the server's own.
    pub(crate) is_merged: bool,
    pub(crate) gauges: ServerGauges,
    pub(crate) reset_trackers: ResetTrackers,
    /// This server's entry in `reset_trackers`.
    pub(crate) resets: Arc<ResetTracker>,
    pub(crate) retries: Arc<Retries>,
    /// This server's calls.
    pub(crate) in_flight: TaskTracker,
    /// Cancelled when the server that this one replaces is told to stop.
    pub(crate) predecessor: Option<CancellationToken>,
}

impl ResetTrackers {
    pub(in crate::backend) fn get(&self, prefix: &str) -> Option<Arc<ResetTracker>> {
        self.0.lock().get(prefix).cloned()
    }

    pub(in crate::backend) fn insert(&self, prefix: &str, tracker: &Arc<ResetTracker>) {
        self.0.lock().insert(prefix.into(), Arc::clone(tracker));
    }
}

impl Context {
    pub(in crate::backend) fn of_server(
        &self,
        name: &str,
        gauges: &Gauges,
        is_merged: bool,
    ) -> Self {
        Self {
            background: self.background.of_server(name),
            // The card is no one server's.
            publish: if is_merged {
                Arc::new(drop)
            } else {
                Arc::clone(&self.publish)
            },
            is_merged,
            gauges: gauges.of_server(name),
            resets: Arc::default(),
            retries: Arc::default(),
            in_flight: TaskTracker::new(),
            ..self.clone()
        }
    }

    /// Makes this the successor of `predecessor`, whose pending retries it takes over.
    pub(in crate::backend) fn inherit(&mut self, predecessor: &Self) {
        self.retries = Arc::clone(&predecessor.retries);
        self.predecessor = Some(predecessor.background.stopping.clone());
    }

    /// Stops the server once it has answered its calls.
    pub(in crate::backend) fn retire(&self) {
        let this = self.clone();
        self.background.spawn(async move {
            this.in_flight.close();
            let idle = async {
                // A call may be between two of its requests, or wait for a legacy client's answer.
                loop {
                    this.in_flight.wait().await;
                    sleep(DISPATCH_GRACE_PERIOD).await;
                    if this.in_flight.is_empty() {
                        break;
                    }
                }
            };
            _ = timeout(this.call_timeout, idle).await;
            this.background.stopping.cancel();
        });
    }

    /// Whether a call is a stream that outlives its connection, which may therefore make room for another.
    pub(super) fn is_notification_stream(&self, call: &Call) -> bool {
        call.method() == "subscriptions/listen"
            && (call.session().is_some() || (self.is_merged && listens_only_to_lists(call)))
    }
}

/// Whether a `subscriptions/listen` names no resource.
pub(super) fn listens_only_to_lists(call: &Call) -> bool {
    Interests::of(call).is_ok_and(|interests| interests.resource_subscriptions.is_empty())
}
