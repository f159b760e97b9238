//! Reading the messages of a reply.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{HeaderValue, Response};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use mcp_edge_layers::{
    envelope::{ByteBudget, Holder, Permit, START_SIZE, UNCOUNTED_SIZE},
    header::has_media_type,
    wire::{Event, EventDecoder, Frame},
};

use crate::background::Background;

/// How long the end of a stream may come after its response.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Where a stream has got to, and when its server wants it resumed.
#[derive(Clone, Default)]
pub(super) struct Position {
    pub(super) last_event_id: Option<HeaderValue>,
    pub(super) retry: Option<Duration>,
}

/// Reads the rest of a reply in the background. Dropping it before its end would close its connection.
pub(in crate::backend) fn drain(mut body: Incoming, background: &Background) {
    if !body.is_end_stream() {
        background.spawn(tokio::time::timeout(DRAIN_TIMEOUT, async move {
            while let Some(Ok(_)) = body.frame().await {}
        }));
    }
}

/// The messages of a reply: the whole of a plain body, or the data of each event of a stream.
pub(crate) struct Messages {
    body: Option<Incoming>,
    limit: usize,
    is_too_large: bool,
    events: Option<(EventDecoder, Bytes)>,
    budget: Option<(ByteBudget, Holder)>,
    weight: usize,
    /// The room for the message that is being read, or was read last.
    room: Option<Permit>,
    /// The room for its start, while its size is unknown.
    start: Option<Permit>,
    pub(super) position: Position,
}

/// The official TypeScript client also takes a reply with a byte-order mark, or as an array that ends with the response.
pub(crate) fn last_message(text: String) -> String {
    let json = text.trim_start_matches('\u{feff}');
    let last = json
        .trim_start()
        .starts_with('[')
        .then(|| mcp_edge_layers::wire::elements(json)?.pop())
        .flatten();
    match last.as_deref().unwrap_or(json) {
        message if message.len() < text.len() => message.to_owned(),
        _ => text,
    }
}

impl Messages {
    pub(crate) fn new(response: Response<Incoming>, limit: usize) -> Self {
        let is_stream = has_media_type(response.headers(), "text/event-stream");
        let events = is_stream.then(|| (EventDecoder::new(limit), Bytes::new()));
        Self {
            events,
            ..Self::of_body(response.into_body(), limit)
        }
    }

    /// For a body that is read [whole](Self::whole), whatever its type.
    pub(in crate::backend) fn of_body(body: Incoming, limit: usize) -> Self {
        let position = Position::default();
        Self {
            body: Some(body),
            limit,
            is_too_large: false,
            events: None,
            budget: None,
            weight: 1,
            room: None,
            start: None,
            position,
        }
    }

    /// For a body that will take `weight` times its size.
    pub(in crate::backend) fn weighing(self, weight: usize) -> Self {
        Self { weight, ..self }
    }

    /// Waits for the room of a body of `size`, in place of what it has.
    pub(in crate::backend) async fn reserve_buffer(&mut self, size: usize) {
        self.room = None;
        if let Some((budget, holder)) = &self.budget {
            self.room = Some(
                budget
                    .reserve_reply(*holder, size.saturating_mul(self.weight))
                    .await,
            );
        }
    }

    /// Whether reading stopped at the limit.
    pub(in crate::backend) fn is_too_large(&self) -> bool {
        self.is_too_large
    }

    pub(super) fn drain(&mut self, background: &Background) {
        self.body
            .take()
            .into_iter()
            .for_each(|body| drain(body, background));
    }

    /// Whether it is an event stream that may have more messages.
    pub(super) fn has_unread_events(&self) -> bool {
        let is_open = self.body.as_ref().is_some_and(|body| !body.is_end_stream());
        self.events
            .as_ref()
            .is_some_and(|(_, unread)| is_open || !unread.is_empty())
    }

    /// The messages that have not been read. This keeps the reservation for the last one that has.
    pub(super) fn take_rest(&mut self) -> Self {
        Self {
            body: self.body.take(),
            events: self.events.take(),
            budget: self.budget.clone(),
            room: None,
            start: None,
            position: Position::default(),
            ..*self
        }
    }

    /// Has a large message wait for room in `budget`. Only its own connection waits with it.
    pub(in crate::backend) fn charged_to(self, budget: &ByteBudget, holder: Holder) -> Self {
        Self {
            budget: Some((budget.clone(), holder)),
            ..self
        }
    }

    /// The next piece of a message of which `size` bytes have come. The inner `None` is the end of the body.
    async fn read(&mut self, size: usize) -> Option<Option<Bytes>> {
        let body = self.body.as_mut()?;
        // All the room is taken at once, since replies that each held a part could wait for each other.
        let needed = match body.size_hint().exact().filter(|_| self.events.is_none()) {
            Some(rest) => size.saturating_add(rest.try_into().ok()?),
            None if size > START_SIZE => self.limit,
            None => 0,
        };
        self.is_too_large = needed.max(size) > self.limit && self.events.is_none();
        if self.is_too_large {
            return None;
        }
        match self.budget.as_ref().filter(|_| self.room.is_none()) {
            Some((budget, holder)) if needed > UNCOUNTED_SIZE => {
                (self.room, self.start) = (
                    Some(
                        budget
                            .reserve_reply(*holder, needed.saturating_mul(self.weight))
                            .await,
                    ),
                    None,
                );
            }
            Some((budget, holder)) if size > UNCOUNTED_SIZE && self.start.is_none() => {
                self.start = Some(budget.reserve_start(*holder).await);
            }
            _ => {}
        }
        Some(
            body.frame()
                .await
                .transpose()
                .ok()?
                .map(|frame| frame.into_data().unwrap_or_default()),
        )
    }

    /// The next message. `None` is the end, a broken reply or a message past the limit.
    pub(crate) async fn next_text(&mut self) -> Option<String> {
        self.room = None;
        let text = if self.events.is_some() {
            self.next_event(Event::is_message).await?
        } else {
            self.whole().await?
        };
        match (&mut self.room, &self.budget) {
            (Some(room), _) => room.resize(text.len()),
            (None, Some((budget, holder))) if text.len() > UNCOUNTED_SIZE => {
                self.room = Some(budget.reserve_reply(*holder, text.len()).await);
            }
            _ => {}
        }
        self.start = None;
        Some(last_message(String::from_utf8(text).unwrap_or_else(
            |error| String::from_utf8_lossy(error.as_bytes()).into(),
        )))
    }

    pub(in crate::backend) async fn whole(&mut self) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        while let Some(data) = self.read(text.len()).await? {
            text.reserve(
                data.len() + usize::try_from(self.body.as_ref()?.size_hint().lower()).ok()?,
            );
            text.extend_from_slice(&data);
        }
        self.body = None;
        Some(text)
    }

    /// The room of the message that was read last, for one who keeps that message.
    pub(super) fn take_room(&mut self) -> Option<Permit> {
        self.room.take()
    }

    /// The URL in the event with which an HTTP+SSE stream begins.
    pub(super) async fn endpoint(&mut self) -> Option<String> {
        let data = self
            .next_event(|event| {
                event
                    .field("event")
                    .is_some_and(|name| name.trim_ascii() == b"endpoint")
            })
            .await?;
        Some(str::from_utf8(&data).ok()?.trim().to_owned())
    }

    async fn next_event(&mut self, is_wanted: fn(&Event) -> bool) -> Option<Vec<u8>> {
        let mut size = 0;
        loop {
            let (decoder, unread) = self.events.as_mut()?;
            let mut rest = &unread[..];
            // Resuming would only bring the same event again.
            let event = decoder
                .decode(&mut rest)
                .inspect_err(|_| self.position.last_event_id = None)
                .ok()?;
            size += unread.len() - rest.len();
            unread.advance(unread.len() - rest.len());
            match event {
                Some(event) => {
                    if let Some(id) = event.field("id") {
                        self.position.last_event_id =
                            HeaderValue::from_bytes(id).ok().filter(|id| !id.is_empty());
                    }
                    let retry = event
                        .field("retry")
                        .and_then(|millis| str::from_utf8(millis).ok()?.parse().ok());
                    self.position.retry = retry.map(Duration::from_millis).or(self.position.retry);
                    if is_wanted(&event) && !event.data.trim_ascii().is_empty() {
                        return Some(event.data);
                    }
                    size = 0;
                }
                None => self.events.as_mut()?.1 = self.read(size).await??,
            }
        }
    }

    /// The JSON-RPC response, past any notifications.
    pub(crate) async fn response(&mut self) -> Option<Frame> {
        loop {
            if let Some(response) = Frame::read(self.next_text().await?)
                .ok()
                .filter(Frame::is_response)
            {
                return Some(response);
            }
        }
    }
}
