//! A small client, and the fixtures that many tests share.

mod answer;
mod rpc;
mod socket;

use std::{sync::Arc, time::Duration};

use mcp_edge_service::{Call, McpService, Server, Tool};
use tokio::sync::Semaphore;

pub(crate) use self::{
    answer::{Answer, Stream},
    rpc::{Rpc, call, legacy, legacy_call, modern},
    socket::{Connection, Protocol, listen},
};

pub(crate) const LEGACY_REVISIONS: [&str; 4] =
    ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
pub(crate) const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct Text {
    /// Any text.
    pub(crate) text: String,
}

pub(crate) fn server() -> Server {
    Server::new("test", "1.0.0")
}

pub(crate) fn serving(tool: Tool) -> McpService {
    server().tool(tool).build().unwrap()
}

pub(crate) fn echo() -> Tool {
    Tool::new("echo", "Repeats a text.", async |Text { text }| text)
}

pub(crate) fn api_key(org_id: &str) -> String {
    format!("ApiKey {org_id}:{}", "a".repeat(64))
}

/// Turns a hang into a failure. The limit is no measure of speed.
pub(crate) async fn with_timeout<F: Future>(future: F) -> F::Output {
    tokio::time::timeout(Duration::from_secs(30), future)
        .await
        .expect("it never happened")
}

/// Lets a test and a handler wait for each other. Each `raise` ends one `wait`.
#[derive(Clone)]
pub(crate) struct Signal(Arc<Semaphore>);

impl Default for Signal {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(0)))
    }
}

impl Signal {
    pub(crate) fn raise(&self) {
        self.0.add_permits(1);
    }

    pub(crate) async fn wait(&self) {
        self.0.acquire().await.unwrap().forget();
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.0.available_permits() > 0
    }
}

/// Controls the tool `hold`, which reports progress once and then waits to be released.
#[derive(Clone, Default)]
pub(crate) struct Hold {
    pub(crate) started: Signal,
    pub(crate) release: Signal,
    pub(crate) cancelled: Signal,
    /// Raised when the handler's future is gone, for whatever reason.
    pub(crate) ended: Signal,
}

impl Hold {
    pub(crate) fn tool(&self) -> Tool {
        let hold = self.clone();
        Tool::new("hold", "Waits.", move |call| hold.clone().run(call))
    }

    async fn run(self, call: Call) -> &'static str {
        let _ended = RaiseOnDrop(self.ended);
        let watched = call.clone();
        tokio::spawn(async move {
            watched.cancelled().await;
            self.cancelled.raise();
        });
        self.started.raise();
        call.progress(1, None, None).await;
        self.release.wait().await;
        "released"
    }
}

/// The tool `flood`, which reports progress without end, and raises `ended` when it is dropped.
pub(crate) fn flood(ended: &Signal) -> Tool {
    async fn run(call: Call, _ended: RaiseOnDrop) {
        let filler = "x".repeat(16 << 10);
        for step in 0..u32::MAX {
            call.progress(step, None, Some(&filler)).await;
        }
    }
    let ended = ended.clone();
    Tool::new("flood", "Never stops talking.", move |call| {
        run(call, RaiseOnDrop(ended.clone()))
    })
}

struct RaiseOnDrop(Signal);

impl Drop for RaiseOnDrop {
    fn drop(&mut self) {
        self.0.raise();
    }
}
