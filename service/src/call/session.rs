//! What is remembered of one legacy client between its requests.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    fmt,
    ops::DerefMut,
    sync::Arc,
};

use http::Extensions;
use mcp_edge_layers::{Message, Revision, envelope::Permit, wire::unquote};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::{Error, LogLevel, subscriptions::MAX_RESOURCES_PER_STREAM};

/// What a session, and a subscription, cost besides their text.
const OVERHEAD: usize = 1 << 10;
const SUBSCRIPTION_OVERHEAD: usize = 512;

/// How many bytes may wait for a standing stream that is open, and for one that may yet be opened.
const BACKLOG_SIZE: usize = 1 << 20;
const STREAMLESS_BACKLOG_SIZE: usize = 16 << 10;

/// What a legacy client said in its `initialize`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Handshake {
    /// The revision that was negotiated.
    pub revision: Revision,
    /// The JSON text of its `capabilities`.
    pub capabilities: String,
    /// The JSON text of its `clientInfo`.
    pub client_info: String,
}

/// A legacy client's session, where [`Sessions`](crate::Sessions) are on. Clones are cheap.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    key: u128,
    handshake: Handshake,
    is_restored: bool,
    extensions: Mutex<Extensions>,
    _admission: Option<Permit>,
    closed: CancellationToken,
    state: Mutex<State>,
    /// Notified of each change to `state` that someone may wait for.
    changed: Notify,
}

pub(crate) struct State {
    /// For the subscriptions and the backlog.
    room: Option<Permit>,
    size: usize,
    pub(crate) log_level: Option<LogLevel>,
    subscriptions: BTreeSet<String>,
    /// How often the subscriptions have changed, and up to which of those changes they are in effect.
    pub(crate) version: u64,
    pub(crate) confirmed: u64,
    /// How many requests the client has made.
    pub(crate) requests: u64,
    /// The open standing streams. Only the last gets messages.
    pub(crate) streams: Vec<u64>,
    backlog: VecDeque<String>,
    backlog_size: usize,
    pub(crate) next_id: u64,
    pub(super) questions: HashMap<u64, oneshot::Sender<Message>>,
}

impl Handshake {
    pub(crate) fn of(initialize: &Message) -> Self {
        let requested = initialize
            .param("protocolVersion")
            .and_then(unquote)
            .and_then(|name| Revision::named(&name));
        let object = |key| {
            initialize
                .param(key)
                .filter(|json| json.starts_with('{'))
                .map(str::to_owned)
        };
        Self {
            revision: requested
                .filter(|revision| !revision.is_modern())
                .unwrap_or(Revision::LATEST_LEGACY),
            capabilities: object("capabilities").unwrap_or_else(|| "{}".into()),
            client_info: object("clientInfo")
                .unwrap_or_else(|| r#"{"name":"unknown","version":"0"}"#.into()),
        }
    }

    /// The room that a new session with this handshake takes.
    pub(crate) fn size(&self) -> usize {
        OVERHEAD + self.capabilities.len() + self.client_info.len()
    }
}

impl Session {
    /// `permits` are one for the handshake, and one that grows with the session.
    pub(crate) fn new(
        key: u128,
        handshake: Handshake,
        is_restored: bool,
        permits: Option<(Permit, Permit)>,
    ) -> Self {
        let (_admission, room) = permits.unzip();
        let state = State {
            room,
            size: 0,
            log_level: None,
            subscriptions: BTreeSet::new(),
            version: 0,
            confirmed: 0,
            requests: 0,
            streams: Vec::new(),
            backlog: VecDeque::new(),
            backlog_size: 0,
            // An answer to a question from before a restart must not fit a new one.
            next_id: u32::from_le_bytes(super::random()).into(),
            questions: HashMap::new(),
        };
        Self(Arc::new(Shared {
            key,
            handshake,
            is_restored,
            extensions: Mutex::default(),
            _admission,
            closed: CancellationToken::new(),
            state: state.into(),
            changed: Notify::new(),
        }))
    }

    /// A number that tells this session from every other, the same on each instance. It is not secret.
    pub fn key(&self) -> u128 {
        self.0.key
    }

    /// What the client said of itself.
    pub fn handshake(&self) -> &Handshake {
        &self.0.handshake
    }

    /// Whether the session was rebuilt from its id: after a restart, an eviction or a move from another instance.
    ///
    /// Its log level, subscriptions and [`extensions`](Self::extensions) from before are then lost.
    pub fn is_restored(&self) -> bool {
        self.0.is_restored
    }

    /// Locks the values that handlers keep for this session, on this instance.
    pub fn extensions(&self) -> impl DerefMut<Target = Extensions> {
        self.0.extensions.lock()
    }

    /// The level that the client has set with `logging/setLevel`.
    pub fn log_level(&self) -> Option<LogLevel> {
        self.0.state.lock().log_level
    }

    /// The URIs that the client has subscribed to.
    pub fn subscriptions(&self) -> BTreeSet<String> {
        self.0.state.lock().subscriptions.clone()
    }

    /// Whether the client has subscribed to this resource, or to one that contains it.
    pub fn is_subscribed_to(&self, uri: &str) -> bool {
        super::subscriptions::includes(&self.0.state.lock().subscriptions, uri)
    }

    /// Whether the client has a stream open for messages that belong to no call.
    pub fn is_listening(&self) -> bool {
        !self.0.state.lock().streams.is_empty()
    }

    /// Cancelled when the client ends the session.
    pub fn closed(&self) -> &CancellationToken {
        &self.0.closed
    }

    /// Queues a frame for the standing stream, and tells whether there was room. It never waits.
    #[doc(hidden)]
    pub fn send(&self, frame: String) -> bool {
        self.update(|state| {
            let limit = if state.streams.is_empty() {
                STREAMLESS_BACKLOG_SIZE
            } else {
                BACKLOG_SIZE
            };
            // A flood of log messages must not cost the client a change, and a change need be told only once.
            let is_change = is_change(&frame);
            if state.backlog_size >= limit && is_change && state.backlog.contains(&frame) {
                return true;
            }
            let fits = state.backlog_size < limit * (1 + usize::from(is_change))
                && state.resize(state.size + frame.len());
            if fits {
                state.backlog_size += frame.len();
                state.backlog.push_back(frame);
            }
            fits
        })
    }

    pub(crate) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(crate) fn update<T>(&self, update: impl FnOnce(&mut State) -> T) -> T {
        let result = update(&mut self.0.state.lock());
        self.0.changed.notify_waiters();
        result
    }

    pub(crate) async fn wait_for<T>(&self, mut take: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.0.changed.notified();
            if let Some(taken) = take(&mut self.0.state.lock()) {
                return taken;
            }
            changed.await;
        }
    }
}

fn is_change(frame: &str) -> bool {
    frame.len() <= STREAMLESS_BACKLOG_SIZE
        && (frame.contains("/list_changed\"") || frame.contains("/updated\""))
}

impl State {
    /// Without a stream, only a little is kept for the next: changes before anything else.
    pub(crate) fn close_stream(&mut self, id: u64) {
        self.streams.retain(|&open| open != id);
        if self.streams.is_empty() && self.backlog_size > STREAMLESS_BACKLOG_SIZE {
            let mut kept = 0;
            self.backlog.retain(|frame| {
                let stays = kept < STREAMLESS_BACKLOG_SIZE && is_change(frame);
                kept += if stays { frame.len() } else { 0 };
                stays
            });
            self.resize(self.size - self.backlog_size + kept);
            self.backlog_size = kept;
        }
    }

    fn resize(&mut self, size: usize) -> bool {
        let fits = self
            .room
            .as_mut()
            .is_none_or(|room| room.try_resize(size, 0));
        if fits {
            self.size = size;
        }
        fits
    }

    pub(crate) fn next_frame(&mut self) -> Option<String> {
        let frame = self.backlog.pop_front()?;
        self.backlog_size -= frame.len();
        self.resize(self.size - frame.len());
        Some(frame)
    }

    /// Tells whether the subscription is new.
    pub(crate) fn subscribe(&mut self, uri: &str) -> Result<bool, Error> {
        if self.subscriptions.contains(uri) {
            return Ok(false);
        }
        if self.subscriptions.len() >= MAX_RESOURCES_PER_STREAM
            || !self.resize(self.size + uri.len() + SUBSCRIPTION_OVERHEAD)
        {
            let message = format!(
                "A session may have at most {MAX_RESOURCES_PER_STREAM} subscriptions, and fewer if their URIs are long. End some."
            );
            return Err(Error::invalid_params(message));
        }
        self.version += 1;
        Ok(self.subscriptions.insert(uri.into()))
    }

    pub(crate) fn unsubscribe(&mut self, uri: &str) {
        if self.subscriptions.remove(uri) {
            self.version += 1;
            self.resize(self.size - uri.len() - SUBSCRIPTION_OVERHEAD);
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("revision", &self.0.handshake.revision)
            .finish_non_exhaustive()
    }
}
