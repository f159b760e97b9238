//! A reply as an event stream.

use std::{
    convert::Infallible,
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, header};
use http_body::{Body, Frame};
use mcp_edge_layers::wire::write_message;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use crate::dispatch::{Running, Step};

/// Well within the minute after which proxies tend to close a silent connection.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(15);
const COMMENT: Bytes = Bytes::from_static(b": keep-alive\n\n");

/// The body of a reply whose handler is still running. Dropping it cancels the handler.
// Boxed, since every response is moved through each layer with room for one.
pub struct EventStream(Box<State>);

struct State {
    running: Option<Running>,
    first_events: Bytes,
    keep_alive: Interval,
}

pub(super) fn events(step: Step) -> Bytes {
    let frames = step
        .notifications
        .iter()
        .map(String::as_bytes)
        .chain(step.response.as_ref().map(|it| &*it.json));
    let mut events = Vec::with_capacity(frames.clone().map(|frame| frame.len() + 24).sum());
    for frame in frames {
        if frame.is_empty() {
            events.extend_from_slice(&COMMENT)
        } else {
            write_message(&mut events, frame)
        }
    }
    events.into()
}

pub(super) fn head<B>(body: B) -> Response<B> {
    let mut response = Response::new(body);
    response.headers_mut().extend([
        (
            header::CONTENT_TYPE,
            HeaderValue::from_static("text/event-stream"),
        ),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-cache")),
        (
            HeaderName::from_static("x-accel-buffering"),
            HeaderValue::from_static("no"),
        ),
    ]);
    response
}

impl EventStream {
    pub(super) fn new(running: Running, first: Step) -> Self {
        let mut keep_alive = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
        keep_alive.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let first_events = if first.notifications.is_empty() {
            COMMENT
        } else {
            events(first)
        };
        Self(Box::new(State {
            running: Some(running).filter(|it| !it.has_ended()),
            first_events,
            keep_alive,
        }))
    }
}

impl State {
    fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        if !self.first_events.is_empty() {
            return Poll::Ready(Some(mem::take(&mut self.first_events)));
        }
        let Some(running) = &mut self.running else {
            return Poll::Ready(None);
        };
        let Poll::Ready(step) = running.poll_step(cx) else {
            ready!(self.keep_alive.poll_tick(cx));
            return Poll::Ready(Some(COMMENT));
        };
        if running.has_ended() {
            self.running = None;
        }
        Poll::Ready(Some(events(step)))
    }
}

impl Body for EventStream {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0
            .poll_events(cx)
            .map(|events| events.map(|events| Ok(Frame::data(events))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.running.is_none() && self.0.first_events.is_empty()
    }
}

impl fmt::Debug for EventStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventStream").finish_non_exhaustive()
    }
}
