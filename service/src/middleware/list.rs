//! Changing a list of tools, prompts or resources.

use std::fmt;

use mcp_edge_layers::{
    Revision,
    wire::{RawObject, elements},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::call::{Error, Outcome, arguments::serialize_value};

/// One tool, prompt, resource or resource template in a list. It keeps every member that is not changed.
#[derive(Clone)]
pub struct ListEntry {
    name: String,
    /// The JSON text of an object.
    json: String,
    /// Whether it may have a member that an older revision lacks.
    is_modified: bool,
}

impl ListEntry {
    fn parse(json: &str) -> Option<Self> {
        let name = RawObject::parse(json)?
            .string("name")
            .unwrap_or_default()
            .into_owned();
        Some(Self {
            name,
            json: json.into(),
            is_modified: false,
        })
    }

    /// Its `name`, or an empty string if it has none.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The member `key`, such as `description`, `uri` or `annotations`. `None` if it is absent or not a `T`.
    #[must_use]
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.to_object().get(key)?).ok()
    }

    /// Sets the member `key`. A new `name` changes the list only: calls still reach the handler with that name.
    ///
    /// # Errors
    /// `value` does not serialize to JSON.
    pub fn set(&mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let json = self
            .to_object()
            .with(key, serialize_value(value)?)
            .to_json();
        self.replace_json(&json);
        Ok(())
    }

    /// Removes the member `key`.
    pub fn remove(&mut self, key: &str) {
        let mut object = self.to_object();
        object.remove(key);
        self.replace_json(&object.to_json());
    }

    fn replace_json(&mut self, json: &str) {
        if let Some(entry) = Self::parse(json) {
            *self = Self {
                is_modified: true,
                ..entry
            };
        }
    }

    fn to_object(&self) -> RawObject<'_> {
        RawObject::parse(&self.json).unwrap_or_default()
    }
}

impl fmt::Debug for ListEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListEntry")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// Lists.
///
/// Each of these calls `edit` with the entries of one page, and returns any other outcome as it is. The page is then
/// private, since `edit` may depend on the caller. One that cannot be read becomes an error for the client.
///
/// An entry that is removed can still be called: reject its calls too.
impl Outcome {
    /// Edits the result of `tools/list`.
    ///
    /// ```
    /// use mcp_edge_service::Outcome;
    ///
    /// let page = Outcome::parse(r#"{"tools":[{"name":"read"},{"name":"purge"}],"nextCursor":"2"}"#).unwrap();
    /// let page = page.map_tools(|tools| tools.retain(|tool| tool.name() != "purge"));
    /// assert_eq!(page.json(), r#"{"nextCursor":"2","tools":[{"name":"read"}]}"#);
    /// ```
    #[must_use]
    pub fn map_tools(self, edit: impl FnOnce(&mut Vec<ListEntry>)) -> Self {
        self.map_list("tools", edit)
    }

    /// Edits the result of `prompts/list`.
    #[must_use]
    pub fn map_prompts(self, edit: impl FnOnce(&mut Vec<ListEntry>)) -> Self {
        self.map_list("prompts", edit)
    }

    /// Edits the result of `resources/list`.
    #[must_use]
    pub fn map_resources(self, edit: impl FnOnce(&mut Vec<ListEntry>)) -> Self {
        self.map_list("resources", edit)
    }

    /// Edits the result of `resources/templates/list`.
    #[must_use]
    pub fn map_resource_templates(self, edit: impl FnOnce(&mut Vec<ListEntry>)) -> Self {
        self.map_list("resourceTemplates", edit)
    }

    fn map_list(mut self, key: &str, edit: impl FnOnce(&mut Vec<ListEntry>)) -> Self {
        let Some(mut result) = RawObject::parse(self.json()) else {
            return Self::malformed();
        };
        // Go writes an empty list as null.
        let Some(list) = result.remove(key).filter(|json| json != "null") else {
            return self;
        };
        let entries = elements(&list)
            .and_then(|items| items.iter().map(|json| ListEntry::parse(json)).collect());
        let Some(mut entries) = entries else {
            return Self::malformed();
        };
        edit(&mut entries);
        let texts: Vec<_> = entries.iter().map(|entry| &*entry.json).collect();
        let json = result.with(key, format!("[{}]", texts.join(","))).to_json();
        self.rewrite(|_| Some(json));
        if entries.iter().any(|entry| entry.is_modified) {
            self = self.written_for(Revision::LATEST);
        }
        self.private()
    }
}
