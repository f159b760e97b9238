//! One conversation with an upstream, in one revision: a child, or a session that we opened.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use http::HeaderMap;
use mcp_edge_layers::wire::{Frame, RawObject};
use mcp_edge_service::{Call, CancellationToken, Error, LogLevel, Outcome};
use parking_lot::Mutex;

use super::{
    audience::ClientRouter,
    owner::IsolationKey,
    reset::ConnectionState,
    rewrite::{Rewrite, for_client, parse_outcome},
    server_info::{self, ServerInfo},
    sink::{Inbox, Responder},
    tools::Tools,
};
use crate::background::Background;

/// The ids below this are those of era detection and the handshake.
const FIRST_ID: u64 = 4;

/// How a connection's messages travel.
pub(in crate::backend) trait Transport: Send + Sync + 'static {
    type Replies: Replies;

    /// Whether a log message can be tied to the call that caused it.
    fn ties_logs_to_calls(&self) -> bool;

    fn request(
        &self,
        request: Request<'_>,
    ) -> impl Future<Output = Result<Self::Replies, Failure>> + Send;

    /// Sends a notification, on behalf of `call` if there is one, and does not wait.
    fn post(&self, method: &str, json: String, call: Option<&Call>);

    fn responder(&self) -> Responder;

    /// Whether the server may learn a client's roots.
    fn passes_roots(&self) -> bool {
        true
    }

    /// Whether the server has a process or a session for this connection alone.
    fn has_server_state(&self) -> bool {
        true
    }

    /// Makes sure that change notifications reach the inbox, and tells whether they can.
    fn open_changes(&self) -> impl Future<Output = bool> + Send {
        async { true }
    }

    /// Takes the messages that belong to no request of ours.
    fn inbox(&self) -> &Inbox;

    /// Cancelled once the transport is of no more use. Cancelling it closes the transport.
    fn closed(&self) -> &CancellationToken;
}

/// The messages that belong to one request, its response last.
pub(in crate::backend) trait Replies: Send {
    fn next(&mut self) -> impl Future<Output = Result<Frame, Error>> + Send;
}

pub(in crate::backend) struct Request<'a> {
    pub(super) id: u64,
    pub(super) method: &'a str,
    pub(super) json: String,
    /// The `Mcp-Param-*` headers.
    pub(super) headers: HeaderMap,
    /// The call on whose behalf it is made.
    pub(super) call: Option<&'a Call>,
}

pub(in crate::backend) enum Failure {
    /// The connection was gone, so the request has not run and may go over a new one.
    NotDelivered,
    Error(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(in crate::backend) struct Connection<T> {
    pub(super) transport: T,
    pub(super) server: ServerInfo,
    pub(super) background: Background,
    pub(super) audience: Arc<ClientRouter>,
    pub(super) state: Arc<ConnectionState>,
    /// How many clients subscribe to each resource. A count stays locked while the upstream is told, so
    /// that a subscription and its end cannot overtake each other.
    pub(super) watched: Mutex<HashMap<String, Arc<tokio::sync::Mutex<usize>>>>,
    /// Turns to tell it of an end, so that a client that leaves does not start a thousand requests at once.
    pub(super) unsubscribing: Arc<tokio::sync::Semaphore>,
    /// The level that a legacy server was last told.
    pub(super) log_level: Mutex<Option<LogLevel>>,
    /// Each standing stream of a session holds a clone.
    standing: Arc<()>,
    pub(super) tools: Tools,
    /// Whether callers who must not see each other's work use it.
    pub(super) is_shared: bool,
    /// The requests that wait for their response, other than `subscriptions/listen`.
    calls: AtomicUsize,
    next_id: AtomicU64,
}

/// A request in flight. Dropping it with its id tells the upstream that nobody waits any more.
struct InFlight<'a, T: Transport> {
    connection: &'a Connection<T>,
    id: Option<u64>,
    call: Option<&'a Call>,
    weight: usize,
}

impl<T: Transport> Connection<T> {
    /// `variant` tells it from a client's other connections to the server.
    pub(super) fn new(
        transport: T,
        server: ServerInfo,
        audience: Arc<ClientRouter>,
        variant: IsolationKey,
    ) -> Arc<Self> {
        let background = audience.context.background.clone();
        background.spawn({
            let closed = transport.closed().clone();
            let audience = Arc::clone(&audience);
            async move {
                closed
                    .run_until_cancelled(audience.wait_until_drained())
                    .await;
                closed.cancel();
                audience.close();
            }
        });
        let is_stateful = !server.revision.is_modern() && transport.has_server_state();
        let state = ConnectionState::new(is_stateful, variant, transport.closed().clone());
        let (watched, log_level, standing, tools, calls) = Default::default();
        let is_shared = audience.is_shared();
        Arc::new(Self {
            transport,
            server,
            background,
            audience,
            state,
            watched,
            unsubscribing: tokio::sync::Semaphore::new(16).into(),
            log_level,
            standing,
            tools,
            is_shared,
            calls,
            next_id: FIRST_ID.into(),
        })
    }

    /// Counts a use of the connection as one that a session's standing stream makes.
    pub(super) fn track_notification_stream(&self) -> Arc<()> {
        Arc::clone(&self.standing)
    }

    /// How many requests use it, and how many of those are standing streams.
    pub(super) fn users(self: &Arc<Self>) -> (usize, usize) {
        (
            Arc::strong_count(self) - 1,
            Arc::strong_count(&self.standing) - 1,
        )
    }

    pub(super) fn passes_logs(&self) -> bool {
        self.transport.ties_logs_to_calls() || !self.is_shared
    }

    pub(super) fn passes_legacy_tasks(&self, call: &Call) -> bool {
        call.session().is_some() && !self.withholds_tasks() && !self.server.revision.is_modern()
    }

    /// A task's id names neither its caller nor its server.
    pub(super) fn withholds_tasks(&self) -> bool {
        self.is_shared || self.audience.context.is_merged
    }

    fn rewrite(&self, id: Option<u64>, as_task: bool) -> Rewrite {
        Rewrite {
            upstream: self.server.revision,
            id,
            withholds_tasks: self.withholds_tasks(),
            passes_roots: self.transport.passes_roots(),
            as_task,
        }
    }

    pub(super) fn is_in_a_call(&self) -> bool {
        self.calls.load(Relaxed) > 0
    }

    /// Makes the client's own request, with its notifications going back to the client.
    pub(super) async fn forward(
        &self,
        call: &Call,
        headers: HeaderMap,
        as_task: bool,
    ) -> Result<Frame, Failure> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let json = self.rewrite(Some(id), as_task).apply(call);
        self.exchange(Request {
            id,
            method: call.method(),
            json,
            headers,
            call: Some(call),
        })
        .await
    }

    /// The same, as far as the call's outcome.
    pub(super) async fn relay(&self, call: &Call, headers: HeaderMap) -> Result<Outcome, Failure> {
        Ok(parse_outcome(
            &self.forward(call, headers, false).await?,
            Some(call),
            self.server.revision,
        )?)
    }

    /// Passes a client's notification on.
    pub(super) fn notify(&self, call: &Call) {
        self.transport.post(
            call.method(),
            self.rewrite(None, false).apply(call),
            Some(call),
        );
    }

    /// Makes a request of our own.
    pub(super) async fn ask(
        &self,
        method: &str,
        mut params: RawObject<'_>,
        call: Option<&Call>,
    ) -> Result<Outcome, Failure> {
        let id = self.next_id.fetch_add(1, Relaxed);
        if self.server.revision.is_modern() {
            params.edit("_meta", server_info::add_envelope);
            if let Some(call) = call {
                self.rewrite(None, false)
                    .declare_capabilities(&mut params, call);
            }
        }
        let json = server_info::request(id, method, &params.to_json());
        let response = self
            .exchange(Request {
                id,
                method,
                json,
                headers: HeaderMap::new(),
                call,
            })
            .await?;
        Ok(parse_outcome(&response, None, self.server.revision)?)
    }

    async fn exchange(&self, request: Request<'_>) -> Result<Frame, Failure> {
        let (id, call, listens) = (
            request.id,
            request.call,
            request.method == "subscriptions/listen",
        );
        // Dropped after `in_flight`, so that a response which has just arrived clears the abandoned request.
        let mut replies;
        let mut in_flight = InFlight {
            connection: self,
            id: Some(id),
            call,
            weight: (!listens).into(),
        };
        self.calls.fetch_add(in_flight.weight, Relaxed);
        replies = self
            .transport
            .request(request)
            .await
            .inspect_err(|failure| {
                // The server may have a request whose HTTP connection broke.
                if !matches!(failure, Failure::Error(error) if error.is_upstreams()) {
                    in_flight.id = None;
                }
            })?;
        loop {
            let frame = replies.next().await?;
            let Some(method) = frame.method() else {
                in_flight.id = None;
                return Ok(frame);
            };
            let caller = call.filter(|_| frame.get("id").is_none());
            // This is how a server on stdio, which has no stream to close, ends a subscription.
            if listens && caller.is_some() && method == "notifications/cancelled" {
                in_flight.id = None;
                return Ok(Frame::read(Frame::result("0", "{}")).expect("a frame was just written"));
            }
            let round = caller.map(|call| self.audience.latest_round(call));
            if let Some((round, params)) =
                round.and_then(|it| for_client(&method, &frame, &it).map(|params| (it, params)))
            {
                // A slow client can keep this waiting, so only one copy stays.
                let method = method.into_owned();
                drop(frame);
                round.notify_json(&method, &params).await;
            } else if !(caller.is_some() && method == "notifications/message") {
                self.transport
                    .inbox()
                    .receive(&frame, call, || self.transport.responder());
            }
        }
    }
}

impl<T: Transport> Drop for InFlight<'_, T> {
    fn drop(&mut self) {
        self.connection.calls.fetch_sub(self.weight, Relaxed);
        if let Some(id) = self.id {
            if let Some(call) = self.call {
                self.connection.audience.mark_abandoned(id, call);
            }
            let (method, params) = (
                "notifications/cancelled",
                RawObject::default().with("requestId", id.to_string()),
            );
            self.connection.transport.post(
                method,
                Frame::request(None, method, Some(&params.to_json())),
                None,
            );
        }
    }
}
