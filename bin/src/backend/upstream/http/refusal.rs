//! The errors for an upstream's replies that are not JSON-RPC responses.

use http::{HeaderMap, StatusCode, header, response::Parts};
use mcp_edge_layers::code;
use mcp_edge_service::{Call, Error};

use super::Client;
use crate::backend::failure::build_permanent_error;
use crate::backend::upstream::build_bad_gateway_error;

/// An upstream's refusal of a request that we wrote, as the caller should see it.
pub(super) async fn refusal(client: &Client, mut head: Parts, call: Option<&Call>) -> Error {
    let message = match head.status {
        status
            if call.is_some_and(|call| {
                client.is_refused_itself(&head, call.headers(), call.extensions())
            }) =>
        {
            return build_credential_error(status);
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            client.oauth.adopt_challenge(&mut head.headers).await;
            "The server behind this endpoint refuses this credential, or wants one. Sign in, and send it in Authorization."
        }
        StatusCode::TOO_MANY_REQUESTS => {
            "The server behind this endpoint has had too many calls. Retry later."
        }
        status if status.is_redirection() => return redirects(&head.headers),
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
            return build_not_mcp_error(head.status);
        }
        status => {
            return build_bad_gateway_error(format!(
                "refused the handshake, with HTTP {}",
                status.as_u16()
            ));
        }
    };
    let relayed = head
        .headers
        .iter()
        .filter(|(name, _)| matches!(name.as_str(), "www-authenticate" | "retry-after"));
    relayed.fold(
        Error::new(code::INVALID_REQUEST, message).status(head.status),
        |error, (name, value)| error.header(name.clone(), value.clone()),
    )
}

pub(in crate::backend) fn build_not_mcp_error(status: StatusCode) -> Error {
    tracing::warn!(%status, "the upstream's reply is not JSON-RPC; its URL must be that of its MCP endpoint");
    let cause = format!(
        "answered HTTP {} with something that is not JSON-RPC",
        status.as_u16()
    );
    if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT {
        build_bad_gateway_error(cause)
    } else {
        build_permanent_error(cause)
    }
}

pub(in crate::backend) fn build_credential_error(status: StatusCode) -> Error {
    tracing::warn!(%status, "the upstream refuses us; give it a valid credential in the headers of its table");
    build_permanent_error("does not accept this gateway's credential")
}

pub(in crate::backend) fn redirects(headers: &HeaderMap) -> Error {
    let location = headers
        .get(header::LOCATION)
        .and_then(|location| location.to_str().ok()?.split('?').next());
    tracing::warn!(
        ?location,
        "the upstream redirects; give the URL that it redirects to"
    );
    build_permanent_error("answered with a redirect")
}

/// For a refusal whose body is lost, as when the upstream hangs up on a request that it has not read.
pub(in crate::backend) fn build_early_rejection(status: StatusCode) -> Error {
    Error::new(
        code::INVALID_REQUEST,
        format!("The server behind this endpoint refused the request with HTTP {status}."),
    )
    .status(status)
}
