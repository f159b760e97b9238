//! Whose work a call is.

use std::{
    hash::{BuildHasher, Hasher, RandomState},
    sync::LazyLock,
};

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use mcp_edge_layers::{
    Caller,
    envelope::Holder,
    wire::{RawObject, meta},
};
use mcp_edge_service::Call;

use crate::config::values::Isolation;

/// The random keys of the two halves of a digest. A client cannot compute a collision without them.
static DIGEST_KEYS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);

/// Callers with different owners share no session, and cannot cancel each other's calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct IsolationKey {
    caller: Caller<'static>,
    /// The hash of all else that sets it apart, such as the headers by which an upstream might know its users.
    digest: Option<[u64; 2]>,
}

pub(super) fn get_caller(call: &Call) -> &Caller<'static> {
    call.extensions()
        .get()
        .expect("the app gives every request a caller")
}

pub(super) fn get_holder(call: Option<&Call>) -> Holder {
    call.map(|call| Holder::of(call.extensions()))
        .unwrap_or_default()
}

/// A caller as the log names it. `principal_id` is its id if it is a principal.
pub(super) fn describe_caller(caller: &Caller<'_>, principal_id: Option<&str>) -> String {
    match principal_id {
        Some(id) => format!("principal {id}"),
        None => caller.to_string(),
    }
}

/// Whether all clients of the caller of `call` may share a connection. An address can stand for several people.
pub(super) fn shares_between_clients(call: &Call, isolation: Isolation) -> bool {
    isolation == Isolation::Caller && call.principal().is_some()
}

impl IsolationKey {
    pub(super) const EVERYONE: Self = Self {
        caller: Caller::Everyone,
        digest: None,
    };

    /// The principal, else the address.
    pub(super) fn caller(call: &Call) -> Self {
        Self {
            caller: get_caller(call).clone(),
            digest: None,
        }
    }

    /// The principal, else the credential, else the address.
    pub(super) fn of(call: &Call) -> Self {
        match get_unverified_credential(call) {
            Some(credential) => Self::EVERYONE.narrowed([credential.as_bytes()]),
            None => Self::caller(call),
        }
    }

    /// This owner, narrowed to the clients that may share a connection with that of `call`.
    pub(super) fn isolated(self, call: &Call, isolation: Isolation) -> Self {
        if shares_between_clients(call, isolation) {
            self
        } else {
            self.with_client(call)
        }
    }

    /// The session of `call`, or else this owner, narrowed to the clients that are indistinguishable from its client.
    pub(super) fn with_client(self, call: &Call) -> Self {
        if let Some(session) = call.session() {
            // Its key includes its principal, and its client may change address.
            return Self::EVERYONE.narrowed([&session.key().to_le_bytes()[..]]);
        }
        let client_info = call
            .message()
            .meta(meta::CLIENT_INFO)
            .and_then(RawObject::parse)
            .unwrap_or_default();
        let name = client_info.string("name").unwrap_or_default();
        if call.principal().is_some() {
            return self.narrowed([name.as_bytes()]);
        }
        let version = client_info.string("version").unwrap_or_default();
        let credential = get_unverified_credential(call).map_or(&[][..], HeaderValue::as_bytes);
        self.narrowed([name.as_bytes(), version.as_bytes(), credential])
    }

    /// This owner, narrowed to the requests that have exactly these headers.
    pub(super) fn with_headers(self, headers: &HeaderMap) -> Self {
        if headers.is_empty() && self != Self::EVERYONE {
            return self;
        }
        let mut headers: Vec<_> = headers.iter().collect();
        headers.sort_by_key(|(name, _)| name.as_str());
        self.narrowed(
            headers
                .into_iter()
                .flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]),
        )
    }

    /// This owner, narrowed to the clients with this distinction of their profile.
    pub(super) fn with_profile(self, distinction: Option<&str>) -> Self {
        match distinction {
            Some(distinction) => self.narrowed([distinction.as_bytes()]),
            None => self,
        }
    }

    pub(super) fn narrowed<'a>(self, parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hashers = DIGEST_KEYS.each_ref().map(RandomState::build_hasher);
        for (hasher, half) in hashers.iter_mut().zip(self.digest.unwrap_or_default()) {
            hasher.write_u64(half);
        }
        for part in parts {
            for hasher in &mut hashers {
                hasher.write_usize(part.len());
                hasher.write(part);
            }
        }
        Self {
            digest: Some(hashers.map(|hasher| hasher.finish())),
            ..self
        }
    }
}

fn get_unverified_credential(call: &Call) -> Option<&HeaderValue> {
    if call.principal().is_some() {
        None
    } else {
        call.headers().get(AUTHORIZATION)
    }
}
