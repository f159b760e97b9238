//! Telling each client, before its next call runs, that the state which a server kept for it is lost.

mod record;
mod store;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use mcp_edge_layers::{
    method::{Kind, MethodKind, classify_method},
    wire::{RawObject, elements},
};
use mcp_edge_service::{Call, CancellationToken, Error, Outcome};
use serde_json::json;

use self::{record::Usage, store::Store};
use super::{audience::is_invocation, owner::IsolationKey};

/// How long a notice is delayed, so that the calls which a client has issued together all arrive before it is sent.
/// No message marks the end of such a batch.
const NOTICE_DELAY: Duration = Duration::from_millis(250);

const NOT_RUN: &str = "The server behind this endpoint has a new process or session, so its state was reset. This \
                       call was not run. Repeat any earlier calls that it depends on, then retry it.";
const APPENDIX: &str = "The server's state was reset after this call. Repeat any earlier calls that the next one \
                        depends on.";

/// What is remembered of a connection, also after it has closed.
pub(super) struct ConnectionState {
    /// Whether the server loses state when the connection ends: it is legacy, and has a process or a session.
    is_stateful: bool,
    /// Tells apart a client's connections that differ by what that client sends, such as its capabilities.
    variant: IsolationKey,
    pub(super) closed: CancellationToken,
    /// The tool calls that may have reached the server.
    pub(super) tool_call_count: AtomicUsize,
}

/// Which connections of one server each client has used. It outlives a reload.
#[derive(Default)]
pub(crate) struct ResetTracker {
    store: Store,
}

impl ConnectionState {
    pub(super) fn new(
        is_stateful: bool,
        variant: IsolationKey,
        closed: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            is_stateful,
            variant,
            closed,
            tool_call_count: AtomicUsize::new(0),
        })
    }

    fn may_hold_state(&self) -> bool {
        self.is_stateful && self.tool_call_count.load(SeqCst) > 0
    }
}

impl ResetTracker {
    /// A tracker that starts with the same records, for a second server.
    pub(in crate::backend) fn fork(&self) -> Self {
        Self {
            store: self.store.fork(),
        }
    }

    /// Records that `call` uses `connection`, and fails if its client must first learn of a reset.
    ///
    /// `is_retry` says that it repeats a call which was a candidate for a rejected request.
    pub(super) async fn admit(
        &self,
        call: &Call,
        connection: &Arc<ConnectionState>,
        is_retry: bool,
    ) -> Result<(), Error> {
        let usage = self.store.update(call, connection, |record| {
            record.switch_to(connection);
            get_usage(call)
                .filter(|&usage| record.needs_notice(usage, call.received_at(), is_retry))
        });
        let Some(usage) = usage.flatten() else {
            return Ok(());
        };
        Box::pin(self.delay_notice(call, connection, usage)).await;
        Err(Error::failure(NOT_RUN))
    }

    /// If the call is cancelled meanwhile, the notice stays pending.
    async fn delay_notice(&self, call: &Call, connection: &ConnectionState, usage: Usage) {
        tokio::time::sleep(NOTICE_DELAY).await;
        self.store.update(call, connection, |record| {
            record.mark_sent(usage, Instant::now())
        });
    }

    /// Adds the notice to the result of a tool call whose connection has ended, or ends after it.
    pub(super) async fn annotate(
        &self,
        call: &Call,
        connection: &Arc<ConnectionState>,
        result: Result<Outcome, Error>,
    ) -> Result<Outcome, Error> {
        if !connection.may_hold_state() {
            return result;
        }
        let mut is_failure = true;
        let result = match result {
            Ok(mut outcome) => {
                is_failure = false;
                outcome.rewrite(|json| {
                    let result = RawObject::parse(json)?;
                    let appendix = json!({"type": "text", "text": APPENDIX}).to_string();
                    let mut blocks = elements(result.get("content").unwrap_or("[]"))?;
                    blocks.push(appendix.into());
                    let content = format!("[{}]", blocks.join(","));
                    is_failure = result.get("isError") == Some("true");
                    Some(result.with("content", content).to_json())
                });
                Ok(outcome)
            }
            Err(error) if error.is_upstreams() => {
                Err(error.map_message(|message| format!("{message} {APPENDIX}")))
            }
            Err(error) => Err(Error::failure(format!("{error} {APPENDIX}"))),
        };
        self.store.update(call, connection, |record| {
            record.mark_lost(connection, is_failure)
        });
        if is_failure {
            self.delay_notice(call, connection, Usage::Tool).await;
        }
        result
    }
}

/// `None` if the result of `call` cannot depend on what earlier tool calls have done, or is only a suggestion.
fn get_usage(call: &Call) -> Option<Usage> {
    match classify_method(call.method()) {
        MethodKind::Invoke(Kind::Tool) => Some(Usage::Tool),
        _ => (is_invocation(call) && call.method() != "completion/complete").then_some(Usage::Read),
    }
}
