//! The opening request of each era, over HTTP.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, response::Parts};
use mcp_edge_layers::{
    Revision,
    header::{PROTOCOL_VERSION, SESSION_ID},
};
use tokio::time::timeout;

use super::{
    Client, Messages,
    cookies::Cookies,
    era::{Probe, ProbeResult},
    headers::drop_per_request,
};
use crate::backend::upstream::{
    profile::Profile,
    server_info::{self, ServerInfo},
};

/// How long the end of a session may take.
const DELETE_TIMEOUT: Duration = Duration::from_secs(5);

/// A session that a handshake has opened.
pub(super) struct Opened {
    /// Those that all its requests have in common, with the session id and the version.
    pub(super) headers: HeaderMap,
    pub(super) cookies: Cookies,
    pub(super) server: ServerInfo,
}

/// The upstream's refusal of a handshake.
pub(super) struct Refused {
    pub(super) head: Parts,
    lacks_era: bool,
    /// Whether it reported an internal error, which says nothing of the era.
    has_failed: bool,
}

impl Client {
    /// Does the handshake. The error is `None` if the upstream did not answer.
    pub(super) async fn initialize(
        &self,
        mut headers: HeaderMap,
        profile: &Profile,
    ) -> Result<Opened, Option<Box<Refused>>> {
        let attempt = async |revision| {
            let reply = self
                .post(
                    headers.clone(),
                    None,
                    "initialize",
                    server_info::initialize(2, profile, revision),
                )
                .await;
            let (head, body) = reply.map_err(|_| None)?.into_parts();
            let mut messages = Messages::new(
                Response::from_parts(head.clone(), body),
                self.settings.max_message_size,
            );
            let response = messages.response().await;
            messages.drain(&self.context.background);
            Ok::<_, Option<Box<Refused>>>((head, response))
        };
        let (mut head, mut response) = attempt(profile.revision).await?;
        if let Some(revision) = response
            .as_ref()
            .and_then(|it| server_info::find_counteroffer(it, profile.revision))
        {
            (head, response) = attempt(revision).await?;
        }
        let Some(server) = response.as_ref().and_then(ServerInfo::initialized) else {
            let lacks_era = response.as_ref().is_some_and(server_info::refuses_era);
            let has_failed = response.as_ref().and_then(server_info::error_code)
                == Some(mcp_edge_layers::code::INTERNAL_ERROR);
            return Err(Some(
                Refused {
                    head,
                    lacks_era,
                    has_failed,
                }
                .into(),
            ));
        };
        drop_per_request(&mut headers);
        headers.insert(
            &PROTOCOL_VERSION,
            HeaderValue::from_static(server.revision.as_str()),
        );
        headers.extend(
            head.headers
                .get(&SESSION_ID)
                .map(|id| (SESSION_ID.clone(), id.clone())),
        );
        let cookies = Cookies::default();
        cookies.store(&head.headers);
        Ok(Opened {
            headers,
            cookies,
            server,
        })
    }

    pub(super) fn end_session(self: &Arc<Self>, headers: HeaderMap) {
        if headers.contains_key(&SESSION_ID) {
            let client = Arc::clone(self);
            let delete = async move {
                _ = timeout(
                    DELETE_TIMEOUT,
                    client.send(Method::DELETE, headers, Bytes::new()),
                )
                .await
            };
            self.context.background.spawn_cleanup(delete);
        }
    }
}

impl Probe for Client {
    async fn modern(&self, headers: HeaderMap) -> ProbeResult {
        let reply = self
            .post(
                headers,
                Some(Revision::LATEST),
                "server/discover",
                server_info::discover(1),
            )
            .await;
        let Ok(reply) = reply else {
            return ProbeResult::Unavailable;
        };
        let refused = refused_with(reply.status(), false);
        let response = Messages::new(reply, self.settings.max_message_size)
            .response()
            .await;
        response
            .as_ref()
            .and_then(ServerInfo::discovered)
            .map_or(refused, |server| ProbeResult::Accepted(server.into()))
    }

    async fn sse(&self, headers: HeaderMap) -> bool {
        self.open_sse(headers, None).await.is_ok()
    }

    async fn legacy(self: &Arc<Self>, headers: HeaderMap) -> ProbeResult {
        match self.initialize(headers, &Profile::default()).await {
            Ok(Opened {
                headers,
                cookies,
                server,
            }) => {
                self.end_session(cookies.added_to(headers));
                ProbeResult::Accepted(server.into())
            }
            Err(Some(refused)) if refused.has_failed && !refused.lacks_era => {
                ProbeResult::Unavailable
            }
            Err(refused) => refused.map_or(ProbeResult::Unavailable, |it| {
                refused_with(it.head.status, it.lacks_era)
            }),
        }
    }
}

fn refused_with(status: StatusCode, lacks_era: bool) -> ProbeResult {
    match status.as_u16() {
        401 | 403 => ProbeResult::WantsCredential,
        408 | 429 | 502..=504 => ProbeResult::Unavailable,
        200..=202 | 400 | 404..=406 | 415 | 422 => ProbeResult::Rejected(lacks_era),
        _ => ProbeResult::Unclear,
    }
}
