//! Calling and listing tools, with whatever the client's era lacks for them.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use http::HeaderMap;
use mcp_edge_layers::{
    code,
    wire::{RawObject, elements, to_value},
};
use mcp_edge_service::{Call, CancellationToken, Outcome};
use tokio::time::timeout;

use super::{
    audience::InputResponse,
    connection::{Connection, Failure, Transport},
    rewrite::{parse_outcome, parse_result},
    server_info::error_code,
    tools::Definition,
};

/// Stops an upstream whose cursors go round in a circle.
const MAX_PAGES: usize = 100;
/// How long a call waits for a list that it can do without.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);
/// A legacy server's error for a call that did not run, since the user must first open a page.
const URL_ELICITATION_REQUIRED: i64 = -32042;

pub(super) async fn call_tool<T: Transport>(
    connection: &Arc<Connection<T>>,
    call: &Call,
) -> Result<Outcome, Failure> {
    if !connection.server.revision.is_modern() {
        return call_legacy(connection, call).await;
    }
    let outcome = call_with_headers(connection, call).await?;
    if call.message().revision().is_modern() || !outcome.json().contains("\"structuredContent\"") {
        return Ok(outcome);
    }
    let is_wrapped = look_up(connection, call).await.has_non_object_output;
    Ok(if is_wrapped {
        outcome.of_non_object_schema()
    } else {
        outcome
    })
}

/// A page of the list. A client that has no tasks is not told that a tool needs them, as we run those for it.
pub(super) async fn list_page<T: Transport>(
    connection: &Connection<T>,
    call: &Call,
) -> Result<Outcome, Failure> {
    let response = connection.forward(call, HeaderMap::new(), false).await?;
    let page = parse_outcome(&response, Some(call), connection.server.revision)?;
    if !connection.tools.learn(&page) || connection.passes_legacy_tasks(call) {
        return Ok(page);
    }
    let mut page = parse_result(&response, connection.server.revision)?;
    let plain = |tool: &str| {
        RawObject::parse(tool).map_or_else(
            || tool.into(),
            |mut tool| {
                tool.remove("execution");
                tool.to_json()
            },
        )
    };
    let tools: Vec<_> = page
        .get("tools")
        .and_then(elements)
        .unwrap_or_default()
        .iter()
        .map(|tool| plain(tool))
        .collect();
    page.set("tools", format!("[{}]", tools.join(",")));
    Ok(Outcome::from_members(page, connection.server.revision))
}

async fn call_legacy<T: Transport>(
    connection: &Arc<Connection<T>>,
    call: &Call,
) -> Result<Outcome, Failure> {
    if connection.server.has("tasks")
        && !connection.passes_legacy_tasks(call)
        && Box::pin(look_up(connection, call)).await.needs_task
    {
        return Box::pin(run_as_task(connection, call)).await;
    }
    let mut response = connection
        .forward(call, checked_headers(connection, call).await?, false)
        .await?;
    if error_code(&response) == Some(URL_ELICITATION_REQUIRED)
        && call.message().revision().is_modern()
        && Box::pin(request_url_elicitations(
            connection,
            call,
            response.get_in("error", "data").unwrap_or_default(),
        ))
        .await
    {
        response = connection.forward(call, HeaderMap::new(), false).await?;
    }
    let outcome = parse_outcome(&response, Some(call), connection.server.revision)?;
    let is_wrapped = call.session().is_none()
        && !call.message().revision().is_modern()
        && connection
            .tools
            .definition(call)
            .is_some_and(|tool| tool.has_non_object_output);
    Ok(if is_wrapped {
        outcome.of_non_object_schema()
    } else {
        outcome
    })
}

/// Has a modern client do the URL elicitations in an error's `data`, and tells whether the user agreed to all.
async fn request_url_elicitations<T: Transport>(
    connection: &Connection<T>,
    call: &Call,
    data: &str,
) -> bool {
    let data = to_value(data);
    let pages = data["elicitations"]
        .as_array()
        .filter(|_| call.client_capabilities()["elicitation"]["url"].is_object());
    let ask = |page: &serde_json::Value| {
        connection
            .audience
            .ask(call, "elicitation/create", Some(&page.to_string()))
    };
    let Some(answers) = pages.and_then(|pages| pages.iter().map(ask).collect::<Option<Vec<_>>>())
    else {
        return false;
    };
    let agrees = |answer: &InputResponse| matches!(answer, InputResponse::Result(json) if to_value(json)["action"] == "accept");
    !answers.is_empty()
        && futures_util::future::join_all(answers)
            .await
            .iter()
            .all(agrees)
}

/// `tasks/result` waits for the task's end, and carries its questions.
async fn run_as_task<T: Transport>(
    connection: &Arc<Connection<T>>,
    call: &Call,
) -> Result<Outcome, Failure> {
    let response = connection.forward(call, HeaderMap::new(), true).await?;
    let task = response.get_in("result", "task").and_then(RawObject::parse);
    let Some(id) = task
        .and_then(|mut task| task.remove("taskId"))
        .map(String::from)
    else {
        return Ok(parse_outcome(
            &response,
            Some(call),
            connection.server.revision,
        )?);
    };
    let (params, abandoned) = (
        RawObject::default().with("taskId", id),
        CancellationToken::new(),
    );
    let (finished, _abandon) = (CancellationToken::new(), abandoned.clone().drop_guard());
    let (weak, cancel) = (Arc::downgrade(connection), params.clone());
    connection
        .background
        .spawn(finished.clone().run_until_cancelled_owned(async move {
            abandoned.cancelled().await;
            timeout(
                LIST_TIMEOUT,
                weak.upgrade()?.ask("tasks/cancel", cancel, None),
            )
            .await
            .ok()
            .map(drop)
        }));
    let outcome = connection.ask("tasks/result", params, Some(call)).await;
    finished.cancel();
    // The call has run, so it must not go over another connection.
    outcome.map_err(|failure| match failure {
        Failure::NotDelivered => super::build_bad_gateway_error("lost the call's task").into(),
        failure => failure,
    })
}

async fn call_with_headers<T: Transport>(
    connection: &Connection<T>,
    call: &Call,
) -> Result<Outcome, Failure> {
    match connection
        .relay(call, checked_headers(connection, call).await?)
        .await
    {
        // A call that is refused for its headers has not run.
        Err(Failure::Error(error)) if error.code() == code::HEADER_MISMATCH => {
            Box::pin(list_tools(connection, call)).await?;
            connection
                .relay(call, checked_headers(connection, call).await?)
                .await
        }
        outcome => outcome,
    }
}

/// The `Mcp-Param-*` headers for a call, whose own must agree with its arguments.
async fn checked_headers<T: Transport>(
    connection: &Connection<T>,
    call: &Call,
) -> Result<HeaderMap, Failure> {
    // The client may have had the list from another instance.
    let sends_params = || {
        call.headers()
            .keys()
            .any(|name| name.as_str().starts_with("mcp-param-"))
    };
    if !connection.tools.has_listed.load(Relaxed)
        && call.message().revision().is_modern()
        && sends_params()
    {
        Box::pin(list_tools(connection, call)).await?;
    }
    let declared = connection
        .tools
        .definition(call)
        .unwrap_or_default()
        .headers;
    declared.check(call)?;
    Ok(declared.for_arguments(call.arguments()))
}

/// The definition of a call's tool, from a list that we fetch if none has passed.
async fn look_up<T: Transport>(connection: &Connection<T>, call: &Call) -> Definition {
    if !connection.tools.has_listed.load(Relaxed) && connection.tools.definition(call).is_none() {
        _ = timeout(LIST_TIMEOUT, Box::pin(list_tools(connection, call))).await;
    }
    connection.tools.definition(call).unwrap_or_default()
}

async fn list_tools<T: Transport>(connection: &Connection<T>, call: &Call) -> Result<(), Failure> {
    let mut params = RawObject::default();
    for _ in 0..MAX_PAGES {
        let page = connection.ask("tools/list", params, Some(call)).await?;
        connection.tools.learn(&page);
        let cursor = RawObject::parse(page.json()).and_then(|mut page| page.remove("nextCursor"));
        let Some(cursor) = cursor.filter(|cursor| cursor.starts_with('"') && cursor != r#""""#)
        else {
            break;
        };
        params = RawObject::default().with("cursor", cursor.into_owned());
    }
    connection.tools.has_listed.store(true, Relaxed);
    Ok(())
}
