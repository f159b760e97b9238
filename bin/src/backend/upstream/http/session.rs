//! A connection's messages as HTTP requests: in a legacy session of ours, or modern ones that need none.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, Response, StatusCode};
use mcp_edge_layers::{
    Revision, code,
    envelope::Holder,
    header::{NAME, SESSION_ID},
    wire::{Frame, encode_header_value},
};
use mcp_edge_service::{Call, CancellationToken};
use tokio::{
    sync::{OnceCell, Semaphore, oneshot},
    time::timeout,
};

use super::{
    Client,
    cookies::Cookies,
    era::EraDetector,
    refusal::{build_early_rejection, build_not_mcp_error, refusal},
    stream::HttpReplies,
};
use crate::backend::upstream::{
    connection::{Failure, Request, Transport},
    owner::get_holder,
    server_info::{self, INITIALIZED},
    sink::{Inbox, Responder},
};

/// Some servers send the head of a standing stream only with its first event.
const RESPONSE_HEAD_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a message that nobody waits for may take.
const POST_TIMEOUT: Duration = Duration::from_secs(5);

/// How many responses may be on their way to the server, each on a connection of its own.
const MAX_RESPONSES: usize = 16;

/// How many replies of one session are read past their response for longer than it takes to drain them.
const MAX_TRAILING_STREAMS: usize = 16;

/// Dropping it ends the session.
pub(in crate::backend) struct Session(Arc<State>);

pub(super) struct State {
    pub(super) client: Arc<Client>,
    detector: Arc<EraDetector<Client>>,
    pub(super) revision: Revision,
    /// The headers that all callers in the session have in common, the session id and the version.
    headers: HeaderMap,
    /// `None` for a modern server, whose one connection all callers use.
    pub(super) cookies: Option<Cookies>,
    /// Whose budget the standing stream counts against.
    pub(super) holder: Holder,
    pub(super) inbox: Inbox,
    has_change_stream: OnceCell<bool>,
    responding: Arc<Semaphore>,
    pub(super) trailing_streams: Semaphore,
    pub(super) closed: CancellationToken,
}

impl Session {
    pub(super) fn new(
        detector: &Arc<EraDetector<Client>>,
        revision: Revision,
        legacy: Option<(HeaderMap, Cookies, Holder)>,
        inbox: Inbox,
    ) -> Self {
        let (client, detector) = (Arc::clone(&detector.probe), Arc::clone(detector));
        let (closed, has_change_stream) = (
            client.context.background.stopping.child_token(),
            OnceCell::new(),
        );
        let (headers, cookies, holder) = legacy
            .map(|(headers, cookies, holder)| (headers, Some(cookies), holder))
            .unwrap_or_default();
        let responding = Semaphore::new(MAX_RESPONSES).into();
        Self(Arc::new(State {
            client,
            detector,
            revision,
            headers,
            cookies,
            holder,
            inbox,
            has_change_stream,
            responding,
            trailing_streams: Semaphore::new(MAX_TRAILING_STREAMS),
            closed,
        }))
    }

    pub(super) async fn confirm(&self) {
        self.0
            .post(
                self.0.headers_of(None),
                INITIALIZED,
                Frame::request(None, INITIALIZED, None),
            )
            .await;
    }
}

impl State {
    /// The headers of any request in this session on behalf of `call`.
    pub(super) fn headers_of(&self, call: Option<&Call>) -> HeaderMap {
        let own = |call: &Call| {
            let mut headers = self
                .client
                .borrowed_headers(call.headers(), call.extensions());
            headers.extend(
                self.headers
                    .get(&SESSION_ID)
                    .map(|id| (SESSION_ID.clone(), id.clone())),
            );
            headers
        };
        self.cookies.iter().fold(
            call.map_or_else(|| self.headers.clone(), own),
            |headers, cookies| cookies.added_to(headers),
        )
    }

    async fn post(&self, headers: HeaderMap, method: &str, json: String) {
        if let Ok(Ok(reply)) = timeout(
            POST_TIMEOUT,
            self.client.post(headers, Some(self.revision), method, json),
        )
        .await
        {
            self.messages_of(reply, self.holder)
                .drain(&self.client.context.background);
        }
    }

    fn post_later(self: &Arc<Self>, headers: HeaderMap, method: String, json: String) {
        let state = Arc::clone(self);
        self.client
            .context
            .background
            .spawn_cleanup(async move { state.post(headers, &method, json).await });
    }

    pub(super) fn responder(self: &Arc<Self>) -> Responder {
        let state = Arc::clone(self);
        Box::new(move |json| {
            Box::pin(async move {
                let (turn, background) = (
                    Arc::clone(&state.responding).acquire_owned().await,
                    state.client.context.background.clone(),
                );
                background.spawn_cleanup(async move {
                    state.post(state.headers_of(None), "", json).await;
                    drop(turn);
                });
            })
        })
    }

    /// Whether the upstream takes a valid request. `id` is one that is not in use.
    pub(super) async fn is_alive(&self, id: u64, call: Option<&Call>) -> bool {
        let (method, json) = match self.revision.is_modern() {
            true => ("server/discover", server_info::discover(id)),
            false => ("ping", server_info::request(id, "ping", "{}")),
        };
        let reply = self
            .client
            .post(self.headers_of(call), Some(self.revision), method, json)
            .await;
        reply.is_ok_and(|reply| reply.status().is_success())
    }

    /// The upstream may have restarted, in either era. Only the first call to notice acts on that.
    pub(super) fn lose(&self) -> Failure {
        if !self.closed.is_cancelled() {
            self.closed.cancel();
            if self.revision.is_modern() {
                self.detector.forget();
            } else {
                // The next handshake shows whether it is still legacy.
                self.detector.schedule_probe();
            }
        }
        Failure::NotDelivered
    }
}

impl Transport for Session {
    type Replies = HttpReplies;

    fn ties_logs_to_calls(&self) -> bool {
        true
    }

    async fn request(&self, request: Request<'_>) -> Result<HttpReplies, Failure> {
        let (
            State {
                client, revision, ..
            },
            Request {
                id, method, call, ..
            },
        ) = (&*self.0, &request);
        let (id, method, call, mut headers) = (*id, *method, *call, self.0.headers_of(*call));
        if let Some(call) = call.filter(|_| revision.is_modern()) {
            let name = call.message().name().filter(|_| method == call.method());
            headers.extend(name.map(|name| (NAME.clone(), encode_header_value(name))));
            headers.extend(request.headers);
        }
        let posted = client
            .post(headers, Some(*revision), method, request.json)
            .await;
        let (head, body) = posted
            .inspect_err(|_| self.0.detector.forget())?
            .into_parts();
        let status = head.status;
        if status.is_redirection() || matches!(status.as_u16(), 401 | 403 | 429) {
            return Err(Box::pin(refusal(client, head, call)).await.into());
        }
        let holder = get_holder(call);
        let mut replies = {
            let messages = self.0.messages_of(Response::from_parts(head, body), holder);
            HttpReplies {
                session: Arc::clone(&self.0),
                id,
                holder,
                first: None,
                messages,
            }
        };
        if status.is_success() {
            return Ok(replies);
        }

        replies.first = replies.messages.response().await;
        let error_code = replies.first.as_ref().and_then(server_info::error_code);
        let is_lost = match (status, error_code) {
            (StatusCode::NOT_FOUND, _) if self.0.headers.contains_key(&SESSION_ID) => true,
            (_, Some(code::INVALID_PARAMS | code::METHOD_NOT_FOUND | code::MISSING_CAPABILITY)) => {
                false
            }
            (_, Some(code::HEADER_MISMATCH)) if revision.is_modern() => false,
            // Many servers return 400 for an unknown session, and all do for an unknown era.
            (StatusCode::BAD_REQUEST, _) => !Box::pin(self.0.is_alive(id, call)).await,
            _ => false,
        };
        match error_code {
            _ if is_lost => Err(self.0.lose()),
            Some(_) => Ok(replies),
            None if status == StatusCode::PAYLOAD_TOO_LARGE => {
                Err(build_early_rejection(status).into())
            }
            None => Err(build_not_mcp_error(status).into()),
        }
    }

    fn post(&self, method: &str, json: String, call: Option<&Call>) {
        // A modern server takes the closed stream as the cancellation.
        if !(self.0.revision.is_modern() && method == "notifications/cancelled") {
            self.0
                .post_later(self.0.headers_of(call), method.to_owned(), json);
        }
    }

    fn responder(&self) -> Responder {
        self.0.responder()
    }

    fn has_server_state(&self) -> bool {
        self.0.headers.contains_key(&SESSION_ID)
    }

    async fn open_changes(&self) -> bool {
        let open = async || {
            let ((opened, has_stream), state) = (oneshot::channel(), Arc::clone(&self.0));
            let reading = async move {
                state
                    .closed
                    .run_until_cancelled(state.read_notification_stream(opened))
                    .await
            };
            self.0.client.context.background.spawn(reading);
            timeout(RESPONSE_HEAD_TIMEOUT, has_stream)
                .await
                .map_or(true, |has_stream| has_stream == Ok(true))
        };
        *self.0.has_change_stream.get_or_init(open).await
    }

    fn inbox(&self) -> &Inbox {
        &self.0.inbox
    }

    fn closed(&self) -> &CancellationToken {
        &self.0.closed
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.0.closed.cancel();
        self.0.client.end_session(self.0.headers_of(None));
    }
}
