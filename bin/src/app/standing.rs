//! A standing stream that outlasts a reload: the next app judges and serves it anew, on the same response.

use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::{FutureExt, future::BoxFuture, stream};
use http::StatusCode;
use http_body::Frame as BodyFrame;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use mcp_edge_layers::{
    Message, Peer, RefusalReason, RefusedBy,
    header::{has_media_type, is_encoded},
    wire::{EventDecoder, Frame, RawObject, last_event, write_message},
};
use mcp_edge_service::{BoxError, CallStatus, CallStatusSlot, Interests};
use tokio::{select, time::sleep};

use super::reload::{BoxResponse, Replay, boxed};

/// A server that allows one stream a session may take this long to notice that the last has closed.
const CONFLICT_RETRY_DELAYS: [Duration; 3] = [
    Duration::from_millis(20),
    Duration::from_millis(200),
    Duration::from_secs(1),
];
const MAX_MESSAGE_SIZE: usize = 16 << 20;

type Item = Result<BodyFrame<Bytes>, BoxError>;

struct NotificationStream {
    body: UnsyncBoxBody<Bytes, BoxError>,
    /// `None` once it has been refused.
    replay: Option<Replay>,
    /// The last bytes that were passed on.
    tail: [u8; 3],
}

fn is_stream(response: &BoxResponse) -> bool {
    response.status().is_success()
        && has_media_type(response.headers(), "text/event-stream")
        && !is_encoded(response.headers())
}

/// The same response, whose body goes on with each later app if it is a standing stream.
pub(super) fn renewed(mut response: BoxResponse) -> BoxResponse {
    let Some(replay) = response
        .extensions_mut()
        .remove::<Replay>()
        .filter(|_| is_stream(&response))
    else {
        return response;
    };
    boxed(response.map(|body| {
        let standing = NotificationStream {
            body,
            replay: Some(replay),
            tail: [b'\n'; 3],
        };
        StreamBody::new(stream::unfold(standing, NotificationStream::step))
    }))
}

impl NotificationStream {
    fn step(mut self) -> BoxFuture<'static, Option<(Item, Self)>> {
        async move { Some((self.next().await?, self)) }.boxed()
    }
    async fn next(&mut self) -> Option<Item> {
        let replaced = self.replay.as_ref()?.generation.has_happened.clone();
        let is_between_events = matches!(
            self.tail,
            [_, b'\n', b'\n'] | [_, b'\r', b'\r'] | [b'\n', b'\r', b'\n']
        );
        let deadline = self.replay.as_ref()?.generation.streams_end.clone();
        let data = select! {
            biased;
            () = replaced.cancelled(), if is_between_events => Box::pin(self.renew()).await?,
            () = deadline.cancelled() => return None,
            frame = self.body.frame() => match frame?.map(BodyFrame::into_data) {
                Ok(Ok(data)) => data,
                Ok(Err(trailers)) => return Some(Ok(trailers)),
                Err(error) => return Some(Err(error)),
            },
        };
        for &byte in &data[data.len().saturating_sub(3)..] {
            self.tail = [self.tail[1], self.tail[2], byte];
        }
        Some(Ok(BodyFrame::data(data)))
    }

    /// What the client must hear: that anything may have changed, or why its stream ends.
    async fn renew(&mut self) -> Option<Bytes> {
        let mut replay = self.replay.take()?;
        // The server has ended the subscription, and sending it again would give it a second response.
        if replay.message.as_ref().is_some_and(Message::is_answered) {
            return None;
        }
        // The client has had the events that followed it.
        replay.request.headers_mut().remove("last-event-id");
        self.body = UnsyncBoxBody::default();
        let mut response = replay.submit().await;
        for pause in CONFLICT_RETRY_DELAYS {
            if response.status() == StatusCode::CONFLICT {
                sleep(pause).await;
                response = replay.submit().await;
            }
        }
        // A GET has no body, and no request to answer.
        let is_get = replay.request.body().is_empty();
        if !is_stream(&response) {
            record_rejection(&replay, &response);
            let mut body = response.into_body();
            // A refusal is short, and written in one piece.
            let refusal = body.frame().await?.ok()?.into_data().ok()?;
            let refusal = RawObject::parse(str::from_utf8(&refusal).ok().filter(|_| !is_get)?)?;
            let request = RawObject::parse(str::from_utf8(replay.request.body()).ok()?)?;
            return Some(last_event(
                refusal.with("id", request.get("id")?).to_json().as_bytes(),
            ));
        }
        self.replay = response.extensions_mut().remove();
        self.body = response.into_body();
        if is_get {
            Some(changes(&Interests::every_list(), None).into())
        } else {
            self.replace_acknowledgement().await
        }
    }

    /// The client has had one acknowledgement, so it gets a change for each interest instead.
    async fn replace_acknowledgement(&mut self) -> Option<Bytes> {
        let (mut decoder, mut unread) = (EventDecoder::new(MAX_MESSAGE_SIZE), Bytes::new());
        let first = loop {
            let mut rest = &unread[..];
            let event = decoder.decode(&mut rest).ok()?;
            unread.advance(unread.len() - rest.len());
            match event {
                Some(event) if !event.data.trim_ascii().is_empty() => {
                    break Frame::read(String::from_utf8(event.data).ok()?).ok()?;
                }
                Some(_) => {}
                None => unread = self.body.frame().await?.ok()?.into_data().ok()?,
            }
        };
        let mut events = Vec::new();
        match first
            .get_in("params", "notifications")
            .and_then(|json| serde_json::from_str(json).ok())
        {
            Some(accepted) => events = changes(&accepted, first.get_in("params", "_meta")),
            None => write_message(&mut events, first.text().as_bytes()),
        }
        events.extend(unread);
        Some(events.into())
    }
}

/// The observer is above us, and has seen the stream begin well.
fn record_rejection(replay: &Replay, response: &BoxResponse) {
    let (request, refusal) = (replay.request.extensions(), response.extensions());
    let (layer, reason) = (
        refusal.get().map(|RefusedBy(layer)| layer),
        refusal.get().map(|RefusalReason(it)| it.to_string()),
    );
    let address = request.get().map(|Peer(peer)| peer.ip().to_string());
    tracing::info!(
        address,
        status = response.status().as_u16(),
        layer,
        reason,
        "the new settings end a stream"
    );
    if let Some(slot) = request.get::<CallStatusSlot>() {
        slot.fill(CallStatus::Error {
            code: None,
            is_upstreams: false,
            reason,
        });
    }
}

/// `meta` is the JSON text that names a modern client's subscription.
fn changes(interests: &Interests, meta: Option<&str>) -> Vec<u8> {
    let mut events = Vec::new();
    for change in interests.every_change() {
        let mut params = change.params();
        if let Some(meta) = meta {
            params.set("_meta", meta.to_owned());
        }
        write_message(
            &mut events,
            Frame::request(None, change.method(), Some(&params.to_json())).as_bytes(),
        );
    }
    events
}
