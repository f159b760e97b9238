//! What the metrics count of each server.

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

type ByServer<M> = Family<[(&'static str, String); 1], M>;

#[derive(Clone, Default)]
pub(crate) struct Gauges {
    pub(crate) children: ByServer<Gauge>,
    pub(crate) sessions: ByServer<Gauge>,
    pub(crate) restarts: ByServer<Counter>,
    pub(crate) evictions: ByServer<Counter>,
}

#[derive(Clone, Default)]
pub(crate) struct ServerGauges {
    pub(super) children: Gauge,
    pub(super) sessions: Gauge,
    pub(super) restarts: Counter,
    pub(super) evictions: Counter,
}

impl Gauges {
    pub(super) fn of_server(&self, name: &str) -> ServerGauges {
        // The exposition format would need these escaped.
        let label = [(
            "server",
            name.replace(|c: char| c.is_control() || c == '"' || c == '\\', "-"),
        )];
        ServerGauges {
            children: self.children.get_or_create(&label).clone(),
            sessions: self.sessions.get_or_create(&label).clone(),
            evictions: self.evictions.get_or_create(&label).clone(),
            restarts: self.restarts.get_or_create(&label).clone(),
        }
    }
}
