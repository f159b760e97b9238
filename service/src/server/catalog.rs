//! What a server offers, and the handle that changes it.

use std::sync::{Arc, OnceLock};

use parking_lot::{RwLock, RwLockReadGuard};

use super::{
    Prompt, Resource, Tool,
    listing::{Listed, Listing},
};
use crate::call::{Change, InvalidDefinition, Subscriptions, state::States};

/// Changes a running [`Server`](super::Server), and tells the clients that listen. Clones are cheap.
///
/// A change reaches this instance only.
#[derive(Clone, Debug)]
pub struct Live(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    catalog: RwLock<Catalog>,
    /// Set when the server is built. Until then nobody can listen, and more state may be given.
    built: OnceLock<(Subscriptions, Arc<States>)>,
}

#[derive(Debug)]
pub(super) struct Catalog {
    pub(super) tools: Listing<Tool>,
    pub(super) prompts: Listing<Prompt>,
    pub(super) resources: Listing<Resource>,
    pub(super) templates: Listing<Resource>,
}

impl Live {
    pub(super) fn new() -> Self {
        let catalog = Catalog {
            tools: Listing::new("tools"),
            prompts: Listing::new("prompts"),
            resources: Listing::new("resources"),
            templates: Listing::new("resourceTemplates"),
        };
        Self(Arc::new(Shared {
            catalog: RwLock::new(catalog),
            built: OnceLock::new(),
        }))
    }

    pub(super) fn open(
        &self,
        subscriptions: &Subscriptions,
        states: &Arc<States>,
    ) -> Result<(), InvalidDefinition> {
        self.0
            .built
            .get_or_init(|| (subscriptions.clone(), Arc::clone(states)));
        let Catalog {
            tools,
            prompts,
            resources,
            templates,
        } = &*self.read();
        tools.check_needs(states)?;
        prompts.check_needs(states)?;
        [resources, templates]
            .into_iter()
            .try_for_each(|listing| listing.check_needs(states))
    }

    fn check_need(&self, name: &str, item: &impl Listed) -> Result<(), InvalidDefinition> {
        self.0
            .built
            .get()
            .map_or(Ok(()), |(_, states)| states.check(name, item.need()))
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, Catalog> {
        self.0.catalog.read()
    }

    /// Adds a tool.
    pub fn add_tool(&self, tool: Tool) -> Result<(), InvalidDefinition> {
        let name = tool.validate()?.to_owned();
        self.check_need(&name, &tool)?;
        self.0
            .catalog
            .write()
            .tools
            .add(name, tool)
            .inspect(|()| self.publish(Change::Tools))
    }

    /// Adds a prompt.
    pub fn add_prompt(&self, prompt: Prompt) -> Result<(), InvalidDefinition> {
        let name = prompt.validate()?.to_owned();
        self.check_need(&name, &prompt)?;
        self.0
            .catalog
            .write()
            .prompts
            .add(name, prompt)
            .inspect(|()| self.publish(Change::Prompts))
    }

    /// Adds a resource or a resource template.
    pub fn add_resource(&self, resource: Resource) -> Result<(), InvalidDefinition> {
        let uri = resource.validate()?.to_owned();
        self.check_need(&uri, &resource)?;
        let catalog = &mut *self.0.catalog.write();
        let listing = if resource.is_template() {
            &mut catalog.templates
        } else {
            &mut catalog.resources
        };
        listing
            .add(uri, resource)
            .inspect(|()| self.publish(Change::Resources))
    }

    /// Removes a tool, and tells whether it was there. Its calls in flight finish.
    pub fn remove_tool(&self, name: &str) -> bool {
        self.remove(Change::Tools, |catalog| catalog.tools.remove(name))
    }

    /// Removes a prompt, and tells whether it was there.
    pub fn remove_prompt(&self, name: &str) -> bool {
        self.remove(Change::Prompts, |catalog| catalog.prompts.remove(name))
    }

    /// Removes the resource or the template with this URI, and tells whether it was there.
    pub fn remove_resource(&self, uri: &str) -> bool {
        self.remove(Change::Resources, |catalog| {
            catalog.resources.remove(uri) || catalog.templates.remove(uri)
        })
    }

    /// Tells the clients that what [`Server::resource_list`](super::Server::resource_list) gives has changed.
    pub fn resource_list_changed(&self) {
        self.publish(Change::Resources);
    }

    /// Tells the clients that subscribed to `uri` that its contents changed.
    pub fn resource_updated(&self, uri: &str) {
        self.publish(Change::Resource(uri.into()));
    }

    fn remove(&self, change: Change, remove: impl FnOnce(&mut Catalog) -> bool) -> bool {
        let was_there = remove(&mut self.0.catalog.write());
        if was_there {
            self.publish(change);
        }
        was_there
    }

    fn publish(&self, change: Change) {
        if let Some((subscriptions, _)) = self.0.built.get() {
            subscriptions.publish(change);
        }
    }
}
