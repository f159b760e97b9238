//! One request under the limits.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header::RETRY_AFTER};
use mcp_edge_layers::{
    Message, Refusal,
    envelope::{FairSemaphore, Holder, Permit},
};
use mcp_edge_service::{BoxError, CallStatusSlot, Error, Outcome, Subscriptions};
use tokio::time::{Sleep, sleep};
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::Capacity;
use crate::backend::failure::{failed, last_event};

/// A caller with no more calls and streams than this goes on when memory is short.
const SHED_THRESHOLD: usize = 16;

/// Enough for one more call within a caller's share.
const RETRY_OVERDRAFT: usize = 2;

/// The frame that ends a reply early, if it needs one.
pub(super) type LastFrame = Option<Result<Bytes, BoxError>>;

pub(super) struct AdmittedRequest {
    capacity: Arc<Capacity>,
    holder: Holder,
    is_notification_stream: bool,
    request: Option<Message>,
    slot: Option<CallStatusSlot>,
    /// Set at the first wait: a call that is answered at once needs neither a permit nor a timer.
    waiting: Option<Box<Waiting>>,
    /// Whether the reply is an event stream to which one can be added.
    pub(super) takes_events: bool,
}

struct Waiting {
    _permit: Permit,
    deadline: Pin<Box<Sleep>>,
    drain: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
}

impl AdmittedRequest {
    pub(super) fn new<B>(capacity: &Arc<Capacity>, request: &Request<B>) -> Self {
        let message = request.extensions().get::<Message>();
        Self {
            capacity: Arc::clone(capacity),
            holder: Holder::of(request.extensions()),
            is_notification_stream: message.map_or(request.method() == Method::GET, |it| {
                it.method() == "subscriptions/listen"
            }),
            request: message.filter(|message| message.is_request()).cloned(),
            slot: request.extensions().get().cloned(),
            waiting: None,
            takes_events: false,
        }
    }

    fn pool(&self) -> &FairSemaphore {
        if self.is_notification_stream {
            &self.capacity.streams
        } else {
            &self.capacity.calls
        }
    }

    pub(super) fn has_capacity(&self) -> bool {
        // The retry of a call that waits for its answer takes that call's place.
        let is_retry = || {
            self.request
                .as_ref()
                .is_some_and(|request| request.param("requestState").is_some())
        };
        let has_room_to_retry = || {
            is_retry()
                && self
                    .pool()
                    .try_take(self.holder, 1, RETRY_OVERDRAFT)
                    .is_some()
        };
        (self.pool().has_capacity(self.holder) || has_room_to_retry()) && !self.should_shed_load()
    }

    pub(super) fn should_shed_load(&self) -> bool {
        self.pool().held_by(self.holder) > SHED_THRESHOLD && self.capacity.memory.is_short()
    }

    /// Counts a frame against the byte budget until it is written.
    #[inline]
    pub(super) fn track(&self, frame: Bytes) -> Bytes {
        self.capacity.budget.track_reply(self.holder, frame)
    }

    /// Takes the permit and starts the timer, unless that has been done.
    pub(super) fn start_waiting(&mut self) {
        if self.waiting.is_none() {
            let deadline = Box::pin(sleep(self.capacity.call_timeout));
            self.waiting = Some(Box::new(Waiting {
                _permit: self.pool().take(self.holder, 1),
                deadline,
                drain: None,
            }));
        }
    }

    /// Resolves to the response for a call whose head is overdue.
    pub(super) fn poll_overdue(&mut self, cx: &mut Context<'_>) -> Poll<Response<Bytes>> {
        self.start_waiting();
        ready!(
            self.waiting
                .as_mut()
                .map_or(Poll::Pending, |waiting| waiting.deadline.as_mut().poll(cx))
        );
        Poll::Ready(failed(
            self.request.as_ref(),
            StatusCode::GATEWAY_TIMEOUT,
            self.build_timeout_error(),
        ))
    }

    /// Resolves when a reply that has begun must end: a call at its deadline, and a standing stream at the drain.
    pub(super) fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<LastFrame> {
        let Some(waiting) = &mut self.waiting else {
            return Poll::Pending;
        };
        if !self.is_notification_stream {
            return waiting
                .deadline
                .as_mut()
                .poll(cx)
                .map(|()| self.last_frame(Err(self.build_timeout_error())));
        }
        let drain = || Box::pin(self.capacity.drain.child_token().cancelled_owned());
        ready!(waiting.drain.get_or_insert_with(drain).as_mut().poll(cx));
        Poll::Ready(
            self.request
                .as_ref()
                .and_then(|request| self.last_frame(Ok(Subscriptions::ending(request)))),
        )
    }

    pub(super) fn build_out_of_memory_frame(&self) -> LastFrame {
        tracing::warn!("memory is short; ended a reply of a caller who has many open");
        let message = "The reply was ended, since the server is short of memory. Make fewer calls at once, and read their replies.";
        self.last_frame(Err(Error::failure(message)))
    }

    fn last_frame(&self, outcome: Result<Outcome, Error>) -> LastFrame {
        if self.request.as_ref().is_some_and(Message::is_answered) {
            return None;
        }
        match self.request.as_ref().filter(|_| self.takes_events) {
            Some(request) => Some(Ok(last_event(request, outcome, self.slot.as_ref()))),
            None => outcome.err().map(|error| Err(error.into())),
        }
    }

    fn build_timeout_error(&self) -> Error {
        let limit = self.capacity.call_timeout;
        Error::failure(format!(
            "The call took longer than the limit of {limit:?} and was stopped. It may have taken effect. Ask for less at once."
        ))
        .status(StatusCode::GATEWAY_TIMEOUT)
    }

    pub(super) fn build_overloaded_response(&self) -> Response<Bytes> {
        let what = if self.is_notification_stream {
            "open streams"
        } else {
            "calls in flight"
        };
        let message =
            format!("The server has too many {what}, in all or of yours. Retry in a second.");
        let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message).by("Capacity");
        refusal
            .answering(self.request.as_ref().and_then(Message::id))
            .header(RETRY_AFTER, 1.into())
            .into_response()
    }
}
