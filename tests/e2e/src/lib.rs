//! Starts the real binary and its real counterparts, and talks to them over loopback.

mod edge;
mod fixtures;
#[cfg(doctest)]
mod manual;
mod process;
mod process_output;
mod programs;
mod request;

use std::time::Duration;

pub use self::{
    edge::{Edge, EdgeBuilder},
    fixtures::{Certificate, ConfigFile, Keys},
    process::Process,
    process_output::{ProcessOutput, run},
    programs::{binary, example, node, python, root},
    request::{Reply, Request},
};

/// How long a test waits for something that should happen. It is generous, since no test measures speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `look` finds something.
pub async fn wait_until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(
            tokio::time::Instant::now() < deadline,
            "this never happened: {what}"
        );
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// A port that is free now, for a program that cannot choose its own.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

/// Asserts that `text` holds each of `parts`.
#[track_caller]
pub fn assert_contains_all(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
