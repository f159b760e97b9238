//! Our credentials for one server, and the layer that hides them in all that the server sends.

use std::sync::Arc;

use mcp_edge_layers::{Principal, wire::to_value};
use mcp_edge_service::{Call, Error, Outcome, Route};
use serde_json::Value;

use super::personal::{CallerTemplate, Place};
use crate::config::redaction::{Redactor, TextKind};

#[derive(Clone, Default, PartialEq)]
pub(crate) struct ServerCredentials {
    fixed: Arc<Redactor>,
    per_caller: Vec<CallerCredential>,
}

#[derive(Clone, PartialEq)]
pub(super) struct CallerCredential {
    /// The name of its header, variable or security scheme.
    pub(super) name: String,
    pub(super) template: CallerTemplate,
    pub(super) place: Place,
    /// What precedes the contents of its file.
    pub(super) prefix: String,
}

impl ServerCredentials {
    pub(super) fn new(fixed: Redactor, per_caller: Vec<CallerCredential>) -> Self {
        Self {
            fixed: fixed.into(),
            per_caller,
        }
    }

    /// The credentials that the server gets for `principal`, or `None` if it gets none.
    pub(super) fn get_redactor(&self, principal: Option<&Principal>) -> Option<Arc<Redactor>> {
        let mut redactor = Arc::clone(&self.fixed);
        for CallerCredential {
            name,
            template,
            place,
            prefix,
        } in &self.per_caller
        {
            if let Some(value) =
                principal.and_then(|principal| template.find_value(principal, *place))
            {
                Arc::make_mut(&mut redactor).add_named_value(name, &value, prefix);
            }
        }
        (!redactor.is_empty()).then_some(redactor)
    }

    /// `value` without the credentials that the server gets for every caller.
    pub(super) fn redact_value(&self, value: Value) -> Value {
        self.fixed
            .redact_json(&value.to_string(), TextKind::Result)
            .map_or(value, |json| to_value(&json))
    }

    /// Wraps `handler` so that its results, its errors and its calls' streams hold none of these credentials.
    pub(super) fn wrap_handler(&self, handler: Route) -> Route {
        if self.fixed.is_empty() && self.per_caller.is_empty() {
            return handler;
        }
        let credentials = Arc::new(self.clone());
        Route::new(tower::service_fn(move |call: Call| {
            let redactor = credentials.get_redactor(call.principal());
            if let Some(redactor) = redactor.clone() {
                call.add_frame_filter(move |frame| redactor.redact_message(frame));
            }
            let outcome = handler.run(call);
            async move {
                match redactor {
                    Some(redactor) => redact_outcome(&redactor, outcome.await),
                    None => outcome.await,
                }
            }
        }))
    }
}

fn redact_outcome(redactor: &Redactor, outcome: Result<Outcome, Error>) -> Result<Outcome, Error> {
    let mut outcome = outcome.map_err(|error| {
        error.rewrite(
            |text| {
                redactor
                    .redact_text(text, TextKind::Diagnostic)
                    .into_owned()
            },
            |json| redactor.redact_error_data(json),
        )
    })?;
    let kind = if outcome.is_tool_error() {
        TextKind::Diagnostic
    } else {
        TextKind::Result
    };
    outcome.rewrite(|json| redactor.redact_json(json, kind));
    outcome.rewrite_meta(|json| redactor.redact_json(json, kind));
    Ok(outcome)
}
