//! Routing a message that names no call, and only to a client that is certain to have caused it.
//!
//! The candidates are the calls that the server had been sent, and had not answered, when the message arrived.
//! A call cannot end before its request is answered, so a request waits for the other candidates to end.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use mcp_edge_layers::{code, envelope::SMALL_SIZE, wire::Frame};
use mcp_edge_service::{LogLevel, Session};
use tokio::time::timeout;

use super::{
    ClientRouter, InputResponse, Sharing, TOO_MANY,
    calls::{Calls, RunningCall, is_invocation},
    origin::Origin,
    question::send_on_notification_stream,
};
use crate::backend::{owner::get_holder, upstream::tasks::RELATED_TASK};

/// How long a request waits for the other candidates to end.
const ATTRIBUTION_TIMEOUT: Duration = Duration::from_secs(5);

const NO_CLIENT: &str = "No call is running, and no single client is listening.";
const ABANDONED: &str = "The request names no call, and may belong to one that was cancelled.";
const CONCURRENT: &str = "The request names no call, and may belong to another client's. \
                          Retry the call: it then runs alone.";
const REPLACED: &str = "The request names no call, and may belong to one that was cancelled or left unanswered. \
                        The connection is replaced, so the server's state is reset. Retry the call.";

pub(super) type Routed = Result<BoxFuture<'static, InputResponse>, &'static str>;

/// What decides which calls could have sent a message.
#[derive(Clone, Copy)]
struct CandidateFilter {
    /// [`Calls::sequence`] when it arrived.
    sequence: u64,
    /// A server that asks for roots during a handshake or a list keeps them, as if no call were running.
    needs_invocation: bool,
    is_about_task: bool,
}

impl CandidateFilter {
    fn includes(self, running: &RunningCall) -> bool {
        running.was_sent_by(self.sequence)
            && (!self.needs_invocation || is_invocation(&running.recipient.round))
    }

    fn get_origin(self, calls: &Calls) -> Origin {
        let running = calls
            .running
            .iter()
            .filter(|(_, running)| self.includes(running));
        let running: Origin = running
            .map(|(key, _)| Origin::from_running_call(*key))
            .collect();
        let tasks = if self.is_about_task {
            calls.task_owners
        } else {
            Origin::None
        };
        running
            .union(calls.get_abandoned_origin(self.sequence))
            .union(tasks)
    }
}

impl ClientRouter {
    pub(super) fn route_unattributed_request(&self, method: &str, params: Option<&str>) -> Routed {
        let calls = self.calls.lock();
        let waiting = Arc::clone(&calls.waiting_requests);
        let arrival = CandidateFilter {
            sequence: calls.sequence,
            needs_invocation: method == "roots/list",
            is_about_task: params.is_some_and(|json| json.contains(RELATED_TASK)),
        };
        drop(calls);
        if let Some(routed) = self.try_route(method, params, arrival) {
            return routed;
        }
        let this = self.this.upgrade().ok_or(TOO_MANY)?;
        let size = method.len() + params.map_or(0, str::len);
        let holder = get_holder(
            self.calls
                .lock()
                .running
                .values()
                .next()
                .map(|running| &running.recipient.round),
        );
        let permit = self
            .context
            .budget
            .try_reserve_reply(holder, size, size <= SMALL_SIZE)
            .ok_or(TOO_MANY)?;
        let method = method.to_owned();
        let params = params.map(str::to_owned);
        Ok(Box::pin(async move {
            let routed = timeout(
                ATTRIBUTION_TIMEOUT,
                this.route_when_certain(&method, params.as_deref(), arrival),
            )
            .await;
            drop((params, permit, waiting));
            match routed {
                Ok(Ok(answer)) => answer.await,
                Ok(Err(cause)) => reject(&method, code::INTERNAL_ERROR, cause),
                Err(_) => reject(&method, code::INTERNAL_ERROR, this.prepare_retries(arrival)),
            }
        }))
    }

    async fn route_when_certain(
        &self,
        method: &str,
        params: Option<&str>,
        arrival: CandidateFilter,
    ) -> Routed {
        let changed = Arc::clone(&self.calls.lock().changed);
        loop {
            let change = changed.notified();
            if let Some(routed) = self.try_route(method, params, arrival) {
                return routed;
            }
            change.await;
        }
    }

    /// `None` while the origin is ambiguous.
    fn try_route(
        &self,
        method: &str,
        params: Option<&str>,
        arrival: CandidateFilter,
    ) -> Option<Routed> {
        let budget = &self.context.budget;
        let mut calls = self.calls.lock();
        let is_idle = !calls
            .running
            .values()
            .any(|running| arrival.includes(running));
        let origin = match arrival.get_origin(&calls) {
            Origin::Call(key) => {
                let answer = calls
                    .running
                    .get_mut(&(None, key))?
                    .recipient
                    .send_request(method, params, true, budget);
                return Some(answer.ok_or(TOO_MANY));
            }
            Origin::Session(key) if !is_idle => {
                let has_abandoned = calls.get_abandoned_origin(arrival.sequence) != Origin::None;
                let mut candidates: Vec<_> = calls
                    .in_session(key)
                    .filter(|it| arrival.includes(it))
                    .collect();
                let is_own = candidates.len() == 1 && !has_abandoned;
                candidates.retain(|it| {
                    is_invocation(&it.recipient.round) && it.recipient.round.is_reachable()
                });
                if let Some(newest) = candidates
                    .into_iter()
                    .max_by_key(|running| running.sequence)
                {
                    return Some(
                        newest
                            .recipient
                            .send_request(method, params, is_own, budget)
                            .ok_or(TOO_MANY),
                    );
                }
                Origin::Session(key)
            }
            Origin::Ambiguous if !is_idle => {
                drop(calls);
                // All running calls have the same roots, whichever of them asks.
                let answer = if method == "roots/list" {
                    self.roots.get_current()
                } else {
                    None
                };
                return answer.map(|answer| Ok(std::future::ready(answer).boxed()));
            }
            Origin::None => calls.clients,
            origin => origin,
        };
        drop(calls);
        let session = self.find_session(origin);
        if method == "roots/list" && is_idle {
            return Some(Ok(Arc::clone(&self.roots)
                .respond_outside_call(session)
                .boxed()));
        }
        let session = session.filter(Session::is_listening).ok_or(NO_CLIENT);
        Some(session.and_then(|session| {
            send_on_notification_stream(&session, method, params).ok_or(TOO_MANY)
        }))
    }

    /// Makes sure that the retry of each candidate can run alone, and returns the cause of the rejection.
    fn prepare_retries(&self, arrival: CandidateFilter) -> &'static str {
        let mut calls = self.calls.lock();
        let abandoned = calls.get_abandoned_origin(u64::MAX);
        let mut has_candidates = false;
        let mut may_never_end = false;
        for (&key, running) in calls
            .running
            .iter_mut()
            .filter(|(_, running)| arrival.includes(running))
        {
            let own = Origin::from_running_call(key);
            running.was_ambiguous = true;
            has_candidates = true;
            may_never_end |= running.recipient.awaits_client() || abandoned.union(own) != own;
        }
        calls.unclaimed_rejections += usize::from(has_candidates);
        match (has_candidates, may_never_end) {
            (false, _) => ABANDONED,
            (true, false) => CONCURRENT,
            (true, true) => {
                self.retire();
                REPLACED
            }
        }
    }

    /// Whether a candidate for a rejected request may have been its sender, now that it has ended.
    ///
    /// One that failed is taken for the sender. One that succeeded may have handled the rejection, unless each has been claimed.
    pub(in crate::backend::upstream) fn may_be_retried(&self, is_success: bool) -> bool {
        let mut calls = self.calls.lock();
        if !is_success {
            calls.unclaimed_rejections = calls.unclaimed_rejections.saturating_sub(1);
        }
        !is_success || calls.unclaimed_rejections > 0
    }

    /// Passes on a notification that is about no list and no resource. `level` is that of a log message.
    pub(super) fn route_unattributed_notification(&self, frame: &Frame, level: Option<LogLevel>) {
        let calls = self.calls.lock();
        let arrival = CandidateFilter {
            sequence: calls.sequence,
            needs_invocation: false,
            is_about_task: true,
        };
        let origin = match arrival.get_origin(&calls) {
            _ if matches!(calls.clients, Origin::Session(_)) => calls.clients,
            // It may have been overtaken by the response to its call, after which another client's is the only one.
            _ if self.sharing == Sharing::Caller && self.has_call_streams => Origin::Ambiguous,
            origin => origin,
        };
        if let Origin::Call(key) = origin {
            let recipient = &calls.running[&(None, key)].recipient;
            if level
                .zip(recipient.round.log_level())
                .is_some_and(|(level, minimum)| level >= minimum)
            {
                recipient.send_notification(frame.text(), &self.context.budget);
            }
            return;
        }
        drop(calls);
        if let Some(session) = self.find_session(origin)
            && level
                .zip(session.log_level())
                .is_none_or(|(level, minimum)| level >= minimum)
        {
            self.notify_sessions(&[session], frame, true);
        }
    }

    fn find_session(&self, origin: Origin) -> Option<Session> {
        let Origin::Session(key) = origin else {
            return None;
        };
        self.members.lock().get_session(key)
    }
}

pub(super) fn reject(method: &str, code: i64, cause: &str) -> InputResponse {
    tracing::warn!(
        method = format!("{method:.64}"),
        "declined a request of the upstream's: {cause}"
    );
    InputResponse::error(code, cause)
}
