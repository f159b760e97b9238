//! A call whose handler has started. The transport polls it, and cancels it by dropping it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::{Context, Poll},
};

use super::{Dispatcher, Rendered, render, standing};
use crate::call::{
    Call, CallStatusSlot, Error, Outcome, Session, error::Kind, outbox::End, route::BoxOutcome,
};

pub(crate) struct Running {
    pub(crate) call: Call,
    dispatcher: Arc<Dispatcher>,
    /// Made at the first poll, and gone after the last.
    handler: Option<BoxOutcome>,
    /// A session's standing stream answers no request, and so ends with no response.
    pub(crate) is_notification_stream: bool,
}

/// The frames that a handler has produced since the last poll.
pub(crate) struct Step {
    pub(crate) notifications: Vec<String>,
    pub(crate) response: Option<Rendered>,
}

impl Running {
    pub(crate) fn new(dispatcher: Arc<Dispatcher>, call: Call) -> Self {
        Self {
            call,
            dispatcher,
            handler: None,
            is_notification_stream: false,
        }
    }

    /// The standing stream of `session`. `call` is a `subscriptions/listen` with the client's headers.
    pub(crate) fn standing(dispatcher: Arc<Dispatcher>, call: Call, session: Session) -> Self {
        let (drain, closed) = (
            dispatcher.drain.child_token(),
            session.closed().child_token(),
        );
        let stream = closed.run_until_cancelled_owned(standing::serve(
            dispatcher.handler.clone(),
            call.clone(),
            session,
        ));
        let handler = Box::pin(async move {
            drain.run_until_cancelled(stream).await;
            Ok(Outcome::empty())
        });
        Self {
            call,
            dispatcher,
            handler: Some(handler),
            is_notification_stream: true,
        }
    }

    /// Whether the step that was last returned is the final one.
    pub(crate) fn has_ended(&self) -> bool {
        self.handler.is_none()
    }

    pub(crate) fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Step> {
        let polled = catch_unwind(AssertUnwindSafe(|| {
            self.handler
                .get_or_insert_with(|| self.dispatcher.dispatch(self.call.clone()))
                .as_mut()
                .poll(cx)
        }));
        let outcome = match polled {
            Ok(Poll::Ready(outcome)) => outcome,
            Ok(Poll::Pending) => {
                let step = Step {
                    notifications: self.call.outbox().take(cx.waker()),
                    response: None,
                };
                return if step.notifications.is_empty() {
                    Poll::Pending
                } else {
                    Poll::Ready(step)
                };
            }
            Err(_) => {
                tracing::error!(method = ?self.call.method(), "a handler panicked");
                Err(Error::failure(
                    "The server failed while it handled this call. Tell its operator if that goes on.",
                ))
            }
        };
        self.handler = None;
        let notifications = self.call.outbox().close(End::Answered);
        let error = outcome.as_ref().err().map(|Error(details)| details);
        if self.is_notification_stream
            || error.is_some_and(|it| it.kind == Kind::Cancelled && self.call.0.takes_notifications)
        {
            return Poll::Ready(Step {
                notifications,
                response: None,
            });
        }
        if let Some((error, causes)) = error.and_then(|error| error.causes.split_first()) {
            let (method, name) = (
                self.call.method(),
                self.call.message().name().unwrap_or_default(),
            );
            tracing::warn!(?method, ?name, ?error, ?causes, "a handler failed");
        }
        let response = render(
            self.call.message(),
            outcome,
            self.dispatcher.server_info.as_deref(),
        );
        if let Some(slot) = self.call.extensions().get::<CallStatusSlot>() {
            slot.fill(response.ending.clone());
        }
        Poll::Ready(Step {
            notifications,
            response: Some(response),
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.handler.is_some() {
            self.call.outbox().close(End::Cancelled);
        }
    }
}
