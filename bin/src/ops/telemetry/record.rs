//! One request, from its head to its end, for the metrics, the audit and its span.

use std::{
    sync::{Arc, OnceLock},
    time::{Instant, SystemTime},
};

use bytes::Bytes;
use http::{Extensions, Request, Response, StatusCode, request::Parts};
use http_body_util::Full;
use mcp_edge_layers::{Caller, Message, Principal, RefusalReason, RefusedBy, Revocation};
use mcp_edge_service::{CallStatus, CallStatusSlot};
use opentelemetry::trace::TraceContextExt;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{
    Observer, loggable_name,
    span::{self, HeaderContext},
};
use crate::{
    backend::proxy::ReplyWatch,
    ops::logging::{AUDIT, REFUSAL},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Outcome {
    Ok,
    ToolError,
    InputRequired,
    Error,
    UpstreamError,
    Throttled,
    Refused,
    Cancelled,
    Unknown,
}

impl Outcome {
    pub(super) fn as_str(self) -> &'static str {
        [
            "ok",
            "tool_error",
            "input_required",
            "error",
            "upstream_error",
            "throttled",
            "refused",
            "cancelled",
            "unknown",
        ][self as usize]
    }
}

/// What is known of a request before it enters the stack. As a request extension, it learns the call that the stack admits.
#[derive(Clone)]
pub(super) struct RequestRecord(Arc<RequestFields>);

struct RequestFields {
    observer: Arc<Observer>,
    time: Instant,
    address: Option<Caller<'static>>,
    context: HeaderContext,
    call: OnceLock<Identity>,
}

struct Identity {
    message: Message,
    principal: Option<Principal>,
    ending: CallStatusSlot,
    span: Span,
}

/// Whether the result has names that may become labels of metrics.
pub(super) fn lists_names(request: &Message) -> bool {
    matches!(request.method(), "tools/list" | "prompts/list")
}

/// It is counted and logged when it is dropped, so that a call whose client left is too.
pub(super) struct Record {
    arrival: RequestRecord,
    status: StatusCode,
    refusal: Option<Refusal>,
    /// Whether the body ended before the client left.
    pub(super) has_ended: bool,
    list: Option<Box<ReplyWatch>>,
}

struct Refusal {
    layer: &'static str,
    reason: Option<RefusalReason>,
}

impl RequestRecord {
    pub(super) fn new(observer: Arc<Observer>, head: &Parts) -> Self {
        let is_detailed = observer.audits || observer.traces;
        Self(Arc::new(RequestFields {
            time: Instant::now(),
            address: is_detailed
                .then(|| observer.callers.identify(head).ok().map(Caller::into_owned))
                .flatten(),
            context: if is_detailed {
                span::context_in(&head.headers)
            } else {
                Default::default()
            },
            call: OnceLock::new(),
            observer,
        }))
    }

    /// Gives a call the slot for its ending, and its span's context.
    pub(super) fn admit(&self, request: &mut Request<Full<Bytes>>) {
        let Some(call) = self.identify(request.extensions()) else {
            return;
        };
        request.extensions_mut().insert(call.ending.clone());
        if self.0.observer.traces {
            span::propagate(&call.span, request);
        }
    }

    fn identify(&self, extensions: &Extensions) -> Option<&Identity> {
        self.0.call.get().or_else(|| {
            let message = extensions
                .get::<Message>()
                .filter(|message| message.is_request())?
                .clone();
            let start = || span::start(&message, &self.0.context, self.address().as_deref());
            let span = if self.0.observer.traces {
                start()
            } else {
                Span::none()
            };
            Some(self.0.call.get_or_init(|| Identity {
                message,
                principal: extensions.get().cloned(),
                ending: CallStatusSlot::default(),
                span,
            }))
        })
    }

    fn address(&self) -> Option<String> {
        if let Some(Caller::Address(address)) = &self.0.address {
            Some(address.to_string())
        } else {
            None
        }
    }

    /// Counts a refusal, and goes on to watch the reply if the request was a call.
    pub(super) fn answered<B>(self, response: &Response<B>) -> Option<Record> {
        let (observer, extensions, status) =
            (&self.0.observer, response.extensions(), response.status());
        let refusal = extensions.get().map(|&RefusedBy(layer)| Refusal {
            layer,
            reason: extensions.get().cloned(),
        });
        if let Some((metrics, refusal)) = observer.metrics.as_ref().zip(refusal.as_ref()) {
            metrics.count_refusal(refusal.layer);
        }
        // A layer that refuses a call says in its reply which one it was.
        let Some(call) = self.identify(extensions) else {
            let Refusal { layer, reason } = refusal.filter(|_| observer.audits)?;
            let (caller, reason) = (
                extensions.get().map(name_of),
                reason.map(|reason| format!("{:.300}", reason.0)),
            );
            tracing::info!(name: REFUSAL, target: AUDIT, caller, address = self.address(), status = status.as_u16(), layer, reason, "refusal");
            return None;
        };
        if let Some(ending) = extensions.get::<CallStatus>() {
            call.ending.fill(ending.clone());
        }
        let learns = observer.metrics.is_some() && lists_names(&call.message);
        let list = learns.then(|| ReplyWatch::new(response.headers(), ReplyWatch::NAMES).into());
        Some(Record {
            arrival: self,
            status,
            refusal,
            has_ended: false,
            list,
        })
    }

    /// Records a call whose client left before any reply, since it may have run all the same.
    pub(super) fn abandoned(self) {
        drop(Record {
            arrival: self,
            status: StatusCode::OK,
            refusal: None,
            has_ended: false,
            list: None,
        });
    }
}

/// `Authenticate` cuts such a stream, and nothing beneath it hears why.
fn describe_exit(principal: &Principal) -> Option<&'static str> {
    let is_revoked = principal.revocation().is_some_and(Revocation::is_revoked);
    let has_expired = principal
        .expiry()
        .is_some_and(|expiry| expiry <= SystemTime::now());
    let is_suspended = principal.suspension().is_some_and(Revocation::is_revoked);
    is_revoked
        .then_some("the credential was revoked")
        .or(has_expired.then_some("the credential expired"))
        .or(is_suspended.then_some("the credential can no longer be verified"))
}

fn name_of(principal: &Principal) -> String {
    Caller::Principal(principal.id().into()).to_string()
}

impl Record {
    pub(super) fn see(&mut self, chunk: &[u8]) {
        let Some(response) = self.list.as_mut().and_then(|watch| watch.see(chunk)) else {
            return;
        };
        self.list = None;
        if let (Some(metrics), Some(call), Ok(response)) = (
            &self.arrival.0.observer.metrics,
            self.arrival.0.call.get(),
            response,
        ) {
            metrics.learn_names(call.message.method(), &response);
        }
    }

    fn outcome(&self, ending: Option<&CallStatus>) -> Outcome {
        match (&self.refusal, ending) {
            (Some(refusal), _) if refusal.layer == "RateLimit" => Outcome::Throttled,
            (Some(_), _) => Outcome::Refused,
            (
                _,
                Some(CallStatus::Error {
                    is_upstreams: true, ..
                }),
            ) => Outcome::UpstreamError,
            (
                _,
                Some(CallStatus::Error {
                    reason: Some(_), ..
                }),
            ) => Outcome::Error,
            // This status is the upstream's own.
            _ if self.status.is_server_error() => Outcome::UpstreamError,
            _ if !self.status.is_success() => Outcome::Error,
            (_, Some(CallStatus::Result)) => Outcome::Ok,
            (_, Some(CallStatus::ToolError)) => Outcome::ToolError,
            (_, Some(CallStatus::InputRequired)) => Outcome::InputRequired,
            (_, Some(CallStatus::Unknown)) => Outcome::Unknown,
            (_, None) if !self.has_ended => Outcome::Cancelled,
            (_, Some(CallStatus::Error { .. }) | None) => Outcome::Error,
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let RequestFields {
            observer,
            time,
            address,
            context,
            call,
        } = &*self.arrival.0;
        let Some(call) = call.get() else { return };
        let ending = call.ending.0.get();
        let (outcome, duration) = (self.outcome(ending), time.elapsed());
        let (code, reason) = match ending {
            Some(CallStatus::Error { code, reason, .. }) => (*code, reason.as_deref()),
            None if outcome == Outcome::Error => {
                (None, call.principal.as_ref().and_then(describe_exit))
            }
            _ => (None, None),
        };
        if let Some(metrics) = &observer.metrics {
            metrics.count_call(
                call.message.method(),
                call.message.name(),
                outcome,
                duration,
            );
        }
        if observer.traces {
            span::finish(&call.span, outcome, code);
        }
        if observer.audits {
            let trace = if observer.traces {
                Some(call.span.context())
            } else {
                span::parent_of(&call.message, context)
            };
            let (refusal, has_failed) = (self.refusal.as_ref(), outcome != Outcome::Ok);
            let reason = refusal
                .and_then(|it| Some(&*it.reason.as_ref()?.0))
                .or(reason);
            // A message may quote the start of the name.
            let reason =
                reason.map(
                    |reason| match call.message.name().filter(|name| !name.is_empty()) {
                        Some(name) => reason.replace(&format!("{name:.128}"), &loggable_name(name)),
                        None => reason.into(),
                    },
                );
            tracing::info!(
                target: AUDIT,
                caller = call.principal.as_ref().map(name_of).or_else(|| address.as_ref().map(Caller::to_string)),
                method = &call.message.method()[..call.message.method().floor_char_boundary(128)],
                name = call.message.name().map(loggable_name).as_deref(),
                outcome = outcome.as_str(),
                duration_ms = duration.as_micros() as f64 / 1000.0,
                trace_id = trace.map(|context| context.span().span_context().trace_id().to_string()),
                address = has_failed.then(|| self.arrival.address()).flatten(),
                status = Some(self.status.as_u16()).filter(|&status| status != 200),
                code,
                layer = refusal.map(|refusal| refusal.layer),
                reason = reason.map(|reason| format!("{reason:.300}")),
                "call"
            );
        }
    }
}
