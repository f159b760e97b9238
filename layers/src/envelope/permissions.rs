//! What a policy allows one caller, for the parts of a reply that the policy does not read.

use std::{fmt, sync::Arc};

use crate::{
    protocol::method::Kind,
    wire::{Frame, unquote},
};

const UPDATED: &str = "notifications/resources/updated";

type Allows = dyn Fn(Kind, &str) -> bool + Send + Sync;

/// A request extension that a policy leaves for whoever writes the reply.
#[derive(Clone)]
pub struct Permissions(Arc<Allows>);

impl Permissions {
    /// Permits the names for which `allows` holds.
    pub fn new(allows: impl Fn(Kind, &str) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(allows))
    }

    /// Whether the caller may use this tool, prompt or resource.
    pub fn allow(&self, kind: Kind, name: &str) -> bool {
        name.len() <= super::MAX_URI_SIZE && (self.0)(kind, name)
    }

    /// Whether `frame` is the update of a resource that is denied. An update may name any resource
    /// beneath the one that was subscribed to.
    pub fn hides(&self, frame: &str) -> bool {
        // Only its end is looked for, since some servers escape each slash.
        let frame = frame
            .contains("/updated")
            .then(|| Frame::read(frame.to_owned()).ok())
            .flatten();
        frame
            .filter(|frame| frame.method().as_deref() == Some(UPDATED))
            .is_some_and(|frame| {
                let uri = frame.get_in("params", "uri").and_then(unquote);
                !uri.is_some_and(|uri| self.allow(Kind::Resource, &uri))
            })
    }
}

impl fmt::Debug for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permissions").finish_non_exhaustive()
    }
}
