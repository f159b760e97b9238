//! What the layers do together, and over other people's servers. Each layer's own rules are tested beside it.

// The rule of `clippy.toml` is for the library.
#![allow(clippy::disallowed_methods)]

mod any_order;
mod axum_apps;
mod bodies;
mod cors;
mod fixtures;
mod log_capture;
mod logging;
mod mounting;
mod order;
mod properties;
mod readiness;
mod revocation;
mod streaming;
#[path = "../support/mod.rs"]
mod support;
#[path = "../../examples/tools/mod.rs"]
mod tools;
