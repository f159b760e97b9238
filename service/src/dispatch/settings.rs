//! The requests with which a legacy client changes its session: its log level and its subscriptions.
//!
//! The handler gets each of them too, as one that fronts a legacy server must pass it on.

use std::time::Duration;

use mcp_edge_layers::{code, envelope::MAX_URI_SIZE, wire::unquote};
use tokio::time::timeout;

use crate::call::{Call, Error, Interests, Listening, Outcome, Route, Session};

/// How long a subscription waits for the standing stream to take it up.
const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn change(handler: Route, call: Call, session: Session) -> Result<Outcome, Error> {
    if call.method() == "logging/setLevel" {
        let level = call
            .message()
            .param("level")
            .and_then(|json| serde_json::from_str(json).ok());
        let level = level.ok_or_else(|| {
            Error::invalid_params("params.level is no log level. Send one such as \"info\".")
        })?;
        session.update(|state| state.log_level = Some(level));
        return Ok(offer(&handler, &call).await?.unwrap_or_else(Outcome::empty));
    }
    let uri = call
        .message()
        .param("uri")
        .and_then(unquote)
        .filter(|uri| uri.len() <= MAX_URI_SIZE);
    let uri = uri.ok_or_else(|| {
        Error::invalid_params("params.uri is missing or too long. Send it as a string.")
    })?;
    let is_new = match call.method() {
        "resources/subscribe" => session.update(|state| state.subscribe(&uri))?,
        _ => session.update(|state| {
            state.unsubscribe(&uri);
            false
        }),
    };
    let version = session.update(|state| state.version);
    let offered = match offer(&handler, &call).await {
        Ok(None) if call.method() == "resources/subscribe" => {
            verify_subscription(&handler, &call, &uri)
                .await
                .map(|()| None)
        }
        offered => offered,
    };
    match offered {
        Ok(Some(outcome)) => return Ok(outcome),
        Ok(None) => {}
        Err(error) => {
            session.update(|state| is_new.then(|| state.unsubscribe(&uri)));
            return Err(error);
        }
    }
    let confirmed = session
        .wait_for(|state| (state.confirmed >= version || state.streams.is_empty()).then_some(()));
    _ = timeout(ACKNOWLEDGEMENT_TIMEOUT, confirmed).await;
    Ok(Outcome::empty())
}

/// Opens a `subscriptions/listen` for `uri` alone, so that a rejection is attributable to it.
///
/// A handler that exceeds [`ACKNOWLEDGEMENT_TIMEOUT`] has rejected nothing, and the session's stream keeps retrying.
async fn verify_subscription(handler: &Route, call: &Call, uri: &str) -> Result<(), Error> {
    let interests = Interests {
        resource_subscriptions: [uri.to_owned()].into(),
        ..Interests::default()
    };
    let Ok(started) = timeout(
        ACKNOWLEDGEMENT_TIMEOUT,
        Listening::start(handler, call, &interests),
    )
    .await
    else {
        return Ok(());
    };
    let (_listening, accepted) = started?;
    if accepted.resource_subscriptions.contains(uri) {
        return Ok(());
    }
    Err(Error::invalid_params(
        "The server did not accept a subscription to params.uri, and sends no updates for it.",
    ))
}

/// `None` if the handler knows only 2026-07-28, which has no such method.
async fn offer(handler: &Route, call: &Call) -> Result<Option<Outcome>, Error> {
    match handler.run(call.clone()).await {
        Err(error) if error.code() == code::METHOD_NOT_FOUND && !error.is_from_legacy_server() => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
