//! The Prometheus metrics.

use std::{collections::HashSet, sync::atomic::Ordering::Relaxed, time::Duration};

use mcp_edge_layers::{
    method,
    wire::{Frame, RawObject, elements},
};
use parking_lot::RwLock;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Registry, Unit},
};

use super::record::Outcome;
use crate::{
    backend::Gauges,
    ops::{capacity::Capacity, logging},
};

const MAX_NAMES: usize = 5000;
const MAX_NAME_LENGTH: usize = 128;
const LATENCY_BUCKETS: [f64; 12] = [
    0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0,
];

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(crate) struct Metrics {
    registry: Registry,
    calls: Family<Labels<3>, Counter>,
    latency: Family<Labels<1>, Histogram>,
    tool_latency: Family<Labels<1>, Histogram>,
    refusals: Family<Labels<1>, Counter>,
    throttled: Family<Labels<2>, Counter>,
    dropped_lines: Family<Labels<1>, Counter>,
    calls_in_flight: Gauge,
    open_streams: Gauge,
    sessions: Gauge,
    /// The names that the server itself has listed. No other becomes a label. They are few, and stay for good.
    names: RwLock<HashSet<&'static str>>,
}

impl Metrics {
    pub(crate) fn new(known_names: &[&'static str], servers: &Gauges) -> Self {
        let mut this = Self {
            registry: Registry::with_prefix("mcp_edge"),
            calls: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(LATENCY_BUCKETS)),
            tool_latency: Family::new_with_constructor(|| Histogram::new(LATENCY_BUCKETS)),
            sessions: Gauge::default(),
            refusals: Family::default(),
            throttled: Family::default(),
            dropped_lines: Family::default(),
            calls_in_flight: Gauge::default(),
            open_streams: Gauge::default(),
            names: RwLock::new(known_names.iter().copied().collect()),
        };
        let registry = &mut this.registry;
        registry.register(
            "calls",
            "Calls by method, name and outcome",
            this.calls.clone(),
        );
        registry.register_with_unit(
            "call_duration",
            "The time from a call's head to its response",
            Unit::Seconds,
            this.latency.clone(),
        );
        registry.register_with_unit(
            "tool_duration",
            "The time of each tool's calls",
            Unit::Seconds,
            this.tool_latency.clone(),
        );
        registry.register(
            "sessions",
            "Sessions that we keep for legacy clients",
            this.sessions.clone(),
        );
        registry.register(
            "children",
            "Running child processes",
            servers.children.clone(),
        );
        registry.register(
            "upstream_sessions",
            "Sessions that we have open with a server",
            servers.sessions.clone(),
        );
        registry.register(
            "restarts",
            "Children and sessions started in place of one that failed",
            servers.restarts.clone(),
        );
        registry.register(
            "evictions",
            "Children and sessions closed at max_children or max_sessions",
            servers.evictions.clone(),
        );
        registry.register(
            "refusals",
            "Refused requests by the layer that refused",
            this.refusals.clone(),
        );
        registry.register(
            "throttled",
            "Calls that the rate limit stopped",
            this.throttled.clone(),
        );
        registry.register(
            "log_lines_dropped",
            "Log lines lost to a slow reader",
            this.dropped_lines.clone(),
        );
        registry.register(
            "calls_in_flight",
            "Calls that wait for their response",
            this.calls_in_flight.clone(),
        );
        registry.register(
            "open_streams",
            "Standing event streams",
            this.open_streams.clone(),
        );
        this
    }

    pub(super) fn count_refusal(&self, layer: &'static str) {
        self.refusals.get_or_create(&[("layer", layer)]).inc();
    }

    pub(super) fn count_call(
        &self,
        method: &str,
        name: Option<&str>,
        outcome: Outcome,
        duration: Duration,
    ) {
        // A caller can make up any number of other methods.
        let method = (
            "method",
            method::named(method).map_or("other", |known| known.name),
        );
        let name = (
            "name",
            name.map_or("", |name| {
                self.names.read().get(name).copied().unwrap_or("other")
            }),
        );
        if outcome == Outcome::Throttled {
            self.throttled.get_or_create(&[method, name]).inc();
        } else if method.1 == "tools/call" && outcome != Outcome::Refused {
            self.tool_latency
                .get_or_create(&[name])
                .observe(duration.as_secs_f64());
        }
        self.calls
            .get_or_create(&[method, name, ("outcome", outcome.as_str())])
            .inc();
        self.latency
            .get_or_create(&[method])
            .observe(duration.as_secs_f64());
    }

    /// Learns the names in the response to `tools/list` or `prompts/list`.
    pub(super) fn learn_names(&self, method: &str, response: &Frame) {
        let learn = || {
            for item in elements(response.get_in("result", method.strip_suffix("/list")?)?)? {
                let item = RawObject::parse(&item)?;
                let name = item.string("name")?;
                // The exposition format would need any other character escaped.
                let is_plain = name.len() <= MAX_NAME_LENGTH
                    && name
                        .chars()
                        .all(|c| c.is_alphanumeric() || "_-./: ".contains(c));
                if is_plain
                    && !self.names.read().contains(&*name)
                    && self.names.read().len() < MAX_NAMES
                {
                    self.names.write().insert(name.into_owned().leak());
                }
            }
            Some(())
        };
        learn();
    }

    pub(crate) fn render(&self, capacity: &Capacity, sessions: usize) -> String {
        self.sessions.set(sessions.try_into().unwrap_or(i64::MAX));
        self.calls_in_flight
            .set(capacity.calls.held().try_into().unwrap_or(i64::MAX));
        self.open_streams
            .set(capacity.streams.held().try_into().unwrap_or(i64::MAX));
        for (kind, dropped) in logging::KINDS.into_iter().zip(&logging::DROPPED) {
            self.dropped_lines
                .get_or_create(&[("kind", kind)])
                .inner()
                .fetch_max(dropped.load(Relaxed), Relaxed);
        }
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}
