//! The rmcp server behind the examples.

use http::request::Parts;
use mcp_edge_layers::Credential;
use rmcp::{
    handler::server::tool::Extension,
    tool, tool_router,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::local::LocalSessionManager,
    },
};

#[derive(Clone)]
pub(crate) struct Tools;

#[tool_router(server_handler)]
impl Tools {
    /// Names the scheme of the caller's credential.
    #[tool]
    fn whoami(Extension(head): Extension<Parts>) -> String {
        // rmcp hands a tool the request's head, with whatever the layers left in it.
        head.extensions
            .get::<Credential>()
            .map_or("anonymous", Credential::scheme)
            .into()
    }

    /// Stands for a tool that is costly to run.
    #[tool]
    fn search() -> String {
        "found".into()
    }
}

pub(crate) fn server(sessions: bool) -> StreamableHttpService<Tools, LocalSessionManager> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(sessions)
        .with_json_response(true)
        // rmcp's own list would refuse a public host that HostAllowlist has admitted.
        .disable_allowed_hosts();
    StreamableHttpService::new(|| Ok(Tools), Default::default(), config)
}
