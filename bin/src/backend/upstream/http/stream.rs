//! The event streams of a legacy session: its standing one, and a reply's, which the server may close to have it resumed.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};
use hyper::body::Incoming;
use mcp_edge_layers::{envelope::Holder, header::has_media_type, wire::Frame};
use mcp_edge_service::Error;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{
    Messages,
    messages::{DRAIN_TIMEOUT, Position},
    session::State,
};
use crate::backend::upstream::{
    build_bad_gateway_error, connection::Replies, response_id::parse_request_id, sink::parse_change,
};

/// The pause before a stream is opened again, unless the server names one. Each failure doubles it.
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MIN_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// How often in a row resuming a reply may fail.
const MAX_FAILURES: u32 = 3;

pub(in crate::backend) struct HttpReplies {
    pub(super) session: Arc<State>,
    pub(super) id: u64,
    pub(super) holder: Holder,
    pub(super) first: Option<Frame>,
    pub(super) messages: Messages,
}

impl Position {
    fn pause(&self, failures: u32) -> Duration {
        let usual = self.retry.unwrap_or(INITIAL_BACKOFF).max(MIN_BACKOFF);
        usual.max(usual.saturating_mul(1 << failures.min(16)).min(MAX_BACKOFF))
    }
}

impl State {
    /// Opens a stream from `position` on. The error is the status of any other answer.
    async fn get(
        &self,
        position: &Position,
        holder: Holder,
    ) -> Result<Messages, Option<StatusCode>> {
        let mut headers: HeaderMap = self.headers_of(None);
        headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("text/event-stream"),
        );
        headers.extend(
            position
                .last_event_id
                .clone()
                .map(|id| (header::HeaderName::from_static("last-event-id"), id)),
        );
        let reply = self
            .client
            .send(Method::GET, headers, Bytes::new())
            .await
            .map_err(|_| None)?;
        if !(reply.status().is_success() && has_media_type(reply.headers(), "text/event-stream")) {
            return Err(Some(reply.status()));
        }
        let mut messages = self.messages_of(reply, holder);
        messages.position = position.clone();
        Ok(messages)
    }

    pub(super) fn messages_of(&self, reply: Response<Incoming>, holder: Holder) -> Messages {
        self.cookies
            .iter()
            .for_each(|cookies| cookies.store(reply.headers()));
        Messages::new(reply, self.client.settings.max_message_size)
            .charged_to(&self.client.context.budget, holder)
    }

    /// Reads the standing stream, and opens it again whenever it ends. `opened` learns whether there is one.
    pub(super) async fn read_notification_stream(self: &Arc<Self>, opened: oneshot::Sender<bool>) {
        let (mut opened, mut position, mut failures, mut has_worked) =
            (Some(opened), Position::default(), 0_u32, false);
        loop {
            let stream = self.get(&position, self.holder).await;
            let is_refused = matches!(stream, Err(Some(status)) if !status.is_server_error() && !matches!(status.as_u16(), 408 | 409 | 429));
            // A 404 or a 400 can mean a lost session, or only that the server has no such route.
            if is_refused
                && !matches!(stream, Err(Some(StatusCode::METHOD_NOT_ALLOWED)))
                && !self.is_alive(1, None).await
            {
                self.lose();
            }
            opened.take().map(|opened| opened.send(!is_refused));
            match stream {
                Err(_) if is_refused && !has_worked => return,
                Err(_) => {
                    position.last_event_id.take_if(|_| is_refused);
                    failures += 1;
                }
                Ok(mut messages) => {
                    while let Some(text) = messages.next_text().await {
                        Frame::read(text)
                            .iter()
                            .for_each(|frame| self.inbox.receive(frame, None, || self.responder()));
                    }
                    (position, failures, has_worked) = (messages.position, 0, true);
                }
            }
            sleep(position.pause(failures.saturating_sub(1))).await;
        }
    }
}

impl HttpReplies {
    /// Reads the rest of the reply in the background. A legacy server may report a change after its response.
    fn read_trailing_changes(&mut self) {
        let context = &self.session.client.context;
        if self.session.revision.is_modern() || !self.messages.has_unread_events() {
            return self.messages.drain(&context.background);
        }
        let mut messages = self.messages.take_rest();
        let session = Arc::clone(&self.session);
        context.background.spawn(async move {
            let permit = session.trailing_streams.try_acquire();
            let duration = if permit.is_ok() {
                session.client.context.call_timeout
            } else {
                DRAIN_TIMEOUT
            };
            let read_changes = async {
                while let Some(text) = messages.next_text().await {
                    if let Ok(frame) = Frame::read(text)
                        && frame
                            .method()
                            .is_some_and(|method| parse_change(&method, &frame).is_some())
                    {
                        session.inbox.receive(&frame, None, || session.responder());
                    }
                }
            };
            session
                .closed
                .run_until_cancelled(timeout(duration, read_changes))
                .await;
        });
    }

    async fn resume(&mut self) -> Option<()> {
        let position = self.messages.position.clone();
        position
            .last_event_id
            .as_ref()
            .filter(|_| !self.session.revision.is_modern())?;
        for failures in 0..MAX_FAILURES {
            sleep(position.pause(failures)).await;
            if let Ok(messages) = self.session.get(&position, self.holder).await {
                self.messages = messages;
                return Some(());
            }
        }
        None
    }
}

impl Replies for HttpReplies {
    async fn next(&mut self) -> Result<Frame, Error> {
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        let mut cause = "broke off, or sent no JSON-RPC response within the size limit";
        loop {
            let Some(text) = self.messages.next_text().await else {
                Box::pin(self.resume())
                    .await
                    .ok_or_else(|| build_bad_gateway_error(cause))?;
                continue;
            };
            // As in the official SDKs, a stream goes on past an event that is of no use.
            match Frame::read(text) {
                Ok(frame) if frame.get("method").is_some() => return Ok(frame),
                Ok(frame) if frame.get("id").or(frame.get("error")).is_none() => {
                    cause = "sent something that is not JSON-RPC"
                }
                Ok(frame)
                    if frame
                        .get("id")
                        .is_some_and(|id| parse_request_id(id) != Some(self.id)) =>
                {
                    cause = "answered another request"
                }
                Ok(response) => {
                    self.read_trailing_changes();
                    return Ok(response);
                }
                Err(_) => cause = "sent something that is not JSON-RPC",
            }
        }
    }
}
