//! An upstream's own requests and notifications, which belong to no call.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use mcp_edge_layers::wire::{Frame, unquote};
use mcp_edge_service::{Call, Change, Subscriptions};

use crate::config::redaction::Redactor;

/// The log target of what an upstream prints or logs.
pub(crate) const OUTPUT_TARGET: &str = "mcp_edge::child";
pub(super) const MAX_LOGGED_SIZE: usize = 4096;

/// Sends the server the response to one of its requests.
pub(super) type Responder = Box<dyn FnOnce(String) -> BoxFuture<'static, ()> + Send>;

/// Where such messages go.
pub(super) trait Sink: Send + Sync {
    /// `call` is the one on whose stream the message came, if the transport has such streams.
    fn notification(&self, method: &str, frame: &Frame, call: Option<&Call>);

    fn request(&self, method: &str, frame: &Frame, call: Option<&Call>, respond: Responder);

    /// The server is not working on the request `id`, for which no call waits any more.
    fn late_response(&self, id: u64);
}

/// Passes one connection's change notifications to its listeners, and every message to the sink.
#[derive(Clone)]
pub(in crate::backend) struct Inbox {
    pub(super) changes: Subscriptions,
    sink: Arc<dyn Sink>,
    /// The credentials that the server has on this connection.
    pub(super) redactor: Option<Arc<Redactor>>,
}

impl Inbox {
    pub(super) fn new(sink: Arc<dyn Sink>) -> Self {
        // `limits.streams` is enforced above.
        Self {
            changes: Subscriptions::new(usize::MAX),
            sink,
            redactor: None,
        }
    }

    /// Hides these credentials in each message, and in what the server prints.
    pub(super) fn with_redactor(self, redactor: Option<Arc<Redactor>>) -> Self {
        Self { redactor, ..self }
    }

    pub(super) fn receive_late_response(&self, id: u64) {
        self.sink.late_response(id);
    }

    pub(super) fn receive(
        &self,
        frame: &Frame,
        call: Option<&Call>,
        responder: impl FnOnce() -> Responder,
    ) {
        let redacted = self
            .redactor
            .as_ref()
            .and_then(|it| Frame::read(it.redact_message(frame.text())?).ok());
        let frame = redacted.as_ref().unwrap_or(frame);
        let Some(method) = frame.method() else { return };
        if frame.get("id").is_some() {
            return self.sink.request(&method, frame, call, responder());
        }
        if let Some(change) = parse_change(&method, frame) {
            self.changes.publish(change);
        } else if method == "notifications/message" {
            let level = frame
                .get_in("params", "level")
                .and_then(unquote)
                .unwrap_or_default();
            let data = frame.get_in("params", "data").unwrap_or_default();
            tracing::info!(target: OUTPUT_TARGET, severity = ?level, "{}", loggable(data.as_bytes()));
        }
        self.sink.notification(&method, frame, call);
    }
}

pub(in crate::backend) fn parse_change(method: &str, frame: &Frame) -> Option<Change> {
    let resource = frame
        .get_in("params", "uri")
        .and_then(unquote)
        .map(|uri| Change::Resource(uri.into()));
    [Change::Tools, Change::Prompts, Change::Resources]
        .into_iter()
        .chain(resource)
        .find(|change| change.method() == method)
}

/// An upstream's bytes as one line of text, which can neither forge another nor steer a terminal.
pub(super) fn loggable(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes[..bytes.len().min(MAX_LOGGED_SIZE)].trim_ascii_end());
    text.replace(char::is_control, " ")
}
