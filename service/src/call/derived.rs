//! The calls that a handler makes to the handlers that it holds.

use std::{
    future::poll_fn,
    iter::successors,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
};

use mcp_edge_layers::{
    Message,
    envelope::Permissions,
    wire::{Frame, RawObject, meta},
};

use super::{Call, Error, Shared, outbox::End};

/// A handler's own call for a client, which does not write to that client's stream. Dropping it cancels the call.
#[derive(Debug)]
pub struct SideCall(Call);

impl Call {
    /// This call with other parameters, to pass on to another handler. What that sends reaches the client.
    ///
    /// In a [`Tool::layer`](crate::Tool::layer), the copy has the server's state and can ask the client for input.
    pub fn with_params(&self, params: &RawObject<'_>) -> Result<Self, Error> {
        let json = Frame::request(
            self.message().id(),
            self.message().method(),
            Some(&params.to_json()),
        );
        let first_round = self.0.first_round.as_ref().unwrap_or(self).clone();
        Ok(Self(Arc::new(Shared {
            first_round: Some(first_round),
            parent: Some(self.clone()),
            ..self.with_message(json)?
        })))
    }

    /// Another request of the same client, in its era, for a handler's own use.
    pub fn side_call(&self, method: &str, mut params: RawObject<'_>) -> Result<SideCall, Error> {
        let mut envelope = RawObject::default();
        for key in [
            meta::PROTOCOL_VERSION,
            meta::CLIENT_INFO,
            meta::CLIENT_CAPABILITIES,
            "traceparent",
            "tracestate",
        ] {
            if let Some(json) = self.message().meta(key) {
                envelope.set(key, json);
            }
        }
        params.remove("_meta");
        let envelope = envelope.to_json();
        let params = if envelope == "{}" {
            params.to_json()
        } else {
            params.with("_meta", envelope).to_json()
        };
        let mut call = self.with_message(Frame::request(Some("0"), method, Some(&params)))?;
        // They apply to what the handler then tells the client, in the client's own terms.
        call.extensions.remove::<Permissions>();
        // A side call may last long, and this would keep the client's whole body.
        call.extensions.remove::<Message>();
        // Only a listener reads the notifications.
        let takes_notifications = method == "subscriptions/listen";
        Ok(SideCall(Self(Arc::new(Shared {
            takes_notifications,
            ..call
        }))))
    }

    /// A call of the same client with another message.
    fn with_message(&self, json: String) -> Result<Shared, Error> {
        let message = Message::parse(json.into(), self.message().revision())
            .map_err(|_| Error::failure("The request is too large or too deep to pass on."))?;
        let call = Shared::new(
            message,
            self.headers().clone(),
            self.extensions().clone(),
            self.0.session.clone(),
        );
        let Shared {
            received_at,
            log_level,
            takes_notifications,
            has_headers,
            ..
        } = *self.0;
        let states = self.0.states.lock().clone().into();
        Ok(Shared {
            received_at,
            log_level,
            takes_notifications,
            has_headers,
            states,
            ..call
        })
    }

    /// This call with the JSON object `json` as its arguments.
    pub(super) fn with_arguments_json(&self, json: String) -> Result<Self, Error> {
        let mut params = self.message().params_to_object();
        params.remove("arguments");
        let mut call = self.with_params(&params.with("arguments", json))?;
        Arc::get_mut(&mut call.0)
            .expect("a new call has no clones")
            .has_new_arguments = true;
        Ok(call)
    }

    /// The JSON text of the arguments before any middleware replaced them.
    pub(crate) fn get_client_arguments(&self) -> &str {
        let first_change = self
            .ancestors()
            .filter(|call| call.0.has_new_arguments)
            .last();
        first_change
            .and_then(|call| call.0.parent.as_ref())
            .unwrap_or(self)
            .arguments()
    }

    /// This call, and those that it was copied from.
    fn ancestors(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |call| call.0.parent.as_ref())
    }

    pub(crate) fn set_in_server(&self, is_in_server: bool) {
        self.0.is_in_server.store(is_in_server, Relaxed);
    }

    /// Whether a server is running a round for this call, or for one that it was copied from.
    pub(crate) fn is_in_server(&self) -> bool {
        self.ancestors()
            .any(|call| call.0.is_in_server.load(Relaxed))
    }

    /// Marks this call as the one whose input requests a server or a middleware returns to the client.
    pub(crate) fn begin_round(&self) {
        self.0.is_round.store(true, Relaxed);
    }

    /// Whether this is the call that a server began a round with, and not a copy that a layer made of it.
    pub(crate) fn is_round(&self) -> bool {
        self.0.is_round.load(Relaxed)
    }

    /// The nearest call that began a round, among this one and those that it was copied from.
    pub(super) fn find_round(&self) -> Option<&Self> {
        self.ancestors().find(|call| call.is_round())
    }
}

impl SideCall {
    /// The call to give a handler.
    pub fn call(&self) -> Call {
        self.0.clone()
    }

    /// Waits for what the handler sends on a `subscriptions/listen`, as the JSON text of each notification.
    pub(super) async fn notifications(&self) -> Vec<String> {
        poll_fn(|cx| {
            Some(self.0.outbox().take(cx.waker()))
                .filter(|it| !it.is_empty())
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl Drop for SideCall {
    fn drop(&mut self) {
        self.0.outbox().close(End::Cancelled);
    }
}
