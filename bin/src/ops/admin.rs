//! Probes and metrics, on their own listener and outside the Host check.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use mcp_edge_layers::{ApiKeys, Health};
use mcp_edge_service::{CancellationToken, Listener};
use serde_json::json;
use tower::service_fn;

use super::{capacity::Capacity, telemetry::Observer};
use crate::backend::Backend;

pub(crate) struct Admin {
    pub(crate) health: Health,
    pub(crate) api_keys: Option<ApiKeys>,
    pub(crate) backend: Backend,
    /// Cancelled at the first signal, before the listener closes.
    pub(crate) leaving: CancellationToken,
    pub(crate) observer: Arc<Observer>,
    pub(crate) capacity: Arc<Capacity>,
}

/// Answers each request as the newest app would.
pub(crate) async fn serve(latest: tokio::sync::watch::Receiver<Arc<Admin>>, listener: Listener) {
    listener
        .serve(service_fn(move |request| {
            Arc::clone(&latest.borrow()).answer(request)
        }))
        .await;
}

impl Admin {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let json = |(status, document): (StatusCode, serde_json::Value)| {
            (status, "application/json", document.to_string())
        };
        let not_ready = |reason: &str| {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                json!({"ready": false, "reason": reason}),
            )
        };
        let (status, content_type, body) = match request.uri().path() {
            "/health" => json((StatusCode::OK, json!(self.health))),
            "/ready" if self.leaving.is_cancelled() => json(not_ready("draining")),
            "/ready" if let Some(cause) = self.api_keys.as_ref().and_then(ApiKeys::outage) => {
                json(not_ready(&cause.to_string()))
            }
            "/ready" => {
                let (is_ready, servers) = self.backend.readiness().await;
                let (status, mut document) = match is_ready {
                    true => (StatusCode::OK, json!({"ready": true})),
                    false if servers.is_empty() => not_ready("the upstream is down"),
                    false => not_ready("every server is down"),
                };
                for (name, is_ready) in servers {
                    document["servers"][name] = json!({"ready": is_ready});
                }
                json((status, document))
            }
            "/metrics" => (
                StatusCode::OK,
                "application/openmetrics-text; version=1.0.0; charset=utf-8",
                self.observer
                    .metrics
                    .as_ref()
                    .map(|metrics| metrics.render(&self.capacity, self.backend.session_count()))
                    .unwrap_or_default(),
            ),
            _ => json((
                StatusCode::NOT_FOUND,
                json!({"error": "This listener serves /health, /ready and /metrics."}),
            )),
        };
        let response = Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, content_type)
            .header(header::CACHE_CONTROL, "no-store");
        Ok(response
            .body(body.into())
            .expect("the headers are constants"))
    }
}
