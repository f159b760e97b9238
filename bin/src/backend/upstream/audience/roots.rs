//! Roots for a server that asks for them outside any call, and keeps them.
//!
//! A modern client can be asked only within a call, and so can a legacy one with no standing stream.
//! So a call waits until the server has the roots of its own client, and the server keeps them while it runs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::OptionFuture;
use mcp_edge_layers::method::{MethodKind, classify_method};
use mcp_edge_service::{Call, CancellationToken, Error, Session};
use tokio::{
    select,
    sync::{Mutex, watch},
    time::{Instant, sleep_until, timeout, timeout_at},
};

use super::{ClientRouter, InputResponse, question::send_on_notification_stream};

/// How long after its start a server is expected to ask, if it ever does.
const INITIAL_REQUEST_TIMEOUT: Duration = Duration::from_millis(500);
/// Nothing tells when a server has applied an answer, so it gets this long.
const ROOTS_UPDATE_DELAY: Duration = Duration::from_millis(100);

/// How long a call waits for a legacy client's answer: on its standing stream, and then on the call's.
const NOTIFICATION_STREAM_TIMEOUT: Duration = Duration::from_secs(1);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a call waits for those that run with other roots.
const ROOTS_LOCK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Roots {
    /// Cancelled once the server has asked outside a call.
    are_wanted: CancellationToken,
    /// Each request of the server's that waits holds a receiver.
    given: watch::Sender<Option<ProvidedRoots>>,
    /// Whether the server has been told to ask again, and has not yet done so.
    is_announced: AtomicBool,
    /// Each running call holds a receiver.
    users: watch::Sender<()>,
    /// Held by the call that may change the roots next.
    turn: Mutex<()>,
    /// When the connection had its first call.
    started: std::sync::OnceLock<Instant>,
}

/// Keeps the server's roots from being replaced by another client's.
pub(in crate::backend::upstream) struct RootsInUse {
    _user: watch::Receiver<()>,
}

#[derive(Clone)]
struct ProvidedRoots {
    /// The key of the session that gave them. Calls with no session are never taken to be of one client.
    session: Option<u128>,
    answer: InputResponse,
    time: Instant,
}

impl ProvidedRoots {
    fn is_from(&self, session: Option<u128>) -> bool {
        session.is_some() && self.session == session
    }
}

impl Roots {
    /// The answer for a server that asks because we told it to.
    pub(super) fn take_announced(&self) -> Option<InputResponse> {
        if self.is_announced.swap(false, Relaxed) {
            self.get_current()
        } else {
            None
        }
    }

    /// The roots with which every running call was started, if the server keeps any.
    pub(super) fn get_current(&self) -> Option<InputResponse> {
        self.given
            .borrow()
            .as_ref()
            .map(|given| given.answer.clone())
            .filter(|answer| *answer != InputResponse::none())
    }

    pub(super) fn respond_outside_call(
        self: Arc<Self>,
        session: Option<Session>,
    ) -> impl Future<Output = InputResponse> {
        // A session is asked each time, as it would be without us.
        if session.is_some() {
            self.given.send_replace(None);
        }
        let mut given = self.given.subscribe();
        let asked = session.and_then(|session| {
            Some((
                session.key(),
                send_on_notification_stream(&session, "roots/list", None)?,
            ))
        });
        self.are_wanted.cancel();
        async move {
            let (session, asked) = asked.unzip();
            select! {
                Some(answer) = OptionFuture::from(asked) => self.give(session, answer),
                Some(answer) = async { Some(given.wait_for(Option::is_some).await.ok()?.as_ref()?.answer.clone()) } => answer,
            }
        }
    }

    fn give(&self, session: Option<u128>, answer: InputResponse) -> InputResponse {
        self.given.send_replace(Some(ProvidedRoots {
            session,
            answer: answer.clone(),
            time: Instant::now(),
        }));
        answer
    }

    /// Gives the server `answer`, once no call runs with other roots.
    async fn take_turn(
        &self,
        session: Option<u128>,
        answer: Option<InputResponse>,
        announce: impl FnOnce(),
    ) -> Result<RootsInUse, Error> {
        let are_given = |answer: &InputResponse| {
            self.given
                .borrow()
                .as_ref()
                .is_some_and(|given| given.answer == *answer)
        };
        let mut _turn = None;
        // With the roots that are in use a call need not queue, since those that run may be waiting for it.
        if !answer
            .as_ref()
            .is_some_and(|answer| matches!(answer, InputResponse::Result(_)) && are_given(answer))
        {
            let others_end = async { (self.turn.lock().await, self.users.closed().await) };
            let busy = |_| {
                Error::busy(
                    "The server is working with another client's roots. Retry when that call has ended.",
                )
            };
            _turn = Some(
                timeout(ROOTS_LOCK_TIMEOUT, others_end)
                    .await
                    .map_err(busy)?,
            );
            let has_others = self
                .given
                .borrow()
                .as_ref()
                .is_some_and(|given| !given.is_from(session));
            match answer {
                Some(answer)
                    if matches!(answer, InputResponse::Result(_)) && are_given(&answer) => {}
                Some(answer) if matches!(answer, InputResponse::Result(_)) || !has_others => {
                    let is_awaited = self.given.receiver_count() > 0;
                    if matches!(self.give(session, answer), InputResponse::Result(_)) && !is_awaited
                    {
                        self.is_announced.store(true, Relaxed);
                        announce();
                    }
                }
                None if !has_others => {}
                _ => {
                    return Err(Error::failure(
                        "The client gave no roots, and the server has another client's.",
                    ));
                }
            }
        }
        let in_use = RootsInUse {
            _user: self.users.subscribe(),
        };
        self.given
            .send_modify(|given| given.iter_mut().for_each(|given| given.session = session));
        let given = self
            .given
            .borrow()
            .as_ref()
            .map(|given| given.time + ROOTS_UPDATE_DELAY);
        OptionFuture::from(given.filter(|&time| time > Instant::now()).map(sleep_until)).await;
        Ok(in_use)
    }

    /// Waits until the server has been given the roots of `session`.
    async fn given_by(&self, session: Option<u128>) {
        while self
            .given
            .borrow()
            .as_ref()
            .is_none_or(|given| !given.is_from(session))
        {
            // A receiver of our own would be taken for a request that waits.
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

impl ClientRouter {
    /// The roots of the client of `call` have changed. If the server has them, it is no longer known what it has.
    pub(in crate::backend::upstream) fn forget_roots(&self, call: &Call) {
        let forget = |given: &mut ProvidedRoots| given.answer = InputResponse::none();
        self.roots.given.send_modify(|given| {
            given
                .iter_mut()
                .filter(|it| it.is_from(call.session().map(Session::key)))
                .for_each(forget)
        });
    }

    /// Returns once `call` may run. `announce` tells the server to ask again.
    pub(in crate::backend::upstream) async fn provide_roots(
        &self,
        call: &Call,
        announce: impl FnOnce(),
    ) -> Result<Option<RootsInUse>, Error> {
        let started = *self.roots.started.get_or_init(Instant::now);
        let mut in_use = None;
        if matches!(classify_method(call.method()), MethodKind::Invoke(_))
            && timeout_at(
                started + INITIAL_REQUEST_TIMEOUT,
                self.roots.are_wanted.cancelled(),
            )
            .await
            .is_ok()
        {
            let answer = self.roots_of(call).await;
            in_use = Some(
                self.roots
                    .take_turn(call.session().map(Session::key), answer, announce)
                    .await?,
            );
        }
        Ok(in_use)
    }

    /// A modern client is asked for each call: two windows of one app look the same, and neither can report a change.
    async fn roots_of(&self, call: &Call) -> Option<InputResponse> {
        let roots = &*self.roots;
        let session = call.session().map(Session::key);
        if call.session().is_some_and(Session::is_listening) && roots.given.receiver_count() > 0 {
            _ = timeout(NOTIFICATION_STREAM_TIMEOUT, roots.given_by(session)).await;
        }
        let known = roots
            .given
            .borrow()
            .clone()
            .filter(|given| given.is_from(session));
        match known.filter(|given| given.answer != InputResponse::none()) {
            Some(given) => Some(given.answer),
            None => self.ask_for_roots(call).await,
        }
    }

    async fn ask_for_roots(&self, call: &Call) -> Option<InputResponse> {
        let answer = self.ask(call, "roots/list", None)?;
        if call.session().is_some() {
            timeout(RESPONSE_TIMEOUT, answer).await.ok()
        } else {
            Some(answer.await)
        }
    }
}
