//! The settings that bound what peers can use.

use std::{num::NonZeroUsize, time::Duration};

use mcp_edge_service::listener;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::values::{Size, Span};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    pub(crate) header_size: Size,
    #[serde(deserialize_with = "above_zero")]
    pub(crate) header_timeout: Span,
    pub(crate) body_size: Size,
    #[serde(deserialize_with = "above_zero")]
    pub(crate) body_timeout: Span,
    #[serde(deserialize_with = "above_zero")]
    pub(crate) idle_timeout: Span,
    pub(crate) connections: NonZeroUsize,
    /// When it is set it holds for loopback too, which the listener's default spares.
    pub(crate) connections_per_address: Option<NonZeroUsize>,
    pub(crate) calls: NonZeroUsize,
    pub(crate) streams: NonZeroUsize,
    #[serde(deserialize_with = "above_zero")]
    pub(crate) call_timeout: Span,
    pub(crate) buffered_bytes: Size,
}

impl Default for Limits {
    fn default() -> Self {
        let listener = listener::Limits::default();
        Self {
            header_size: Size(listener.header_size),
            header_timeout: Span(listener.header_timeout),
            body_size: Size(16 << 20),
            body_timeout: Span(Duration::from_secs(30)),
            idle_timeout: Span(listener.idle_timeout),
            connections: count(listener.connections),
            connections_per_address: None,
            calls: count(10_000),
            streams: count(10_000),
            call_timeout: Span(Duration::from_secs(600)),
            buffered_bytes: Size(128 << 20),
        }
    }
}

pub(super) fn count(count: usize) -> NonZeroUsize {
    NonZeroUsize::new(count).expect("no default is zero")
}

pub(super) fn above_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
    let span = Span::deserialize(deserializer)?;
    if span.0.is_zero() {
        Err(de::Error::custom(
            "a limit of no time refuses everything; write one such as 30s",
        ))
    } else {
        Ok(span)
    }
}
