//! What Envelope parsed.

use std::{
    borrow::Cow,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use self_cell::self_cell;

use super::parse::parse;
use crate::{
    guard::{Refusal, Reply},
    protocol::Revision,
    wire::{
        RawObject,
        outline::{JsonIndex, Node, Token},
    },
};

/// One JSON-RPC message, as [`Envelope`](super::Envelope) leaves it in the request's extensions.
///
/// Values are JSON text borrowed from the body, so nothing is built that nobody asks for. Clones
/// are cheap, and `Debug` shows no parameters.
#[derive(Clone)]
pub struct Message(Arc<Shared>, pub(super) Reading, Revision);

/// What the clones of a message share.
struct Shared {
    body: ParsedBody,
    is_answered: AtomicBool,
}

/// How a body was read, so that an `Envelope` further down can apply its own settings to it.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub(super) waited: Duration,
    pub(super) budget_id: usize,
    /// Whether an `Envelope` of the app's own has admitted it, as opposed to a layer's fallback.
    pub(super) is_configured: bool,
}

/// A request extension through which a layer above an `Envelope` learns the message.
#[derive(Clone, Debug, Default)]
pub(crate) struct MessageSlot(pub(crate) Arc<std::sync::OnceLock<Message>>);

self_cell! {
    struct ParsedBody {
        owner: Bytes,
        #[covariant]
        dependent: Parsed,
    }
}

pub(super) struct Parsed<'a> {
    pub(super) text: &'a str,
    pub(super) id: Option<&'a str>,
    pub(super) method: Option<Cow<'a, str>>,
    pub(super) name: Option<Cow<'a, str>>,
    pub(super) tokens: Vec<Token>,
    /// The indices of `params` and of its `_meta` in `tokens`.
    pub(super) params: Option<usize>,
    pub(super) meta: Option<usize>,
}

impl Message {
    /// Parses one JSON-RPC message, and applies none of the rules about its envelope or its headers.
    #[doc(hidden)]
    pub fn parse(body: Bytes, revision: Revision) -> Result<Self, Reply> {
        let body = ParsedBody::try_new(body, |body| parse(body))?;
        Ok(Self(
            Arc::new(Shared {
                body,
                is_answered: AtomicBool::new(false),
            }),
            Reading::default(),
            revision,
        ))
    }

    /// Parses a message that came with no headers, as over stdio, and checks its envelope.
    #[doc(hidden)]
    pub fn from_line(line: Bytes) -> Result<Self, Reply> {
        super::rules::admit_bare(line)
    }

    /// The same message in the revision that its session negotiated.
    #[doc(hidden)]
    pub fn in_revision(self, revision: Revision) -> Self {
        Self(self.0, self.1, revision)
    }

    /// Records that this request's response has been sent on a stream that stays open.
    #[doc(hidden)]
    pub fn mark_answered(&self) {
        self.0.is_answered.store(true, Ordering::Relaxed);
    }

    /// Whether it is [marked as answered](Self::mark_answered), so that a layer that ends its stream adds no response.
    #[doc(hidden)]
    pub fn is_answered(&self) -> bool {
        self.0.is_answered.load(Ordering::Relaxed)
    }

    /// The id as JSON text, exactly as it came. A notification has none.
    #[inline]
    pub fn id(&self) -> Option<&str> {
        self.parsed().id
    }

    /// The method. It is empty in a legacy client's response to its server's request.
    #[inline]
    pub fn method(&self) -> &str {
        self.parsed().method.as_deref().unwrap_or_default()
    }

    /// Whether this is a request, which waits for a response.
    #[inline]
    pub fn is_request(&self) -> bool {
        self.parsed().id.is_some() && self.parsed().method.is_some()
    }

    /// The tool of a `tools/call`, the prompt of a `prompts/get` or the URI of a `resources/read`.
    #[inline]
    pub fn name(&self) -> Option<&str> {
        self.parsed().name.as_deref()
    }

    /// The revision that the message speaks.
    #[inline]
    pub fn revision(&self) -> Revision {
        self.2
    }

    /// The JSON text of a member of `params` other than `_meta`.
    #[inline(always)]
    pub fn param(&self, key: &str) -> Option<&str> {
        self.param_node(key).map(Node::json)
    }

    /// The outline of a member of `params` other than `_meta`. One with more than about 1,000 values
    /// is indexed on first use.
    #[doc(hidden)]
    #[inline]
    pub fn param_outline(&self, key: &str) -> Option<JsonIndex<'_>> {
        JsonIndex::of_part(self.param_node(key)?)
    }

    /// The JSON text of a member of `params._meta`.
    #[inline(always)]
    pub fn meta(&self, key: &str) -> Option<&str> {
        self.meta_node()?.get(key).map(Node::json)
    }

    /// The message's members, for writing a changed copy. The body is not read again.
    pub fn to_object(&self) -> RawObject<'_> {
        RawObject::of(self.node(0))
    }

    /// The members of `params`, in the same way.
    pub fn params_to_object(&self) -> RawObject<'_> {
        self.parsed()
            .params
            .map(|at| RawObject::of(self.node(at)))
            .unwrap_or_default()
    }

    /// The whole body.
    pub fn text(&self) -> &str {
        self.parsed().text
    }

    /// The whole body, as shareable bytes.
    pub fn bytes(&self) -> &Bytes {
        self.0.body.borrow_owner()
    }

    #[inline]
    fn parsed(&self) -> &Parsed<'_> {
        self.0.body.borrow_dependent()
    }

    #[inline]
    fn node(&self, at: usize) -> Node<'_> {
        Node::at(self.parsed().text, &self.parsed().tokens, at)
    }

    #[inline(always)]
    fn param_node(&self, key: &str) -> Option<Node<'_>> {
        self.node(self.parsed().params?)
            .get(key)
            .filter(|_| key != "_meta")
    }

    #[inline]
    pub(super) fn meta_node(&self) -> Option<Node<'_>> {
        self.parsed().meta.map(|at| self.node(at))
    }
}

impl Refusal {
    /// The reply to the request with this head.
    #[cfg(feature = "authenticate")]
    pub(crate) fn about(self, head: &http::request::Parts) -> Reply {
        self.answering(head.extensions.get().and_then(Message::id))
            .about(head)
    }
}

impl Reply {
    /// Carries the request's message and principal, for the layers above that count and log.
    #[cfg(feature = "rate-limit")]
    pub(crate) fn about(self, head: &http::request::Parts) -> Self {
        self.extension(head.extensions.get::<Message>().cloned())
            .extension(head.extensions.get::<crate::identity::Principal>().cloned())
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("id", &self.id())
            .field("method", &self.method())
            .field("revision", &self.revision())
            .finish_non_exhaustive()
    }
}
