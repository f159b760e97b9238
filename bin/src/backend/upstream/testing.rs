//! What the unit tests of an upstream share.

use std::sync::Arc;

use mcp_edge_layers::{
    Revision,
    envelope::{ByteBudget, FairSemaphore},
    wire::{Frame, meta},
};
use serde_json::{Value, json};

use super::{
    Context, UpstreamEvent,
    audience::{ClientRouter, Sharing},
    profile::Profile,
    server_info::ServerInfo,
};
use crate::background::Background;

pub(super) fn context(listener: impl Fn(UpstreamEvent) + Send + Sync + 'static) -> Context {
    let (background, budget, calls) = (
        Background::default(),
        ByteBudget::new(1 << 20),
        FairSemaphore::new(100),
    );
    Context {
        background,
        budget,
        calls,
        call_timeout: std::time::Duration::from_secs(600),
        publish: Arc::new(listener),
        is_merged: false,
        callers: mcp_edge_layers::CallerSource::peer(),
        gauges: Default::default(),
        reset_trackers: Default::default(),
        resets: Default::default(),
        retries: Default::default(),
        predecessor: None,
        in_flight: Default::default(),
    }
}

pub(super) fn audience() -> Arc<ClientRouter> {
    ClientRouter::new(Profile::default(), Sharing::Client, false, &context(drop))
}

/// The result with which a server accepts `server/discover`, or else `initialize`.
pub(super) fn greeting(is_modern: bool) -> Value {
    let implementation = json!({"name": "fake", "version": "1", "title": "Fake"});
    match is_modern {
        true => {
            json!({"supportedVersions": [Revision::LATEST], "_meta": {meta::SERVER_INFO: implementation}})
        }
        false => json!({"protocolVersion": Revision::LATEST_LEGACY, "serverInfo": implementation}),
    }
}

pub(super) fn server(is_modern: bool) -> ServerInfo {
    let response = Frame::read(Frame::result("1", &greeting(is_modern).to_string())).unwrap();
    ServerInfo::discovered(&response)
        .or_else(|| ServerInfo::initialized(&response))
        .unwrap()
}
