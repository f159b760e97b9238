//! Check 5: the path.

use std::sync::Arc;

use http::{StatusCode, request::Parts, uri::PathAndQuery};

use crate::{
    guard::{Check, Refusal, Reply, Verdict, check_is_a_layer, mount::is_at},
    protocol::code,
    setting::InvalidSetting,
};

/// Answers any path but the endpoint's, `/mcp` by default, with 404 and -32601.
///
/// The query is not part of the path. `/mcp/` is another path, and nothing is ever redirected. Beneath axum's
/// `nest_service`, the path may be named with or without the prefix.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Router, body::Body, http::Request};
/// use mcp_edge_layers::PathGuard;
/// use tower::ServiceExt;
///
/// let app = Router::new().fallback(async || "served").layer(PathGuard::new(["/mcp", "/mcp/"])?);
///
/// assert_eq!(app.oneshot(Request::post("/sse").body(Body::empty())?).await?.status(), 404);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct PathGuard(Arc<Settings>);

#[derive(Debug)]
struct Settings {
    paths: Vec<String>,
    refusal: Reply,
}

impl PathGuard {
    /// Passes exactly these paths. The refusal names the first.
    pub fn new(paths: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, InvalidSetting> {
        let paths: Vec<_> = paths
            .into_iter()
            .map(|path| path.as_ref().trim().to_owned())
            .collect();
        let is_path = |path: &str| {
            path.starts_with('/')
                && path
                    .parse()
                    .is_ok_and(|parsed: PathAndQuery| parsed.path() == path)
        };
        if let Some(path) = paths.iter().find(|path| !is_path(path)) {
            return Err(InvalidSetting::new(
                "path",
                path,
                "start it with a slash and leave out any query, as in /mcp",
            ));
        }
        let first = paths
            .first()
            .ok_or_else(|| InvalidSetting::new("path list", "", "name at least one path"))?;
        let message = format!("Nothing is served at this path. The MCP endpoint is {first}.");
        let refusal = Refusal::new(StatusCode::NOT_FOUND, message)
            .code(code::METHOD_NOT_FOUND)
            .by("PathGuard")
            .into();
        Ok(Self(Arc::new(Settings { paths, refusal })))
    }

    /// The first of the paths.
    pub fn endpoint(&self) -> &str {
        &self.0.paths[0]
    }
}

impl Default for PathGuard {
    fn default() -> Self {
        Self::new(["/mcp"]).expect("/mcp is a path")
    }
}

impl Check for PathGuard {
    fn check(&self, head: &mut Parts) -> Verdict {
        if self.0.paths.iter().any(|path| is_at(head, path)) {
            Verdict::Pass
        } else {
            Verdict::Reply(self.0.refusal.clone())
        }
    }
}

check_is_a_layer!(PathGuard);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{json, message, post, send};

    #[test]
    fn the_query_is_not_part_of_the_path() {
        assert_eq!(
            send(&PathGuard::default(), post().uri("/mcp?x=/y")).status(),
            200
        );
    }

    #[test]
    fn any_other_path_is_not_found_and_never_redirected() {
        for path in ["/", "/mcp/", "/MCP", "//mcp", "/mcp/x", "/%6dcp"] {
            let response = send(&PathGuard::default(), post().uri(path));
            assert_eq!(response.status(), 404, "{path}");
            assert_eq!(json(&response)["error"]["code"], -32601);
            assert!(message(&response).contains("/mcp"));
        }
    }

    #[test]
    fn a_trailing_slash_can_be_configured_as_well() {
        assert_eq!(
            send(
                &PathGuard::new(["/mcp", "/mcp/"]).unwrap(),
                post().uri("/mcp/")
            )
            .status(),
            200
        );
    }

    #[test]
    fn a_path_that_no_request_could_have_is_an_error() {
        for path in ["mcp", "/mcp?x", "/a b", ""] {
            assert!(PathGuard::new([path]).is_err(), "{path}");
        }
    }
}
