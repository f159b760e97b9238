//! Hiding our credentials, and making `cacheScope` private, in a reply that is forwarded in chunks.

use std::{mem, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, request::Parts};
use mcp_edge_layers::{
    Message, Principal,
    envelope::Permissions,
    header::{SESSION_ID, has_media_type},
    method,
    wire::{EventDecoder, EventTooLarge, RawObject},
};

use crate::{
    backend::credentials::ServerCredentials,
    config::redaction::{
        JsonRewriter, Redactor, TextKind, classify_message, stream::StreamRewriter,
    },
};

/// A message up to this size is rewritten whole.
const MAX_BUFFERED_SIZE: usize = 1 << 20;
/// An event's data is taken from the decoder after each chunk of this size.
const CHUNK_SIZE: usize = 64 << 10;

/// What must change in the reply to one request.
pub(super) struct Rewrite {
    redactor: Arc<Redactor>,
    sets_private_cache_scope: bool,
}

/// Applies a [`Rewrite`] to a body of any size.
pub(super) struct BodyRewriter {
    rewrite: Rewrite,
    is_success: bool,
    /// `None` if the body is one message.
    events: Option<EventDecoder>,
    message: MessageState,
}

enum MessageState {
    Buffering(Vec<u8>),
    Streaming(Box<StreamRewriter>),
}

impl Rewrite {
    /// `None` if the reply can be forwarded as it is.
    pub(super) fn from_request(head: &Parts, credentials: &ServerCredentials) -> Option<Self> {
        let principal = head.extensions.get::<Principal>();
        // An extension's method may have cache hints too.
        let is_cacheable = |message: &Message| {
            message.revision().is_modern()
                && message.is_request()
                && method::named(message.method()).is_none_or(|method| method.is_cacheable)
        };
        // The server does not know that a principal or a rule decided on this request.
        let sets_private_cache_scope = head.extensions.get().is_some_and(is_cacheable)
            && (principal.is_some() || head.extensions.get::<Permissions>().is_some());
        let redactor = credentials.get_redactor(principal);
        (redactor.is_some() || sets_private_cache_scope).then(|| Self {
            redactor: redactor.unwrap_or_default(),
            sets_private_cache_scope,
        })
    }

    /// Redacts the reply's `headers`, and returns the rewriter of its body.
    pub(super) fn start(self, status: StatusCode, headers: &mut HeaderMap) -> BodyRewriter {
        let is_success = status.is_success();
        let kind = if is_success {
            TextKind::Result
        } else {
            TextKind::Diagnostic
        };
        let is_stream = is_success && has_media_type(headers, "text/event-stream");
        for (_, value) in headers
            .iter_mut()
            .filter(|(name, _)| **name != SESSION_ID && *name != "content-type")
        {
            if let std::borrow::Cow::Owned(redacted) =
                self.redactor.redact_bytes(value.as_bytes(), kind)
            {
                *value = HeaderValue::from_bytes(&redacted).unwrap_or(HeaderValue::from_static(""));
            }
        }
        let events = is_stream.then(|| EventDecoder::new(MAX_BUFFERED_SIZE));
        BodyRewriter {
            rewrite: self,
            is_success,
            events,
            message: MessageState::Buffering(Vec::new()),
        }
    }
}

impl BodyRewriter {
    /// Rewrites a body that is one complete message.
    pub(super) fn rewrite_whole(&self, body: Bytes) -> Bytes {
        let Rewrite {
            redactor,
            sets_private_cache_scope,
        } = &self.rewrite;
        if !starts_like_json(&body) {
            return redactor
                .redact_bytes(&body, TextKind::Diagnostic)
                .into_owned()
                .into();
        }
        let has_credential = redactor.occurs_in_json(&body, TextKind::Diagnostic);
        if !has_credential && !sets_private_cache_scope {
            return body;
        }
        let is_json = || serde_json::from_slice::<serde::de::IgnoredAny>(&body).is_ok();
        let is_json_rpc = || {
            str::from_utf8(&body)
                .ok()
                .and_then(RawObject::parse)
                .is_some_and(|it| it.get("jsonrpc").is_some())
        };
        let kind = match self.is_success {
            true if has_credential => classify_message(&String::from_utf8_lossy(&body)),
            true => TextKind::Result,
            false if is_json_rpc() => TextKind::Diagnostic,
            false if is_json() => {
                return JsonRewriter::for_error_data()
                    .rewrite_all(redactor, &body)
                    .into();
            }
            false => {
                return redactor
                    .redact_bytes(&body, TextKind::Diagnostic)
                    .into_owned()
                    .into();
            }
        };
        JsonRewriter::for_message(kind, *sets_private_cache_scope)
            .rewrite_all(redactor, &body)
            .into()
    }

    /// What can be sent once `data` has arrived.
    ///
    /// # Errors
    /// The fields of an event, other than its data, exceed 1 MiB.
    pub(super) fn push(&mut self, data: &[u8]) -> Result<Bytes, EventTooLarge> {
        let mut output = Vec::new();
        let Some(mut decoder) = self.events.take() else {
            self.push_message(data, &mut output);
            return Ok(output.into());
        };
        for mut chunk in data.chunks(CHUNK_SIZE) {
            while let Some(event) = decoder.decode(&mut chunk)? {
                let fields = self
                    .rewrite
                    .redactor
                    .redact_bytes(&event.other_lines, TextKind::Result);
                self.finish_event(&event.data, &fields, &mut output);
            }
            self.push_event_data(&decoder.drain_data(), &mut output);
        }
        self.events = Some(decoder);
        Ok(output.into())
    }

    /// What is left to send at the end of the body. An unfinished event is dropped, as a client would drop it.
    pub(super) fn finish(mut self) -> Bytes {
        if self.events.is_some() {
            Bytes::new()
        } else {
            self.finish_message()
        }
    }

    fn push_event_data(&mut self, data: &[u8], output: &mut Vec<u8>) {
        let was_buffering = matches!(self.message, MessageState::Buffering(_));
        let mut rewritten = Vec::new();
        self.push_message(data, &mut rewritten);
        if was_buffering && matches!(self.message, MessageState::Streaming(_)) {
            output.extend_from_slice(b"data: ");
        }
        write_data_lines(&rewritten, output);
    }

    fn finish_event(&mut self, data: &[u8], fields: &[u8], output: &mut Vec<u8>) {
        self.push_event_data(data.strip_suffix(b"\n").unwrap_or(data), output);
        if let MessageState::Buffering(buffer) = &mut self.message {
            output.extend_from_slice(fields);
            // Complete data lines may have been taken from the decoder before the event ended.
            let had_line_feed = data.is_empty() && buffer.pop_if(|byte| *byte == b'\n').is_some();
            if !data.is_empty() || had_line_feed {
                output.extend_from_slice(b"data: ");
                write_data_lines(&self.finish_message(), output);
                output.push(b'\n');
            }
        } else {
            write_data_lines(&self.finish_message(), output);
            output.push(b'\n');
            output.extend_from_slice(fields);
        }
        output.push(b'\n');
    }

    fn push_message(&mut self, data: &[u8], output: &mut Vec<u8>) {
        let Rewrite {
            redactor,
            sets_private_cache_scope,
        } = &self.rewrite;
        match &mut self.message {
            MessageState::Streaming(rewriter) => rewriter.push(redactor, data, output),
            MessageState::Buffering(buffer) => {
                buffer.extend_from_slice(data);
                if buffer.len() > MAX_BUFFERED_SIZE {
                    let mut rewriter = match (starts_like_json(buffer), self.is_success) {
                        (true, true) => StreamRewriter::new(redactor, *sets_private_cache_scope),
                        (true, false) => JsonRewriter::for_error_data().into(),
                        (false, _) => JsonRewriter::for_plain_text().into(),
                    };
                    rewriter.push(redactor, buffer, output);
                    self.message = MessageState::Streaming(rewriter.into());
                }
            }
        }
    }

    fn finish_message(&mut self) -> Bytes {
        match mem::replace(&mut self.message, MessageState::Buffering(Vec::new())) {
            MessageState::Buffering(buffer) => self.rewrite_whole(buffer.into()),
            MessageState::Streaming(rewriter) => {
                let mut output = Vec::new();
                rewriter.finish(&self.rewrite.redactor, &mut output);
                output.into()
            }
        }
    }
}

/// Whether `body` may be a JSON object or array. White space alone may precede one.
fn starts_like_json(body: &[u8]) -> bool {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    matches!(body.trim_ascii_start(), [] | [b'{' | b'[', ..])
}

/// Continues an open `data` line, and starts another at each line feed.
fn write_data_lines(data: &[u8], output: &mut Vec<u8>) {
    let mut offset = 0;
    for index in memchr::memchr_iter(b'\n', data) {
        output.extend_from_slice(&data[offset..=index]);
        output.extend_from_slice(b"data: ");
        offset = index + 1;
    }
    output.extend_from_slice(&data[offset..]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rewrites_an_event_stream_at_any_chunk_size() {
        let build_stream = |secret: &str, scope: &str| {
            let fields = ": alive\n\nid: 1\ndata: \n\nevent: message\n";
            format!(
                "{fields}data: {{\"result\":\ndata: {{\"a\": \"{secret}\", \"cacheScope\": \"{scope}\"}}}}\n\n"
            )
        };
        let stream = build_stream("0123456789abcdef", "public");
        for chunk_size in 1..=stream.len() {
            let mut redactor = Redactor::default();
            redactor.add_credential("0123456789abcdef");
            let mut headers = HeaderMap::new();
            headers.insert(
                "content-type",
                HeaderValue::from_static("text/event-stream"),
            );
            let rewrite = Rewrite {
                redactor: redactor.into(),
                sets_private_cache_scope: true,
            };
            let mut rewriter = rewrite.start(StatusCode::OK, &mut headers);
            let output = stream
                .as_bytes()
                .chunks(chunk_size)
                .flat_map(|chunk| rewriter.push(chunk).unwrap())
                .collect();
            assert_eq!(
                String::from_utf8(output).unwrap(),
                build_stream("<hidden>", "private"),
                "{chunk_size}"
            );
        }
    }
}
