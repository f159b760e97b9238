//! An upstream's body on its way to the client.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use mcp_edge_layers::{
    Message,
    envelope::{ByteBudget, Holder, Permit, UNCOUNTED_SIZE},
};
use mcp_edge_service::{CallStatus, CallStatusSlot};

use super::{
    reply_watch::{ReplyWatch, classify_response},
    rewrite::BodyRewriter,
    trailing::Trailing,
};
use crate::backend::failure::{build_bad_gateway_error, build_unread_replies_error, last_event};

/// Passes each frame on as it comes.
// Boxed, since every response is moved through each layer with room for one.
pub(crate) struct ProxyBody(Box<State>);

struct State {
    start: Bytes,
    rest: Option<Incoming>,
    /// `None` once the response has passed.
    watch: Option<Watch>,
    end: Option<BoxFuture<'static, ()>>,
    room: Room,
    was_cut: bool,
    /// Set once an event stream has passed its response. It then stays open, for notifications that follow.
    answered: Option<Trailing>,
    rewriter: Option<Box<BodyRewriter>>,
}

/// How a body keeps within the byte budget.
pub(super) enum Room {
    /// It has waited for room for what is read ahead of a slow client, if it needs any.
    Reserved { _permit: Option<Permit> },
    /// An event stream may be open for days, so it holds none. It is cut if a large frame does not fit.
    ForEachFrame(ByteBudget, Holder),
}

pub(super) struct Watch {
    pub(super) reply: ReplyWatch,
    /// The request to answer with an error if its stream ends without a response. The client would wait for ever.
    pub(super) request: Option<Message>,
    pub(super) trailing: Trailing,
    pub(super) slot: Option<CallStatusSlot>,
}

impl ProxyBody {
    pub(super) fn new(
        start: Bytes,
        rest: Incoming,
        watch: Option<Watch>,
        end: Option<BoxFuture<'static, ()>>,
        room: Room,
    ) -> Self {
        Self(Box::new(State {
            start,
            rest: Some(rest),
            watch,
            end,
            room,
            was_cut: false,
            answered: None,
            rewriter: None,
        }))
    }

    pub(super) fn with_rewriter(mut self, rewriter: Option<BodyRewriter>) -> Self {
        if !self.is_end_stream() {
            self.0.rewriter = rewriter.map(Box::new);
        }
        self
    }
}

impl State {
    fn poll_upstream(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if self
            .end
            .as_mut()
            .is_some_and(|end| end.poll_unpin(cx).is_ready())
        {
            (self.rest, self.end) = (None, None);
        }
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut self.start)))));
        }
        let frame = self
            .rest
            .as_mut()
            .map_or(Poll::Ready(None), |rest| Pin::new(rest).poll_frame(cx));
        let Poll::Ready(frame) = frame else {
            ready!(
                self.answered
                    .as_mut()
                    .map_or(Poll::Pending, |trailing| trailing.poll_end(cx))
            );
            self.rest = None;
            return Poll::Ready(None);
        };
        let size = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref())
            .map_or(0, Bytes::len);
        if let Room::ForEachFrame(budget, holder) = &self.room
            && size > UNCOUNTED_SIZE
            && budget.try_reserve_reply(*holder, size, true).is_none()
        {
            (self.rest, self.was_cut) = (None, true);
            return Poll::Ready(None);
        }
        // The call is complete, however its stream ends.
        if self.answered.is_some() && matches!(frame, Some(Err(_))) {
            self.rest = None;
            return Poll::Ready(None);
        }
        Poll::Ready(frame)
    }

    /// The next frame, with the error that answers a request whose stream ends without a response.
    fn poll_watched(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(self.poll_upstream(cx));
        let Some(Watch {
            reply,
            request,
            slot,
            ..
        }) = &mut self.watch
        else {
            return Poll::Ready(frame);
        };
        if let Some(Ok(frame)) = frame {
            if let Some(response) = frame.data_ref().and_then(|data| reply.see(data)) {
                slot.as_ref().inspect(|slot| {
                    slot.fill(
                        response
                            .as_ref()
                            .map_or(CallStatus::Unknown, classify_response),
                    )
                });
                if let (Some(request), Ok(_)) = (request, response) {
                    // A limit that ends the stream must not add a second response.
                    request.mark_answered();
                    self.answered = self.watch.take().map(|watch| watch.trailing);
                }
                self.watch = None;
            } else if self.rest.as_ref().is_some_and(Body::is_end_stream) && request.is_none() {
                slot.as_ref()
                    .inspect(|slot| slot.fill(CallStatus::error(None)));
            }
            return Poll::Ready(Some(Ok(frame)));
        }
        // The server may have left out the blank line after its last event.
        let unterminated = request.as_ref().and_then(|_| reply.see(b"\n\n")?.ok());
        let last = match request {
            Some(request) if unterminated.is_some() => {
                request.mark_answered();
                slot.as_ref()
                    .zip(unterminated)
                    .inspect(|(slot, response)| slot.fill(classify_response(response)));
                Some(Ok(Frame::data(Bytes::from_static(b"\n\n"))))
            }
            Some(request) if self.was_cut => Some(Ok(Frame::data(last_event(
                request,
                Err(build_unread_replies_error()),
                slot.as_ref(),
            )))),
            // The client resumes from the last event's id, whether the server hung up or the connection broke.
            Some(request) if reply.is_resumable && !request.revision().is_modern() => {
                slot.as_ref().inspect(|slot| slot.fill(CallStatus::Unknown));
                None
            }
            Some(request) => Some(Ok(Frame::data(last_event(
                request,
                Err(build_bad_gateway_error("broke off")),
                slot.as_ref(),
            )))),
            None => frame,
        };
        (self.rest, self.watch) = (None, None);
        Poll::Ready(last)
    }
}

impl Drop for State {
    /// Most clients leave at the response, and dropping an unfinished body would close its connection.
    fn drop(&mut self) {
        if let Some((rest, trailing)) = self.rest.take().zip(self.answered.as_ref()) {
            trailing.drain(rest);
        }
    }
}

impl Body for ProxyBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let state = &mut *self.0;
        loop {
            let frame = ready!(state.poll_watched(cx)?);
            let Some(rewriter) = &mut state.rewriter else {
                return Poll::Ready(frame.map(Ok));
            };
            let output = match frame
                .and_then(|frame| frame.into_data().ok())
                .map(|data| rewriter.push(&data))
            {
                Some(Ok(output)) => output,
                Some(Err(error)) => {
                    tracing::warn!(%error, "cannot rewrite the upstream's event stream");
                    (state.start, state.rest, state.rewriter) = (Bytes::new(), None, None);
                    continue;
                }
                // Trailers describe the body as it was.
                None => {
                    state.rest = None;
                    state
                        .rewriter
                        .take()
                        .map(|rewriter| rewriter.finish())
                        .unwrap_or_default()
                }
            };
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        let state = &*self.0;
        state.start.is_empty()
            && state.watch.is_none()
            && state.rewriter.is_none()
            && state.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let state = &*self.0;
        let may_add_event = state
            .watch
            .as_ref()
            .is_some_and(|watch| watch.request.is_some());
        match state
            .rest
            .as_ref()
            .and_then(|rest| rest.size_hint().exact())
        {
            Some(rest)
                if !may_add_event && state.answered.is_none() && state.rewriter.is_none() =>
            {
                SizeHint::with_exact(rest + state.start.len() as u64)
            }
            _ => SizeHint::default(),
        }
    }
}
