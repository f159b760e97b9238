//! What a tool returns.

use mcp_edge_layers::{
    Revision,
    wire::{JsonIndex, RawObject, quote},
};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{
    call::{Error, Outcome, schema},
    server::{
        Content, Returns,
        handler::returns,
        long_text,
        strings::{Unreadable, map_strings},
    },
};

/// The whole result of a tool, for one that returns more than text, blocks or [`Json`].
#[derive(Clone, Debug, Default)]
pub struct ToolResult {
    content: Vec<Content>,
    /// JSON text.
    structured: Option<String>,
    is_error: bool,
    meta: Map<String, Value>,
    received: Option<Box<Received>>,
}

/// What a result that another handler wrote has beyond the fields of [`ToolResult`].
#[derive(Clone, Debug)]
struct Received {
    /// The JSON text of its other members, each after a comma.
    members: String,
    /// The JSON text of its `_meta`.
    meta: Option<String>,
    /// The oldest revision for which it is known to be valid.
    since: Revision,
}

/// Structured output. The tool's output schema comes from `T`, and a text block repeats the value.
#[derive(Clone, Copy, Debug)]
pub struct Json<T>(pub T);

impl ToolResult {
    /// A result with these blocks.
    pub fn new(content: impl IntoIterator<Item: Into<Content>>) -> Self {
        Self {
            content: content.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    /// A result with `isError`, whose text should say how to fix the problem.
    pub fn error(text: impl Into<String>) -> Self {
        Self {
            is_error: true,
            ..Self::new([text.into()])
        }
    }

    /// A result with this JSON text as its block and as its structured output, in which numbers keep every digit.
    ///
    /// # Errors
    /// The text itself, if it is not JSON that every client can read.
    pub fn json(text: String) -> Result<Self, String> {
        let may_have_half_a_pair = text.contains(r"\ud") || text.contains(r"\uD");
        if !JsonIndex::of(&text).is_some_and(|outline| outline.root().is_portable())
            || (may_have_half_a_pair && serde_json::from_str::<Value>(&text).is_err())
        {
            return Err(text);
        }
        // A line break can only be white space, and would end a message over stdio.
        let structured = Some(text.trim().replace(['\r', '\n'], "")).filter(|json| json != "null");
        Ok(Self {
            structured,
            ..Self::new([text])
        })
    }

    /// Adds a block.
    pub fn with(mut self, block: impl Into<Content>) -> Self {
        self.content.push(block.into());
        self
    }

    /// Sets the structured output.
    pub fn structured(mut self, value: &Value) -> Self {
        self.structured = Some(value.to_string());
        self
    }

    /// Sets a member of the result's `_meta`.
    pub fn meta(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.meta.insert(key.into(), value.into());
        self
    }

    /// Whether the result has `isError`.
    #[must_use]
    pub fn is_error(&self) -> bool {
        self.is_error
    }

    /// The blocks.
    #[must_use]
    pub fn content(&self) -> &[Content] {
        &self.content
    }

    /// The blocks, to add, remove or replace some.
    pub fn content_mut(&mut self) -> &mut Vec<Content> {
        &mut self.content
    }

    /// Deserializes the structured output. `None` if there is none.
    ///
    /// # Errors
    /// The output is not a `T`.
    pub fn parse_structured<T: DeserializeOwned>(&self) -> Result<Option<T>, serde_json::Error> {
        self.structured
            .as_deref()
            .map(serde_json::from_str)
            .transpose()
    }

    /// Applies `map` to the [text](Content::map_text) of each block, and to each string value of the structured output.
    ///
    /// Structured output that is nested more deeply than a request may be is replaced by an error.
    #[must_use]
    pub fn map_text(mut self, mut map: impl FnMut(&str) -> String) -> Self {
        self.content = self
            .content
            .into_iter()
            .map(|block| block.map_text(&mut map))
            .collect();
        match self
            .structured
            .as_deref()
            .map(|json| map_strings(json, |root| vec![root], map))
        {
            Some(Ok(Some(json))) => Self {
                structured: Some(json),
                ..self
            },
            Some(Err(Unreadable)) => {
                Self::error("The tool's structured output is nested too deeply to be checked.")
            }
            _ => self,
        }
    }

    /// `None` if `outcome` has neither `content` nor `structuredContent`.
    pub(crate) fn from_outcome(outcome: &Outcome) -> Result<Option<Self>, Unreadable> {
        let outline = JsonIndex::of(outcome.json()).ok_or(Unreadable)?;
        if ["content", "structuredContent"]
            .iter()
            .all(|key| outline.root().get(key).is_none())
        {
            return Ok(None);
        }
        let mut result = Self::default();
        let mut members = String::new();
        for (key, value) in outline.root().members() {
            match (&*key, value.opening()) {
                ("content", b'[' | b'n') => {
                    result.content = value
                        .elements()
                        .map(Content::from_node)
                        .collect::<Option<_>>()
                        .ok_or(Unreadable)?;
                }
                ("content", _) => return Err(Unreadable),
                ("structuredContent", _) => result.structured = Some(value.json().into()),
                ("isError", b't') => result.is_error = true,
                _ => members.extend([",", &quote(&key), ":", value.json()]),
            }
        }
        result.received = Some(Box::new(Received {
            members,
            meta: outcome.meta.clone(),
            since: outcome.since,
        }));
        Ok(Some(result))
    }

    /// The JSON text of `_meta`.
    fn build_meta(&self) -> Option<String> {
        let received = self
            .received
            .as_ref()
            .and_then(|received| received.meta.as_deref());
        if self.meta.is_empty() {
            return received.map(String::from);
        }
        let mut meta = received.and_then(RawObject::parse).unwrap_or_default();
        self.meta
            .iter()
            .for_each(|(key, value)| meta.set(key, value.to_string()));
        Some(meta.to_json())
    }
}

impl From<ToolResult> for Outcome {
    fn from(result: ToolResult) -> Self {
        let received = result.received.as_deref();
        let new_blocks = result
            .content
            .iter()
            .filter(|block| received.is_none() || !block.is_received());
        let mut since = new_blocks.map(Content::since).fold(
            received.map_or(Revision::V2024_11_05, |received| received.since),
            Ord::max,
        );
        let lengths = result
            .content
            .iter()
            .map(Content::text_length)
            .chain(result.structured.as_ref().map(String::len));
        let mut json = long_text::allocate_buffer(lengths.sum());
        json.extend(br#"{"content":["#);
        for (index, block) in result.content.iter().enumerate() {
            json.extend((index > 0).then_some(b','));
            block.write_json(&mut json);
        }
        json.push(b']');
        if let Some(received) = received {
            json.extend(received.members.as_bytes());
        }
        if let Some(structured) = &result.structured {
            since = since.max(if structured.starts_with('{') {
                Revision::V2025_06_18
            } else {
                Revision::V2026_07_28
            });
            json.extend(br#","structuredContent":"#);
            json.extend(structured.as_bytes());
        }
        json.extend(
            if result.is_error {
                r#","isError":true}"#
            } else {
                "}"
            }
            .as_bytes(),
        );
        let mut outcome = Self::new_unchecked(json, since);
        outcome.is_error = result.is_error;
        outcome.meta = result.build_meta();
        outcome
    }
}

returns!(ToolResult:
    ToolResult => |result| result,
    () => |()| ToolResult::default(),
    String => |text| ToolResult::new([text]),
    &'static str => |text| ToolResult::new([text]),
    Content => |block| ToolResult::new([block]),
    Vec<Content> => ToolResult::new,
);

impl<T: Serialize + JsonSchema> Returns<ToolResult> for Json<T> {
    fn into_wanted(self) -> Result<ToolResult, Error> {
        // `RawValue`, and `Number` under `arbitrary_precision`, serialize correctly only with serde_json.
        let json = serde_json::to_string(&self.0)
            .map_err(|error| Error::failure(format!("The tool's output is not JSON: {error}")))?;
        Ok(ToolResult {
            structured: Some(json.clone()),
            ..ToolResult::new([json])
        })
    }

    fn output_schema() -> Option<Value> {
        Some(schema::of_output::<T>())
    }
}
