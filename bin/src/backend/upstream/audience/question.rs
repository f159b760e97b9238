//! A server's request on its way to a client, and the answer on its way back.

use futures_util::{FutureExt, future::BoxFuture};
use mcp_edge_layers::{
    code,
    wire::{Frame, RawObject, quote},
};
use mcp_edge_service::{ClientRequest, Session};
use tokio::sync::oneshot;

/// The JSON text of a client's result or error.
#[derive(Clone, PartialEq)]
pub(in crate::backend::upstream) enum InputResponse {
    Result(String),
    Error(String),
}

/// A request for a modern client, which gets it in a multi round-trip result.
pub(in crate::backend::upstream) struct InputRequest {
    /// The JSON text of its entry in `inputRequests`.
    pub(in crate::backend::upstream) request: String,
    pub(in crate::backend::upstream) answer: oneshot::Sender<InputResponse>,
}

impl InputResponse {
    pub(super) fn error(code: i64, message: &str) -> Self {
        Self::Error(Frame::error_object(code, message, None))
    }

    pub(super) fn none() -> Self {
        Self::error(code::INTERNAL_ERROR, "The client did not answer.")
    }

    pub(super) async fn to(request: ClientRequest) -> Self {
        let Some(response) = request.response().await else {
            return Self::none();
        };
        let mut response = response.to_object();
        let mut member = |key| {
            response
                .remove(key)
                .filter(|json| json.starts_with('{'))
                .map(String::from)
        };
        member("result")
            .map(Self::Result)
            .or_else(|| member("error").map(Self::Error))
            .unwrap_or_else(Self::none)
    }

    pub(super) fn into_frame(self, id: &str) -> String {
        match self {
            Self::Result(json) => Frame::result(id, &json),
            Self::Error(json) => Frame::error(Some(id), &json),
        }
    }
}

impl InputRequest {
    pub(super) fn new(
        method: &str,
        params: Option<&str>,
    ) -> (Self, BoxFuture<'static, InputResponse>) {
        let request = RawObject::default()
            .with("method", quote(method))
            .with("params", params.unwrap_or("{}"))
            .to_json();
        let (answer, answered) = oneshot::channel();
        (
            Self { request, answer },
            answered
                .map(|answer| answer.unwrap_or_else(|_| InputResponse::none()))
                .boxed(),
        )
    }
}

pub(super) fn send_on_notification_stream(
    session: &Session,
    method: &str,
    params: Option<&str>,
) -> Option<BoxFuture<'static, InputResponse>> {
    let (frame, request) = session.request(method, params).ok()?;
    session
        .send(frame)
        .then(|| InputResponse::to(request).boxed())
}
