//! What the endpoint says of itself.

use std::sync::Arc;

use futures_util::future::join_all;
use mcp_edge_layers::{
    Revision,
    envelope::Permissions,
    wire::{meta, to_value},
};
use mcp_edge_service::{Call, Outcome};
use serde_json::{Value, json};

use super::{Merge, listing::List, member::Member};
use crate::backend::upstream::CLIENT_INFO;

/// The one extension that needs no method of its own, which nothing could route.
const APPS: &str = "io.modelcontextprotocol/ui";

impl Merge {
    /// The capabilities are constant, since a server that is down may have any of them.
    pub(super) async fn discover(&self, call: &Call) -> Outcome {
        let mut result = json!({
            "supportedVersions": Revision::ALL,
            "capabilities": {
                "tools": {"listChanged": true},
                "prompts": {"listChanged": true},
                "resources": {"listChanged": true, "subscribe": true},
                "completions": {},
                "logging": {},
            },
            "_meta": {meta::SERVER_INFO: to_value(CLIENT_INFO)},
        });
        let discoveries =
            join_all(self.members.iter().map(|member| discovery_of(member, call))).await;
        let mut sections = Vec::new();
        for (member, discovery) in self.members.iter().zip(discoveries) {
            if let Some(apps) = discovery["capabilities"]["extensions"].get(APPS) {
                result["capabilities"]["extensions"][APPS] = apps.clone();
            }
            if let Some(instructions) = instructions_in(&discovery) {
                let names = match member.prefix() {
                    "" => String::new(),
                    prefix => {
                        format!(", whose tools and prompts have {prefix}_ before their names")
                    }
                };
                sections.push(format!(
                    "# The server {}{names}\n\n{instructions}",
                    member.server.name
                ));
            }
        }
        if !sections.is_empty() {
            result["instructions"] = sections.join("\n\n").into();
        }
        Outcome::parse(&result.to_string()).expect("it is an object")
    }
}

fn instructions_in(discovery: &Value) -> Option<&str> {
    discovery["instructions"]
        .as_str()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

/// Null if the server has instructions for a caller who may use nothing of it.
async fn discovery_of(member: &Arc<Member>, call: &Call) -> Value {
    let (listing, _) = member
        .list_with_timeout(call, List::Discovery)
        .await
        .unwrap_or_default();
    let discovery = listing
        .pages
        .first()
        .map(|json| to_value(json))
        .unwrap_or_default();
    let permissions = call
        .extensions()
        .get::<Permissions>()
        .filter(|_| instructions_in(&discovery).is_some());
    let Some(permissions) = permissions else {
        return discovery;
    };
    for list in List::WITH_ENTRIES {
        let (listing, _) = member
            .list_with_timeout(call, list)
            .await
            .unwrap_or_default();
        if listing
            .names
            .iter()
            .any(|(name, _)| permissions.allow(list.kind(), name))
        {
            return discovery;
        }
    }
    Value::Null
}
