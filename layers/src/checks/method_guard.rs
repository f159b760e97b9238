//! Check 6: the HTTP method.

use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header::ALLOW, request::Parts};

use crate::{
    guard::{Check, Refusal, Reply, Verdict, check_is_a_layer},
    protocol::header::SESSION_ID,
};

/// Answers any method but POST with 405 and an `Allow` header.
///
/// Clients routinely try GET, so the refusal is not logged.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Router, body::Body, http::Request};
/// use mcp_edge_layers::MethodGuard;
/// use tower::ServiceExt;
///
/// let app = Router::new().layer(MethodGuard::default());
///
/// let response = app.oneshot(Request::get("/mcp").body(Body::empty())?).await?;
/// assert_eq!(response.status(), 405);
/// assert_eq!(response.headers()["allow"], "POST");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct MethodGuard(Arc<Settings>);

#[derive(Debug)]
struct Settings {
    allowed: Vec<Method>,
    serves_sessions: bool,
    refusal: Reply,
}

impl MethodGuard {
    /// Passes POST and these methods.
    pub fn widened_to(methods: impl IntoIterator<Item = Method>) -> Self {
        Self::build(methods, false)
    }

    /// For a server that keeps sessions: also passes GET and DELETE when they carry `Mcp-Session-Id`.
    pub fn with_sessions() -> Self {
        Self::build([], true)
    }

    fn build(methods: impl IntoIterator<Item = Method>, serves_sessions: bool) -> Self {
        let mut allowed = vec![Method::POST];
        allowed.extend(methods.into_iter().filter(|method| method != Method::POST));
        let names = allowed
            .iter()
            .map(Method::as_str)
            .collect::<Vec<_>>()
            .join(", ");
        let message = format!("This HTTP method is not allowed. Send {names}.");
        let refusal =
            Reply::from(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, message).by("MethodGuard"))
                .header(
                    ALLOW,
                    HeaderValue::try_from(names).expect("methods are tokens"),
                );
        Self(Arc::new(Settings {
            allowed,
            serves_sessions,
            refusal,
        }))
    }

    fn is_session_request(&self, head: &Parts) -> bool {
        self.0.serves_sessions
            && matches!(head.method, Method::GET | Method::DELETE)
            && head.headers.contains_key(&SESSION_ID)
    }
}

impl Default for MethodGuard {
    fn default() -> Self {
        Self::widened_to([])
    }
}

impl Check for MethodGuard {
    fn check(&self, head: &mut Parts) -> Verdict {
        if self.0.allowed.contains(&head.method) || self.is_session_request(head) {
            Verdict::Pass
        } else {
            Verdict::Reply(self.0.refusal.clone())
        }
    }
}

check_is_a_layer!(MethodGuard);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{json, post, send};

    #[test]
    fn passes_only_post_by_default() {
        assert_eq!(send(&MethodGuard::default(), post()).status(), 200);
        for method in ["GET", "DELETE", "OPTIONS", "PUT", "post"] {
            let response = send(
                &MethodGuard::default(),
                post().method(method).header("mcp-session-id", "1"),
            );
            assert_eq!(response.status(), 405, "{method}");
            assert_eq!(json(&response)["error"]["code"], -32600);
        }
    }

    #[test]
    fn can_be_widened() {
        let layer = MethodGuard::widened_to([Method::GET, Method::POST]);
        assert_eq!(send(&layer, post().method("GET")).status(), 200);
        assert_eq!(
            send(&layer, post().method("PUT")).headers()["allow"],
            "POST, GET"
        );
    }

    #[test]
    fn get_and_delete_need_a_session_id() {
        let layer = MethodGuard::with_sessions();
        for method in ["GET", "DELETE"] {
            assert_eq!(send(&layer, post().method(method)).status(), 405);
            assert_eq!(
                send(&layer, post().method(method).header("mcp-session-id", "1")).status(),
                200
            );
        }
    }
}
