//! Check 7: the `Content-Type` header.

use http::{StatusCode, request::Parts};

use crate::{
    guard::{Check, Refusal, Verdict, check_is_a_layer},
    protocol::header::{carries_message, has_media_type},
};

/// Refuses, with 415, a body that is not declared as `application/json`.
///
/// Case and parameters do not matter. GET, HEAD, DELETE and OPTIONS have no body, and pass.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Router, body::Body, http::Request};
/// use mcp_edge_layers::ContentTypeGuard;
/// use tower::ServiceExt;
///
/// let app = Router::new().layer(ContentTypeGuard::new());
///
/// let request = Request::post("/mcp").header("content-type", "text/plain").body(Body::empty())?;
/// assert_eq!(app.oneshot(request).await?.status(), 415);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ContentTypeGuard;

impl ContentTypeGuard {
    /// The layer, which has no settings.
    pub fn new() -> Self {
        Self
    }
}

impl Check for ContentTypeGuard {
    fn check(&self, head: &mut Parts) -> Verdict {
        if !carries_message(&head.method) || has_media_type(&head.headers, "application/json") {
            return Verdict::Pass;
        }
        let message = "The Content-Type is absent, repeated or not JSON. Send Content-Type: application/json, once.";
        Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
            .by("ContentTypeGuard")
            .into()
    }
}

check_is_a_layer!(ContentTypeGuard);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{json, post, send};

    #[test]
    fn takes_any_case_and_any_parameters() {
        for value in [
            "application/json",
            "Application/JSON",
            "application/json ; charset=UTF-8",
        ] {
            assert_eq!(
                send(&ContentTypeGuard, post().header("content-type", value)).status(),
                200,
                "{value}"
            );
        }
    }

    #[test]
    fn refuses_types_that_only_contain_the_name() {
        for value in [
            "text/plain; x=application/json",
            "application/json-seq",
            "application/json, text/plain",
            "",
        ] {
            let response = send(&ContentTypeGuard, post().header("content-type", value));
            assert_eq!(response.status(), 415, "{value}");
            assert_eq!(json(&response)["error"]["code"], -32600);
        }
    }

    #[test]
    fn refuses_an_absent_or_repeated_header() {
        assert_eq!(send(&ContentTypeGuard, post()).status(), 415);
        let twice = post()
            .header("content-type", "application/json")
            .header("content-type", "application/json");
        assert_eq!(send(&ContentTypeGuard, twice).status(), 415);
    }

    #[test]
    fn passes_methods_without_a_body() {
        for method in ["GET", "DELETE"] {
            assert_eq!(send(&ContentTypeGuard, post().method(method)).status(), 200);
        }
    }
}
