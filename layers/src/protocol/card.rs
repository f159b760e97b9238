//! The MCP Server Card document, which [`ServerCard`](crate::ServerCard) serves.

use serde::{Deserialize, Serialize};

use crate::{protocol::Revision, setting::InvalidSetting};

const SCHEMA: &str = "https://static.modelcontextprotocol.io/schemas/v1/server-card.schema.json";

/// What a crawler or a client learns of a server before it connects.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Card {
    #[serde(rename = "$schema")]
    schema: &'static str,
    /// A reverse-DNS namespace and a name, such as `com.example/weather`.
    pub name: String,
    /// One exact version.
    pub version: String,
    /// A human-readable name of at most 100 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// What the server does, in at most 100 characters.
    pub description: String,
    /// The home page or the documentation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub website_url: Option<String>,
    /// Where the source is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<Repository>,
    /// Icons for a user interface.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub icons: Vec<Icon>,
    /// The endpoints.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remotes: Vec<Remote>,
}

/// The source repository of a server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Repository {
    /// The repository's URL.
    pub url: String,
    /// The hosting service, such as `github`.
    pub source: String,
    /// The server's folder in the repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subfolder: Option<String>,
    /// The hosting service's id of the repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

/// An icon of a server, tool, prompt or resource.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all(serialize = "camelCase"))]
#[non_exhaustive]
pub struct Icon {
    /// An HTTPS or `data:` URI.
    pub src: String,
    /// The image's media type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mime_type: Option<String>,
    /// Sizes such as `48x48`, or `any`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<String>,
    /// The background that the icon is made for: `light` or `dark`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub theme: Option<String>,
}

/// A Streamable HTTP endpoint.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Remote {
    r#type: &'static str,
    /// The endpoint's public URL.
    pub url: String,
    /// The revisions served there.
    pub supported_protocol_versions: Vec<Revision>,
    /// The headers that a client should ask its user for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<Header>,
}

/// A header that an endpoint takes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all(serialize = "camelCase"))]
#[non_exhaustive]
pub struct Header {
    /// The header's name.
    pub name: String,
    /// What to put in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// `string`, `number`, `boolean` or `filepath`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// Whether a client must send it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_required: Option<bool>,
    /// Whether a client should hide its value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_secret: Option<bool>,
    /// An example of its form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placeholder: Option<String>,
}

impl Card {
    /// A card with the fields that every card needs.
    pub fn new(
        name: impl Into<String>,
        version: impl Into<String>,
        description: impl Into<String>,
    ) -> Self {
        Self {
            schema: SCHEMA,
            name: name.into(),
            version: version.into(),
            title: None,
            description: description.into(),
            website_url: None,
            repository: None,
            icons: Vec::new(),
            remotes: Vec::new(),
        }
    }

    /// Adds an endpoint that serves every revision.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.remotes.push(Remote {
            r#type: "streamable-http",
            url: url.into(),
            supported_protocol_versions: Revision::ALL.to_vec(),
            headers: Vec::new(),
        });
        self
    }

    /// Checks the rules of the card's schema that the types do not enforce.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let fix =
            "write a namespace and a name in at most 200 characters, such as com.example/weather";
        require(is_card_name(&self.name), "card name", &self.name, fix)?;
        let is_range = self.version.starts_with(['^', '~', '<', '>'])
            || self.version.ends_with(".x")
            || self.version.ends_with('*');
        let is_version = !is_range && self.version.chars().count() <= 255;
        require(
            is_version,
            "card version",
            &self.version,
            "write one exact version, such as 1.2.0",
        )?;
        for (what, text) in [
            ("card description", Some(&self.description)),
            ("card title", self.title.as_ref()),
        ] {
            let Some(text) = text else { continue };
            require(
                (1..=100).contains(&text.chars().count()),
                what,
                text,
                "write 1 to 100 characters",
            )?;
        }
        self.website_url
            .iter()
            .try_for_each(|url| require_uri("card website URL", url))?;
        self.repository
            .iter()
            .try_for_each(|repository| require_uri("repository URL", &repository.url))?;
        for icon in &self.icons {
            require_uri("icon src", &icon.src)?;
            require_one_of("icon theme", icon.theme.as_deref(), &["light", "dark"])?;
        }
        for remote in &self.remotes {
            require_uri("endpoint URL", &remote.url)?;
            let is_http = remote.url.starts_with("https://") || remote.url.starts_with("http://");
            require(
                is_http,
                "endpoint URL",
                &remote.url,
                "start it with https:// or http://",
            )?;
            for header in &remote.headers {
                let formats = ["string", "number", "boolean", "filepath"];
                require_one_of("header format", header.format.as_deref(), &formats)?;
            }
        }
        Ok(())
    }
}

impl Repository {
    /// A repository at `url` on the hosting service `source`.
    pub fn new(url: impl Into<String>, source: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            source: source.into(),
            ..Self::default()
        }
    }
}

impl Icon {
    /// The icon at `src`.
    pub fn new(src: impl Into<String>) -> Self {
        Self {
            src: src.into(),
            ..Self::default()
        }
    }
}

impl Header {
    /// The header called `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }
}

fn is_card_name(name: &str) -> bool {
    let is_made_of = |part: &str, marks: &str| {
        !part.is_empty()
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    name.len() <= 200
        && name
            .split_once('/')
            .is_some_and(|(namespace, name)| is_made_of(namespace, ".-") && is_made_of(name, "._-"))
}

fn require(holds: bool, what: &str, value: &str, fix: &str) -> Result<(), InvalidSetting> {
    if holds {
        Ok(())
    } else {
        Err(InvalidSetting::new(what, value, fix))
    }
}

fn require_one_of(what: &str, value: Option<&str>, choices: &[&str]) -> Result<(), InvalidSetting> {
    let fix = format!("write one of {}", choices.join(", "));
    value.map_or(Ok(()), |value| {
        require(choices.contains(&value), what, value, &fix)
    })
}

pub(crate) fn require_uri(what: &str, uri: &str) -> Result<(), InvalidSetting> {
    let fix = "write a full URL, such as https://example.com/path, with spaces and accents percent-encoded";
    require(fluent_uri::Uri::parse(uri).is_ok(), what, uri, fix)
}
