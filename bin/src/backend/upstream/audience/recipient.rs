//! Delivering a server's messages on the stream of one running call.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use mcp_edge_layers::{
    envelope::{ByteBudget, Holder, Permit, SMALL_SIZE},
    method::{MethodKind, classify_method},
};
use mcp_edge_service::{Call, CancellationToken};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::{InputRequest, InputResponse};
use crate::backend::upstream::profile::is_question;

/// How many messages may wait for one slow client. Their bytes count against the budget.
const BACKLOG: usize = 1024;

/// A message for the client of a call.
pub(in crate::backend::upstream) enum ClientMessage {
    Frame(String),
    InputRequest(InputRequest),
}

pub(super) struct Recipient {
    /// The latest round of the call.
    pub(super) round: Call,
    messages: Option<mpsc::Sender<(ClientMessage, Permit)>>,
    /// Created with its first request.
    requests: Option<Arc<OpenRequests>>,
}

#[derive(Default)]
struct OpenRequests {
    tracker: TaskTracker,
    withdrawn: CancellationToken,
}

impl Recipient {
    pub(super) fn new(
        call: &Call,
        takes_messages: bool,
    ) -> (Self, Option<mpsc::Receiver<(ClientMessage, Permit)>>) {
        let (messages, receiver) = takes_messages.then(|| mpsc::channel(BACKLOG)).unzip();
        (
            Self {
                round: call.clone(),
                messages,
                requests: None,
            },
            receiver,
        )
    }

    /// Whether the call waits for its client's answer, which may never come.
    pub(super) fn awaits_client(&self) -> bool {
        self.requests
            .as_ref()
            .is_some_and(|requests| !requests.tracker.is_empty())
    }

    pub(super) fn withdraw_requests(&self) {
        if let Some(requests) = &self.requests {
            requests.withdrawn.cancel();
        }
    }

    /// Never waits, so a slow client delays nobody else. Tells whether the frame was queued.
    pub(super) fn send_notification(&self, frame: &str, budget: &ByteBudget) -> bool {
        self.enqueue(frame.len(), false, budget, || {
            ClientMessage::Frame(frame.to_owned())
        })
    }

    /// `None` if the client cannot take the request. If `is_own`, the end of this call withdraws it.
    pub(super) fn send_request(
        &mut self,
        method: &str,
        params: Option<&str>,
        is_own: bool,
        budget: &ByteBudget,
    ) -> Option<BoxFuture<'static, InputResponse>> {
        let (message, answer) = match self.round.session() {
            Some(_) if !self.round.is_reachable() => return None,
            Some(session) => {
                let (frame, request) = session.request(method, params).ok()?;
                (
                    ClientMessage::Frame(frame),
                    InputResponse::to(request).boxed(),
                )
            }
            None if is_question(method)
                && matches!(classify_method(self.round.method()), MethodKind::Invoke(_)) =>
            {
                let (question, answer) = InputRequest::new(method, params);
                (ClientMessage::InputRequest(question), answer)
            }
            None => return None,
        };
        if !self.enqueue(params.map_or(0, str::len), true, budget, || message) {
            return None;
        }
        let requests = Arc::clone(self.requests.get_or_insert_default());
        let tracked = requests.tracker.track_future(answer);
        if !is_own {
            return Some(tracked.boxed());
        }
        Some(Box::pin(async move {
            requests
                .withdrawn
                .run_until_cancelled(tracked)
                .await
                .unwrap_or_else(InputResponse::none)
        }))
    }

    fn enqueue(
        &self,
        size: usize,
        is_awaited: bool,
        budget: &ByteBudget,
        build_message: impl FnOnce() -> ClientMessage,
    ) -> bool {
        let Some(messages) = &self.messages else {
            return false;
        };
        let holder = Holder::of(self.round.extensions());
        let permit = budget.try_reserve_reply(holder, size, is_awaited && size <= SMALL_SIZE);
        permit.is_some_and(|permit| messages.try_send((build_message(), permit)).is_ok())
    }
}
