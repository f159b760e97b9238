//! A multi round-trip call for a legacy client, which gets the questions as requests on the call's stream.

use std::time::Duration;

use mcp_edge_layers::{
    code,
    wire::{RawObject, to_value},
};
use tokio::time::{sleep, timeout};

use crate::call::{Call, ClientRequest, Error, Outcome, Route, Session, random};

const MAX_ROUNDS: usize = 100;
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(600);
/// Before a round for which the handler asked nothing, and so only wants to be asked again.
const EMPTY_ROUND_DELAY: Duration = Duration::from_millis(250);

pub(super) async fn run_all_rounds(
    handler: Route,
    call: Call,
    session: Session,
) -> Result<Outcome, Error> {
    let mut round = call.clone();
    for _ in 0..MAX_ROUNDS {
        match handler.run(round).await {
            Ok(outcome) if outcome.asks_for_input() => {
                round = Box::pin(next_round(&call, &session, &outcome)).await?
            }
            // Legacy revisions have no such code.
            Err(error) if error.code() == code::MISSING_CAPABILITY => {
                return Err(Error::failure(error.to_string()));
            }
            outcome => return outcome,
        }
    }
    Err(Error::failure(format!(
        "The server still wants input after {MAX_ROUNDS} rounds."
    )))
}

async fn next_round(call: &Call, session: &Session, asking: &Outcome) -> Result<Call, Error> {
    let asking = RawObject::parse(asking.json()).unwrap_or_default();
    let requests = asking.object("inputRequests").unwrap_or_default();
    let mut open = Vec::new();
    for (key, request) in requests.members() {
        open.push((
            key,
            send_input_request(
                call,
                session,
                &RawObject::parse(request).unwrap_or_default(),
            )
            .await?,
        ));
    }
    let mut answers = RawObject::default();
    for (key, request) in open {
        answers.set(key, wait_for_response(request).await?);
    }

    let mut params = call.message().params_to_object();
    params.remove("inputResponses");
    params.remove("requestState");
    if answers.is_empty() {
        sleep(EMPTY_ROUND_DELAY).await;
    } else {
        params.set("inputResponses", answers.to_json());
    }
    if let Some(state) = asking.get("requestState") {
        params.set("requestState", state);
    }
    call.with_params(&params)
}

async fn send_input_request(
    call: &Call,
    session: &Session,
    request: &RawObject<'_>,
) -> Result<ClientRequest, Error> {
    let mut params = request.object("params").unwrap_or_default();
    if params.string("mode").as_deref() == Some("url") && params.get("elicitationId").is_none() {
        params.set(
            "elicitationId",
            format!("\"{:x}\"", u128::from_le_bytes(random())),
        );
    }
    let (frame, request) = session.request(
        &request.string("method").unwrap_or_default(),
        Some(&params.to_json()),
    )?;
    let no_stream = "This call needs an answer from the client, which has no stream open. Send Accept: text/event-stream.";
    call.send(frame)
        .await
        .then_some(request)
        .ok_or_else(|| Error::failure(no_stream))
}

/// The JSON text of the client's result. A multi round-trip call has no way to pass an error on.
async fn wait_for_response(request: ClientRequest) -> Result<String, Error> {
    let response = timeout(RESPONSE_TIMEOUT, request.response())
        .await
        .ok()
        .flatten();
    let response = response
        .ok_or_else(|| Error::failure("The client did not answer the server's question."))?;
    let mut response = response.to_object();
    response
        .remove("result")
        .filter(|json| json.starts_with('{'))
        .map(String::from)
        .ok_or_else(|| {
            let cause = &to_value(response.get("error").unwrap_or_default())["message"];
            Error::failure(format!(
                "The client refused the server's question: {:.500}",
                cause.as_str().unwrap_or("no cause")
            ))
        })
}
