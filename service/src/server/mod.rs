//! The API for writing a server: tools, prompts and resources, and the handler that routes to them.

mod access;
mod catalog;
mod completion;
pub(crate) mod content;
mod handler;
mod listing;
mod long_text;
mod param_headers;
mod prompt;
pub(crate) mod request_state;
mod resource;
mod resource_list;
mod router;
pub(crate) mod strings;
mod text_arguments;
mod tool;
mod tool_result;
mod uri_template;

use std::{sync::Arc, time::Duration};

use mcp_edge_layers::{Revision, card::Icon, wire::meta};
use serde_json::{Value, json};

pub use self::{
    catalog::Live,
    completion::Completion,
    content::{Annotations, Content, ResourceContents, Role},
    handler::{Handler, Method, NoArguments, Returns},
    param_headers::ParamHeaders,
    prompt::{Prompt, PromptMessage},
    resource::Resource,
    resource_list::{PageRequest, ResourceEntry, ResourcePage},
    tool::Tool,
    tool_result::{Json, ToolResult},
};
use self::{request_state::Sealer, resource_list::ResourceList, router::Router};
use crate::call::{CacheHints, InvalidDefinition, Outcome, Route, Subscriptions, state::States};

/// Collects tools, prompts and resources into an [`McpService`](crate::McpService).
///
/// ```
/// use mcp_edge_service::{Server, Tool};
///
/// let service = Server::new("clock", "1.0.0").tool(Tool::new("now", "Tells the time.", async || "noon")).build()?;
/// # Ok::<(), mcp_edge_service::InvalidDefinition>(())
/// ```
#[derive(Debug)]
pub struct Server {
    info: Value,
    instructions: Option<String>,
    catalog: Live,
    resource_list: Option<ResourceList>,
    states: States,
    is_live: bool,
    list_cache: Option<CacheHints>,
    page_size: usize,
    max_subscriptions: usize,
    sealer: Sealer,
    /// Holds the first error, which [`build`](Self::build) reports so that the chain needs one `?`.
    status: Result<(), InvalidDefinition>,
}

impl Server {
    /// A server with nothing in it yet.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            info: json!({"name": name.into(), "version": version.into()}),
            instructions: None,
            catalog: Live::new(),
            resource_list: None,
            states: States::default(),
            is_live: false,
            list_cache: None,
            page_size: 1000,
            max_subscriptions: 10_000,
            sealer: Sealer::with_random_key(),
            status: Ok(()),
        }
    }

    /// A human-readable name.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.info["title"] = title.into().into();
        self
    }

    /// What the server does.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.info["description"] = description.into().into();
        self
    }

    /// Adds an icon.
    pub fn icon(mut self, icon: Icon) -> Self {
        push_icon(&mut self.info, &icon);
        self
    }

    /// Advice to the model on how to use the server.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.instructions = Some(instructions.into());
        self
    }

    /// Gives the handlers a value to share, one of each type. They take it as `&self` or as [`State`](crate::State).
    ///
    /// A trait object is given, and asked for, as `Arc<dyn Trait>`. To keep a handle on any other value, give an `Arc`: handlers can still ask for the type inside.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> mcp_edge_service::Result<()> {
    /// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    ///
    /// use mcp_edge_service::{Server, Tool, testing::Client};
    ///
    /// struct Counter(AtomicU32);
    ///
    /// impl Counter {
    ///     async fn next(&self) -> String {
    ///         self.0.fetch_add(1, Relaxed).to_string()
    ///     }
    /// }
    ///
    /// let server = Server::new("counter", "1.0.0").state(Counter(7.into()));
    /// let service = server.tool(Tool::new("next", "Counts on.", Counter::next)).build()?;
    /// assert_eq!(Client::new(&service).call("next", serde_json::json!({})).await?.text(), "7");
    /// # Ok(()) }
    /// ```
    pub fn state<S: Send + Sync + 'static>(mut self, state: S) -> Self {
        self.status = self.status.and(self.states.insert(state));
        self
    }

    /// Adds a tool.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.status = self.status.and_then(|()| self.catalog.add_tool(tool));
        self
    }

    /// Adds a prompt.
    pub fn prompt(mut self, prompt: Prompt) -> Self {
        self.status = self.status.and_then(|()| self.catalog.add_prompt(prompt));
        self
    }

    /// Adds a resource or a resource template.
    pub fn resource(mut self, resource: Resource) -> Self {
        self.status = self
            .status
            .and_then(|()| self.catalog.add_resource(resource));
        self
    }

    /// Lists more resources, such as the rows of a database, after those that were added.
    ///
    /// The handler takes a [`PageRequest`] and returns a [`ResourcePage`]. The list is then `private`, and never cached.
    pub fn resource_list<H: Handler<Shape, Output: Returns<ResourcePage>>, Shape>(
        mut self,
        handler: H,
    ) -> Self {
        self.status = self
            .status
            .and_then(|()| ResourceList::new(handler).map(|list| self.resource_list = Some(list)));
        self
    }

    /// A handle that changes the server while it runs. Taking one advertises change notifications.
    pub fn live(&mut self) -> Live {
        self.is_live = true;
        self.catalog.clone()
    }

    /// The cache hints of the lists and of discovery.
    ///
    /// The default is `public` for five minutes, or a TTL of zero if the server is [`live`](Self::live).
    pub fn list_cache(mut self, hints: CacheHints) -> Self {
        self.list_cache = Some(hints);
        self
    }

    /// The number of items in a page of a list: 1,000 by default.
    pub fn page_size(mut self, items: usize) -> Self {
        self.page_size = items.max(1);
        self
    }

    /// The most `subscriptions/listen` streams that may be open: 10,000 by default.
    pub fn max_subscriptions(mut self, streams: usize) -> Self {
        self.max_subscriptions = streams;
        self
    }

    /// The secret, of at least 32 random bytes, that encrypts `requestState`.
    ///
    /// Instances with the same secret resume each other's calls. The default is random for each server.
    pub fn state_key(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.status = self
            .status
            .and_then(|()| self.sealer.set_key(secret.as_ref()));
        self
    }

    /// How long a client has to answer a question: ten minutes by default.
    pub fn state_lifetime(mut self, lifetime: Duration) -> Self {
        self.sealer.lifetime = lifetime;
        self
    }

    /// The JSON text of the `serverInfo` in each modern result.
    pub(crate) fn identity(&self) -> String {
        json!({"name": self.info["name"], "version": self.info["version"]}).to_string()
    }

    /// Converts the server into a handler that another can wrap. Fails with the first invalid definition.
    pub fn into_handler(self) -> Result<Route, InvalidDefinition> {
        self.status.clone()?;
        let lifetime = Duration::from_secs(if self.is_live { 0 } else { 300 });
        let list_cache = self.list_cache.unwrap_or(CacheHints::public(lifetime));

        let discovery = self.discovery().cache(list_cache).reused();
        let (subscriptions, states) = (
            Subscriptions::new(self.max_subscriptions),
            Arc::new(self.states),
        );
        self.catalog.open(&subscriptions, &states)?;
        states.check(
            "resources/list",
            self.resource_list.as_ref().and_then(|list| list.need),
        )?;

        let router = Router {
            discovery,
            resource_list: self.resource_list,
            states,
            list_cache,
            page_size: self.page_size,
            subscriptions,
            catalog: self.catalog,
            is_live: self.is_live,
            sealer: Arc::new(self.sealer),
        };
        Ok(Route::from_fn(move |call| router.route(call)))
    }

    fn discovery(&self) -> Outcome {
        let mut capabilities =
            json!({"tools": {}, "prompts": {}, "resources": {}, "completions": {}, "logging": {}});
        if self.is_live {
            for kind in ["tools", "prompts", "resources"] {
                capabilities[kind]["listChanged"] = true.into();
            }
            capabilities["resources"]["subscribe"] = true.into();
        }
        let mut discovery =
            json!({"supportedVersions": Revision::ALL, "capabilities": capabilities});
        if let Some(instructions) = &self.instructions {
            discovery["instructions"] = instructions.as_str().into();
        }
        let mut outcome = Outcome::of(&discovery);
        outcome.meta = Some(json!({meta::SERVER_INFO: self.info}).to_string());
        outcome
    }
}

fn push_icon(definition: &mut Value, icon: &Icon) {
    match &mut definition["icons"] {
        Value::Array(icons) => icons.push(json!(icon)),
        absent => *absent = json!([icon]),
    }
}

/// The setters that tools, prompts and resources share.
macro_rules! display_setters {
    () => {
        /// A human-readable name.
        pub fn title(mut self, title: impl Into<String>) -> Self {
            self.definition["title"] = title.into().into();
            self
        }

        /// Adds an icon.
        pub fn icon(mut self, icon: mcp_edge_layers::card::Icon) -> Self {
            super::push_icon(&mut self.definition, &icon);
            self
        }

        /// Sets a member of the definition's `_meta`.
        pub fn meta(mut self, key: &str, value: impl Into<serde_json::Value>) -> Self {
            self.definition["_meta"][key] = value.into();
            self
        }
    };
}
use display_setters;
