//! An index over JSON text, for navigating it without parsing it again.

mod node;
mod reader;
mod repeats;
#[cfg(test)]
mod tests;
mod token;

use std::{borrow::Cow, fmt};

pub use self::node::{Elements, Members, Node};
pub(crate) use self::{
    reader::{ReadError, read},
    token::Token,
};

/// How deep a message's arrays and objects may nest.
pub const MAX_DEPTH: usize = 128;

/// Valid JSON text and the position of each value in it. Values are decoded on demand.
///
/// ```
/// use mcp_edge_layers::wire::JsonIndex;
///
/// let outline = JsonIndex::of(r#"{"tags": ["a", 1e400]}"#).unwrap();
/// let tags = outline.root().get("tags").unwrap();
/// assert_eq!(tags.elements().map(|tag| tag.json()).collect::<Vec<_>>(), [r#""a""#, "1e400"]);
/// ```
pub struct JsonIndex<'a> {
    text: &'a str,
    tokens: Cow<'a, [Token]>,
}

impl<'a> JsonIndex<'a> {
    /// The outline of `json`, if that is one value within [`MAX_DEPTH`].
    pub fn of(json: &'a str) -> Option<Self> {
        Some(Self {
            text: json,
            tokens: read(json, |_, _| usize::MAX).ok()?.into(),
        })
    }

    /// The same, in which a container that is inside `depth` others has only its text.
    #[cfg(feature = "_policy")]
    pub(crate) fn down_to(depth: usize, json: &'a str) -> Option<Self> {
        let tokens = read(
            json,
            |inside, _| if inside < depth { usize::MAX } else { 0 },
        );
        Some(Self {
            text: json,
            tokens: tokens.ok()?.into(),
        })
    }

    /// The outline of a node of another outline. The node is parsed again only if it was folded (not indexed).
    pub(crate) fn of_part(part: Node<'a>) -> Option<Self> {
        if part.token().is_folded {
            Self::of(part.json())
        } else {
            Some(Self {
                text: part.text,
                tokens: part.tokens.into(),
            })
        }
    }

    /// The outermost value.
    pub fn root(&self) -> Node<'_> {
        Node::at(self.text, &self.tokens, 0)
    }
}

/// The [tree](Node::to_value) of the JSON text `json`, or null if it is not JSON.
pub fn to_value(json: &str) -> serde_json::Value {
    JsonIndex::of(json)
        .map(|outline| outline.root().to_value())
        .unwrap_or_default()
}

// The text may be a tool's arguments, which can hold secrets.
impl fmt::Debug for JsonIndex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outline").finish_non_exhaustive()
    }
}
