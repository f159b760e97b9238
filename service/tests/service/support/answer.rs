//! Replies, as JSON or as events.

use std::mem;

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use mcp_edge_service::BoxError;
use serde_json::Value;

/// A reply whose body is still to be read.
pub(crate) struct Stream {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: UnsyncBoxBody<Bytes, BoxError>,
    unread: Vec<u8>,
}

/// A whole reply.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) notifications: Vec<Value>,
    pub(crate) response: Value,
}

impl Stream {
    pub(crate) fn new(
        response: Response<impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static>,
    ) -> Self {
        let (head, body) = response.into_parts();
        Self {
            status: head.status,
            headers: head.headers,
            body: body.map_err(Into::into).boxed_unsync(),
            unread: Vec::new(),
        }
    }

    /// The next event or comment, or the whole of a body that is no stream.
    pub(crate) async fn next_block(&mut self) -> Option<String> {
        loop {
            if let Some(at) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                return Some(String::from_utf8(self.unread.drain(..at + 2).collect()).unwrap());
            }
            match self.body.frame().await {
                Some(frame) => self.unread.extend(frame.unwrap().into_data().unwrap()),
                None if self.unread.is_empty() => return None,
                None => return Some(String::from_utf8(mem::take(&mut self.unread)).unwrap()),
            }
        }
    }

    /// The next JSON-RPC message.
    pub(crate) async fn next(&mut self) -> Option<Value> {
        let mut block = super::with_timeout(self.next_block()).await?;
        while block.starts_with(':') {
            block = super::with_timeout(self.next_block()).await?;
        }
        let json = match self.headers["content-type"].as_bytes() {
            b"text/event-stream" => block
                .lines()
                .find_map(|line| line.strip_prefix("data:"))
                .unwrap(),
            _ => &block,
        };
        Some(serde_json::from_str(json).unwrap())
    }

    pub(crate) async fn finish(mut self) -> Answer {
        let mut notifications = Vec::new();
        while let Some(message) = self.next().await {
            notifications.push(message);
        }
        let response = notifications.pop().unwrap_or_default();
        Answer {
            status: self.status,
            headers: self.headers,
            notifications,
            response,
        }
    }
}

impl Answer {
    #[track_caller]
    pub(crate) fn result(&self) -> &Value {
        assert!(
            self.status == 200 && self.response["result"].is_object(),
            "no result: {self:?}"
        );
        &self.response["result"]
    }

    /// The text of a tool's success.
    #[track_caller]
    pub(crate) fn text(&self) -> &str {
        assert_ne!(self.result()["isError"], true, "{self:?}");
        self.result()["content"][0]["text"].as_str().unwrap()
    }

    /// Asserts a tool's result with `isError`, whose text holds `part`.
    #[track_caller]
    pub(crate) fn assert_failure(&self, part: &str) {
        assert_eq!(self.result()["isError"], true, "{self:?}");
        assert!(
            self.result()["content"][0]["text"]
                .as_str()
                .unwrap()
                .contains(part),
            "no {part:?} in {self:?}"
        );
    }

    /// Asserts a JSON-RPC error, whose message holds `part`.
    #[track_caller]
    pub(crate) fn assert_error(&self, status: u16, code: i64, part: &str) {
        let error = &self.response["error"];
        assert_eq!(
            (self.status.as_u16(), error["code"].as_i64()),
            (status, Some(code)),
            "{self:?}"
        );
        assert!(
            error["message"].as_str().unwrap().contains(part),
            "no {part:?} in {self:?}"
        );
    }
}
