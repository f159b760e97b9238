//! The settings of the card, the metadata and the health document.

use mcp_edge_layers::{
    InvalidSetting, ResourceMetadata, WellKnown,
    card::{self, Header, Icon, Repository},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::values::ProtocolVersion;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Card {
    #[serde(deserialize_with = "name")]
    pub(crate) name: Option<String>,
    #[serde(deserialize_with = "version")]
    pub(crate) version: Option<String>,
    #[serde(deserialize_with = "title")]
    pub(crate) title: Option<String>,
    #[serde(deserialize_with = "description")]
    pub(crate) description: Option<String>,
    #[serde(deserialize_with = "website_url")]
    pub(crate) website_url: Option<String>,
    pub(crate) protocol_versions: Option<Vec<ProtocolVersion>>,
    #[serde(deserialize_with = "repository")]
    pub(crate) repository: Option<Repository>,
    #[serde(deserialize_with = "icons", serialize_with = "in_snake_case")]
    pub(crate) icons: Vec<Icon>,
    #[serde(deserialize_with = "headers", serialize_with = "in_snake_case")]
    pub(crate) headers: Vec<Header>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Metadata {
    pub(crate) enabled: bool,
    pub(crate) resource_name: Option<String>,
    #[serde(deserialize_with = "resource_documentation")]
    pub(crate) resource_documentation: Option<String>,
    #[serde(deserialize_with = "authorization_servers")]
    pub(crate) authorization_servers: Vec<String>,
    pub(crate) bearer_methods_supported: Vec<String>,
    pub(crate) scopes_supported: Vec<String>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Health {
    pub(crate) enabled: bool,
    pub(crate) service: String,
    pub(crate) protocol: Option<ProtocolVersion>,
    pub(crate) commit: Option<String>,
}

impl Default for Metadata {
    fn default() -> Self {
        Self {
            enabled: true,
            resource_name: None,
            resource_documentation: None,
            authorization_servers: Vec::new(),
            bearer_methods_supported: vec!["header".into()],
            scopes_supported: Vec::new(),
        }
    }
}

impl Default for Health {
    fn default() -> Self {
        Self {
            enabled: true,
            service: "mcp-edge".into(),
            protocol: None,
            commit: None,
        }
    }
}

/// Defines deserialisers that validate one field in an otherwise valid document, so that errors have a line number.
macro_rules! validated_by {
    ($validate:ident: $($field:ident: $type:ty = $set:expr;)+) => {$(
        fn $field<'de, D: Deserializer<'de>>(deserializer: D) -> Result<$type, D::Error> {
            let value = <$type>::deserialize(deserializer)?;
            $validate(value.clone(), $set).map_err(de::Error::custom)?;
            Ok(value)
        }
    )+};
}

validated_by! { validate_card:
    name: Option<String> = |card, name| card.name = name.unwrap_or_default();
    version: Option<String> = |card, version| card.version = version.unwrap_or_default();
    title: Option<String> = |card, title| card.title = title;
    description: Option<String> = |card, description| card.description = description.unwrap_or_default();
    website_url: Option<String> = |card, url| card.website_url = url;
    repository: Option<Repository> = |card, repository| card.repository = repository;
    icons: Vec<Icon> = |card, icons| card.icons = icons;
    headers: Vec<Header> = |card, headers| card.remotes[0].headers = headers;
}

validated_by! { validate_metadata:
    resource_documentation: Option<String> = |metadata, url| metadata.resource_documentation = url;
    authorization_servers: Vec<String> = |metadata, urls| metadata.authorization_servers = urls;
}

fn validate_card<T>(value: T, set: fn(&mut card::Card, T)) -> Result<(), InvalidSetting> {
    let mut card = card::Card::new("a/b", "1", "c").endpoint("http://localhost/mcp");
    set(&mut card, value);
    card.validate()
}

fn validate_metadata<T>(value: T, set: fn(&mut ResourceMetadata, T)) -> Result<(), InvalidSetting> {
    let mut metadata = ResourceMetadata::new("http://localhost/mcp");
    set(&mut metadata, value);
    WellKnown::default().metadata(&metadata).map(drop)
}

/// The card's types serialise in camelCase, but the config file uses snake_case.
fn in_snake_case<S: Serializer>(
    items: &[impl Serialize],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let rename = |key: String| {
        key.chars()
            .flat_map(|c| {
                c.is_uppercase()
                    .then_some('_')
                    .into_iter()
                    .chain(c.to_lowercase())
            })
            .collect::<String>()
    };
    serializer.collect_seq(items.iter().map(|item| {
        let members = serde_json::from_value::<serde_json::Map<_, _>>(serde_json::json!(item))
            .unwrap_or_default();
        members
            .into_iter()
            .map(|(key, value)| (rename(key), value))
            .collect::<serde_json::Map<_, _>>()
    }))
}
