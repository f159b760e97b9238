//! Resources and resource templates.

use std::fmt;

use mcp_edge_layers::{Revision, envelope::MAX_URI_SIZE};
use serde_json::{Value, json};

use super::{
    completion::{Completers, completion_setter},
    display_setters,
    listing::Listed,
    text_arguments::TextArguments,
    uri_template::UriTemplate,
};
use crate::{
    call::{
        CacheHints, Call, Error, InvalidDefinition, Outcome, route::BoxOutcome, schema, state::Need,
    },
    server::{
        Handler, ResourceContents, Returns,
        handler::{Erased, erase, returns},
        long_text,
    },
};

/// Data at a URI, or at every URI that fits a template.
///
/// A handler that returns `None` says that there is no such resource.
///
/// ```
/// use mcp_edge_service::Resource;
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Note {
///     id: u32,
/// }
///
/// let readme = Resource::new("notes://readme", "readme", async || "Notes live at notes://by-id/…");
/// let notes = Resource::template("notes://by-id/{id}", "note", async |Note { id }| (id == 1).then_some("Buy milk."));
/// ```
pub struct Resource {
    definition: Value,
    template: Option<Result<UriTemplate, String>>,
    variables: TextArguments,
    need: Option<Need>,
    cache: CacheHints,
    pub(super) completers: Completers,
    reader: Erased<Vec<ResourceContents>>,
}

/// The setters that a resource shares with an entry in a list.
macro_rules! description_setters {
    () => {
        /// What the resource holds.
        pub fn description(mut self, description: impl Into<String>) -> Self {
            self.definition["description"] = description.into().into();
            self
        }

        /// The media type. A resource's is also that of contents that name none.
        pub fn mime_type(mut self, mime_type: impl Into<String>) -> Self {
            self.definition["mimeType"] = mime_type.into().into();
            self
        }

        /// The size in bytes.
        pub fn size(mut self, bytes: u64) -> Self {
            self.definition["size"] = bytes.into();
            self
        }

        /// Hints on how to use the resource.
        pub fn annotations(mut self, annotations: super::Annotations) -> Self {
            self.definition["annotations"] = json!(annotations);
            self
        }
    };
}
pub(super) use description_setters;

impl Resource {
    /// The resource at exactly `uri`.
    pub fn new<H, Shape>(uri: impl Into<String>, name: impl Into<String>, handler: H) -> Self
    where
        H: Handler<Shape, Output: Returns<Vec<ResourceContents>>>,
    {
        Self::with(
            json!({"uri": uri.into(), "name": name.into()}),
            None,
            handler,
        )
    }

    /// The resources that fit an RFC 6570 template with `{name}`, `{+path}`, `{/name}` or `{?query}` parts.
    ///
    /// The variables, percent-decoded, are the fields of the handler's struct: strings, numbers or booleans.
    /// A string is the client's text, and may hold `/` or `..`. Of two templates that fit, the one with more fixed text serves.
    pub fn template<H, Shape>(template: &str, name: impl Into<String>, handler: H) -> Self
    where
        H: Handler<Shape, Output: Returns<Vec<ResourceContents>>>,
    {
        Self::with(
            json!({"uriTemplate": template, "name": name.into()}),
            Some(UriTemplate::parse(template)),
            handler,
        )
    }

    fn with<H, Shape>(
        definition: Value,
        template: Option<Result<UriTemplate, String>>,
        handler: H,
    ) -> Self
    where
        H: Handler<Shape, Output: Returns<Vec<ResourceContents>>>,
    {
        let reader = erase(handler);
        let (variables, completers) = (
            TextArguments::of(schema::of_input::<H::Arguments>()),
            Completers::default(),
        );
        Self {
            definition,
            template,
            variables,
            need: H::need(),
            cache: CacheHints::default(),
            completers,
            reader,
        }
    }

    display_setters!();
    completion_setter!();

    description_setters!();

    /// The cache hints of a read: `private` with a TTL of zero by default.
    pub fn cache(mut self, hints: CacheHints) -> Self {
        self.cache = hints;
        self
    }

    pub(super) fn is_template(&self) -> bool {
        self.template.is_some()
    }

    fn uri(&self) -> &str {
        self.definition[if self.is_template() {
            "uriTemplate"
        } else {
            "uri"
        }]
        .as_str()
        .unwrap_or_default()
    }

    fn parsed_template(&self) -> Option<&UriTemplate> {
        self.template.as_ref()?.as_ref().ok()
    }

    /// The URI or the template, if the resource can be served.
    pub(super) fn validate(&self) -> Result<&str, InvalidDefinition> {
        if self.uri().len() > MAX_URI_SIZE {
            let message = format!(
                "the resource URI {:.64}… is longer than {MAX_URI_SIZE} bytes; shorten it",
                self.uri()
            );
            return Err(InvalidDefinition(message));
        }
        let names: Vec<_> = self
            .parsed_template()
            .into_iter()
            .flat_map(UriTemplate::names)
            .collect();
        let mismatch = self
            .variables
            .fault()
            .or_else(|| self.variables.mismatch(&names));
        let reason = match (&self.template, &mismatch) {
            (Some(Err(reason)), _) => reason,
            (None, _) if self.uri().contains('{') => "it has a variable, so use Resource::template",
            (None, _) if !self.uri().contains(':') => "it has no scheme, as in notes://readme",
            (_, Some(reason)) => reason,
            _ => return Ok(self.uri()),
        };
        Err(InvalidDefinition(format!(
            "the resource URI {:?} is invalid: {reason}",
            self.uri()
        )))
    }

    pub(super) fn matches(&self, uri: &str) -> bool {
        self.parsed_template()
            .is_some_and(|template| template.matches(uri))
    }

    pub(super) fn precedence(&self) -> (usize, &str) {
        (
            self.parsed_template().map_or(0, UriTemplate::fixed_length),
            self.uri(),
        )
    }

    pub(super) fn start(&self, call: Call) -> Result<BoxOutcome, Error> {
        let uri = call.message().name().unwrap_or_default().to_owned();
        let variables = self
            .parsed_template()
            .map_or(Some(json!({})), |template| template.variables(&uri));

        let variables = variables
            .ok_or_else(|| Error::resource_not_found(&uri))?
            .to_string();
        let reading = self
            .variables
            .check(&variables)
            .and_then(|variables| (self.reader)(&variables, &call))
            .map_err(|reason| Error::invalid_params(format!("Invalid URI: {reason}.")))?;
        let mime_type = self.definition["mimeType"].as_str().map(str::to_owned);
        let is_retry = ["inputResponses", "requestState"]
            .iter()
            .any(|key| call.message().param(key).is_some());
        // A result that depends on the client's answers must not be cached.
        let cache = if is_retry {
            CacheHints::default()
        } else {
            self.cache
        };
        Ok(Box::pin(async move {
            let mut contents = reading.await?;
            if contents.is_empty() {
                return Err(Error::resource_not_found(&uri));
            }
            for part in &mut contents {
                if part.uri.is_empty() {
                    part.uri.clone_from(&uri);
                }
                part.mime_type = part.mime_type.take().or_else(|| mime_type.clone());
            }
            let text_length = contents.iter().map(ResourceContents::text_length).sum();
            Ok(Outcome::new_unchecked(
                long_text::to_json(&Read { contents }, text_length),
                Revision::V2024_11_05,
            )
            .cache(cache))
        }))
    }
}

#[derive(serde::Serialize)]
struct Read {
    contents: Vec<ResourceContents>,
}

returns!(Vec<ResourceContents>:
    Vec<ResourceContents> => |contents| contents,
    ResourceContents => |contents| vec![contents],
    String => |text| vec![ResourceContents::text("", text)],
    &'static str => |text| vec![ResourceContents::text("", text)],
    Vec<u8> => |bytes| vec![ResourceContents::blob("", bytes)],
);

impl<R: Returns<Vec<ResourceContents>>> Returns<Vec<ResourceContents>> for Option<R> {
    fn into_wanted(self) -> Result<Vec<ResourceContents>, Error> {
        self.map_or(Ok(Vec::new()), R::into_wanted)
    }
}

impl Listed for Resource {
    fn definition(&self) -> &Value {
        &self.definition
    }

    fn need(&self) -> Option<Need> {
        self.need
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resource")
            .field("definition", &self.definition)
            .finish_non_exhaustive()
    }
}
