//! Rewriting the messages of a call on their way to a shared upstream, and back.

use mcp_edge_layers::{
    Revision,
    wire::{Frame, RawObject, meta, to_value},
};
use mcp_edge_service::{Call, Error, LogLevel, Outcome};
use serde_json::Value;

use super::{
    build_bad_gateway_error, server_info,
    tasks::{self, RELATED_TASK},
};

/// The protocol has about five. Copying more one by one would cost the square of their number.
const MAX_CAPABILITIES: usize = 100;

/// How a client's message goes to one upstream.
pub(super) struct Rewrite {
    pub(super) upstream: Revision,
    /// Callers all count from 1, so this replaces both the id and the progress token.
    pub(super) id: Option<u64>,
    pub(super) withholds_tasks: bool,
    pub(super) passes_roots: bool,
    pub(super) as_task: bool,
}

impl Rewrite {
    /// The message in the upstream's era.
    ///
    /// The official SDK on stdio drops a message in silence if it has an unknown member, or `params` or
    /// `_meta` of another shape than it expects, so none of those is passed on.
    pub(super) fn apply(&self, call: &Call) -> String {
        let request = call.message();
        let is_handshake = request.method() == "initialize";
        let crosses_eras = request.revision().is_modern() != self.upstream.is_modern();
        let mut params = if is_handshake {
            RawObject::default()
        } else {
            request.params_to_object()
        };
        if self.withholds_tasks && tasks::are_asked_for(request) {
            tasks::remove_from_params(&mut params);
        }
        if self.as_task {
            params.set("task", "{}");
        }
        let is_odd = params
            .get("_meta")
            .is_some_and(|json| !json.starts_with('{'))
            || request.meta(RELATED_TASK).is_some();
        let edit = |envelope: &mut RawObject<'_>| {
            if envelope
                .object(RELATED_TASK)
                .is_none_or(|task| task.string("taskId").is_none())
            {
                envelope.remove(RELATED_TASK);
            }
            if envelope.remove(meta::PROGRESS_TOKEN).is_some()
                && let Some(id) = self.id
            {
                envelope.set(meta::PROGRESS_TOKEN, id.to_string());
            }
            if crosses_eras {
                exchange_envelope(envelope, call, self.upstream);
            }
        };
        if crosses_eras || is_odd || request.meta(meta::PROGRESS_TOKEN).is_some() {
            params.edit("_meta", edit);
        }
        if !self.passes_roots {
            remove_roots_from_answers(&mut params);
        }
        if self.upstream.is_modern() {
            self.declare_capabilities(&mut params, call);
        }
        if params.get("_meta") == Some("{}") {
            params.remove("_meta");
        }
        // Some servers need `params` even when it is empty.
        let params = (self.id.is_some() || !params.is_empty()).then(|| params.to_json());
        Frame::request(
            self.id.map(|id| id.to_string()).as_deref(),
            call.method(),
            params.as_deref(),
        )
    }

    /// Tells a modern server what the client can do, less what must not reach that server.
    pub(super) fn declare_capabilities(&self, params: &mut RawObject<'_>, call: &Call) {
        let is_roots = |key: &str| !self.passes_roots && key.eq_ignore_ascii_case("roots");
        let declared = call.client_capabilities_json();
        let Some(declared) = Some(declared)
            .filter(|&json| json != "{}")
            .and_then(RawObject::parse)
        else {
            return;
        };
        let mut kept = RawObject::default();
        declared
            .members()
            .filter(|(key, _)| !is_roots(key) && *key != "tasks")
            .take(MAX_CAPABILITIES)
            .for_each(|(key, json)| kept.set(key, json));
        if self.withholds_tasks || call.session().is_some() {
            tasks::remove_from_capabilities(&mut kept);
        }
        params.edit("_meta", |envelope| {
            envelope.remove(meta::CLIENT_CAPABILITIES);
            envelope.set(meta::CLIENT_CAPABILITIES, kept.to_json());
        });
    }
}

/// A client may answer a question that it was not asked, and the official SDK reads the answer in either era.
fn remove_roots_from_answers(params: &mut RawObject<'_>) {
    let answers = params.remove("inputResponses").map(|json| to_value(&json));
    let has_roots = |answer: &Value| {
        answer
            .as_object()
            .is_some_and(|it| it.keys().any(|key| key.eq_ignore_ascii_case("roots")))
    };
    if let Some(Value::Object(mut answers)) = answers {
        answers.retain(|_, answer| !has_roots(answer));
        params.set("inputResponses", Value::Object(answers).to_string());
    }
}

fn exchange_envelope(envelope: &mut RawObject<'_>, call: &Call, upstream: Revision) {
    for key in [
        meta::PROTOCOL_VERSION,
        meta::CLIENT_INFO,
        meta::CLIENT_CAPABILITIES,
        meta::LOG_LEVEL,
    ] {
        envelope.remove(key);
    }
    if upstream.is_modern() {
        server_info::add_envelope(envelope);
        let in_handshake = || {
            call.message()
                .param("clientInfo")
                .filter(|_| call.method() == "server/discover")
        };
        if let Some(client_info) = call
            .session()
            .map(|session| &*session.handshake().client_info)
            .or_else(in_handshake)
        {
            envelope.set(meta::CLIENT_INFO, client_info.to_owned());
        }
        if let Some(level) = call.log_level() {
            envelope.set(meta::LOG_LEVEL, serde_json::json!(level).to_string());
        }
    }
}

/// The parameters of a notification that is this call's own, with the client's id and token back in them.
pub(super) fn for_client(method: &str, message: &Frame, call: &Call) -> Option<String> {
    let mut params = message.object("params").unwrap_or_default();
    match method {
        "notifications/progress" => params.set(meta::PROGRESS_TOKEN, call.progress_token()?),
        "notifications/message" => {
            let level: LogLevel = serde_json::from_str(params.get("level")?).ok()?;
            call.log_level().filter(|&least| level >= least)?;
        }
        "notifications/cancelled" => return None,
        _ if call.method() == "subscriptions/listen" => restore_subscription_id(&mut params, call),
        _ if method.ends_with("/list_changed") || method == "notifications/resources/updated" => {
            return None;
        }
        _ => {}
    }
    Some(params.to_json())
}

fn restore_subscription_id(object: &mut RawObject<'_>, call: &Call) {
    object.edit("_meta", |tags| {
        tags.set(
            meta::SUBSCRIPTION_ID,
            call.message().id().unwrap_or("null").to_owned(),
        )
    });
}

/// The members of a response's result, or its error.
pub(super) fn parse_result(response: &Frame, upstream: Revision) -> Result<RawObject<'_>, Error> {
    match response.get("error") {
        Some(error) => Err(Error::relayed(error, upstream)),
        None => response
            .object("result")
            .ok_or_else(|| build_bad_gateway_error("sent a response without a result")),
    }
}

pub(super) fn parse_outcome(
    response: &Frame,
    call: Option<&Call>,
    upstream: Revision,
) -> Result<Outcome, Error> {
    let mut result = parse_result(response, upstream)?;
    if let Some(call) = call.filter(|call| call.method() == "subscriptions/listen") {
        restore_subscription_id(&mut result, call);
    }
    let outcome = Outcome::from_members(result, upstream);
    // A session's own server was told its revision, and knows best what to send it.
    Ok(
        match call
            .and_then(Call::session)
            .map(|session| session.handshake().revision)
        {
            Some(revision) if upstream <= revision => outcome.written_for(upstream),
            _ => outcome,
        },
    )
}
