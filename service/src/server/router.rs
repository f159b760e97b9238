//! From a call to the tool, prompt or resource that it names.

use std::sync::Arc;

use super::{
    Live,
    catalog::Catalog,
    completion::complete,
    listing::{Listed, Listing, cursor_of},
    request_state::Sealer,
    resource_list::ResourceList,
};
use crate::call::{
    CacheHints, Call, Error, Interests, Outcome, Subscriptions,
    route::{BoxOutcome, settled},
    state::States,
};

pub(super) struct Router {
    pub(super) catalog: Live,
    pub(super) resource_list: Option<ResourceList>,
    pub(super) states: Arc<States>,
    pub(super) is_live: bool,
    pub(super) discovery: Outcome,
    pub(super) list_cache: CacheHints,
    pub(super) page_size: usize,
    pub(super) subscriptions: Subscriptions,
    pub(super) sealer: Arc<Sealer>,
}

impl Router {
    pub(super) fn route(&self, call: Call) -> BoxOutcome {
        self.states.lend_to(&call);
        let started = match call.method() {
            "tools/call" => self.call_tool(call),
            "prompts/get" => self.get_prompt(call),
            "resources/read" => self.read_resource(call),
            "tools/list" => self.list_tools(&call),
            "prompts/list" => self.list(&call, |catalog| &catalog.prompts),
            "resources/list" => self.list_resources(&call),
            "resources/templates/list" => self.list(&call, |catalog| &catalog.templates),
            "completion/complete" => complete(&self.catalog, call),
            "subscriptions/listen" => self.listen(call),
            "server/discover" => Ok(settled(Ok(self.discovery.clone()))),
            _ => Err(Error::method_not_found()),
        };
        started.unwrap_or_else(|error| settled(Err(error)))
    }

    // The catalog is unlocked before a handler or a predicate runs, since it may change the catalog.

    fn call_tool(&self, call: Call) -> Result<BoxOutcome, Error> {
        let tool = self.catalog.read().tools.get(name(&call));
        let tool = tool
            .filter(|tool| tool.access.is_visible_to(&call))
            .ok_or_else(|| unknown("tool", &call))?;
        self.sealer.run_round(call, |call| tool.start(call))
    }

    fn get_prompt(&self, call: Call) -> Result<BoxOutcome, Error> {
        let prompt = self
            .catalog
            .read()
            .prompts
            .get(name(&call))
            .ok_or_else(|| unknown("prompt", &call))?;
        self.sealer
            .run_round(call, |call| Ok(prompt.route.run(call)))
    }

    fn read_resource(&self, call: Call) -> Result<BoxOutcome, Error> {
        let uri = name(&call);
        let catalog = self.catalog.read();
        let resource = catalog.resources.get(uri).or_else(|| {
            let matching = catalog
                .templates
                .items()
                .filter(|template| template.matches(uri));
            matching
                .max_by_key(|template| template.precedence())
                .cloned()
        });
        drop(catalog);
        let resource = resource.ok_or_else(|| Error::resource_not_found(uri))?;
        self.sealer.run_round(call, |call| resource.start(call))
    }

    fn list<T: Listed>(
        &self,
        call: &Call,
        listing: fn(&Catalog) -> &Listing<T>,
    ) -> Result<BoxOutcome, Error> {
        let page = listing(&self.catalog.read()).page(&cursor_of(call)?, self.page_size)?;
        Ok(settled(Ok(page.cache(self.list_cache))))
    }

    fn list_tools(&self, call: &Call) -> Result<BoxOutcome, Error> {
        let (catalog, cursor) = (self.catalog.read(), cursor_of(call)?);
        if !catalog.tools.has_personal_items() {
            return Ok(settled(Ok(catalog
                .tools
                .page(&cursor, self.page_size)?
                .cache(self.list_cache))));
        }
        let tools = catalog.tools.sorted();
        drop(catalog);
        let page = tools
            .filter(|tool| tool.access.is_visible_to(call))
            .page(&cursor, self.page_size)?;
        Ok(settled(Ok(Outcome::of(&page)
            .cache(self.list_cache)
            .private())))
    }

    fn list_resources(&self, call: &Call) -> Result<BoxOutcome, Error> {
        let Some(list) = &self.resource_list else {
            return self.list(call, |catalog| &catalog.resources);
        };
        let cursor = cursor_of(call)?;
        list.page(call, &cursor, || {
            self.catalog
                .read()
                .resources
                .sorted()
                .page(&cursor, self.page_size)
        })
    }

    fn listen(&self, call: Call) -> Result<BoxOutcome, Error> {
        let asked = Interests::of(&call)?;
        let interests = if self.is_live {
            asked
        } else {
            Interests::default()
        };
        let subscriptions = self.subscriptions.clone();
        Ok(Box::pin(async move {
            subscriptions.listen(&call, &interests).await
        }))
    }
}

fn name(call: &Call) -> &str {
    call.message().name().unwrap_or_default()
}

fn unknown(kind: &str, call: &Call) -> Error {
    Error::invalid_params(format!(
        "Unknown {kind}: {:.128}. See {kind}s/list for the names.",
        name(call)
    ))
}
