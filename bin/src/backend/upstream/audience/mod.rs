//! The clients of one connection, and which of them gets a message that names no call.

mod calls;
mod exclusion;
mod members;
mod origin;
mod question;
mod recipient;
mod roots;
mod routing;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures_util::{FutureExt, future::BoxFuture};
use mcp_edge_layers::{code, wire::Frame};
use mcp_edge_service::{Call, CancellationToken, Change, LogLevel, Session};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::coop::unconstrained, time::timeout};

use self::{
    calls::Calls,
    members::Members,
    roots::Roots,
    routing::{Routed, reject},
};
pub(super) use self::{
    calls::{CallRegistration, is_invocation},
    members::{Subscription, SubscriptionSet},
    question::{InputRequest, InputResponse},
    recipient::ClientMessage,
    roots::RootsInUse,
};
use super::{
    Context,
    owner::shares_between_clients,
    profile::Profile,
    sink::{Responder, Sink, parse_change},
};

use crate::config::values::Isolation;

/// How many of one server's requests may wait for an answer.
const MAX_OPEN: usize = 10_000;
const TOO_MANY: &str = "The client cannot take this request, or has too many open.";

/// Who may use a connection.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::backend) enum Sharing {
    /// One session, or else clients with no session that cannot be told apart.
    Client,
    /// All clients of one principal.
    Caller,
    /// Callers who must not see each other's work. They get only changes, and what comes on a call's own stream.
    Everyone,
}

/// The sink of a connection.
pub(in crate::backend) struct ClientRouter {
    this: Weak<Self>,
    /// What a legacy server was told.
    pub(super) profile: Profile,
    pub(super) sharing: Sharing,
    /// Whether responses travel on streams of their own, and so can overtake other messages.
    has_call_streams: bool,
    pub(super) context: Context,
    calls: Arc<Mutex<Calls>>,
    /// Locked before `calls`.
    members: Arc<Mutex<Members>>,
    roots: Arc<Roots>,
    /// Shared by ordinary calls, and exclusive for one that must run alone.
    lock: Arc<Semaphore>,
    /// The server's requests that wait for a client, by the JSON text of their id.
    asked: Arc<Mutex<HashMap<String, CancellationToken>>>,
    /// Cancelled once new calls must use a new connection.
    pub(super) retired: CancellationToken,
    closed: CancellationToken,
}

impl Sharing {
    /// For the connection of the caller of `call`, where it does not serve everyone.
    pub(super) fn from_isolation(call: &Call, isolation: Isolation) -> Self {
        if shares_between_clients(call, isolation) {
            Self::Caller
        } else {
            Self::Client
        }
    }
}

impl ClientRouter {
    pub(super) fn new(
        profile: Profile,
        sharing: Sharing,
        has_call_streams: bool,
        context: &Context,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            profile,
            sharing,
            has_call_streams,
            context: context.clone(),
            calls: Arc::default(),
            members: Arc::default(),
            roots: Arc::default(),
            lock: exclusion::new_lock(),
            asked: Arc::default(),
            retired: CancellationToken::new(),
            closed: CancellationToken::new(),
        })
    }

    pub(super) fn is_shared(&self) -> bool {
        self.sharing == Sharing::Everyone
    }

    /// Withdraws the open questions, and lets go of the sessions.
    pub(super) fn close(&self) {
        self.closed.cancel();
        drop(std::mem::take(&mut *self.members.lock()));
    }

    /// Asks the client of `call`, on its stream. `None` if that cannot be done.
    pub(super) fn ask(
        &self,
        call: &Call,
        method: &str,
        params: Option<&str>,
    ) -> Option<BoxFuture<'static, InputResponse>> {
        self.calls.lock().get_mut(call)?.recipient.send_request(
            method,
            params,
            true,
            &self.context.budget,
        )
    }

    /// Each task that waits for an answer, or to send one, holds a clone of `asked`.
    fn has_too_many_open(&self) -> bool {
        Arc::strong_count(&self.asked) > MAX_OPEN
    }

    /// Finds the client for a request of the server's. The error is why there is none.
    fn route(&self, method: &str, params: Option<&str>, call: Option<&Call>) -> Routed {
        if self.has_too_many_open() {
            return Err(TOO_MANY);
        }
        if !self.profile.admits(method) {
            return Err("The client has not declared the capability for this request.");
        }
        if method == "roots/list"
            && let Some(answer) = self.roots.take_announced()
        {
            return Ok(std::future::ready(answer).boxed());
        }

        if let Some(call) = call {
            return self.ask(call, method, params).ok_or(TOO_MANY);
        }
        if self.is_shared() {
            return Err("Several callers share this server, and the request names none of them.");
        }
        self.route_unattributed_request(method, params)
    }

    /// A server that floods us with requests, and reads no responses, loses some.
    fn respond_now(&self, mut responding: BoxFuture<'static, ()>, id_size: usize) {
        let has_capacity = id_size <= 256 && !self.has_too_many_open();
        if unconstrained(&mut responding).now_or_never().is_none() && has_capacity {
            let counted = Arc::clone(&self.asked);
            self.context.background.spawn(
                self.closed
                    .child_token()
                    .run_until_cancelled_owned(responding.map(|()| drop(counted))),
            );
        }
    }

    /// Gives a frame to each of `sessions`: on the stream of one of its calls, or else on its standing one.
    fn notify_sessions(&self, sessions: &[Session], frame: &Frame, prefers_call: bool) {
        let mut calls = self.calls.lock();
        for session in sessions {
            let stream = if prefers_call || !session.is_listening() {
                calls.find_stream(session.key())
            } else {
                None
            };
            if !stream
                .is_some_and(|stream| stream.send_notification(frame.text(), &self.context.budget))
            {
                session.send(frame.text().to_owned());
            }
        }
    }
}

impl Sink for ClientRouter {
    fn notification(&self, method: &str, frame: &Frame, _: Option<&Call>) {
        match (method, parse_change(method, frame)) {
            (_, Some(_)) if self.context.is_merged => {}
            (_, Some(Change::Resource(uri))) => {
                // A server may take anything for a part of what a client subscribed to.
                let subscribers = self.members.lock().subscribed_to(&uri, !self.is_shared());
                self.notify_sessions(&subscribers, frame, false);
            }
            (_, Some(_)) => {
                let sessions = self.members.lock().sessions();
                self.notify_sessions(&sessions, frame, false);
            }
            ("notifications/cancelled", _) => {
                let asked = frame
                    .get_in("params", "requestId")
                    .and_then(|id| self.asked.lock().remove(id));
                asked.iter().for_each(CancellationToken::cancel);
            }
            _ if self.is_shared() || method == "notifications/progress" => {}
            ("notifications/message", _) => {
                let level = frame
                    .get_in("params", "level")
                    .and_then(|json| serde_json::from_str::<LogLevel>(json).ok());
                if level.is_some() {
                    self.route_unattributed_notification(frame, level);
                }
            }
            _ => self.route_unattributed_notification(frame, None),
        }
    }

    fn late_response(&self, id: u64) {
        self.calls.lock().mark_answered(id);
    }

    fn request(&self, method: &str, frame: &Frame, call: Option<&Call>, respond: Responder) {
        let id = frame.get("id").unwrap_or("null").to_owned();
        let routed = match method {
            "ping" => Err(InputResponse::Result("{}".into())),
            _ => self
                .route(method, frame.get("params"), call)
                .map_err(|cause| reject(method, code::METHOD_NOT_FOUND, cause)),
        };
        let answer = match routed {
            Ok(answer) => answer,
            Err(at_once) => return self.respond_now(respond(at_once.into_frame(&id)), id.len()),
        };
        let (withdrawn, asked, limit) = (
            self.closed.child_token(),
            Arc::clone(&self.asked),
            self.context.call_timeout,
        );
        asked.lock().insert(id.clone(), withdrawn.clone());
        self.context
            .background
            .spawn(withdrawn.run_until_cancelled_owned(async move {
                let answer = timeout(limit, answer)
                    .await
                    .unwrap_or_else(|_| InputResponse::none());
                asked.lock().remove(&id);
                respond(answer.into_frame(&id)).await;
            }));
    }
}
