//! A request of ours to a client in a session, whose response arrives as a message of its own.

use mcp_edge_layers::{
    Message,
    envelope::Permissions,
    wire::{Frame, RawObject, is_json},
};
use tokio::sync::oneshot;

use super::{Call, Error, Session, subscriptions::is_oversized_update};

/// How many requests one client may leave unanswered.
const MAX_OPEN: usize = 256;

/// The wait for a client's response. Dropping it unanswered tells the client.
#[derive(Debug)]
pub struct ClientRequest {
    session: Session,
    id: u64,
    response: oneshot::Receiver<Message>,
}

impl Session {
    /// The frame to send, and the wait for its response.
    #[doc(hidden)]
    pub fn request(
        &self,
        method: &str,
        params: Option<&str>,
    ) -> Result<(String, ClientRequest), Error> {
        let (respond, response) = oneshot::channel();
        let id = self.update(|state| {
            state.next_id += 1;
            (state.questions.len() < MAX_OPEN).then(|| {
                state.questions.insert(state.next_id, respond);
                state.next_id
            })
        });
        let id = id.ok_or_else(|| {
            Error::failure("The client has too many questions open. Answer some first.")
        })?;
        Ok((
            Frame::request(Some(&id.to_string()), method, params),
            ClientRequest {
                session: self.clone(),
                id,
                response,
            },
        ))
    }

    /// Ends each wait for a response, since none can come any more.
    pub(crate) fn give_up_on_responses(&self) {
        self.update(|state| state.questions.clear());
    }

    /// A response that nobody waits for any more is dropped.
    pub(crate) fn receive_response(&self, response: &Message) {
        let id = response
            .id()
            .and_then(|id| id.trim_matches('"').parse().ok());
        if let Some(respond) = id.and_then(|id| self.update(|state| state.questions.remove(&id))) {
            _ = respond.send(response.clone());
        }
    }
}

impl ClientRequest {
    /// The client's response, unless it ends its session first.
    pub async fn response(mut self) -> Option<Message> {
        self.session
            .closed()
            .run_until_cancelled(&mut self.response)
            .await?
            .ok()
    }
}

impl Drop for ClientRequest {
    fn drop(&mut self) {
        if self
            .session
            .update(|state| state.questions.remove(&self.id))
            .is_some()
        {
            let params = RawObject::default()
                .with("requestId", self.id.to_string())
                .to_json();
            self.session.send(Frame::request(
                None,
                "notifications/cancelled",
                Some(&params),
            ));
        }
    }
}

impl Call {
    /// Whether the client has a stream on which a frame would reach it.
    #[doc(hidden)]
    pub fn is_reachable(&self) -> bool {
        self.0.takes_notifications || self.session().is_some_and(Session::is_listening)
    }

    /// Sends a frame on this call's stream or, if it has none, on its session's. Tells whether it could.
    #[doc(hidden)]
    pub async fn send(&self, frame: String) -> bool {
        // An empty frame only flushes the stream.
        if !frame.is_empty() && !is_json(&frame) {
            tracing::error!(method = ?self.method(), "dropped a handler's message that is not JSON");
            return false;
        }
        if is_oversized_update(&frame)
            || self
                .extensions()
                .get::<Permissions>()
                .is_some_and(|filter| filter.hides(&frame))
        {
            return true;
        }
        if !self.0.takes_notifications {
            return self
                .session()
                .is_some_and(|session| session.is_listening() && session.send(frame));
        }
        self.outbox().send(frame).await;
        true
    }
}
