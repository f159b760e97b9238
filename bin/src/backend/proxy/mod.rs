//! Forwarding bytes to one HTTP server that speaks the client's era.

mod body;
mod forward;
mod other_paths;
mod reply_watch;
mod rewrite;
mod session_id;
mod skeleton;
mod trailing;

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::OptionFuture};
use http::{Request, Response, StatusCode, request::Parts};
use http_body_util::{Either, Full};
use mcp_edge_layers::{
    Message, Principal, Refusal, ResponseBody, Revision, code,
    header::SESSION_ID,
    method::{MethodKind, classify_method},
    wire::unquote,
};
use mcp_edge_service::{Call, Error, McpService, Route, Sessions};
use tokio::time::{sleep, timeout};
use tower::{Service, ServiceExt, service_fn};

pub(crate) use self::{body::ProxyBody, reply_watch::ReplyWatch};
use self::{forward::EraEvidence, session_id::SessionBinding};
use super::{
    BackendBody,
    failure::{build_bad_gateway_error, failed},
    upstream::{
        Connector,
        http::{HttpServer, headers::add_via, refusal::build_not_mcp_error},
        server_info::{ServerInfo, error_code},
        tasks,
    },
};

/// How long the head of a reply may take if the request asks for no work. Clients give up after a minute.
const METADATA_REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// Forwards a request where the server speaks its era, and translates it where not.
pub(crate) struct HttpProxy {
    server: Arc<HttpServer>,
    translated: McpService,
    /// The same, for a server that has no sessions to give a legacy client.
    with_sessions: McpService,
    sessions: Sessions,
    binding: Option<Arc<SessionBinding>>,
}

impl HttpProxy {
    /// `handler` is the server's [`Upstream`](super::upstream::Upstream).
    pub(super) fn new(
        server: Arc<HttpServer>,
        handler: Route,
        session_key: Option<&[u8]>,
    ) -> Arc<Self> {
        // A translated reply may have begun as a stream by then, so the limit in `serve` cannot see it.
        let limit_routine = |handler: Route| {
            service_fn(move |call: Call| {
                let limit =
                    is_routine(call.message()).then(|| Box::pin(sleep(METADATA_REQUEST_TIMEOUT)));
                let (outcome, limit) = (handler.clone().call(call), OptionFuture::from(limit));
                async {
                    tokio::select! {
                        biased;
                        outcome = outcome => outcome,
                        Some(()) = limit => Err(does_not_answer()),
                    }
                }
            })
        };
        let owners = Arc::clone(&server);
        let translated = McpService::new(limit_routine(handler))
            .cancellable_by(move |call| owners.owner_of(call));
        // The server may give ids of the same form, and those must be forwarded.
        let sessions = Sessions::in_realm(&server.client.settings.url.to_string());
        let with_sessions = translated.clone().sessions(sessions.clone());
        Arc::new(Self {
            server,
            translated,
            with_sessions,
            sessions,
            binding: session_key.map(|key| SessionBinding::new(key).into()),
        })
    }

    pub(super) fn session_count(&self) -> usize {
        self.with_sessions.session_count()
    }

    pub(super) async fn serve(
        self: Arc<Self>,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<BackendBody>, Infallible> {
        let head = request.into_parts().0;
        let Some(request) = head
            .extensions
            .get()
            .filter(|message| is_routine(message))
            .cloned()
        else {
            return self.route(head).await;
        };
        timeout(METADATA_REQUEST_TIMEOUT, Box::pin(self.route(head)))
            .await
            .unwrap_or_else(|_| {
                let response = failed(
                    Some(&request),
                    StatusCode::GATEWAY_TIMEOUT,
                    does_not_answer(),
                );
                Ok(response.map(|json| Either::Right(json.into())))
            })
    }

    async fn route(&self, head: Parts) -> Result<Response<BackendBody>, Infallible> {
        let HttpServer {
            client, detector, ..
        } = &*self.server;
        if let Err(lack) = client.settings.headers.of_caller(&head.extensions) {
            return Ok(failed(head.extensions.get(), StatusCode::FORBIDDEN, lack)
                .map(|json| Either::Right(json.into())));
        }
        let is_modern = head
            .extensions
            .get::<Message>()
            .is_some_and(|message| message.revision().is_modern());
        let borrowed_headers = || client.borrowed_headers(&head.headers, &head.extensions);
        detector.probe_for_modern_era(borrowed_headers);
        // A session that we gave outlives an outage, and the verdict that led to it.
        if !is_modern && self.sessions.is_named_by(&head) {
            return Box::pin(self.translate_with(&self.with_sessions, head)).await;
        }
        // The server may call a reply public that it made from our header, which no cache in front of us sees.
        let is_personal = is_modern
            && client.settings.headers.are_personal()
            && head.extensions.get().is_some_and(may_be_cached);
        if detector.serves(is_modern) == Some(false) || is_personal || self.would_share_tasks(&head)
        {
            return Box::pin(self.translate(head)).await;
        }

        // While there is no verdict, the upstream's own answer gives one.
        let response = self.forward(&head).await;
        let (method, telling) = (
            head.extensions.get().map_or("", Message::method),
            response.extensions().get::<EraEvidence>(),
        );
        if let Some(server) = telling
            .filter(|_| method == "initialize")
            .and_then(|it| ServerInfo::initialized(&it.0))
        {
            let requested = head
                .extensions
                .get::<Message>()
                .and_then(|it| Revision::named(&unquote(it.param("protocolVersion")?)?));
            detector.handshake_succeeded(
                &server,
                requested
                    .unwrap_or(server.revision)
                    .min(Revision::LATEST_LEGACY),
                &borrowed_headers(),
            );
            // A handshake that offers tasks with no session is answered again without them.
            if server.has("tasks")
                && head.extensions.get::<Principal>().is_some()
                && !response.headers().contains_key(&SESSION_ID)
            {
                return Box::pin(self.translate(head)).await;
            }
        }
        let code = telling.and_then(|it| error_code(&it.0));
        if self.may_lack_era(&head, is_modern, response.status(), code) {
            let is_about_era = method == "initialize" || code == Some(code::UNSUPPORTED_VERSION);
            match Box::pin(detector.reprobe_era(is_modern, is_about_era, borrowed_headers())).await
            {
                // A server does not run a request of an era that it lacks.
                Some(false) => return Box::pin(self.translate(head)).await,
                _ if !is_modern
                    && !head.headers.contains_key(&SESSION_ID)
                    && Box::pin(detector.probe_for_sse(borrowed_headers())).await =>
                {
                    return Box::pin(self.translate(head)).await;
                }
                // No era is known to be served there, so this is some web server's error page.
                None if response.status() != StatusCode::BAD_REQUEST
                    && code.is_none()
                    && !head.headers.contains_key(&SESSION_ID) =>
                {
                    return Ok(
                        forward::failure(&head, build_not_mcp_error(response.status()))
                            .map(Either::Right),
                    );
                }
                _ => {}
            }
        }
        Ok(response.map(Either::Right))
    }

    /// Whether a reply with this status and error code could come from a server that lacks the request's era.
    fn may_lack_era(
        &self,
        head: &Parts,
        is_modern: bool,
        status: StatusCode,
        code: Option<i64>,
    ) -> bool {
        let detector = &self.server.detector;
        // A legacy server would have no other era to offer.
        let is_open = || {
            detector.serves(is_modern).is_none()
                && (is_modern || detector.serves(true) != Some(false))
        };
        let is_opening = || {
            matches!(
                head.extensions.get().map(Message::method),
                Some("initialize" | "server/discover")
            )
        };
        // A tool that has run may fail with any of these codes, and must not run again.
        let asks_no_work = || head.extensions.get().is_some_and(is_routine);
        match (status.as_u16(), code) {
            (400, _) => true,
            (404 | 405, _) => !head.headers.contains_key(&SESSION_ID) || is_open(),
            (200, Some(code::UNSUPPORTED_VERSION)) => true,
            (200, Some(code::INVALID_REQUEST | code::METHOD_NOT_FOUND | code::INVALID_PARAMS)) => {
                is_opening() || (is_open() && asks_no_work())
            }
            (200, Some(_)) => is_opening(),
            _ => false,
        }
    }

    /// Outside a session the server cannot tell apart the principals that we verified, or their tasks.
    fn would_share_tasks(&self, head: &Parts) -> bool {
        let Some(request) = head
            .extensions
            .get::<Principal>()
            .and_then(|_| head.extensions.get::<Message>())
        else {
            return false;
        };
        if !request.revision().is_modern() {
            return !head.headers.contains_key(&SESSION_ID) && tasks::are_involved(request);
        }
        let (is_involved, is_discovery) = (
            tasks::are_involved(request),
            request.method() == "server/discover",
        );
        (is_involved || is_discovery)
            && self
                .server
                .detector
                .modern_server()
                .is_none_or(|server| server.offers_tasks())
    }

    async fn translate(&self, head: Parts) -> Result<Response<BackendBody>, Infallible> {
        let lacks_sessions = self.server.detector.serves(false) == Some(false);
        self.translate_with(
            if lacks_sessions {
                &self.with_sessions
            } else {
                &self.translated
            },
            head,
        )
        .await
    }

    async fn translate_with(
        &self,
        service: &McpService,
        head: Parts,
    ) -> Result<Response<BackendBody>, Infallible> {
        let body = head
            .extensions
            .get()
            .map(Message::bytes)
            .cloned()
            .unwrap_or_default();
        let response = service
            .clone()
            .oneshot(Request::from_parts(head, Full::new(body)))
            .await?;
        Ok(response.map(Either::Left))
    }

    async fn forward(&self, head: &Parts) -> Response<ResponseBody<ProxyBody>> {
        let (principal, message) = (
            head.extensions.get::<Principal>(),
            head.extensions.get::<Message>(),
        );
        let mut headers = self
            .server
            .client
            .headers_for(&head.headers, &head.extensions);
        add_via(&mut headers, head.version);
        // A client that starts over may still send the id of the session that it lost.
        if message.is_some_and(|message| message.method() == "initialize") {
            headers.remove(&SESSION_ID);
        }
        let (mut session, mut claimed) = (None, None);
        if let Some(binding) = &self.binding
            // This also removes any second copy, which nobody has checked.
            && let Some(bound) = headers.remove(&SESSION_ID)
            && !message.is_some_and(|message| message.revision().is_modern())
        {
            let Some(own) = binding.unbind(&bound, principal) else {
                let refusal = Refusal::new(
                    StatusCode::NOT_FOUND,
                    "There is no such session. Send initialize to open one.",
                );
                return refusal
                    .by("Session")
                    .answering(message.and_then(Message::id))
                    .into_response()
                    .map(Into::into);
            };
            claimed = principal
                .is_none()
                .then(|| Arc::clone(binding).claimed(own.key).boxed());
            headers.insert(&SESSION_ID, session.insert(own).id.clone());
        }
        let mut response = forward::forward(&self.server.client, head, headers, claimed)
            .await
            .unwrap_or_else(|error| {
                self.server.detector.forget();
                forward::failure(head, error)
            });
        if let Some((binding, id)) = self
            .binding
            .as_ref()
            .zip(response.headers().get(&SESSION_ID).cloned())
        {
            response
                .headers_mut()
                .insert(&SESSION_ID, binding.bind(id, session, principal));
        }
        response
    }
}

/// Whether a request asks for no work, so that a long silence means that the upstream hangs.
fn is_routine(message: &Message) -> bool {
    message.is_request()
        && matches!(
            classify_method(message.method()),
            MethodKind::Handshake | MethodKind::List(_)
        )
}

fn may_be_cached(message: &Message) -> bool {
    is_routine(message) || message.method() == "resources/read"
}

fn does_not_answer() -> Error {
    build_bad_gateway_error("does not answer").status(StatusCode::GATEWAY_TIMEOUT)
}
