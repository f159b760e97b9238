//! One MCP call as its handler sees it, and what a handler returns.

pub(crate) mod arguments;
mod client_request;
mod derived;
mod ending;
pub(crate) mod error;
mod filter;
mod headers;
mod listening;
pub(crate) mod outbox;
mod outcome;
mod progress;
pub(crate) mod questions;
pub(crate) mod route;
pub(crate) mod schema;
mod session;
pub(crate) mod state;
mod subscriptions;
pub(crate) mod validator;

use std::{
    fmt,
    sync::{Arc, atomic::AtomicBool},
    time::Instant,
};

use http::{Extensions, HeaderMap, HeaderName, HeaderValue};
use mcp_edge_layers::{
    Credential, MalformedCredential, Message, Principal,
    wire::{Frame, JsonIndex, meta, unquote},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::{
    client_request::ClientRequest,
    derived::SideCall,
    ending::{CallStatus, CallStatusSlot},
    error::{BoxError, Error, InvalidDefinition, Result},
    listening::Listening,
    outcome::{CacheHints, Outcome},
    progress::{Amount, Total},
    questions::Root,
    route::Route,
    session::{Handshake, Session},
    state::State,
    subscriptions::{Change, Interests, Subscriptions},
};
use self::{outbox::Outbox, questions::RoundState, state::States};

/// One call: its message, who sent it, and the way to report back while it runs. Clones are cheap.
///
/// A handler's future is dropped when its call is cancelled. Work that it spawned can watch
/// [`cancelled`](Self::cancelled).
#[derive(Clone)]
pub struct Call(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) message: Message,
    pub(crate) headers: HeaderMap,
    pub(crate) extensions: Extensions,
    pub(crate) received_at: Instant,
    /// Whether the transport can deliver anything before the response.
    pub(crate) takes_notifications: bool,
    /// Whether the transport has headers, in which a client must then repeat some arguments.
    pub(crate) has_headers: bool,
    pub(crate) log_level: Option<LogLevel>,
    pub(crate) session: Option<Session>,
    /// The client's own call, if this is a later round of it or a changed copy.
    pub(crate) first_round: Option<Call>,
    /// The call that `with_params` copied this one from.
    pub(crate) parent: Option<Call>,
    /// Whether a server or a middleware runs this call as a round. Its copies then use its `dialogue`.
    pub(crate) is_round: AtomicBool,
    /// Whether a server is running that round.
    pub(crate) is_in_server: AtomicBool,
    /// Whether its arguments were replaced, so that the `Mcp-Param-*` headers mirror those of an ancestor.
    pub(crate) has_new_arguments: bool,
    /// Of the server that is handling the call.
    pub(crate) states: Mutex<Option<Arc<States>>>,
    pub(crate) outbox: Outbox,
    pub(crate) round_state: Mutex<Option<Box<RoundState>>>,
}

impl Shared {
    pub(crate) fn new(
        message: Message,
        headers: HeaderMap,
        extensions: Extensions,
        session: Option<Session>,
    ) -> Self {
        let (takes_notifications, outbox, round_state) =
            (message.is_request(), Outbox::default(), Mutex::default());
        Self {
            message,
            headers,
            extensions,
            received_at: Instant::now(),
            takes_notifications,
            has_headers: true,
            log_level: None,
            states: Mutex::default(),
            session,
            first_round: None,
            parent: None,
            is_round: AtomicBool::new(false),
            is_in_server: AtomicBool::new(false),
            has_new_arguments: false,
            outbox,
            round_state,
        }
    }
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// The severity of a log message, as in syslog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    /// Detail for debugging.
    Debug,
    /// Ordinary information.
    Info,
    /// A normal but significant event.
    Notice,
    /// A warning.
    Warning,
    /// An error.
    Error,
    /// A component has failed.
    Critical,
    /// Someone must act now.
    Alert,
    /// The system is unusable.
    Emergency,
}

impl Call {
    /// The method. A legacy client's `initialize` reaches a handler as `server/discover`.
    pub fn method(&self) -> &str {
        match self.0.message.method() {
            "initialize" => "server/discover",
            method => method,
        }
    }

    /// The message as received.
    pub fn message(&self) -> &Message {
        &self.0.message
    }

    /// The name of the tool, if this is a `tools/call`.
    #[must_use]
    pub fn tool_name(&self) -> Option<&str> {
        self.message()
            .name()
            .filter(|_| self.method() == "tools/call")
    }

    /// The JSON text of the arguments of a tool or a prompt.
    pub fn arguments(&self) -> &str {
        self.message()
            .param("arguments")
            .filter(|&json| json != "null")
            .unwrap_or("{}")
    }

    /// The same, indexed.
    #[doc(hidden)]
    pub fn outline_of_arguments(&self) -> JsonIndex<'_> {
        let given = self
            .message()
            .param_outline("arguments")
            .filter(|outline| outline.root().opening() != b'n');
        given
            .or_else(|| JsonIndex::of(self.arguments()))
            .expect("Envelope admits only JSON")
    }

    /// The headers that came with the message.
    pub fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }

    /// What the transport and the layers above attached to the message.
    pub fn extensions(&self) -> &Extensions {
        &self.0.extensions
    }

    /// When the service received the message. A call that is derived from another has the same value.
    pub fn received_at(&self) -> Instant {
        self.0.received_at
    }

    /// The caller's credential, which was parsed but not necessarily verified.
    ///
    /// # Errors
    /// A failure that tells the caller what was wrong and what to send.
    pub fn credential(&self) -> Result<&Credential, Error> {
        self.extensions().get().ok_or_else(|| {
            let cause = self.extensions().get::<MalformedCredential>().map_or("none was sent".into(), ToString::to_string);
            Error::failure(format!(
                "This needs a credential, and {cause}. Send the header Authorization: ApiKey <orgId>:<64 hex>, or Bearer <token>."
            ))
        })
    }

    /// The caller, if a layer verified its credential.
    pub fn principal(&self) -> Option<&Principal> {
        self.extensions().get()
    }

    /// The session of a legacy client, where the service keeps them.
    pub fn session(&self) -> Option<&Session> {
        self.0.session.as_ref()
    }

    /// What the client declared that it can do. Nothing is known of a legacy one without a session.
    pub fn client_capabilities(&self) -> Value {
        serde_json::from_str(self.client_capabilities_json()).unwrap_or_else(|_| json!({}))
    }

    /// The same as JSON text.
    #[doc(hidden)]
    pub fn client_capabilities_json(&self) -> &str {
        let in_envelope = || {
            self.message()
                .meta(meta::CLIENT_CAPABILITIES)
                .filter(|_| self.message().revision().is_modern())
        };
        self.session()
            .map(|session| &*session.handshake().capabilities)
            .or_else(in_envelope)
            .unwrap_or("{}")
    }

    /// A number that tells this call from any other for as long as it exists.
    #[doc(hidden)]
    pub fn key(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn outbox(&self) -> &Outbox {
        &self.0.first_round.as_ref().unwrap_or(self).0.outbox
    }

    /// `traceparent`, `tracestate` and `baggage`, as headers for an outgoing request.
    ///
    /// They come from `_meta` if it has a `traceparent`, else from the HTTP headers.
    pub fn trace_context(&self) -> HeaderMap {
        let in_meta = |name| HeaderValue::try_from(&*unquote(self.message().meta(name)?)?).ok();
        let prefers_meta = in_meta("traceparent").is_some();
        let value = |name| {
            if prefers_meta {
                in_meta(name)
            } else {
                self.headers().get(name).cloned().or_else(|| in_meta(name))
            }
        };
        let names = ["traceparent", "tracestate", "baggage"];
        names
            .into_iter()
            .filter_map(|name| Some((HeaderName::from_static(name), value(name)?)))
            .collect()
    }

    /// The least severe log message that reaches this client, if any does.
    pub fn log_level(&self) -> Option<LogLevel> {
        self.session()
            .and_then(Session::log_level)
            .or(self.0.log_level)
    }

    /// Sends a log message to the client, if it takes messages of this level.
    pub async fn log(&self, level: LogLevel, data: impl Into<Value>) {
        if self.log_level().is_some_and(|least| level >= least) {
            self.notify(
                "notifications/message",
                &json!({"level": level, "data": data.into()}),
            )
            .await;
        }
    }

    /// Sends any notification on this call's stream, and waits while the client is behind.
    pub async fn notify(&self, method: &str, params: &(impl Serialize + ?Sized)) {
        match serde_json::to_string(params) {
            Ok(params) => self.notify_json(method, &params).await,
            Err(error) => tracing::warn!(method, %error, "a notification could not be serialised"),
        }
    }

    /// The same with the JSON text of the parameters.
    #[doc(hidden)]
    pub async fn notify_json(&self, method: &str, params: &str) {
        self.send(Frame::request(None, method, Some(params))).await;
    }

    /// Whether the handler was stopped: its client went away or cancelled, or a layer such as a timeout gave up.
    pub fn is_cancelled(&self) -> bool {
        self.outbox().is_cancelled()
    }

    /// Waits until the call [is cancelled](Self::is_cancelled).
    pub async fn cancelled(&self) {
        self.outbox().cancelled().await;
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(self.message()).finish()
    }
}
