//! Who may see and call a tool.

use mcp_edge_layers::UnrecognizedCredential;

use crate::call::{Call, Error};

type Predicate = dyn Fn(&Call) -> bool + Send + Sync;

#[derive(Default)]
pub(super) struct Access {
    pub(super) needs_credential: bool,
    pub(super) needs_principal: bool,
    pub(super) scopes: Vec<String>,
    pub(super) predicates: Vec<Box<Predicate>>,
}

impl Access {
    pub(super) fn is_visible_to(&self, call: &Call) -> bool {
        self.predicates.iter().all(|holds| holds(call))
    }

    pub(super) fn check(&self, call: &Call) -> Result<(), Error> {
        if !(self.needs_credential || self.needs_principal) {
            return Ok(());
        }
        let message = match call.principal() {
            Some(principal) if self.scopes.iter().all(|scope| principal.has_scope(scope)) => return Ok(()),
            Some(_) => format!("This needs a credential that grants: {}.", self.scopes.join(" ")),
            None if self.needs_principal => "This needs a verified caller. Sign in, or send a valid credential.".into(),
            None if call.extensions().get::<UnrecognizedCredential>().is_some() => {
                "This needs a credential that the server can verify. Send a valid one in Authorization.".into()
            }
            None => return call.credential().map(drop),
        };
        Err(Error::failure(message))
    }
}
