//! Exporting spans by OTLP, as the standard `OTEL_*` variables ask.

use std::{env, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use mcp_edge_layers::support::http_client;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{SdkTracer, SdkTracerProvider},
};
use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};

/// The specification's default.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the last spans may delay our exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Spans wait in a bounded queue for a thread of its own, so a collector can delay no call.
pub(crate) struct Exporter(SdkTracerProvider);

fn variable(name: &str) -> Option<String> {
    env::var(name)
        .ok()
        .map(|value| value.trim().to_ascii_lowercase())
        .filter(|value| !value.is_empty())
}

/// The setting for traces, or else the one for every signal.
fn otlp_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

impl Exporter {
    pub(crate) fn from_environment(runtime: &Handle) -> anyhow::Result<Option<Self>> {
        let named = variable("OTEL_TRACES_EXPORTER")
            .map(|names| names.split(',').any(|name| name.trim() == "otlp"));
        if !named.unwrap_or(otlp_variable("ENDPOINT").is_some())
            || variable("OTEL_SDK_DISABLED").as_deref() == Some("true")
        {
            return Ok(None);
        }
        ensure!(
            otlp_variable("PROTOCOL").is_none_or(|protocol| protocol == "http/protobuf"),
            "set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and the endpoint to the collector's HTTP port, usually 4318"
        );
        let limit = otlp_variable("TIMEOUT")
            .and_then(|millis| millis.parse().ok())
            .map_or(EXPORT_TIMEOUT, Duration::from_millis);
        let sender = Sender {
            client: http_client::new(http_client::system_roots()),
            runtime: runtime.clone(),
            limit,
        };
        // The error quotes the URL, with any password.
        let exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(sender)
            .build()
            .ok();
        let exporter = exporter.context(
            "OTEL_EXPORTER_OTLP_ENDPOINT, or another OTEL_EXPORTER_OTLP variable, is malformed",
        )?;
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES")
                .is_some_and(|attributes| attributes.contains("service.name="));
        let resource = if is_named {
            Resource::builder()
        } else {
            Resource::builder().with_service_name("mcp-edge")
        };
        Ok(Some(Self(
            SdkTracerProvider::builder()
                .with_resource(resource.build())
                .with_batch_exporter(exporter)
                .build(),
        )))
    }

    pub(super) fn tracer(&self) -> SdkTracer {
        self.0.tracer("mcp-edge")
    }

    pub(crate) async fn flush(self) {
        _ = spawn_blocking(move || self.0.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
    }
}

#[derive(Debug)]
struct Sender {
    client: http_client::HttpClient,
    runtime: Handle,
    limit: Duration,
}

#[async_trait::async_trait]
impl HttpClient for Sender {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (client, limit) = (self.client.clone(), self.limit);
        let exchange = async move {
            let (head, body) = client.request(request.map(Full::new)).await?.into_parts();
            Ok::<_, HttpError>(Response::from_parts(
                head,
                Limited::new(body, 1 << 20).collect().await?.to_bytes(),
            ))
        };
        let response = self
            .runtime
            .spawn(async move { timeout(limit, exchange).await? })
            .await?;
        match &response {
            Ok(response) if response.status().is_success() => {}
            Ok(response) => {
                tracing::warn!(status = %response.status(), "the collector refuses spans")
            }
            Err(error) => {
                tracing::warn!(
                    error = &**error as &dyn std::error::Error,
                    "cannot send spans to the collector"
                )
            }
        }
        response
    }
}
