//! The calls that the server may be working on: those that run, and those that it has left unanswered.

use std::{collections::BTreeMap, sync::Arc};

use mcp_edge_layers::{
    envelope::Permit,
    method::{MethodKind, classify_method},
};
use mcp_edge_service::{Call, Session};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::{
    ClientRouter, Sharing,
    origin::{CallKey, Origin},
    recipient::{ClientMessage, Recipient},
};

/// Past this many, an abandoned request stays a candidate even if the server answers it.
const MAX_ABANDONED: usize = 1024;

#[derive(Default)]
pub(super) struct Calls {
    pub(super) running: BTreeMap<CallKey, RunningCall>,
    /// By their ids on the connection.
    abandoned: BTreeMap<u64, AbandonedRequest>,
    /// The origins of the abandoned requests that exceeded [`MAX_ABANDONED`].
    untracked: Origin,
    /// The sessions that have started a task, which outlives the response to its call.
    pub(super) task_owners: Origin,
    /// Every client that has used the connection.
    pub(super) clients: Origin,
    /// Orders the calls that are sent to the server, and its late responses.
    pub(super) sequence: u64,
    /// Each server request that waits for its candidates to end holds a clone.
    pub(super) waiting_requests: Arc<()>,
    /// How many requests were rejected as ambiguous, less the candidates that have failed since.
    pub(super) unclaimed_rejections: usize,
    /// Notified when a candidate is removed.
    pub(super) changed: Arc<Notify>,
}

pub(super) struct RunningCall {
    pub(super) recipient: Recipient,
    /// `None` until it is sent to the server.
    pub(super) sequence: Option<u64>,
    /// Whether it was a candidate for a request that was rejected as ambiguous.
    pub(super) was_ambiguous: bool,
}

/// A request that was cancelled or lost its stream. A legacy server may go on with it for any length of time.
struct AbandonedRequest {
    session: Option<u128>,
    sequence: u64,
    /// The value of [`Calls::sequence`] when it was abandoned.
    abandoned_at: u64,
    /// A server may acknowledge a cancellation and leave its own request open, so a response clears this candidate
    /// only for the messages that arrive from this sequence number on.
    answered_at: Option<u64>,
}

/// A call's entry among the running ones. Dropping it before [`finish`](Self::finish) withdraws its open requests.
pub(in crate::backend::upstream) struct CallRegistration {
    /// `None` once it has finished.
    calls: Option<Arc<Mutex<Calls>>>,
    /// The first round of the call, whose address is its key.
    call: Call,
    is_server_modern: bool,
    /// `None` if the client takes nothing but the response.
    pub(in crate::backend::upstream) messages: Option<mpsc::Receiver<(ClientMessage, Permit)>>,
}

pub(super) fn get_key(call: &Call) -> CallKey {
    (call.session().map(Session::key), call.key())
}

/// Whether a call makes the server do work, as opposed to listing or changing a setting of the session.
pub(in crate::backend::upstream) fn is_invocation(call: &Call) -> bool {
    match classify_method(call.method()) {
        MethodKind::Invoke(_) => true,
        MethodKind::Other => !matches!(
            call.method(),
            "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe"
        ),
        MethodKind::Handshake | MethodKind::List(_) | MethodKind::Subscribe => false,
    }
}

impl ClientRouter {
    /// Registers a call, unless the server can send nothing that would have to be attributed to it.
    pub(in crate::backend::upstream) fn register(
        &self,
        call: &Call,
        is_server_modern: bool,
    ) -> Option<CallRegistration> {
        let is_private = self.sharing != Sharing::Everyone;
        let reads_logs = call.session().is_some()
            || (call.message().revision().is_modern() && call.log_level().is_some());
        let takes_messages = self.profile.takes_questions() || (reads_logs && is_private);
        // A modern server sends logs only for a call that asks for them, and no requests.
        let is_candidate = is_private && !is_server_modern;
        if !(takes_messages || is_candidate) || call.method() == "subscriptions/listen" {
            return None;
        }
        let (recipient, messages) = Recipient::new(call, takes_messages);
        let key = get_key(call);
        let mut calls = self.calls.lock();
        calls.clients = calls.clients.union(Origin::from_session(key.0));
        if key.0.is_some() && call.message().param("task").is_some() {
            calls.task_owners = calls.task_owners.union(Origin::from_session(key.0));
        }
        let sequence = if self.may_delay(call, is_server_modern) {
            None
        } else {
            Some(calls.next_sequence())
        };
        calls.running.insert(
            key,
            RunningCall {
                recipient,
                sequence,
                was_ambiguous: false,
            },
        );
        Some(CallRegistration {
            calls: Some(Arc::clone(&self.calls)),
            call: call.clone(),
            is_server_modern,
            messages,
        })
    }

    /// The round of `call` whose stream is open now.
    pub(in crate::backend::upstream) fn latest_round(&self, call: &Call) -> Call {
        self.calls
            .lock()
            .get_mut(call)
            .map_or(call, |running| &running.recipient.round)
            .clone()
    }

    /// Makes a call that was [delayed](Self::may_delay) a candidate.
    pub(super) fn mark_sent(&self, call: &Call) {
        let mut calls = self.calls.lock();
        let sequence = calls.next_sequence();
        if let Some(running) = calls.get_mut(call) {
            running.sequence = Some(sequence);
        }
    }

    /// Keeps the request `id` of `call` a candidate until the server answers it.
    pub(in crate::backend::upstream) fn mark_abandoned(&self, id: u64, call: &Call) {
        let mut calls = self.calls.lock();
        let Some(running) = calls.get_mut(call) else {
            return;
        };
        let sequence = running.sequence.unwrap_or_default();
        let session = call.session().map(Session::key);
        if calls.abandoned.len() < MAX_ABANDONED {
            let abandoned_at = calls.sequence;
            calls.abandoned.insert(
                id,
                AbandonedRequest {
                    session,
                    sequence,
                    abandoned_at,
                    answered_at: None,
                },
            );
        } else {
            calls.untracked = calls.untracked.union(Origin::from_session(session));
        }
    }
}

impl Calls {
    fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    pub(super) fn get_mut(&mut self, call: &Call) -> Option<&mut RunningCall> {
        self.running.get_mut(&get_key(call))
    }

    /// The running calls of the session with this key.
    pub(super) fn in_session(&mut self, session: u128) -> impl Iterator<Item = &mut RunningCall> {
        self.running
            .range_mut((Some(session), 0)..=(Some(session), usize::MAX))
            .map(|(_, running)| running)
    }

    /// The newest call of a session on whose stream its client would read a message.
    pub(super) fn find_stream(&mut self, session: u128) -> Option<&mut Recipient> {
        // A client reads the stream of its handshake only as far as the response.
        let streams = self
            .in_session(session)
            .filter(|it| it.recipient.round.message().method() != "initialize");
        streams
            .max_by_key(|running| running.sequence)
            .map(|running| &mut running.recipient)
    }

    /// The origin of the abandoned requests whose calls had been sent, and not answered, at `sequence`.
    pub(super) fn get_abandoned_origin(&self, sequence: u64) -> Origin {
        let requests = self.abandoned.values();
        let requests = requests
            .filter(|it| it.sequence <= sequence && it.answered_at.is_none_or(|at| sequence < at));
        requests
            .map(|request| Origin::from_session(request.session))
            .collect::<Origin>()
            .union(self.untracked)
    }

    pub(super) fn mark_answered(&mut self, id: u64) {
        let sequence = self.next_sequence();
        if let Some(request) = self.abandoned.get_mut(&id) {
            request.answered_at.get_or_insert(sequence);
        }
        if Arc::strong_count(&self.waiting_requests) == 1 {
            self.abandoned
                .retain(|_, request| request.answered_at.is_none());
        }
    }

    fn remove(&mut self, call: &Call) -> Option<RunningCall> {
        self.running
            .remove(&get_key(call))
            .inspect(|_| self.changed.notify_waiters())
    }
}

impl RunningCall {
    pub(super) fn was_sent_by(&self, sequence: u64) -> bool {
        self.sequence.is_some_and(|own| own <= sequence)
    }
}

impl CallRegistration {
    pub(in crate::backend::upstream) fn begin_round(&self, round: &Call) {
        if let Some(calls) = &self.calls
            && let Some(running) = calls.lock().get_mut(&self.call)
        {
            running.recipient.round = round.clone();
        }
    }

    /// Ends the registration, and tells whether the call was a candidate for a request that was rejected as ambiguous.
    pub(in crate::backend::upstream) fn finish(&mut self) -> bool {
        let Some(calls) = self.calls.take() else {
            return false;
        };
        let mut calls = calls.lock();
        let Some(running) = calls.remove(&self.call) else {
            return false;
        };
        // A modern server sends nothing for a request once it has read the cancellation, which preceded this call.
        if self.is_server_modern {
            calls
                .abandoned
                .retain(|_, request| running.was_sent_by(request.abandoned_at));
        }
        running.was_ambiguous
    }
}

impl Drop for CallRegistration {
    fn drop(&mut self) {
        if let Some(running) = self
            .calls
            .take()
            .and_then(|calls| calls.lock().remove(&self.call))
        {
            running.recipient.withdraw_requests();
        }
    }
}
