//! The three keys of `_meta` that make the envelope of a modern request.

use http::StatusCode;

use super::Message;
use crate::{
    guard::Refusal,
    protocol::code,
    wire::{Node, meta},
};

#[derive(Default)]
pub(super) struct Keys<'a> {
    pub(super) version: Key<'a>,
    client_info: Key<'a>,
    capabilities: Key<'a>,
}

#[derive(Default)]
pub(super) struct Key<'a> {
    pub(super) value: Option<Node<'a>>,
    is_repeated: bool,
}

impl<'a> Keys<'a> {
    pub(super) fn of(message: &'a Message) -> Self {
        let mut keys = Self::default();
        let Some(members) = message.meta_node() else {
            return keys;
        };
        for (name, value) in members.entries() {
            let key = match name {
                _ if name.is(meta::PROTOCOL_VERSION) => &mut keys.version,
                _ if name.is(meta::CLIENT_INFO) => &mut keys.client_info,
                _ if name.is(meta::CLIENT_CAPABILITIES) => &mut keys.capabilities,
                _ => continue,
            };
            key.is_repeated = key.value.replace(value).is_some();
        }
        keys
    }

    pub(super) fn check(&self, requires_client_info: bool) -> Result<(), Refusal> {
        self.version
            .check(meta::PROTOCOL_VERSION, "a string", Node::is_exact_string)?;
        if requires_client_info || self.client_info.value.is_some() {
            self.client_info.check(
                meta::CLIENT_INFO,
                "an object with a name and a version",
                is_implementation,
            )?;
        }
        self.capabilities
            .check(meta::CLIENT_CAPABILITIES, "an object", |value| {
                value.opening() == b'{'
            })
    }
}

impl<'a> Key<'a> {
    fn check(
        &self,
        name: &str,
        form: &str,
        is_well_formed: impl Fn(Node<'a>) -> bool,
    ) -> Result<(), Refusal> {
        let fault = match self.value {
            None => "is missing",
            Some(_) if self.is_repeated => "comes twice",
            Some(value) if !is_well_formed(value) => "is malformed",
            Some(_) => return Ok(()),
        };
        let message = format!(
            "Invalid _meta envelope: \"{name}\" {fault}. Send it in params._meta, as {form}."
        );
        Err(Refusal::new(StatusCode::BAD_REQUEST, message).code(code::INVALID_PARAMS))
    }
}

fn is_implementation(value: Node<'_>) -> bool {
    let has_once = |name| {
        let first = value.entries().find(|(key, _)| key.is(name));
        first.is_some_and(|(key, value)| !key.token().is_shadowed && value.is_exact_string())
    };
    has_once("name") && has_once("version")
}
