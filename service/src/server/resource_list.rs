//! Resources that a callback lists, page by page.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Handler, Returns,
    handler::{Erased, erase, returns},
};
use crate::call::{
    Call, Error, InvalidDefinition, Outcome, arguments::read_arguments, route::BoxOutcome,
    state::Need,
};

/// Starts each cursor of the callback. No cursor of the fixed resources has it.
const CURSOR_PREFIX: char = '.';

/// The arguments of [`Server::resource_list`](super::Server::resource_list)'s handler.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct PageRequest {
    /// What the page before gave as its [`next`](ResourcePage::next). It comes back through the client, which can change it.
    pub cursor: Option<String>,
}

/// One page of resources.
#[derive(Clone, Debug, Default)]
pub struct ResourcePage {
    /// The resources, which a template must be able to read.
    pub resources: Vec<ResourceEntry>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

/// A resource as it is listed.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct ResourceEntry {
    definition: Value,
}

impl ResourceEntry {
    /// The resource at `uri`.
    pub fn new(uri: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            definition: json!({"uri": uri.into(), "name": name.into()}),
        }
    }

    super::display_setters!();
    super::resource::description_setters!();
}

returns!(ResourcePage:
    ResourcePage => |page| page,
    Vec<ResourceEntry> => |resources| ResourcePage { resources, next: None },
);

pub(super) struct ResourceList {
    lister: Erased<ResourcePage>,
    pub(super) need: Option<Need>,
}

impl ResourceList {
    pub(super) fn new<H: Handler<Shape, Output: Returns<ResourcePage>>, Shape>(
        handler: H,
    ) -> Result<Self, InvalidDefinition> {
        if let Err(reason) = read_arguments::<H::Arguments>(r#"{"cursor":null}"#) {
            return Err(InvalidDefinition(format!(
                "the handler of resource_list must take a PageRequest: {reason}"
            )));
        }
        Ok(Self {
            lister: erase(handler),
            need: H::need(),
        })
    }

    /// The fixed resources come first, and their last page is also the callback's first.
    pub(super) fn page(
        &self,
        call: &Call,
        cursor: &str,
        fixed_page: impl FnOnce() -> Result<Value, Error>,
    ) -> Result<BoxOutcome, Error> {
        let own_cursor = cursor.strip_prefix(CURSOR_PREFIX);
        let mut page = if own_cursor.is_some() {
            json!({"resources": []})
        } else {
            fixed_page()?
        };
        let request = json!({"cursor": own_cursor}).to_string();
        let listing = page
            .get("nextCursor")
            .is_none()
            .then(|| (self.lister)(&request, call))
            .transpose();
        let listing = listing
            .map_err(|reason| Error::invalid_params(format!("Invalid cursor: {reason}.")))?;
        Ok(Box::pin(async move {
            if let Some((listing, resources)) = listing.zip(page["resources"].as_array_mut()) {
                let listed = listing.await?;
                resources.extend(listed.resources.into_iter().map(|entry| entry.definition));
                if let Some(next) = listed.next {
                    page["nextCursor"] = format!("{CURSOR_PREFIX}{next}").into();
                }
            }
            Ok(Outcome::of(&page))
        }))
    }
}

impl fmt::Debug for ResourceList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResourceList").finish_non_exhaustive()
    }
}
