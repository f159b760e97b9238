//! Detecting a caller that opens a session for each call, and so starts a child or an upstream session for each.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use mcp_edge_layers::{Caller, Principal};
use mcp_edge_service::Call;
use parking_lot::Mutex;

use super::{
    owner::{describe_caller, get_caller},
    reset::ConnectionState,
};

/// How many consecutive sessions with one tool call each cause the warning.
const THRESHOLD: usize = 4;
/// Past this many callers the table is cleared.
const MAX_CALLERS: usize = 4096;

#[derive(Default)]
pub(super) struct ChurnDetector(Mutex<HashMap<Caller<'static>, Streak>>);

struct Streak {
    latest: Arc<ConnectionState>,
    length: usize,
}

impl ChurnDetector {
    /// Records the first tool call on a session's own `connection`.
    pub(super) fn record(&self, call: &Call, connection: &Arc<ConnectionState>) {
        let mut streaks = self.0.lock();
        if streaks.len() >= MAX_CALLERS {
            streaks.clear();
        }
        let length = match streaks.get(get_caller(call)) {
            Some(streak) if streak.latest.tool_call_count.load(SeqCst) == 1 => streak.length + 1,
            _ => 0,
        };
        streaks.insert(
            get_caller(call).clone(),
            Streak {
                latest: Arc::clone(connection),
                length,
            },
        );
        if length == THRESHOLD {
            tracing::warn!(
                caller = describe_caller(get_caller(call), call.principal().map(Principal::id)),
                "a caller opens a session for each call, and each gets its own child or upstream session; \
                 isolation = \"caller\" shares one between a principal's sessions, and shared = true between all callers"
            );
        }
    }
}
