//! A refusal: an HTTP status and a JSON-RPC error.

use std::borrow::Cow;

use http::{HeaderValue, StatusCode, header::WWW_AUTHENTICATE};
use serde_json::Value;

use crate::{
    guard::Reply,
    identity::UnknownCaller,
    protocol::code,
    wire::{Frame, valid::coerce_to_json},
};

/// A response extension that names the layer which refused or throttled a request.
///
/// Beneath `Envelope`, such a response also carries the request's `Message` and `Principal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RefusedBy(pub &'static str);

/// A response extension that says why a request was refused, for the operator. It holds no credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusalReason(pub Cow<'static, str>);

/// A refused request. Its message should name the cause, and what to send instead.
#[derive(Clone, Debug)]
pub struct Refusal {
    status: StatusCode,
    code: i64,
    message: Cow<'static, str>,
    data: Option<Box<Value>>,
    layer: Option<RefusedBy>,
    pub(super) challenge: Option<Box<HeaderValue>>,
}

impl Refusal {
    /// A refusal with the code -32603 for a 5xx status, and -32600 for any other.
    pub fn new(status: StatusCode, message: impl Into<Cow<'static, str>>) -> Self {
        let code = if status.is_server_error() {
            code::INTERNAL_ERROR
        } else {
            code::INVALID_REQUEST
        };
        Self {
            status,
            code,
            message: message.into(),
            data: None,
            layer: None,
            challenge: None,
        }
    }

    /// Sets the JSON-RPC error [`code`].
    pub fn code(mut self, code: i64) -> Self {
        self.code = code;
        self
    }

    /// Sets the error's `data`.
    pub fn data(mut self, data: Value) -> Self {
        self.data = Some(Box::new(data));
        self
    }

    /// Names the refusing layer in a [`RefusedBy`] extension.
    pub fn by(mut self, layer: &'static str) -> Self {
        self.layer = Some(RefusedBy(layer));
        self
    }

    /// The reply to the request whose id has the JSON text `id`. Text that is not JSON is sent as a string.
    pub fn answering(self, id: Option<&str>) -> Reply {
        let error = Frame::error_object(self.code, &self.message, self.data.as_deref());
        let id = id.map(|id| coerce_to_json(id.into()));
        let reply =
            Reply::json(self.status, Frame::error(id.as_deref(), &error)).extension(self.layer);
        let reply = reply.extension(Some(RefusalReason(self.message)));
        match self.challenge {
            Some(challenge) => reply.header(WWW_AUTHENTICATE, *challenge),
            None => reply,
        }
    }
}

impl From<UnknownCaller> for Refusal {
    fn from(error: UnknownCaller) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        refusal.answering(None)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::json;

    #[test]
    fn has_no_id_until_one_is_known() {
        let response = Refusal::new(StatusCode::FORBIDDEN, "a \"quoted\"\nline")
            .answering(None)
            .into_response();
        assert_eq!(response.headers()["content-type"], "application/json");
        let error = json!({"code": -32600, "message": "a \"quoted\"\nline"});
        assert_eq!(json(&response), json!({"jsonrpc": "2.0", "error": error}));
    }

    #[test]
    fn sends_an_id_that_is_not_json_as_a_string() {
        let response = Refusal::new(StatusCode::FORBIDDEN, "x")
            .answering(Some("not quoted"))
            .into_response();
        assert_eq!(json(&response)["id"], "not quoted");
    }

    #[test]
    fn a_server_error_has_its_own_code() {
        let response = Refusal::new(StatusCode::BAD_GATEWAY, "x")
            .answering(Some("\"a\""))
            .into_response();
        assert_eq!(json(&response)["error"]["code"], -32603);
        assert_eq!(json(&response)["id"], "a");
    }
}
