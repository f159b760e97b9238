//! Finding the response in a reply that is passed on in pieces.

use std::io::Write;

use flate2::write::MultiGzDecoder;
use http::{HeaderMap, HeaderValue, header::ACCEPT_ENCODING};
use mcp_edge_layers::{
    header::{has_media_type, is_encoded},
    wire::{EventDecoder, Frame},
};
use mcp_edge_service::CallStatus;

use super::skeleton::Skeleton;
use crate::backend::upstream::{http::last_message, server_info::error_code};

/// An event's data is taken from the decoder after each piece of this size.
const CHUNK_SIZE: usize = 64 << 10;
/// Inflating more would hold up other callers.
const MAX_INFLATED_SIZE: usize = 32 << 20;

/// Holds only the outer levels of each message, whatever its size.
pub(crate) struct ReplyWatch {
    /// With how much it may still inflate.
    gzip: Option<(Box<MultiGzDecoder<Vec<u8>>>, usize)>,
    /// `None` for a reply that is one JSON text.
    events: Option<EventDecoder>,
    skeleton: Skeleton,
    /// Whether an event had an id, from which a client can resume.
    pub(super) is_resumable: bool,
}

/// The reply cannot be read.
pub(crate) struct Unreadable;

impl ReplyWatch {
    /// The levels that tell how a call ended, and those that hold the names in a list.
    pub(super) const FLAGS: usize = 2;
    pub(crate) const NAMES: usize = 4;

    pub(crate) fn new(reply: &HeaderMap, depth: usize) -> Self {
        let gzip =
            is_encoded(reply).then(|| (MultiGzDecoder::new(Vec::new()).into(), MAX_INFLATED_SIZE));
        let events =
            has_media_type(reply, "text/event-stream").then(|| EventDecoder::new(16 * CHUNK_SIZE));
        Self {
            gzip,
            events,
            skeleton: Skeleton::new(depth),
            is_resumable: false,
        }
    }

    /// The outer levels of the response, if `chunk` completes it.
    pub(crate) fn see(&mut self, chunk: &[u8]) -> Option<Result<Frame, Unreadable>> {
        if self.gzip.is_none() {
            return self.see_plain(chunk);
        }
        // In small pieces, since each may grow a thousandfold.
        chunk.chunks(1024).find_map(|piece| {
            let (gzip, room) = self.gzip.as_mut()?;
            if *room == 0 || gzip.write_all(piece).and_then(|()| gzip.flush()).is_err() {
                return Some(Err(Unreadable));
            }
            let plain = std::mem::take(gzip.get_mut());
            *room = room.saturating_sub(plain.len());
            self.see_plain(&plain)
        })
    }

    fn see_plain(&mut self, chunk: &[u8]) -> Option<Result<Frame, Unreadable>> {
        let read = |skeleton: &mut Skeleton| match (skeleton.has_overflowed(), skeleton.take()) {
            (true, _) => Some(Err(Unreadable)),
            (false, json) => parse_response(&json).map(Ok),
        };
        let Some(decoder) = &mut self.events else {
            self.skeleton.push(chunk);
            return self
                .skeleton
                .is_whole()
                .then(|| read(&mut self.skeleton).unwrap_or(Err(Unreadable)));
        };
        for mut piece in chunk.chunks(CHUNK_SIZE) {
            while let Some(event) = decoder.decode(&mut piece).transpose() {
                let Ok(event) = event else {
                    return Some(Err(Unreadable));
                };
                self.is_resumable |= event.field("id").is_some();
                self.skeleton.push(&event.data);
                if let Some(response) = read(&mut self.skeleton).filter(|_| event.is_message()) {
                    return Some(response);
                }
            }
            self.skeleton.push(&decoder.drain_data());
        }
        None
    }
}

pub(super) fn parse_response(json: &[u8]) -> Option<Frame> {
    let text = simdutf8::basic::from_utf8(json)
        .map_or_else(|_| String::from_utf8_lossy(json).into(), String::from);
    // A client may take a response that is not quite valid, and must then get no second one.
    let text = last_message(text);
    let answers = |frame: &Frame| {
        frame.get("method").is_none() && frame.get("jsonrpc").and(frame.get("id")).is_some()
    };
    Frame::read(text)
        .ok()
        .filter(|frame| frame.is_response() || answers(frame))
}

pub(super) fn classify_response(response: &Frame) -> CallStatus {
    match (
        response.get_in("result", "isError"),
        response.get_in("result", "resultType"),
    ) {
        _ if response.get("error").is_some() => CallStatus::error(error_code(response)),
        (Some("true"), _) => CallStatus::ToolError,
        (_, Some(r#""input_required""#)) => CallStatus::InputRequired,
        _ => CallStatus::Result,
    }
}

/// Leaves the upstream the one content coding that a watch can read.
pub(super) fn accept_only_gzip(headers: &mut HeaderMap) {
    let Some(accepted) = headers.remove(ACCEPT_ENCODING) else {
        return;
    };
    let admits_gzip = accepted
        .to_str()
        .unwrap_or_default()
        .split(',')
        .any(|entry| {
            let (coding, weight) = entry.split_once(';').unwrap_or((entry, ""));
            let is_excluded = weight
                .split_once('=')
                .is_some_and(|(_, weight)| weight.trim().parse() == Ok(0.0));
            coding.trim().eq_ignore_ascii_case("gzip") && !is_excluded
        });
    headers.insert(
        ACCEPT_ENCODING,
        HeaderValue::from_static(if admits_gzip { "gzip" } else { "identity" }),
    );
}
