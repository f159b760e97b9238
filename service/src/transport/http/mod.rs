//! Streamable HTTP: the choice between JSON and an event stream, and status codes.

mod accept;
mod start;
mod stream;

use std::{
    convert::Infallible,
    future::poll_fn,
    hash::Hash,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_body::Body;
use mcp_edge_layers::{Envelope, Message, ResponseBody, code, header::SESSION_ID, wire::RawObject};
use tokio_util::sync::CancellationToken;
use tower::{Layer, Service};

pub use self::stream::EventStream;
use self::{
    accept::Accept,
    start::{Started, start},
};
use crate::{
    call::{BoxError, Call, Error, InvalidDefinition, LogLevel, Outcome, Route},
    dispatch::{Cancellations, Dispatcher, Rendered, Running, Step, render},
    server::Server,
    transport::sessions::Sessions,
};

type McpResponse = Response<ResponseBody<EventStream>>;

/// How long a standing stream's head waits for its subscriptions to be in effect.
const NOTIFICATION_STREAM_HEAD_TIMEOUT: Duration = Duration::from_secs(1);

/// An MCP endpoint for 2026-07-28 and 2025-era clients, as a tower service. It is stateless unless it is
/// given [`sessions`](Self::sessions).
///
/// [`Server::build`](crate::Server::build) makes one. It belongs beneath the layers of
/// [`mcp_edge_layers`], since it checks neither host nor origin; if no `Envelope` is among them, it
/// reads the body itself.
#[derive(Clone, Debug)]
pub struct McpService(pub(super) Arc<Dispatcher>, Option<Arc<Sessions>>);

impl Server {
    /// The server as a service for HTTP or stdio, or the first definition that was invalid.
    pub fn build(self) -> Result<McpService, InvalidDefinition> {
        let identity = self.identity();
        Ok(McpService(
            Dispatcher::new(self.into_handler()?, Some(identity)).into(),
            None,
        ))
    }
}

impl McpService {
    /// An endpoint over any service from a [`Call`] to its [`Outcome`].
    ///
    /// The handler speaks 2026-07-28 and answers `server/discover`; the endpoint does the rest for
    /// legacy clients. It gets notifications too, and their outcome is dropped.
    pub fn new<S>(handler: S) -> Self
    where
        S: Service<Call, Response = Outcome, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        Self(Dispatcher::new(Route::new(handler), None).into(), None)
    }

    /// Gives legacy clients sessions. A `Stack` above must then have `MethodGuard::with_sessions`.
    ///
    /// A handler's questions and changes then reach them. It also gets their `logging/setLevel`,
    /// `resources/subscribe` and `resources/unsubscribe`, and need not know those methods.
    pub fn sessions(mut self, sessions: Sessions) -> Self {
        self.1 = Some(sessions.into());
        self
    }

    /// The JSON response that gives `outcome` to `request` in the form of its era, for a layer that
    /// answers in a handler's place.
    pub fn answer(request: &Message, outcome: Result<Outcome, Error>) -> Response<Bytes> {
        let rendered = render(request, outcome, None);
        let (ending, status) = (rendered.ending.clone(), status_of(&rendered, request));
        let mut response = json_response(rendered, status, HeaderMap::new());
        response.extensions_mut().insert(ending);
        response
    }

    /// Says whose call a `notifications/cancelled` may stop, when a legacy client has no session.
    ///
    /// Every client counts its ids from 1, so a cancellation reaches only a call with the same `owner`.
    /// By default that is the principal or else the credential, and a client with neither cancels nothing.
    pub fn cancellable_by<K: Hash>(
        mut self,
        owner: impl Fn(&Call) -> K + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).cancellations = Cancellations::new(owner).into();
        self
    }

    /// Makes every cacheable result for a verified caller `private`, whatever the handler says.
    #[doc(hidden)]
    pub fn private_for_principals(mut self) -> Self {
        Arc::make_mut(&mut self.0).is_private_for_principals = true;
        self
    }

    /// The same endpoint over another handler. Its sessions go on, and calls that still run can be cancelled.
    #[doc(hidden)]
    pub fn with_handler(mut self, handler: Route) -> Self {
        let dispatcher = Arc::make_mut(&mut self.0);
        (dispatcher.handler, dispatcher.server_info) = (handler, None);
        self
    }

    pub(super) fn has_sessions(&self) -> bool {
        self.1.is_some()
    }

    /// How many sessions it keeps now.
    pub fn session_count(&self) -> usize {
        self.1.as_deref().map_or(0, Sessions::count)
    }

    /// Gives each modern result this `serverInfo`, as JSON text, whichever handler wrote it. Text that is not an object sets none.
    #[doc(hidden)]
    pub fn identified_as(mut self, server_info: &str) -> Self {
        Arc::make_mut(&mut self.0).server_info =
            RawObject::parse(server_info).map(|object| object.to_json());
        self
    }

    /// Wraps every call in a tower layer, such as a timeout or a concurrency limit.
    pub fn layer_calls<L>(mut self, layer: L) -> Self
    where
        L: Layer<Route>,
        L::Service: Service<Call, Response = Outcome, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        Arc::make_mut(&mut self.0).handler = Route::new(layer.layer(self.0.handler.clone()));
        self
    }

    /// The least severe log message that legacy clients get, in place of `info`.
    ///
    /// Their `logging/setLevel` changes that only in a session.
    pub fn legacy_log_level(mut self, level: LogLevel) -> Self {
        Arc::make_mut(&mut self.0).legacy_log_level = level;
        self
    }

    /// Ends `subscriptions/listen` streams in good order once `drain` is cancelled. Over stdio, that also ends the input.
    pub fn drain_on(mut self, drain: CancellationToken) -> Self {
        Arc::make_mut(&mut self.0).drain = drain;
        self
    }
}

impl<B: Body + Send + 'static> Service<Request<B>> for McpService {
    type Response = McpResponse;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<McpResponse, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self(dispatcher, sessions) = self.clone();
        let read = Envelope::fallback().read(request);
        Box::pin(async move {
            let started = read
                .await
                .and_then(|request| start(dispatcher, sessions.as_deref(), request.into_parts().0));
            let (mut running, accept, new_id) = match started {
                Ok(Started::Call(running, accept, new_id)) => (running, accept, new_id),
                Ok(Started::SessionEnded) => return Ok(McpResponse::default()),
                Err(reply) => return Ok(reply.into_response().map(ResponseBody::from)),
            };
            // A handshake that fails, or whose client leaves, opens no session.
            let unopened = running
                .call
                .session()
                .filter(|_| new_id.is_some())
                .map(|it| it.closed().clone().drop_guard());
            let step = first_step(&mut running).await;
            let new_id = new_id.filter(|_| {
                step.response
                    .as_ref()
                    .is_some_and(|response| response.error.is_none())
            });
            let mut response = respond(running, step, accept);
            if let Some((id, unopened)) = new_id.zip(unopened) {
                unopened.disarm();
                response.headers_mut().insert(&SESSION_ID, id);
            }
            Ok(response)
        })
    }
}

/// The handler's first frames, which decide between JSON and a stream. A long silence starts a
/// stream too, since proxies and clients give up on a reply that sends nothing.
fn first_step(running: &mut Running) -> impl Future<Output = Step> {
    let mut silence = None;
    poll_fn(move |cx| match running.poll_step(cx) {
        // A legacy client takes the failure of its handshake from the status.
        Poll::Pending
            if running.call.0.takes_notifications
                && running.call.message().method() != "initialize" =>
        {
            let limit = if running.is_notification_stream {
                NOTIFICATION_STREAM_HEAD_TIMEOUT
            } else {
                stream::KEEP_ALIVE
            };
            let silence = silence.get_or_insert_with(|| Box::pin(tokio::time::sleep(limit)));
            silence.as_mut().poll(cx).map(|()| Step {
                notifications: Vec::new(),
                response: None,
            })
        }
        step => step,
    })
}

fn respond(mut running: Running, step: Step, accept: Accept) -> McpResponse {
    let Some(status) = step
        .response
        .as_ref()
        .map(|response| status_of(response, running.call.message()))
    else {
        return stream::head(ResponseBody::inner(EventStream::new(running, step)));
    };
    match step.response {
        _ if !running.call.message().is_request() => {
            let mut accepted = McpResponse::default();
            *accepted.status_mut() = StatusCode::ACCEPTED;
            accepted
        }
        Some(response)
            if step.notifications.is_empty() && (accept.json || status != StatusCode::OK) =>
        {
            // hyper reuses a response's header map for the next request, so this saves an allocation.
            let mut headers = Arc::get_mut(&mut running.call.0)
                .map(|call| mem::take(&mut call.headers))
                .unwrap_or_default();
            headers.clear();
            json_response(response, status, headers).map(ResponseBody::from)
        }
        _ => stream::head(stream::events(step).into()),
    }
}

fn status_of(response: &Rendered, request: &Message) -> StatusCode {
    let Some(Error(error)) = &response.error else {
        return StatusCode::OK;
    };
    // To a legacy client, 404 means that its session is lost.
    error.status.unwrap_or(match error.code {
        code::METHOD_NOT_FOUND if request.revision().is_modern() => StatusCode::NOT_FOUND,
        code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    })
}

fn json_response(
    rendered: Rendered,
    status: StatusCode,
    mut headers: HeaderMap,
) -> Response<Bytes> {
    headers.insert(
        header::CONTENT_TYPE,
        const { HeaderValue::from_static("application/json") },
    );
    for (name, value) in rendered.error.into_iter().flat_map(|error| error.0.headers) {
        headers.append(name, value);
    }
    let mut response = Response::new(rendered.json.into());
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}
