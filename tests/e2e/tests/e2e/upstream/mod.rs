//! The binary in front of another server.

mod card;
mod child;
mod client_sessions;
mod eras;
mod failures;
mod fidelity;
mod forwarding;
mod isolation;
mod merge;
mod multiplexing;
mod oauth;
mod parity;
mod questions;
mod real_servers;
mod revocation;
mod sessions;
mod sse;
mod strain;
mod subscriptions;
mod support;
mod tasks;
mod tolerance;
mod translation;
