//! What an operator needs around any backend.

pub(crate) mod admin;
pub(crate) mod capacity;
pub(crate) mod escape;
pub(crate) mod linger;
pub(crate) mod logging;
pub(crate) mod memory;
pub(crate) mod otlp;
pub(crate) mod telemetry;
pub(crate) mod tls;
