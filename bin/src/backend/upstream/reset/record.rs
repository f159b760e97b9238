//! One client's connections to one server, and whether it has been told of a reset.

use std::{sync::Arc, time::Instant};

use super::ConnectionState;

/// A client has several open connections only if its secrets or claims change.
const MAX_CONNECTIONS: usize = 4;

#[derive(Clone, Default)]
pub(super) struct Record {
    connections: Vec<Arc<ConnectionState>>,
    /// An application may read a resource without its model, so that does not use up the notice for tool calls.
    for_tools: Notice,
    for_reads: Notice,
}

/// How a call depends on the server's state.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    Tool,
    /// A resource, a prompt or an extension's method.
    Read,
}

#[derive(Clone, Copy, Default)]
enum Notice {
    #[default]
    NotNeeded,
    Pending,
    /// It was added to a successful result, which a program may not have read. Only a retry shows that it did.
    Appended,
    Sent(Instant),
}

impl Record {
    /// For a client that may have had state on a connection which is not known here.
    pub(super) fn with_pending_notice() -> Self {
        Self {
            connections: Vec::new(),
            for_tools: Notice::Pending,
            for_reads: Notice::Pending,
        }
    }

    /// Whether forgetting it could hide a reset.
    pub(super) fn is_significant(&self) -> bool {
        self.for_tools.is_due() || self.has_state()
    }

    fn has_state(&self) -> bool {
        self.connections
            .iter()
            .any(|connection| connection.may_hold_state())
    }

    pub(super) fn switch_to(&mut self, connection: &Arc<ConnectionState>) {
        if self
            .connections
            .iter()
            .any(|known| Arc::ptr_eq(known, connection))
        {
            return;
        }
        if self.has_state() {
            self.for_tools = Notice::Pending;
            self.for_reads = Notice::Pending;
        }
        self.connections
            .retain(|known| !known.closed.is_cancelled());
        if self.connections.len() == MAX_CONNECTIONS {
            self.connections.remove(0);
        }
        self.connections.push(Arc::clone(connection));
    }

    /// Whether a call that was received at `received_at` gets the notice instead of running.
    pub(super) fn needs_notice(
        &mut self,
        usage: Usage,
        received_at: Instant,
        is_retry: bool,
    ) -> bool {
        if usage == Usage::Tool && is_retry && matches!(self.for_tools, Notice::Appended) {
            self.for_tools = Notice::NotNeeded;
            self.for_reads = Notice::NotNeeded;
        }
        match if usage == Usage::Tool {
            self.for_tools
        } else {
            self.for_reads
        } {
            Notice::NotNeeded => false,
            Notice::Sent(sent_at) => received_at < sent_at,
            Notice::Pending | Notice::Appended => true,
        }
    }

    /// A failed call has carried the notice. Only the first counts, since a retry may follow it at once.
    pub(super) fn mark_sent(&mut self, usage: Usage, sent_at: Instant) {
        if usage == Usage::Tool && self.for_tools.is_due() {
            self.for_tools = Notice::Sent(sent_at);
        }
        if self.for_reads.is_due() {
            self.for_reads = Notice::Sent(sent_at);
        }
    }

    /// The result of a call on `connection` says that its state is lost.
    pub(super) fn mark_lost(&mut self, connection: &Arc<ConnectionState>, is_failure: bool) {
        let is_current = self
            .connections
            .last()
            .is_some_and(|last| Arc::ptr_eq(last, connection));
        self.connections
            .retain(|known| !Arc::ptr_eq(known, connection));
        // Otherwise the client has had the notice for this connection.
        if is_current || self.for_tools.is_due() {
            self.for_tools = if is_failure {
                Notice::Pending
            } else {
                Notice::Appended
            };
            self.for_reads = self.for_tools;
        }
    }
}

impl Notice {
    fn is_due(self) -> bool {
        matches!(self, Self::Pending | Self::Appended)
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::atomic::Ordering::SeqCst, time::Duration};

    use mcp_edge_service::CancellationToken;

    use super::*;
    use crate::backend::owner::IsolationKey;

    fn build_connection(tool_call_count: usize) -> Arc<ConnectionState> {
        let connection =
            ConnectionState::new(true, IsolationKey::EVERYONE, CancellationToken::new());
        connection.tool_call_count.store(tool_call_count, SeqCst);
        connection
    }

    fn replace(old: &Arc<ConnectionState>) -> Record {
        let mut record = Record::default();
        record.switch_to(old);
        old.closed.cancel();
        record.switch_to(&build_connection(0));
        record
    }

    #[test]
    fn notifies_each_call_that_arrived_before_the_notice() {
        let earlier = Instant::now();
        let sent_at = earlier + Duration::from_secs(1);
        let mut record = replace(&build_connection(1));
        assert!(record.needs_notice(Usage::Tool, sent_at, false));
        record.mark_sent(Usage::Tool, sent_at);
        assert_eq!(
            [earlier, sent_at].map(|time| record.needs_notice(Usage::Tool, time, false)),
            [true, false]
        );
        assert!(!record.needs_notice(Usage::Read, sent_at, false));
    }

    #[test]
    fn a_connection_without_tool_calls_loses_nothing() {
        assert!(!replace(&build_connection(0)).needs_notice(Usage::Tool, Instant::now(), false));
    }

    #[test]
    fn a_read_does_not_use_up_the_notice_for_tools() {
        let now = Instant::now();
        let mut record = replace(&build_connection(1));
        record.mark_sent(Usage::Read, now);
        assert_eq!(
            [Usage::Read, Usage::Tool].map(|usage| record.needs_notice(usage, now, false)),
            [false, true]
        );
    }

    #[test]
    fn a_notice_in_a_successful_result_counts_only_for_a_retry() {
        for is_retry in [false, true] {
            let connection = build_connection(1);
            let mut record = Record::default();
            record.switch_to(&connection);
            record.mark_lost(&connection, false);
            assert_eq!(
                record.needs_notice(Usage::Tool, Instant::now(), is_retry),
                !is_retry
            );
        }
    }

    #[test]
    fn a_call_that_ends_on_the_old_connection_causes_no_second_notice() {
        let now = Instant::now();
        let old = build_connection(1);
        let mut record = replace(&old);
        record.mark_sent(Usage::Tool, now);
        record.mark_lost(&old, false);
        assert!(!record.needs_notice(Usage::Tool, now, false));
    }
}
