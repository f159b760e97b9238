//! A legacy client's `initialize`, answered from the handler's discovery.

use mcp_edge_layers::{
    Revision,
    wire::{RawObject, meta, quote},
};

use super::downgrade::{CAPABILITIES, IMPLEMENTATION, drop_newer};
use crate::call::{Call, Handshake, Outcome};

pub(super) fn initialize_result(discovery: &Outcome, call: &Call) -> Outcome {
    let revision = Handshake::of(call.message()).revision;
    let mut result = RawObject::parse(discovery.json()).unwrap_or_default();
    result.remove("supportedVersions");
    result.set("protocolVersion", quote(revision.as_str()));
    result.edit("capabilities", |capabilities| {
        // Legacy clients negotiate extensions such as MCP Apps too, though their schemas do not say so.
        if call.session().is_some() {
            return;
        }
        drop_newer(capabilities, CAPABILITIES, revision);
        // Without a session there is no stream on which a change could reach this client.
        for kind in ["tools", "prompts", "resources"] {
            if capabilities.get(kind).is_some() {
                capabilities.edit(kind, |flags| {
                    flags.remove("listChanged");
                    flags.remove("subscribe");
                });
            }
        }
    });

    let meta = discovery
        .meta
        .as_deref()
        .and_then(RawObject::parse)
        .unwrap_or_default();
    let unnamed = || {
        RawObject::default()
            .with("name", r#""unknown""#)
            .with("version", r#""0""#)
    };
    let mut server_info = meta.object(meta::SERVER_INFO).unwrap_or_else(unnamed);
    drop_newer(&mut server_info, IMPLEMENTATION, revision);
    result.set("serverInfo", server_info.to_json());

    let mut outcome = Outcome::new(result.to_json(), Revision::V2024_11_05);
    outcome.meta.clone_from(&discovery.meta);
    outcome
}
