//! What a legacy server keeps for its client: a log level, subscriptions and roots.

use std::{sync::Arc, time::Duration};

use mcp_edge_layers::wire::{Frame, RawObject, unquote};
use mcp_edge_service::{Call, Error, LogLevel, Outcome, Session};
use tokio::time::timeout;

use super::{
    audience::RootsInUse,
    connection::{Connection, Failure, Transport},
    listen::subscribe,
};

/// How long a call waits for the server to take a log level.
const SET_LEVEL_TIMEOUT: Duration = Duration::from_secs(2);

pub(in crate::backend) const ROOTS_CHANGED: &str = "notifications/roots/list_changed";

/// Whether [`prepare`] has anything to do.
pub(super) fn needs_preparing<T: Transport>(
    connection: &Connection<T>,
    call: &Call,
    is_new_session: bool,
) -> bool {
    is_new_session
        || connection.audience.profile.admits("roots/list")
        || lower_level(connection, call).is_some()
}

/// Brings the server to the state that the client of `call` expects.
pub(super) async fn prepare<T: Transport>(
    connection: &Arc<Connection<T>>,
    call: &Call,
    is_new_session: bool,
) -> Result<Option<RootsInUse>, Error> {
    let new_session = call.session().filter(|_| is_new_session);
    if let Some(session) = new_session.filter(|_| !connection.audience.context.is_merged) {
        for uri in session.subscriptions() {
            _ = subscribe_session(connection, session, uri, call).await;
        }
    }
    // A session that has set no level gets what a new server would send, whatever another has asked for.
    let unset = || connection.log_level.lock().map(|_| LogLevel::Debug);
    let of_sessions =
        new_session.and_then(|_| connection.audience.least_log_level().or_else(unset));
    let level = match lower_level(connection, call) {
        Some(level) => {
            // A server on the official SDK logs on its standing stream.
            connection.transport.open_changes().await;
            let unset = connection
                .audience
                .has_sessions()
                .then_some(LogLevel::Debug);
            Some(
                connection
                    .audience
                    .least_log_level()
                    .or(unset)
                    .map_or(level, |least| least.min(level)),
            )
        }
        None => of_sessions.filter(|&level| {
            receives_logs(connection) && *connection.log_level.lock() != Some(level)
        }),
    };
    if let Some(level) = level {
        _ = timeout(SET_LEVEL_TIMEOUT, set_level(connection, call, level)).await;
    }
    new_session.inspect(|session| connection.audience.note_restored(session));
    if !connection.audience.profile.admits("roots/list") {
        return Ok(None);
    }
    let announce = || {
        connection.transport.post(
            ROOTS_CHANGED,
            Frame::request(None, ROOTS_CHANGED, None),
            None,
        )
    };
    connection.audience.provide_roots(call, announce).await
}

/// Passes on a request with which a session has changed its state.
pub(super) async fn change<T: Transport>(
    connection: &Arc<Connection<T>>,
    call: &Call,
    session: &Session,
) -> Result<Outcome, Failure> {
    let uri = call
        .message()
        .param("uri")
        .and_then(unquote)
        .unwrap_or_default();
    match call.method() {
        "resources/subscribe" => {
            subscribe_session(connection, session, uri.into_owned(), call).await?
        }
        "resources/unsubscribe" => {
            if let Some(subscription) = connection.audience.take_subscription(session, &uri) {
                subscription.end().await;
            }
        }
        _ => {
            if let Some(level) = connection
                .audience
                .least_log_level()
                .filter(|_| receives_logs(connection))
            {
                return set_level(connection, call, level).await;
            }
        }
    }
    Ok(Outcome::empty())
}

async fn subscribe_session<T: Transport>(
    connection: &Arc<Connection<T>>,
    session: &Session,
    uri: String,
    call: &Call,
) -> Result<(), Failure> {
    connection.audience.expect_updates(session);
    let subscription = subscribe(connection, &uri, call).await??;
    connection.audience.keep(session, uri, subscription);
    Ok(())
}

fn receives_logs<T: Transport>(connection: &Connection<T>) -> bool {
    connection.passes_logs() && connection.server.has("logging")
}

/// The level of a modern call, if the server has not been told to send that much. We filter for each client.
fn lower_level<T: Transport>(connection: &Connection<T>, call: &Call) -> Option<LogLevel> {
    let level = call
        .log_level()
        .filter(|_| call.message().revision().is_modern() && receives_logs(connection))?;
    connection
        .log_level
        .lock()
        .is_none_or(|told| level < told)
        .then_some(level)
}

async fn set_level<T: Transport>(
    connection: &Connection<T>,
    call: &Call,
    level: LogLevel,
) -> Result<Outcome, Failure> {
    let params = RawObject::default().with("level", serde_json::json!(level).to_string());
    *connection.log_level.lock() = Some(level);
    connection.ask("logging/setLevel", params, Some(call)).await
}
