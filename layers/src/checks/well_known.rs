//! Check 4: the protected-resource metadata and the health document.

use std::sync::{Arc, PoisonError, RwLock};

use http::{StatusCode, header, request::Parts};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    guard::{Check, Reply, Verdict, check_is_a_layer},
    protocol::{Revision, card::require_uri},
    setting::InvalidSetting,
};

pub(crate) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// Answers `/health` and `/.well-known/oauth-protected-resource`, whatever the method.
///
/// The metadata is also served with `/mcp`, or the path of its `resource`, appended. A document
/// that is not set is left to the inner service.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Router, body::Body, http::Request};
/// use mcp_edge_layers::{Health, ResourceMetadata, WellKnown};
/// use tower::ServiceExt;
///
/// let documents = WellKnown::default()
///     .health(&Health::new("weather", "0f3c9a1"))
///     .metadata(&ResourceMetadata::new("https://mcp.example.com/mcp"))?;
/// let app = Router::new().layer(documents);
///
/// assert_eq!(app.oneshot(Request::get("/health").body(Body::empty())?).await?.status(), 200);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct WellKnown {
    health: Option<Arc<Reply>>,
    metadata: Option<Arc<RwLock<RenderedMetadata>>>,
}

/// The document at `/health`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Health {
    ok: bool,
    /// The name of the service.
    pub service: String,
    /// The current revision that it speaks.
    pub protocol: Revision,
    /// The Git SHA of the build.
    pub commit: String,
}

/// OAuth protected-resource metadata (RFC 9728). URLs are emitted byte for byte.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ResourceMetadata {
    /// The endpoint's public URL, exactly as clients write it.
    pub resource: String,
    /// The issuers to sign in with.
    pub authorization_servers: Vec<String>,
    /// How a token may be sent.
    pub bearer_methods_supported: Vec<String>,
    /// The scopes that a client may ask for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scopes_supported: Vec<String>,
    /// A human-readable name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_name: Option<String>,
    /// The URL of the documentation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_documentation: Option<String>,
    /// Any other fields.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Debug)]
struct RenderedMetadata {
    resource_path: String,
    reply: Reply,
}

impl WellKnown {
    /// Serves `health`.
    pub fn health(mut self, health: &Health) -> Self {
        self.health = Some(Arc::new(
            document(health).constant_header(header::CACHE_CONTROL, "no-store"),
        ));
        self
    }

    /// Serves `metadata`, if its URLs are valid.
    pub fn metadata(mut self, metadata: &ResourceMetadata) -> Result<Self, InvalidSetting> {
        self.metadata = Some(Arc::new(RwLock::new(metadata.render()?)));
        Ok(self)
    }

    /// Replaces the metadata in this layer, its clones and their services. Does nothing if none was set.
    pub fn replace_metadata(&self, metadata: &ResourceMetadata) -> Result<(), InvalidSetting> {
        if let Some(served) = &self.metadata {
            *served.write().unwrap_or_else(PoisonError::into_inner) = metadata.render()?;
        }
        Ok(())
    }

    fn answer(&self, path: &str) -> Option<Reply> {
        if path == "/health" {
            return self.health.as_deref().cloned();
        }
        let suffix = path.strip_prefix(METADATA_PATH)?;
        let metadata = self
            .metadata
            .as_ref()?
            .read()
            .unwrap_or_else(PoisonError::into_inner);
        ["", "/mcp", &metadata.resource_path]
            .contains(&suffix)
            .then(|| metadata.reply.clone())
    }
}

impl Health {
    /// The health of `service`, built from `commit`.
    pub fn new(service: impl Into<String>, commit: impl Into<String>) -> Self {
        Self {
            ok: true,
            service: service.into(),
            protocol: Revision::LATEST,
            commit: commit.into(),
        }
    }
}

impl ResourceMetadata {
    /// The metadata of the endpoint at `resource`, with no authorization server.
    pub fn new(resource: impl Into<String>) -> Self {
        Self {
            resource: resource.into(),
            authorization_servers: Vec::new(),
            bearer_methods_supported: vec!["header".into()],
            scopes_supported: Vec::new(),
            resource_name: None,
            resource_documentation: None,
            other: Map::new(),
        }
    }

    /// Where RFC 9728 says that clients find this document.
    pub fn url(&self) -> String {
        let (origin, path) = self.origin_and_path();
        format!("{origin}{METADATA_PATH}{path}")
    }

    fn origin_and_path(&self) -> (&str, &str) {
        let url = self.resource.split(['?', '#']).next().unwrap_or_default();
        let path_start = url
            .match_indices('/')
            .nth(2)
            .map_or(url.len(), |(at, _)| at);
        match url.split_at(path_start) {
            (origin, "/") => (origin, ""),
            parts => parts,
        }
    }

    fn render(&self) -> Result<RenderedMetadata, InvalidSetting> {
        require_uri("resource URL", &self.resource)?;
        self.authorization_servers
            .iter()
            .try_for_each(|url| require_uri("authorization server", url))?;
        self.resource_documentation
            .iter()
            .try_for_each(|url| require_uri("resource documentation", url))?;
        // Clients send `MCP-Protocol-Version` here, which triggers a CORS preflight.
        let reply = document(self)
            .public()
            .constant_header(header::ACCESS_CONTROL_ALLOW_HEADERS, "*");
        Ok(RenderedMetadata {
            resource_path: self.origin_and_path().1.to_owned(),
            reply,
        })
    }
}

fn document(document: &impl Serialize) -> Reply {
    Reply::json(
        StatusCode::OK,
        serde_json::to_vec(document).expect("a document has only string keys"),
    )
}

impl Check for WellKnown {
    fn check(&self, head: &mut Parts) -> Verdict {
        self.answer(head.uri.path())
            .map_or(Verdict::Pass, Verdict::Reply)
    }
}

check_is_a_layer!(WellKnown);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{PASSED, json, post, send};

    #[test]
    fn health_is_never_cached() {
        let layer = WellKnown::default().health(&Health::new("weather", "abc"));
        let response = send(&layer, post().method("DELETE").uri("/health"));
        assert_eq!(
            json(&response),
            json!({"ok": true, "service": "weather", "protocol": "2026-07-28", "commit": "abc"})
        );
        assert_eq!(response.headers()["cache-control"], "no-store");
    }

    #[test]
    fn metadata_keeps_its_urls_byte_for_byte() {
        let mut metadata = ResourceMetadata::new("https://MCP.example.com:443/v1/mcp");
        metadata
            .authorization_servers
            .push("https://id.example.com".into());
        let layer = WellKnown::default().metadata(&metadata).unwrap();
        for suffix in ["", "/mcp", "/v1/mcp"] {
            let document = json(&send(
                &layer,
                post().uri(format!("{METADATA_PATH}{suffix}")),
            ));
            assert_eq!(document["resource"], "https://MCP.example.com:443/v1/mcp");
            assert_eq!(
                document["authorization_servers"],
                json!(["https://id.example.com"])
            );
        }
        assert_eq!(
            send(&layer, post().uri(format!("{METADATA_PATH}/other"))).body(),
            PASSED
        );
        assert_eq!(
            metadata.url(),
            "https://MCP.example.com:443/.well-known/oauth-protected-resource/v1/mcp"
        );
    }

    #[test]
    fn either_document_can_be_left_out() {
        for path in ["/health", METADATA_PATH] {
            assert_eq!(send(&WellKnown::default(), post().uri(path)).body(), PASSED);
        }
    }
}
