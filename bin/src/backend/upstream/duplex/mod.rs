//! Many calls at once over one stream of messages each way: a child's pipes, or HTTP+SSE.

pub(super) mod era;
mod input;
pub(super) mod lines;
mod pending;

use std::sync::Arc;

use mcp_edge_service::{Call, CancellationToken};
use tokio::sync::mpsc;

use self::pending::DuplexReplies;
pub(super) use self::pending::{DuplexLimits, Expects, Pending, Queued};
use super::{
    Context,
    connection::{Failure, Request, Transport},
    owner::get_holder,
    sink::{Inbox, Responder},
};

/// How many messages may wait for the server.
const QUEUE_LENGTH: usize = 1024;

/// Dropping it ends the child, or closes the stream.
pub(in crate::backend) struct Duplex(pub(super) Arc<Pending>);

impl Duplex {
    /// With the messages to send. Whoever sends them also gives [`Pending`] those that come back.
    pub(super) fn new(
        context: &Context,
        inbox: Inbox,
        limits: DuplexLimits,
    ) -> (Self, mpsc::Receiver<Queued>) {
        let (input, queue) = mpsc::channel(QUEUE_LENGTH);
        (Self(Pending::new(context, inbox, input, limits)), queue)
    }
}

impl Transport for Duplex {
    type Replies = DuplexReplies;

    fn ties_logs_to_calls(&self) -> bool {
        false
    }

    async fn request(&self, request: Request<'_>) -> Result<DuplexReplies, Failure> {
        let expects = match request.call.and_then(Call::progress_token) {
            _ if request.method == "subscriptions/listen" => Expects::Changes,
            Some(_) => Expects::Progress,
            None => Expects::Nothing,
        };
        self.0
            .send(request.id, request.json, expects, get_holder(request.call))
            .await
            .ok_or(Failure::NotDelivered)
    }

    fn post(&self, _: &str, json: String, call: Option<&Call>) {
        self.0.post(json, get_holder(call));
    }

    fn responder(&self) -> Responder {
        self.0.responder()
    }

    fn passes_roots(&self) -> bool {
        self.0.limits.passes_roots
    }

    fn inbox(&self) -> &Inbox {
        &self.0.inbox
    }

    fn closed(&self) -> &CancellationToken {
        &self.0.closed
    }
}

impl Drop for Duplex {
    fn drop(&mut self) {
        self.0.closed.cancel();
    }
}
