//! From an HTTP request to the call that it starts, in its session if it has one.

use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header, request::Parts};
use mcp_edge_layers::{Message, Refusal, Reply, header::SESSION_ID};

use super::accept::Accept;
use crate::{
    call::{Call, Error, Session, Shared},
    dispatch::{Dispatcher, Running, build_listen_request},
    transport::sessions::Sessions,
};

pub(super) enum Started {
    /// With the id of the session that it opens.
    Call(Running, Accept, Option<HeaderValue>),
    SessionEnded,
}

pub(super) fn start(
    dispatcher: Arc<Dispatcher>,
    sessions: Option<&Sessions>,
    head: Parts,
) -> Result<Started, Reply> {
    let accept = Accept::of(&head.headers);
    let Some(mut message) = head
        .extensions
        .get::<Message>()
        .filter(|_| head.method == Method::POST)
        .cloned()
    else {
        return without_message(dispatcher, sessions, head, accept);
    };
    let needs_events =
        || message.method() == "subscriptions/listen" && message.revision().is_modern();
    if message.is_request() && !accept.events && (!accept.json || needs_events()) {
        return Err(not_acceptable().answering(message.id()));
    }
    let log_level = dispatcher
        .log_level(&message)
        .map_err(|error| refusal(&error, Some(&message)))?;
    let (session, new_id) = match sessions.filter(|_| !message.revision().is_modern()) {
        Some(sessions) if message.method() == "initialize" && message.is_request() => Some(
            sessions
                .open(&message, &head.extensions)
                .map_err(|error| refusal(&error, Some(&message)))?,
        )
        .unzip(),
        Some(sessions) => (find(sessions, &head, Some(&message))?, None),
        None => (None, None),
    };
    if let Some(session) = &session {
        session.update(|state| state.requests += 1);
        message = message.in_revision(session.handshake().revision);
    }
    let mut call = Shared::new(message, head.headers, head.extensions, session);
    call.takes_notifications &= accept.events;
    call.log_level = log_level;
    Ok(Started::Call(
        Running::new(dispatcher, Call(Arc::new(call))),
        accept,
        new_id,
    ))
}

/// A GET opens a session's standing stream, and a DELETE ends the session.
fn without_message(
    dispatcher: Arc<Dispatcher>,
    sessions: Option<&Sessions>,
    head: Parts,
    accept: Accept,
) -> Result<Started, Reply> {
    let sessions = sessions.filter(|_| matches!(head.method, Method::GET | Method::DELETE));
    let session = sessions
        .map(|sessions| find(sessions, &head, None))
        .transpose()?
        .flatten();
    let Some((sessions, session)) = sessions.zip(session) else {
        let refusal = Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "This request is in no session. Send POST.",
        );
        return Err(Reply::from(refusal).header(header::ALLOW, HeaderValue::from_static("POST")));
    };
    if head.method == Method::DELETE {
        sessions.end(&session);
        return Ok(Started::SessionEnded);
    }
    if !accept.events {
        return Err(not_acceptable().into());
    }
    let call = Shared::new(
        build_listen_request(),
        head.headers,
        head.extensions,
        Some(session.clone()),
    );
    Ok(Started::Call(
        Running::standing(dispatcher, Call(Arc::new(call)), session),
        accept,
        None,
    ))
}

fn find(
    sessions: &Sessions,
    head: &Parts,
    message: Option<&Message>,
) -> Result<Option<Session>, Reply> {
    let Some(id) = head.headers.get(&SESSION_ID).filter(|id| !id.is_empty()) else {
        return Ok(None);
    };
    let session = sessions
        .find(id, &head.extensions)
        .map_err(|error| refusal(&error, message))?;
    let unknown = || {
        Refusal::new(
            StatusCode::NOT_FOUND,
            "There is no such session. Send initialize to open one.",
        )
    };
    session.map(Some).ok_or_else(|| {
        unknown()
            .by("Session")
            .answering(message.and_then(Message::id))
    })
}

fn not_acceptable() -> Refusal {
    let text = "The Accept header admits no form of the reply. Send Accept: application/json, text/event-stream.";
    Refusal::new(StatusCode::NOT_ACCEPTABLE, text).by("McpService")
}

fn refusal(error: &Error, message: Option<&Message>) -> Reply {
    let refusal = Refusal::new(
        error.0.status.unwrap_or(StatusCode::BAD_REQUEST),
        error.to_string(),
    )
    .code(error.code());
    let reply = refusal.answering(message.and_then(Message::id));
    error.0.headers.iter().fold(reply, |reply, (name, value)| {
        reply.header(name.clone(), value.clone())
    })
}
