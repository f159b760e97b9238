//! The sessions of legacy clients over HTTP.

mod id;

use std::{
    collections::{HashMap, VecDeque},
    fmt,
    sync::Arc,
};

use http::{Extensions, HeaderValue};
use mcp_edge_layers::{
    Caller, Message, Peer, Principal,
    envelope::{FairSemaphore, Holder},
};
use parking_lot::Mutex;

use crate::call::{Error, Handshake, Session};

/// The memory for sessions, which is enough for about 20,000.
const SESSION_BUDGET: usize = 24 << 20;
/// That for their subscriptions and unread messages, which is apart so that it can keep nobody from opening one.
const SESSION_DATA_BUDGET: usize = 40 << 20;
const MAX_HANDSHAKE_SIZE: usize = 1 << 20;
/// How many sessions that have ended are remembered as such.
const MAX_ENDED: usize = 100_000;

/// Sessions for legacy clients, so that they can answer questions, hear of changes and cancel.
///
/// A session's id carries its handshake, so the session outlives a restart and a move to another
/// instance. It works only for the principal who opened it. Clones share the sessions.
///
/// ```
/// use mcp_edge_service::{Server, Sessions, layers::{CallerSource, MethodGuard, Stack}};
/// use tower::Layer;
///
/// let server = Server::new("notes", "1.0.0").build()?.sessions(Sessions::new());
/// let service = Stack::new(CallerSource::peer()).methods(MethodGuard::with_sessions()).layer(server);
/// # Ok::<(), mcp_edge_service::InvalidDefinition>(())
/// ```
#[derive(Clone)]
pub struct Sessions {
    table: Arc<Mutex<Table>>,
    realm: Arc<str>,
    room: FairSemaphore,
    room_to_grow: FairSemaphore,
}

/// An entry is only a cache of its id, with the client's log level and subscriptions. So it can be evicted.
#[derive(Default)]
struct Table {
    entries: HashMap<u128, Entry>,
    /// Counts the uses of all entries.
    clock: u64,
    /// With the key under which a principal has taken the session over, if it did not simply end.
    ended: HashMap<u128, Option<u128>>,
    ended_in_order: VecDeque<u128>,
}

struct Entry {
    session: Session,
    holder: Holder,
    last_used: u64,
}

impl Sessions {
    /// No sessions yet.
    pub fn new() -> Self {
        Self {
            table: Arc::default(),
            realm: Arc::default(),
            room: FairSemaphore::new(SESSION_BUDGET),
            room_to_grow: FairSemaphore::new(SESSION_DATA_BUDGET),
        }
    }

    /// Sessions whose ids differ from those of any other `realm`, such as a server's behind a proxy.
    #[doc(hidden)]
    pub fn in_realm(realm: &str) -> Self {
        Self {
            realm: realm.into(),
            ..Self::new()
        }
    }

    /// Whether a request has the id of a session in this realm.
    #[doc(hidden)]
    pub fn is_named_by(&self, head: &http::request::Parts) -> bool {
        let id = head
            .headers
            .get(&mcp_edge_layers::header::SESSION_ID)
            .map(HeaderValue::as_bytes);
        id.is_some_and(|id| {
            [owner(&head.extensions), ""]
                .into_iter()
                .any(|owner| id::read(id, &self.realm, owner).is_some())
        })
    }

    /// Opens a session for `initialize`, and returns it with its id.
    pub(super) fn open(
        &self,
        initialize: &Message,
        extensions: &Extensions,
    ) -> Result<(Session, HeaderValue), Error> {
        let handshake = Handshake::of(initialize);
        if handshake.size() > MAX_HANDSHAKE_SIZE {
            return Err(Error::invalid_params(
                "The capabilities and clientInfo are larger than 1 MiB. Send less.",
            ));
        }
        let id = id::mint(&handshake, &self.realm, owner(extensions));
        let session = self.insert(
            &mut self.table.lock(),
            id::key(id.as_bytes(), owner(extensions)),
            handshake,
            false,
            extensions,
        )?;
        Ok((session, id.try_into().expect("base64 fits a header")))
    }

    /// The session with this id. Another principal's is one that does not exist.
    pub(super) fn find(
        &self,
        id: &HeaderValue,
        extensions: &Extensions,
    ) -> Result<Option<Session>, Error> {
        let (id, owner) = (id.as_bytes(), owner(extensions));
        let key = id::key(id, owner);
        let table = &mut *self.table.lock();
        if let Some(entry) = table.entries.get_mut(&key) {
            table.clock += 1;
            entry.last_used = table.clock;
            return Ok(Some(entry.session.clone()));
        }
        if table.ended.contains_key(&key) {
            return Ok(None);
        }
        if let Some(handshake) = id::read(id, &self.realm, owner) {
            return self
                .insert(table, key, handshake, true, extensions)
                .map(Some);
        }
        // A client may sign in after its handshake. Its session then goes on for that principal alone.
        let Some(handshake) = id::read(id, &self.realm, "") else {
            return Ok(None);
        };
        let anonymous_key = id::key(id, "");
        let anonymous = table
            .entries
            .get(&anonymous_key)
            .map(|entry| entry.session.clone());
        if !table.ended.contains_key(&anonymous_key) {
            table.end(anonymous_key, Some(key));
        }
        if table.ended.get(&anonymous_key) != Some(&Some(key)) {
            return Ok(None);
        }
        let is_restored = anonymous.as_ref().is_none_or(Session::is_restored);
        let session = self.insert(table, key, handshake, is_restored, extensions)?;
        if let Some(anonymous) = anonymous {
            *session.extensions() = std::mem::take(&mut anonymous.extensions());
        }
        Ok(Some(session))
    }

    pub(super) fn count(&self) -> usize {
        self.table.lock().entries.len()
    }

    pub(super) fn end(&self, session: &Session) {
        self.table.lock().end(session.key(), None);
    }

    /// Makes room at the cost of the caller's own oldest sessions, and only then of everyone's.
    fn insert(
        &self,
        table: &mut Table,
        key: u128,
        handshake: Handshake,
        is_restored: bool,
        extensions: &Extensions,
    ) -> Result<Session, Error> {
        let holder = holder(extensions);
        let take = || self.room.try_take(holder, handshake.size(), 0);
        let mut evict_and_take = |victim| {
            table.evict_older_half(victim);
            take()
        };
        let room = take()
            .or_else(|| evict_and_take(Some(holder)))
            .or_else(|| evict_and_take(None));
        let room = room.ok_or_else(|| {
            Error::busy("The server has too many sessions in use, in all or of yours. End some.")
        })?;
        let session = Session::new(
            key,
            handshake,
            is_restored,
            Some((room, self.room_to_grow.take(holder, 0))),
        );
        table.clock += 1;
        table.entries.insert(
            key,
            Entry {
                session: session.clone(),
                holder,
                last_used: table.clock,
            },
        );
        Ok(session)
    }
}

impl Table {
    fn end(&mut self, key: u128, successor: Option<u128>) {
        if let Some(entry) = self.entries.remove(&key) {
            entry.session.closed().cancel();
        }
        self.ended.insert(key, successor);
        self.ended_in_order.push_back(key);
        if self.ended_in_order.len() > MAX_ENDED {
            self.ended_in_order
                .pop_front()
                .map(|oldest| self.ended.remove(&oldest));
        }
    }

    /// Of the sessions that are not in use: those of `holder`, or else of those who have most.
    fn evict_older_half(&mut self, holder: Option<Holder>) {
        let mut idle = HashMap::<Holder, Vec<_>>::new();
        for (&key, entry) in self
            .entries
            .iter()
            .filter(|(_, entry)| !entry.session.is_in_use())
        {
            idle.entry(entry.holder)
                .or_default()
                .push((entry.last_used, key));
        }
        let most = idle.values().map(Vec::len).max().unwrap_or(0);
        for (_, mut sessions) in idle
            .into_iter()
            .filter(|(of, all)| holder.map_or(all.len() * 2 > most, |it| it == *of))
        {
            sessions.sort_unstable();
            sessions[..sessions.len().div_ceil(2)]
                .iter()
                .for_each(|(_, key)| drop(self.entries.remove(key)));
        }
    }
}

fn owner(extensions: &Extensions) -> &str {
    extensions.get().map_or("", Principal::owner)
}

/// The caller that a layer has identified, else the principal, else the address.
fn holder(extensions: &Extensions) -> Holder {
    let principal = || {
        extensions
            .get::<Principal>()
            .map(|principal| Caller::Principal(principal.owner().into()))
    };
    let address = || Peer::of(extensions).map(|Peer(address)| address.ip().into());
    extensions
        .get::<Caller<'_>>()
        .cloned()
        .or_else(principal)
        .or_else(address)
        .as_ref()
        .map(Holder::from)
        .unwrap_or_default()
}

impl Default for Sessions {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Sessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sessions").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use mcp_edge_layers::Revision;

    use super::*;
    use crate::call::LogLevel;

    #[test]
    fn a_caller_who_abandons_sessions_crowds_out_nobody() {
        let sessions = Sessions {
            room: FairSemaphore::new(100 << 10),
            ..Sessions::new()
        };
        let initialize = r#"{"jsonrpc":"2.0","id":1,"method":"initialize"}"#;
        let initialize = Message::parse(initialize.into(), Revision::LATEST_LEGACY).unwrap();
        let [quiet, greedy] = ["quiet", "greedy"].map(|name| {
            let mut extensions = Extensions::new();
            extensions.insert(Principal::new(name));
            extensions
        });
        let (session, id) = sessions.open(&initialize, &quiet).unwrap();
        session.update(|state| state.log_level = Some(LogLevel::Error));
        drop(session);
        let ids: Vec<_> = (0..1000)
            .map(|_| sessions.open(&initialize, &greedy).unwrap().1)
            .collect();

        assert!(sessions.table.lock().entries.len() < 100);
        assert_eq!(
            sessions.find(&id, &quiet).unwrap().unwrap().log_level(),
            Some(LogLevel::Error)
        );
        assert!(!sessions.find(&id, &quiet).unwrap().unwrap().is_restored());
        assert!(
            sessions
                .find(&ids[0], &greedy)
                .unwrap()
                .unwrap()
                .is_restored(),
            "it comes back from its id"
        );
    }
}
