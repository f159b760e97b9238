//! A server behind us, as a handler.
//!
//! An [`Upstream`] asks its [`Connector`] for the [`Connection`] that a call may use, and rewrites
//! the call for it. The two kinds of connector are in [`http`] and [`stdio`].

// Each module depends only on those below it, and on the types here.
pub(crate) mod http;
pub(crate) mod stdio;

mod duplex;

mod pool;

mod churn;
mod retries;
mod suspension;

mod methods;

mod legacy_state;

mod listen;
mod tool_call;

mod connection;

mod audience;
mod reset;
mod rewrite;

pub(super) mod server_info;

mod profile;

mod context;
mod response_id;
mod sink;
pub(super) mod tasks;
#[cfg(test)]
mod testing;
mod tools;

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    task::{self, Poll},
};

use futures_util::future::BoxFuture;
use mcp_edge_service::{Call, Error, Outcome, Subscriptions};
use tower::Service;
use tracing::Instrument;

use self::{
    audience::Sharing,
    churn::ChurnDetector,
    connection::{Connection, Failure, Transport},
    profile::Profile,
    suspension::{PendingCall, Suspended},
};
pub(crate) use self::{
    context::{Context, ResetTrackers, UpstreamEvent},
    sink::OUTPUT_TARGET,
};
pub(super) use self::{
    legacy_state::ROOTS_CHANGED, profile::CLIENT_INFO, sink::parse_change, suspension::WaitingCalls,
};
use super::{
    failure::build_bad_gateway_error,
    owner::{self, IsolationKey},
    source::{Lister, Source},
};

/// How many connections a call is tried on, where each was gone before the call was sent.
const MAX_ATTEMPTS: usize = 3;

/// Finds or opens the connection that a call may use.
pub(super) trait Connector: Send + Sync + 'static {
    type Transport: Transport;

    fn connection_for(
        self: &Arc<Self>,
        call: &Call,
    ) -> impl Future<Output = Result<Arc<Connection<Self::Transport>>, Error>> + Send;

    /// Who may cancel or resume a call, and get the same lists.
    fn owner_of(&self, call: &Call) -> IsolationKey;

    /// Whether the operator has declared that the server loses nothing when its connection is replaced.
    fn is_stateless(&self) -> bool;

    fn is_ready(&self) -> impl Future<Output = bool> + Send;

    /// Whether the caller has a connection of its own.
    fn is_used_by(&self, call: &Call) -> bool;

    fn lister_for(&self, _: &Call) -> Lister {
        Lister::Common
    }

    /// Waits until the caller's calls go over another connection, though this one is still open.
    fn until_replaced(
        self: Arc<Self>,
        _: &Connection<Self::Transport>,
        _: &Call,
    ) -> BoxFuture<'static, ()> {
        Box::pin(std::future::pending())
    }
}

/// The handler that passes each call to another server, in that server's era.
pub(super) struct Upstream<C>(Arc<Shared<C>>);

struct Shared<C> {
    connector: Arc<C>,
    context: Context,
    suspended: Suspended,
    churn: ChurnDetector,
}

impl<C: Connector> Upstream<C> {
    pub(super) fn new(connector: Arc<C>, context: &Context, waiting: WaitingCalls) -> Self {
        Self(Arc::new(Shared {
            connector,
            context: context.clone(),
            suspended: Suspended::new(context, waiting),
            churn: ChurnDetector::default(),
        }))
    }

    async fn request(self, call: Call) -> Result<Outcome, Error> {
        Profile::check_size(&call)?;
        let Shared {
            connector,
            context,
            suspended,
            ..
        } = &*self.0;
        let mut resumed = suspended.resume(&call, || connector.owner_of(&call));
        let retry = if resumed.is_some() {
            None
        } else {
            context.retries.find(&call)
        };
        let mut in_flight =
            (call.method() != "subscriptions/listen").then(|| context.in_flight.token());
        for _ in 0..MAX_ATTEMPTS {
            let mut work = match resumed.take() {
                Some(work) => work,
                None => {
                    self.start(
                        connector.connection_for(&call).await?,
                        &call,
                        retry.is_some(),
                    )
                    .await?
                }
            };
            let result = match work.run(&call).await {
                Some(Err(Failure::NotDelivered)) => {
                    if call.method() == "tools/call" {
                        work.connection.tool_call_count.fetch_sub(1, SeqCst);
                    }
                    continue;
                }
                Some(Err(Failure::Error(error))) => Some(Err(error)),
                Some(Ok(outcome)) => Some(Ok(outcome)),
                None => None,
            };
            if let Some(retry) = retry {
                context.retries.remove(retry);
            }
            let Some(result) = result else {
                work.in_flight = work.in_flight.take().or(in_flight.take());
                return suspended.suspend(work, &call, connector.owner_of(&call));
            };
            return self.finish(work, &call, result).await;
        }
        Err(build_bad_gateway_error("drops its connections"))
    }

    async fn start(
        &self,
        connection: Arc<Connection<C::Transport>>,
        call: &Call,
        is_retry: bool,
    ) -> Result<PendingCall, Error> {
        let Shared {
            connector,
            context,
            churn,
            ..
        } = &*self.0;
        let is_modern = connection.server.revision.is_modern();
        if !is_modern
            && call.message().revision().is_modern()
            && call
                .message()
                .param("requestState")
                .is_some_and(|it| it != "null")
        {
            return Err(suspension::build_unknown_state_error());
        }
        let audience = Arc::clone(&connection.audience);
        let state = Arc::clone(&connection.state);
        if !connector.is_stateless() {
            context.resets.admit(call, &state, is_retry).await?;
        }
        if call.method() == "tools/call"
            && state.tool_call_count.fetch_add(1, SeqCst) == 0
            && call.session().is_some()
            && audience.sharing == Sharing::Client
        {
            context
                .background
                .span
                .in_scope(|| churn.record(call, &state));
        }
        if call.method() != "subscriptions/listen" {
            let registration = audience.register(call, is_modern);
            let outcome = Box::pin(methods::request(connection, call.clone(), is_retry));
            return Ok(PendingCall::new(outcome, registration, audience, state));
        }
        let replaced = Arc::clone(connector).until_replaced(&connection, call);
        let retired = audience.retired.clone();
        let call = call.clone();
        let listening = async move {
            tokio::select! {
                outcome = methods::request(connection, call.clone(), false) => outcome,
                _ = retired.run_until_cancelled(replaced) => Ok(Subscriptions::ending(call.message())),
            }
        };
        Ok(PendingCall::new(Box::pin(listening), None, audience, state))
    }

    async fn finish(
        &self,
        work: PendingCall,
        call: &Call,
        mut result: Result<Outcome, Error>,
    ) -> Result<Outcome, Error> {
        let Shared {
            connector, context, ..
        } = &*self.0;
        if work.was_ambiguous
            && work
                .audience
                .may_be_retried(result.as_ref().is_ok_and(|it| !it.is_tool_error()))
        {
            context.retries.insert(call);
        }
        let has_closed = result.as_ref().is_err_and(Error::is_upstreams)
            && work.connection.closed.is_cancelled();
        if (has_closed || work.audience.retired.is_cancelled())
            && call.method() == "tools/call"
            && !connector.is_stateless()
        {
            result = Box::pin(context.resets.annotate(call, &work.connection, result)).await;
        }
        // The upstream does not know that the caller had to sign in for this.
        if call.principal().is_some() {
            result.map(Outcome::private)
        } else {
            result
        }
    }

    async fn notify(self, call: Call) -> Result<Outcome, Error> {
        Profile::check_size(&call)?;
        if methods::may_pass(&call) {
            methods::notification(&*self.0.connector.connection_for(&call).await?, &call);
        }
        Ok(Outcome::empty())
    }
}

impl<C: Connector> Source for Upstream<C> {
    fn owner_of(&self, call: &Call) -> IsolationKey {
        self.0.connector.owner_of(call)
    }

    fn is_ready(&self) -> BoxFuture<'_, bool> {
        Box::pin(self.0.connector.is_ready())
    }

    fn is_used_by(&self, call: &Call) -> bool {
        self.0.connector.is_used_by(call)
    }

    fn lister_for(&self, call: &Call) -> Lister {
        self.0.connector.lister_for(call)
    }
}

impl<C> Clone for Upstream<C> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<C: Connector> Service<Call> for Upstream<C> {
    type Response = Outcome;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Outcome, Error>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> Self::Future {
        if call.message().is_request() && self.0.context.is_merged {
            // Among several servers, a log line must say which it is about.
            Box::pin(
                self.clone()
                    .request(call)
                    .instrument(self.0.context.background.span.clone()),
            )
        } else if call.message().is_request() {
            Box::pin(self.clone().request(call))
        } else {
            Box::pin(self.clone().notify(call))
        }
    }
}
