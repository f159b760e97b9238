//! The card, the metadata and the health document: what is configured, else what the upstream says.

use std::sync::Arc;

use mcp_edge_layers::{Health, ResourceMetadata, Revision, ServerCard, WellKnown, card::Card};
use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::{
    backend::{builtin, upstream::UpstreamEvent},
    config::{self, Config},
};

pub(crate) struct Documents {
    pub(crate) card: ServerCard,
    pub(crate) well_known: WellKnown,
    pub(crate) health: Health,
    configured_card: config::documents::Card,
    metadata: ResourceMetadata,
    metadata_url: String,
}

/// Gives what an upstream learns to the newest app's documents, and keeps it for the next's.
pub(super) struct Publisher(Mutex<(Arc<Documents>, [Option<UpstreamEvent>; 2])>);

impl Publisher {
    pub(super) fn new(documents: &Arc<Documents>) -> Arc<Self> {
        Arc::new(Self(Mutex::new((
            Arc::clone(documents),
            Default::default(),
        ))))
    }

    pub(super) fn listener(self: &Arc<Self>) -> Arc<dyn Fn(UpstreamEvent) + Send + Sync> {
        let this = Arc::clone(self);
        Arc::new(move |event| {
            let (documents, kept) = &mut *this.0.lock();
            kept[usize::from(matches!(event, UpstreamEvent::Metadata(_)))] = Some(event.clone());
            documents.update(event);
        })
    }

    pub(super) fn redirect(&self, to: &Arc<Documents>) {
        let (documents, kept) = &mut *self.0.lock();
        *documents = Arc::clone(to);
        kept.iter()
            .flatten()
            .for_each(|event| documents.update(event.clone()));
    }
}

impl Documents {
    pub(crate) fn new(config: &Config, public_url: &str) -> anyhow::Result<Self> {
        let mut health = Health::new(
            &config.health.service,
            config.health.commit.as_deref().unwrap_or(crate::COMMIT),
        );
        health.protocol = config
            .health
            .protocol
            .as_ref()
            .map_or(health.protocol, |version| version.0);

        let configured = config.metadata.clone();
        let mut metadata = ResourceMetadata::new(public_url);
        metadata.authorization_servers = configured.authorization_servers;
        metadata.bearer_methods_supported = configured.bearer_methods_supported;
        metadata.scopes_supported = configured.scopes_supported;
        metadata.resource_name = configured.resource_name;
        metadata.resource_documentation = configured.resource_documentation;
        for oauth in config.oauth.iter().rev() {
            if !metadata.authorization_servers.contains(&oauth.issuer.0) {
                metadata
                    .authorization_servers
                    .insert(0, oauth.issuer.0.clone());
            }
        }
        if let Some(oauth) = config
            .oauth
            .first()
            .filter(|_| metadata.scopes_supported.is_empty())
        {
            metadata.scopes_supported = oauth.challenge()?.requested_scopes();
        }

        let mut well_known = WellKnown::default();
        if config.health.enabled {
            well_known = well_known.health(&health);
        }
        if config.metadata.enabled {
            well_known = well_known.metadata(&metadata)?;
        }

        let description = match (config.has_upstream(), config.servers.is_empty()) {
            (false, _) => builtin::DESCRIPTION,
            (true, true) => "An MCP server behind mcp-edge.",
            (true, false) => "Several MCP servers behind mcp-edge.",
        };
        let own = Card::new("local/mcp-edge", env!("CARGO_PKG_VERSION"), description)
            .endpoint(public_url);
        let card = ServerCard::new(&apply_config(own, &config.card))?;
        Ok(Self {
            card,
            well_known,
            health,
            configured_card: config.card.clone(),
            metadata_url: metadata.url(),
            metadata,
        })
    }

    pub(crate) fn public_url(&self) -> &str {
        &self.metadata.resource
    }

    pub(crate) fn metadata_url(&self) -> &str {
        &self.metadata_url
    }

    fn update(&self, event: UpstreamEvent) {
        match event {
            UpstreamEvent::Identity {
                implementation,
                forwarded,
            } => self.describe_upstream(&implementation, forwarded),
            UpstreamEvent::Metadata(metadata) => self.adopt_metadata(metadata),
        }
    }

    fn describe_upstream(&self, implementation: &Value, forwarded: Option<Revision>) {
        let text = |key: &str, length| {
            let text = implementation[key]
                .as_str()
                .map(str::trim)
                .filter(|text| !text.is_empty())?;
            Some(text.chars().take(length).collect::<String>())
        };
        let name = text("name", 190).unwrap_or_else(|| "upstream".into());
        let description = text("description", 100)
            .or_else(|| text("title", 100))
            .or_else(|| text("name", 100));
        let mut card = Card::new(
            card_name(&name),
            "0",
            description.as_deref().unwrap_or("An MCP server."),
        )
        .endpoint(self.public_url());
        card.title = text("title", 100);
        card.remotes[0]
            .supported_protocol_versions
            .retain(|&revision| {
                revision.is_modern() || forwarded.is_none_or(|latest| revision <= latest)
            });
        // Skip a field that the card's schema rejects, and keep the others.
        let try_with = |card: Card, set: &dyn Fn(&mut Card)| {
            let mut changed = card.clone();
            set(&mut changed);
            if changed.validate().is_ok() {
                changed
            } else {
                card
            }
        };
        card = try_with(card, &|card| {
            card.version = text("version", 255).unwrap_or_else(|| "0".into())
        });
        card = try_with(card, &|card| {
            card.website_url = text("websiteUrl", usize::MAX)
        });
        if let Err(error) = self
            .card
            .replace(&apply_config(card, &self.configured_card))
        {
            tracing::warn!(%error, "the card cannot describe the upstream");
        }
    }

    /// Serves an upstream's protected-resource metadata, rewritten for our public URL.
    fn adopt_metadata(&self, mut theirs: Map<String, Value>) {
        fn take<T: serde::de::DeserializeOwned>(
            theirs: &mut Map<String, Value>,
            key: &str,
        ) -> Option<T> {
            serde_json::from_value(theirs.remove(key)?).ok()
        }
        let mut metadata = self.metadata.clone();
        metadata.authorization_servers =
            take(&mut theirs, "authorization_servers").unwrap_or_default();
        metadata.scopes_supported =
            take(&mut theirs, "scopes_supported").unwrap_or(metadata.scopes_supported);
        metadata.resource_name = metadata
            .resource_name
            .or(take(&mut theirs, "resource_name"));
        metadata.resource_documentation = metadata
            .resource_documentation
            .or(take(&mut theirs, "resource_documentation"));
        // `signed_metadata` is dropped too, since it signs the upstream's own `resource`.
        theirs.retain(|key, _| {
            !matches!(
                key.as_str(),
                "resource" | "bearer_methods_supported" | "signed_metadata"
            )
        });
        metadata.other = theirs;
        if let Err(error) = self.well_known.replace_metadata(&metadata) {
            tracing::warn!(%error, "the upstream's protected-resource metadata is not valid");
        }
    }
}

fn apply_config(mut card: Card, configured: &config::documents::Card) -> Card {
    let configured = configured.clone();
    card.name = configured.name.unwrap_or(card.name);
    card.version = configured.version.unwrap_or(card.version);
    card.description = configured.description.unwrap_or(card.description);
    card.title = configured.title.or(card.title);
    card.website_url = configured.website_url.or(card.website_url);
    card.repository = configured.repository;
    card.icons = configured.icons;
    card.remotes[0].headers = configured.headers;
    if let Some(versions) = configured.protocol_versions {
        card.remotes[0].supported_protocol_versions =
            versions.into_iter().map(|version| version.0).collect();
    }
    card
}

/// Converts a server's name to the card's `namespace/name` form.
fn card_name(name: &str) -> String {
    let clean = |part: &str, marks: &str| {
        let part = part.replace(
            |c: char| !c.is_ascii_alphanumeric() && !marks.contains(c),
            "-",
        );
        Some(part.trim_matches('-').to_owned()).filter(|part| !part.is_empty())
    };
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    let (namespace, name) = (clean(namespace, "."), clean(name, "._"));
    format!(
        "{}/{}",
        namespace.as_deref().unwrap_or("local"),
        name.as_deref().unwrap_or("upstream")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_becomes_a_valid_card_name() {
        let cases = [
            ("com.example/a_b", "com.example/a_b"),
            ("My Server!", "local/My-Server"),
            ("@scope/a/b", "scope/a-b"),
            ("天気", "local/upstream"),
        ];
        for (name, expected) in cases {
            assert_eq!(card_name(name), expected);
        }
    }
}
