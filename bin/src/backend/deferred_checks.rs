//! Running the checks that the layers deferred until a name was resolved.

use bytes::Bytes;
use http::{
    Response,
    header::{RETRY_AFTER, WWW_AUTHENTICATE},
};
use mcp_edge_layers::{RefusalReason, RefusedBy, code, policy::DeferredChecks, wire::to_value};
use mcp_edge_service::Error;

/// Returns a layer's rejection as the call's error.
pub(super) async fn run_deferred_checks(checks: Option<DeferredChecks>) -> Result<(), Error> {
    match checks {
        Some(checks) => checks
            .run()
            .await
            .map_err(|rejection| convert_rejection(&rejection)),
        None => Ok(()),
    }
}

fn convert_rejection(rejection: &Response<Bytes>) -> Error {
    let layer = rejection.extensions().get().map(|RefusedBy(layer)| *layer);
    let reason = rejection
        .extensions()
        .get()
        .map(|RefusalReason(reason)| reason.to_string());
    tracing::info!(layer, reason, "rejected a call after resolving its name");

    let body = to_value(&String::from_utf8_lossy(rejection.body()));
    let mut error = match body["error"]["message"].as_str() {
        Some(message) => Error::new(
            body["error"]["code"]
                .as_i64()
                .unwrap_or(code::INTERNAL_ERROR),
            message,
        )
        .status(rejection.status()),
        // A throttled tool call is a result with `isError`.
        None => Error::failure(reason.unwrap_or_default()),
    };
    for name in [WWW_AUTHENTICATE, RETRY_AFTER] {
        for value in rejection.headers().get_all(&name) {
            error = error.header(name.clone(), value.clone());
        }
    }
    error
}
