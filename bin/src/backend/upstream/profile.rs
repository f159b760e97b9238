//! What a server is told of its client.

use mcp_edge_layers::{
    Revision,
    wire::{RawObject, meta, to_value},
};
use mcp_edge_service::{Call, Error};
use serde_json::Value;

use super::tasks;

/// How we introduce ourselves.
pub(in crate::backend) const CLIENT_INFO: &str = concat!(
    r#"{"name":"mcp-edge","version":""#,
    env!("CARGO_PKG_VERSION"),
    r#""}"#
);

/// The most that is kept of a client's capabilities, and of its name, for as long as its connection lasts.
const MAX_PART_SIZE: usize = 32 << 10;

/// The content of an `initialize`. One caller's clients share a connection if their revision and capabilities agree.
#[derive(Clone, Debug)]
pub(in crate::backend) struct Profile {
    pub(super) revision: Revision,
    /// As JSON text with sorted keys, so that equal capabilities are equal.
    pub(super) capabilities: String,
    question_kinds: Vec<&'static str>,
    pub(super) client_info: String,
}

impl Default for Profile {
    /// That of a client that can do nothing.
    fn default() -> Self {
        Self {
            revision: Revision::LATEST_LEGACY,
            capabilities: "{}".into(),
            question_kinds: Vec::new(),
            client_info: CLIENT_INFO.into(),
        }
    }
}

impl Profile {
    /// To be called before anything is made of the call's capabilities.
    pub(super) fn check_size(call: &Call) -> Result<(), Error> {
        if call.client_capabilities_json().len() > MAX_PART_SIZE {
            let message = format!(
                "The client's capabilities are larger than {MAX_PART_SIZE} bytes. Declare less."
            );
            return Err(Error::invalid_params(message));
        }
        Ok(())
    }

    pub(super) fn of(call: &Call, passes_roots: bool) -> Self {
        let in_envelope = || {
            call.message()
                .meta(meta::CLIENT_INFO)
                .filter(|json| json.starts_with('{'))
        };
        let client_info = call
            .session()
            .map(|session| &*session.handshake().client_info)
            .or_else(in_envelope);
        let (revision, capabilities) = (revision_of(call), capabilities_of(call, passes_roots));
        let question_kinds = INPUT_CAPABILITIES
            .into_iter()
            .filter(|kind| !capabilities[kind].is_null())
            .collect();
        let client_info = client_info
            .and_then(without_large_icons)
            .unwrap_or_else(|| CLIENT_INFO.into());
        Self {
            revision,
            capabilities: capabilities.to_string(),
            question_kinds,
            client_info,
        }
    }

    /// For a connection that all clients with these capabilities use.
    pub(super) fn unnamed(self) -> Self {
        Self {
            client_info: CLIENT_INFO.into(),
            ..self
        }
    }

    /// What sets the call's profile apart from the default one, if anything does.
    pub(super) fn distinction(call: &Call, passes_roots: bool) -> Option<String> {
        let capabilities = match call.client_capabilities_json() {
            "{}" => None,
            _ => Some(capabilities_of(call, passes_roots).to_string()).filter(|json| json != "{}"),
        };
        let revision = revision_of(call);
        (capabilities.is_some() || revision != Revision::LATEST_LEGACY)
            .then(|| format!("{revision}{}", capabilities.unwrap_or_default()))
    }

    /// Whether the server may send a request with this method. One that we do not know may belong to an extension.
    pub(super) fn admits(&self, method: &str) -> bool {
        let kind = method.split('/').next().unwrap_or_default();
        !INPUT_CAPABILITIES.contains(&kind) || self.question_kinds.contains(&kind)
    }

    pub(super) fn takes_questions(&self) -> bool {
        !self.question_kinds.is_empty()
    }
}

const INPUT_CAPABILITIES: [&str; 3] = ["elicitation", "roots", "sampling"];

/// Whether a multi round-trip result can carry a request with this method.
pub(super) fn is_question(method: &str) -> bool {
    matches!(
        method,
        "elicitation/create" | "roots/list" | "sampling/createMessage"
    )
}

fn without_large_icons(client_info: &str) -> Option<String> {
    let mut members = RawObject::parse(client_info)?;
    if client_info.len() > MAX_PART_SIZE {
        members.remove("icons");
    }
    Some(members.to_json()).filter(|json| json.len() <= MAX_PART_SIZE)
}

fn revision_of(call: &Call) -> Revision {
    call.session().map_or(Revision::LATEST_LEGACY, |session| {
        session.handshake().revision
    })
}

fn capabilities_of(call: &Call, passes_roots: bool) -> Value {
    let Value::Object(mut capabilities) = to_value(call.client_capabilities_json()) else {
        return Value::Object(Default::default());
    };
    capabilities.retain(|kind, _| passes_roots || !kind.eq_ignore_ascii_case("roots"));
    // The two eras have different kinds of task.
    if call.session().is_none() {
        capabilities.remove("tasks");
    }
    if let Some(Value::Object(extensions)) = capabilities.get_mut("extensions") {
        extensions.remove(tasks::EXTENSION);
        if extensions.is_empty() {
            capabilities.remove("extensions");
        }
    }
    let mut capabilities = Value::Object(capabilities);
    capabilities.sort_all_objects();
    capabilities
}
