//! Ending a call from outside its handler.

use bytes::Bytes;
use http::{Response, StatusCode};
use mcp_edge_layers::{Message, Refusal, wire};
use mcp_edge_service::{CallStatusSlot, Error, McpService, Outcome};

/// A failure of the upstream, as the client hears of it: 502, or a result with `isError`.
///
/// A merge puts the server's name in place of the words "behind this endpoint".
pub(super) fn build_bad_gateway_error(cause: impl std::fmt::Display) -> Error {
    Error::failure(format!(
        "The server behind this endpoint {cause}. Retry, and tell the operator if that goes on."
    ))
    .status(StatusCode::BAD_GATEWAY)
}

/// The same, for a failure that a retry cannot cure.
pub(super) fn build_permanent_error(cause: impl std::fmt::Display) -> Error {
    Error::failure(format!(
        "The server behind this endpoint {cause}. Tell the operator."
    ))
    .status(StatusCode::BAD_GATEWAY)
}

/// For a reply that does not fit the byte budget and cannot wait.
pub(super) fn build_unread_replies_error() -> Error {
    Error::failure(
        "The reply was dropped, since too many large replies are unread. Read yours, and ask for fewer at once.",
    )
    .status(StatusCode::SERVICE_UNAVAILABLE)
}

/// The reply to a message that failed. Anything but a request gets a plain refusal.
pub(crate) fn failed(
    message: Option<&Message>,
    status: StatusCode,
    error: Error,
) -> Response<Bytes> {
    match message.filter(|message| message.is_request()) {
        Some(request) => McpService::answer(request, Err(error.status(status))),
        None => Refusal::new(status, error.to_string())
            .answering(None)
            .into_response(),
    }
}

/// The event that ends the stream of `request`.
pub(crate) fn last_event(
    request: &Message,
    outcome: Result<Outcome, Error>,
    slot: Option<&CallStatusSlot>,
) -> Bytes {
    let response = McpService::answer(request, outcome);
    if let Some((slot, ending)) = slot.zip(response.extensions().get().cloned()) {
        slot.fill(ending);
    }
    wire::last_event(response.body())
}
