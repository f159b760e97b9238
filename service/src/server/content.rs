//! What tools, prompts and resources return.

use std::borrow::Cow;

use mcp_edge_layers::{
    Revision,
    wire::{JsonIndex, Node, RawObject, to_value},
};
use serde::{Serialize, Serializer};

use crate::server::{long_text::LongText, strings::map_strings};

/// One block of a tool's result or of a prompt's message.
#[derive(Clone, Debug, Serialize)]
pub struct Content {
    #[serde(flatten)]
    block: Block,
    #[serde(skip_serializing_if = "Option::is_none")]
    annotations: Option<Box<Annotations>>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(
    tag = "type",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
enum Block {
    Text {
        text: LongText,
    },
    Image {
        data: LongText,
        mime_type: String,
    },
    Audio {
        data: LongText,
        mime_type: String,
    },
    ResourceLink {
        uri: String,
        name: String,
    },
    Resource {
        resource: ResourceContents,
    },
    #[serde(untagged)]
    Received(ReceivedBlock),
}

/// The JSON text of a block of any type that another handler wrote: an object, within the depth limit.
#[derive(Clone, Debug)]
struct ReceivedBlock(String);

impl Serialize for ReceivedBlock {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        to_value(&self.0).serialize(serializer)
    }
}

/// The `text` of a block, of the resource that it embeds, or of a resource's contents.
fn find_block_text(block: Node<'_>) -> Option<Node<'_>> {
    let resource = block
        .get("resource")
        .filter(|_| block.get("type").is_some_and(|kind| kind.is("resource")));
    resource.unwrap_or(block).get("text")
}

/// The values in a block, a message or an array of them whose strings a model or a user reads.
///
/// It excludes known members instead of including them, so that an unknown or malformed shape is not missed.
pub(crate) fn find_readable_values(node: Node<'_>) -> Vec<Node<'_>> {
    const IGNORED: [&str; 9] = [
        "_meta",
        "annotations",
        "blob",
        "data",
        "icons",
        "mimeType",
        "role",
        "type",
        "uri",
    ];
    match node.opening() {
        b'[' => node.elements().flat_map(find_readable_values).collect(),
        b'{' => {
            let members = node.members().filter(|(key, _)| !IGNORED.contains(&&**key));
            members
                .flat_map(|(_, value)| find_readable_values(value))
                .collect()
        }
        _ => vec![node],
    }
}

/// Hints on how a client should use a block or a resource.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Annotations {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    audience: Vec<Role>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_modified: Option<String>,
}

/// A side of the conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The person.
    User,
    /// The model.
    Assistant,
}

/// The text or the bytes of a resource.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceContents {
    pub(crate) uri: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mime_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<LongText>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blob: Option<LongText>,
}

impl Content {
    /// Text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::of(Block::Text {
            text: LongText(text.into()),
        })
    }

    /// An image, from its bytes.
    pub fn image(bytes: impl AsRef<[u8]>, mime_type: impl Into<String>) -> Self {
        Self::of(Block::Image {
            data: LongText::base64(bytes),
            mime_type: mime_type.into(),
        })
    }

    /// A sound, from its bytes.
    pub fn audio(bytes: impl AsRef<[u8]>, mime_type: impl Into<String>) -> Self {
        Self::of(Block::Audio {
            data: LongText::base64(bytes),
            mime_type: mime_type.into(),
        })
    }

    /// A link to a resource that the client can read.
    pub fn link(uri: impl Into<String>, name: impl Into<String>) -> Self {
        Self::of(Block::ResourceLink {
            uri: uri.into(),
            name: name.into(),
        })
    }

    /// A resource, embedded whole.
    pub fn resource(resource: ResourceContents) -> Self {
        Self::of(Block::Resource { resource })
    }

    /// Sets the block's annotations.
    pub fn annotations(mut self, annotations: Annotations) -> Self {
        if let Block::Received(ReceivedBlock(json)) = &mut self.block {
            let mut block = RawObject::parse(json).unwrap_or_default();
            block.remove("annotations");
            *json = block.to_json();
        }
        Self {
            annotations: Some(Box::new(annotations)),
            ..self
        }
    }

    /// The block's `type`, such as `text` or `image`.
    #[must_use]
    pub fn kind(&self) -> Cow<'_, str> {
        match &self.block {
            Block::Text { .. } => "text".into(),
            Block::Image { .. } => "image".into(),
            Block::Audio { .. } => "audio".into(),
            Block::ResourceLink { .. } => "resource_link".into(),
            Block::Resource { .. } => "resource".into(),
            Block::Received(block) => block
                .find_string(|block| block.get("type"))
                .unwrap_or_default()
                .into(),
        }
    }

    /// The text of a text block or of an embedded resource.
    #[must_use]
    pub fn to_text(&self) -> Option<Cow<'_, str>> {
        match &self.block {
            Block::Text { text }
            | Block::Resource {
                resource:
                    ResourceContents {
                        text: Some(text), ..
                    },
            } => Some(text.0.as_str().into()),
            Block::Received(block) => block.find_string(find_block_text).map(Cow::from),
            _ => None,
        }
    }

    /// Applies `map` to each of its strings but its type, URI, media type, binary data, annotations, icons and `_meta`.
    #[must_use]
    pub fn map_text(mut self, mut map: impl FnMut(&str) -> String) -> Self {
        match &mut self.block {
            Block::Text { text }
            | Block::Resource {
                resource:
                    ResourceContents {
                        text: Some(text), ..
                    },
            } => {
                text.0 = map(&text.0);
            }
            Block::ResourceLink { name, .. } => *name = map(name),
            Block::Received(ReceivedBlock(json)) => {
                if let Ok(Some(mapped)) = map_strings(json, find_readable_values, map) {
                    *json = mapped;
                }
            }
            _ => {}
        }
        self
    }

    /// `None` if `block` is not an object.
    pub(super) fn from_node(block: Node<'_>) -> Option<Self> {
        (block.opening() == b'{')
            .then(|| Self::of(Block::Received(ReceivedBlock(block.json().into()))))
    }

    /// Appends its JSON text. A received block is copied, so that its numbers keep every digit.
    pub(super) fn write_json(&self, json: &mut Vec<u8>) {
        match (&self.block, &self.annotations) {
            (Block::Received(ReceivedBlock(text)), None) => json.extend(text.as_bytes()),
            _ => sonic_rs::to_writer(json, self).expect("content always serialises"),
        }
    }

    fn of(block: Block) -> Self {
        Self {
            block,
            annotations: None,
        }
    }

    pub(crate) fn text_length(&self) -> usize {
        match &self.block {
            Block::Text { text }
            | Block::Image { data: text, .. }
            | Block::Audio { data: text, .. } => text.0.len(),
            Block::ResourceLink { .. } => 0,
            Block::Resource { resource } => resource.text_length(),
            Block::Received(ReceivedBlock(json)) => json.len(),
        }
    }

    /// The oldest revision for which this block is known to be valid.
    pub(crate) fn since(&self) -> Revision {
        match self.block {
            _ if self.annotations.is_some() => Revision::V2025_06_18,
            Block::Text { .. } | Block::Image { .. } | Block::Resource { .. } => {
                Revision::V2024_11_05
            }
            Block::Audio { .. } => Revision::V2025_03_26,
            Block::ResourceLink { .. } => Revision::V2025_06_18,
            Block::Received(_) => Revision::LATEST,
        }
    }

    pub(super) fn is_received(&self) -> bool {
        matches!(self.block, Block::Received(_)) && self.annotations.is_none()
    }
}

impl ReceivedBlock {
    fn find_string(&self, select: impl FnOnce(Node<'_>) -> Option<Node<'_>>) -> Option<String> {
        select(JsonIndex::of(&self.0)?.root())?
            .string()
            .map(String::from)
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl Annotations {
    /// Who the content is meant for.
    pub fn audience(mut self, audience: impl IntoIterator<Item = Role>) -> Self {
        self.audience = audience.into_iter().collect();
        self
    }

    /// How much it matters, from 0 to 1.
    pub fn priority(mut self, priority: f64) -> Self {
        self.priority = Some(priority.clamp(0.0, 1.0)).filter(|priority| !priority.is_nan());
        self
    }

    /// When it last changed, in ISO 8601.
    pub fn last_modified(mut self, time: impl Into<String>) -> Self {
        self.last_modified = Some(time.into());
        self
    }
}

impl ResourceContents {
    pub(crate) fn text_length(&self) -> usize {
        self.text
            .as_ref()
            .or(self.blob.as_ref())
            .map_or(0, |text| text.0.len())
    }

    /// The text at `uri`.
    pub fn text(uri: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            uri: uri.into(),
            mime_type: None,
            text: Some(LongText(text.into())),
            blob: None,
        }
    }

    /// The bytes at `uri`.
    pub fn blob(uri: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        Self {
            uri: uri.into(),
            mime_type: None,
            text: None,
            blob: Some(LongText::base64(bytes)),
        }
    }

    /// Sets the media type.
    pub fn mime_type(mut self, mime_type: impl Into<String>) -> Self {
        self.mime_type = Some(mime_type.into());
        self
    }
}
