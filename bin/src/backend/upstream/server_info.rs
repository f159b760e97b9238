//! The opening request of each era, and what its response tells of a server.

use mcp_edge_layers::{
    Revision, code,
    wire::{Frame, RawObject, meta, to_value},
};
use serde_json::Value;

use super::profile::{CLIENT_INFO, Profile};

pub(super) const INITIALIZED: &str = "notifications/initialized";

/// A server, as it described itself.
#[derive(Clone, Debug)]
pub(crate) struct ServerInfo {
    /// The revision that we speak to it.
    pub(crate) revision: Revision,
    /// Its `serverInfo`.
    pub(super) implementation: Value,
    pub(super) capabilities: Value,
    /// The JSON text of the result of `server/discover`, or of that of `initialize` in its form.
    pub(super) discovery: String,
}

pub(super) fn request(id: u64, method: &str, params: &str) -> String {
    Frame::request(Some(&id.to_string()), method, Some(params))
}

pub(super) fn initialize(id: u64, profile: &Profile, revision: Revision) -> String {
    let Profile {
        capabilities,
        client_info,
        ..
    } = profile;
    let params = format!(
        r#"{{"protocolVersion":"{revision}","capabilities":{capabilities},"clientInfo":{client_info}}}"#
    );
    request(id, "initialize", &params)
}

/// The latest legacy revision other than `refused` that an error offers in its place.
pub(super) fn find_counteroffer(response: &Frame, refused: Revision) -> Option<Revision> {
    let data = to_value(response.get_in("error", "data")?);
    let offered = data["supported"]
        .as_array()
        .or(data["supportedVersions"].as_array())?;
    let known = offered
        .iter()
        .filter_map(|name| Revision::named(name.as_str()?));
    known
        .filter(|revision| !revision.is_modern() && *revision != refused)
        .max()
}

/// Whether an error says that the request's era is not served, and not that the request was wrong.
pub(in crate::backend) fn refuses_era(response: &Frame) -> bool {
    matches!(
        error_code(response),
        Some(code::UNSUPPORTED_VERSION | code::METHOD_NOT_FOUND)
    )
}

pub(in crate::backend) fn error_code(response: &Frame) -> Option<i64> {
    response.get_in("error", "code")?.parse().ok()
}

pub(super) fn discover(id: u64) -> String {
    let mut params = RawObject::default();
    params.edit("_meta", add_envelope);
    request(id, "server/discover", &params.to_json())
}

/// Makes `_meta` that of a modern client that can answer nothing.
pub(super) fn add_envelope(envelope: &mut RawObject<'_>) {
    envelope.set(meta::PROTOCOL_VERSION, format!("\"{}\"", Revision::LATEST));
    envelope.set(meta::CLIENT_INFO, CLIENT_INFO);
    envelope.set(meta::CLIENT_CAPABILITIES, "{}");
}

impl ServerInfo {
    /// Reads the response to [`discover`], if it is that of a server of our modern revision.
    pub(super) fn discovered(response: &Frame) -> Option<Self> {
        let discovery = response.get("result")?.to_owned();
        let is_modern = to_value(&discovery)["supportedVersions"]
            .as_array()?
            .contains(&Revision::LATEST.as_str().into());
        is_modern.then(|| Self::new(Revision::LATEST, discovery))
    }

    /// Reads the response to [`initialize`], if it accepts with a legacy revision.
    pub(in crate::backend) fn initialized(response: &Frame) -> Option<Self> {
        let mut result = response.object("result")?;
        let revision = Revision::named(&result.string("protocolVersion")?)
            .filter(|revision| !revision.is_modern())?;
        result.remove("protocolVersion");
        let server_info = result
            .remove("serverInfo")
            .filter(|json| json.starts_with('{'));
        let server_info = server_info.map_or_else(
            || r#"{"name":"unknown","version":"0"}"#.into(),
            String::from,
        );
        result.edit("capabilities", |_| {});
        result.edit("_meta", |tags| tags.set(meta::SERVER_INFO, server_info));
        Some(Self::new(revision, result.to_json()))
    }

    /// A modern server that was not asked.
    pub(super) fn assumed() -> Self {
        Self::new(Revision::LATEST, String::new())
    }

    fn new(revision: Revision, discovery: String) -> Self {
        let read = to_value(&discovery);
        let (implementation, capabilities) = (
            read["_meta"][meta::SERVER_INFO].clone(),
            read["capabilities"].clone(),
        );
        Self {
            revision,
            implementation,
            capabilities,
            discovery,
        }
    }

    pub(in crate::backend) fn has(&self, capability: &str) -> bool {
        !self.capabilities[capability].is_null()
    }

    /// Whether it was asked, and did not declare this capability.
    pub(super) fn lacks(&self, capability: &str) -> bool {
        !self.capabilities.is_null() && !self.has(capability)
    }

    /// A server that was not asked may offer them.
    pub(in crate::backend) fn offers_tasks(&self) -> bool {
        self.capabilities.is_null()
            || !self.capabilities["extensions"][super::tasks::EXTENSION].is_null()
    }

    pub(super) fn offers(&self, kind: &str, flag: &str) -> bool {
        self.capabilities[kind][flag] == true
    }
}
