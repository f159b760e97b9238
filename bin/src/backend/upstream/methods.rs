//! How each method is served over a connection.

use std::{sync::Arc, time::Duration};

use http::HeaderMap;
use mcp_edge_layers::{Revision, code, wire::RawObject};
use mcp_edge_service::{Call, Error, Outcome};
use serde_json::json;

use super::{
    connection::{Connection, Failure, Transport},
    legacy_state::{self, ROOTS_CHANGED},
    listen, rewrite, tasks, tool_call,
};

/// A response can overtake a log message on the standing stream, and a modern client gets none after its response.
const LOG_GRACE_PERIOD: Duration = Duration::from_millis(25);

/// With `is_exclusive`, the call runs alone on the connection.
pub(super) async fn request<T: Transport>(
    connection: Arc<Connection<T>>,
    call: Call,
    is_exclusive: bool,
) -> Result<Outcome, Failure> {
    let (connection, call, is_modern) =
        (&connection, &call, connection.server.revision.is_modern());
    // A modern server that all share has nothing to say outside a call.
    let is_new = call
        .session()
        .is_some_and(|it| !(is_modern && connection.is_shared) && connection.audience.admit(it));
    let _roots = match !is_modern && legacy_state::needs_preparing(connection, call, is_new) {
        true => Box::pin(legacy_state::prepare(connection, call, is_new)).await?,
        false => None,
    };
    let _permit = match connection.audience.may_delay(call, is_modern) {
        true => connection
            .audience
            .acquire(call, is_exclusive)
            .await
            .map_err(|_| Failure::NotDelivered)?,
        false => None,
    };
    match (call.method(), call.session()) {
        ("tools/call", _) => {
            let outcome = tool_call::call_tool(connection, call).await;
            if connection.transport.ties_logs_to_calls()
                && !is_modern
                && call.message().revision().is_modern()
                && call.log_level().is_some()
            {
                Box::pin(tokio::time::sleep(LOG_GRACE_PERIOD)).await;
            }
            outcome
        }
        ("tools/list", _) => tool_call::list_page(connection, call).await,
        // A merge asks each server for every list, and some fail or hang on a method that they lack.
        (method @ ("prompts/list" | "resources/list" | "resources/templates/list"), _)
            if connection.audience.context.is_merged
                && connection
                    .server
                    .lacks(method.split('/').next().unwrap_or(method)) =>
        {
            Err(Error::method_not_found().into())
        }
        ("subscriptions/listen", _) => {
            let _standing = connection
                .audience
                .context
                .is_notification_stream(call)
                .then(|| connection.track_notification_stream());
            if is_modern {
                connection.relay(call, HeaderMap::new()).await
            } else {
                Box::pin(listen::listen(connection, call)).await
            }
        }
        ("logging/setLevel" | "resources/subscribe" | "resources/unsubscribe", Some(session))
            if !is_modern =>
        {
            Box::pin(legacy_state::change(connection, call, session)).await
        }
        ("logging/setLevel" | "resources/subscribe" | "resources/unsubscribe", _) => {
            Err(Error::method_not_found().into())
        }
        ("server/discover", _) if is_modern => {
            let response = connection.forward(call, HeaderMap::new(), false).await?;
            Ok(discovery(
                rewrite::parse_result(&response, connection.server.revision)?,
                connection,
                call,
            ))
        }
        ("server/discover", _) => Ok(discovery(
            RawObject::parse(&connection.server.discovery).unwrap_or_default(),
            connection,
            call,
        )),
        // A lenient server would take it for the notification, and cancel another caller's work.
        (method, _) if method.starts_with("notifications/") => {
            Err(Error::method_not_found().into())
        }
        (method, _) if connection.is_shared && tasks::is_task_method(method) => Err(Error::new(
            code::METHOD_NOT_FOUND,
            "Tasks are not offered where callers share the server.",
        )
        .into()),
        _ => connection.relay(call, HeaderMap::new()).await,
    }
}

/// Whether a notification can mean anything to a server.
pub(super) fn may_pass(call: &Call) -> bool {
    match call.method() {
        "notifications/cancelled" | "notifications/initialized" => false,
        "notifications/progress" | ROOTS_CHANGED => call.session().is_some(),
        _ => true,
    }
}

pub(super) fn notification<T: Transport>(connection: &Connection<T>, call: &Call) {
    // These two are about the server's own requests.
    let passes = match call.method() {
        "notifications/progress" => {
            !connection.is_shared && !connection.server.revision.is_modern()
        }
        ROOTS_CHANGED => {
            call.session()
                .map(|session| connection.audience.admit(session));
            connection.audience.forget_roots(call);
            connection.audience.profile.admits("roots/list")
                && !connection.server.revision.is_modern()
        }
        _ => true,
    };
    if passes {
        connection.notify(call);
    }
}

/// An upstream's discovery, less what cannot reach this client through us.
fn discovery<T: Transport>(
    mut result: RawObject<'_>,
    connection: &Connection<T>,
    call: &Call,
) -> Outcome {
    result.set("supportedVersions", json!(Revision::ALL).to_string());
    result.remove("ttlMs");
    result.remove("cacheScope");
    result.edit("capabilities", |capabilities| {
        if !connection.passes_legacy_tasks(call) {
            capabilities.remove("tasks");
        }
        if connection.is_shared
            || call.message().revision().is_modern() != connection.server.revision.is_modern()
        {
            tasks::remove_from_capabilities(capabilities);
        }
        if !connection.passes_logs() {
            capabilities.remove("logging");
        }
    });
    Outcome::from_members(result, Revision::LATEST)
}
