//! A legacy server's call, kept while a modern client answers its questions.
//!
//! The client gets `input_required`, and its retry takes the same call up again.

use std::{collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_util::future::{BoxFuture, OptionFuture};
use mcp_edge_layers::{
    Principal, Revocation,
    envelope::{Holder, Permit},
    wire::{RawObject, to_value, unquote},
};
use mcp_edge_service::{Call, CancellationToken, Error, Outcome};
use parking_lot::Mutex;
use tokio::{select, time::sleep};
use tokio_util::{sync::DropGuard, task::task_tracker::TaskTrackerToken};

use super::{
    Context,
    audience::{CallRegistration, ClientMessage, ClientRouter, InputRequest, InputResponse},
    connection::Failure,
    owner::IsolationKey,
    reset::ConnectionState,
};

/// A call that has been given to a connection.
pub(super) struct PendingCall {
    outcome: BoxFuture<'static, Result<Outcome, Failure>>,
    registration: Option<CallRegistration>,
    pub(super) audience: Arc<ClientRouter>,
    pub(super) connection: Arc<ConnectionState>,
    /// Whether it was a candidate for a request that was rejected as ambiguous.
    pub(super) was_ambiguous: bool,
    /// By their keys in `inputRequests`, which count up.
    questions: Vec<(usize, InputRequest, Permit)>,
    asked: usize,
    /// Keeps its server running through a reload.
    pub(super) in_flight: Option<TaskTrackerToken>,
}

/// The calls that wait for an answer, by their `requestState`. A server's successor takes them over, since it gets the answers.
#[derive(Clone, Default)]
pub(in crate::backend) struct WaitingCalls(Arc<Mutex<HashMap<String, Waiting>>>);

#[derive(Clone)]
pub(super) struct Suspended {
    calls: Arc<Mutex<HashMap<String, Waiting>>>,
    context: Context,
}

struct Waiting {
    work: PendingCall,
    call: Call,
    owner: IsolationKey,
    _permit: Permit,
    _timer: DropGuard,
}

impl PendingCall {
    pub(super) fn new(
        outcome: BoxFuture<'static, Result<Outcome, Failure>>,
        registration: Option<CallRegistration>,
        audience: Arc<ClientRouter>,
        connection: Arc<ConnectionState>,
    ) -> Self {
        Self {
            outcome,
            registration,
            audience,
            connection,
            was_ambiguous: false,
            questions: Vec::new(),
            asked: 0,
            in_flight: None,
        }
    }

    /// Runs it for `round`, as far as its outcome. `None` means that it has questions.
    pub(super) async fn run(&mut self, round: &Call) -> Option<Result<Outcome, Failure>> {
        let Some(registration) = &mut self.registration else {
            return Some((&mut self.outcome).await);
        };
        let mut outcome = None;
        loop {
            let has_stopped = outcome.is_some() || !self.questions.is_empty();
            let received = OptionFuture::from(
                registration
                    .messages
                    .as_mut()
                    .map(|messages| messages.recv()),
            );
            let message = select! {
                biased;
                Some(Some(message)) = received, if !has_stopped => Some(message),
                result = &mut self.outcome, if !has_stopped => {
                    self.was_ambiguous = registration.finish();
                    outcome = Some(result);
                    continue;
                }
                else => registration.messages.as_mut().and_then(|messages| messages.try_recv().ok()),
            };
            match message {
                Some((ClientMessage::Frame(frame), _permit)) => _ = round.send(frame).await,
                Some((ClientMessage::InputRequest(question), permit)) => {
                    self.asked += 1;
                    self.questions.push((self.asked, question, permit));
                }
                None => return outcome,
            }
        }
    }

    /// Questions that are not answered, and that the server has not withdrawn, are asked again.
    fn take_answers(&mut self, round: &Call) {
        let answers = round
            .message()
            .param("inputResponses")
            .and_then(RawObject::parse)
            .unwrap_or_default();
        for (key, question, room) in std::mem::take(&mut self.questions) {
            match answers
                .get(&key.to_string())
                .filter(|json| json.starts_with('{'))
            {
                Some(answer) => _ = question.answer.send(InputResponse::Result(answer.into())),
                None if question.answer.is_closed() => {}
                None => self.questions.push((key, question, room)),
            }
        }
        self.registration
            .iter()
            .for_each(|registration| registration.begin_round(round));
    }
}

impl Suspended {
    pub(super) fn new(context: &Context, WaitingCalls(calls): WaitingCalls) -> Self {
        Self {
            calls,
            context: context.clone(),
        }
    }

    /// Keeps `work` as a call in flight, and cancels it if no answer comes in the time of one, or none can come.
    pub(super) fn suspend(
        &self,
        work: PendingCall,
        call: &Call,
        owner: IsolationKey,
    ) -> Result<Outcome, Error> {
        let mut secret = [0; 24];
        aws_lc_rs::rand::fill(&mut secret)
            .map_err(|_| Error::failure("The system gives no random bytes."))?;
        let state = BASE64_URL_SAFE_NO_PAD.encode(secret);
        let requests: Vec<_> = work
            .questions
            .iter()
            .map(|(key, question, _)| format!("\"{key}\":{}", question.request))
            .collect();
        let outcome = Outcome::input_required(&format!("{{{}}}", requests.join(",")), &state);

        let (resumed, _permit) = (
            CancellationToken::new(),
            self.context.calls.take(Holder::of(call.extensions()), 1),
        );
        let closed = work.connection.closed.clone();
        let revocation = call.principal().and_then(Principal::revocation).cloned();
        let waiting = Waiting {
            work,
            call: call.clone(),
            owner,
            _permit,
            _timer: resumed.clone().drop_guard(),
        };
        self.calls.lock().insert(state.clone(), waiting);
        let (calls, limit) = (Arc::clone(&self.calls), self.context.call_timeout);
        self.context.background.spawn(async move {
            select! {
                () = sleep(limit) => {}
                () = resumed.cancelled() => {}
                () = closed.cancelled() => {}
                Some(()) = OptionFuture::from(revocation.as_ref().map(Revocation::revoked)) => {}
            }
            calls.lock().remove(&state)
        });
        Ok(outcome)
    }

    /// The work that `round` is a retry of, if it has a state of ours. A state works once.
    pub(super) fn resume(
        &self,
        round: &Call,
        owner: impl FnOnce() -> IsolationKey,
    ) -> Option<PendingCall> {
        let state = round.message().param("requestState").and_then(unquote)?;
        let first = self
            .calls
            .lock()
            .get(&*state)
            .map(|waiting| (waiting.call.clone(), waiting.owner.clone()));
        let is_same = |(first, first_owner): &(Call, IsolationKey)| {
            (first.method(), first.message().name(), first_owner)
                == (round.method(), round.message().name(), &owner())
                && (first.arguments() == round.arguments()
                    || to_value(first.arguments()) == to_value(round.arguments()))
        };
        let mut work = first
            .filter(is_same)
            .and_then(|_| self.calls.lock().remove(&*state))?
            .work;
        work.take_answers(round);
        Some(work)
    }
}

/// For a retry that reaches a legacy server, which would run the call a second time.
pub(super) fn build_unknown_state_error() -> Error {
    Error::invalid_params(
        "The requestState has been used, has expired, or belongs to another call, caller or instance. The call was not run again.",
    )
}
