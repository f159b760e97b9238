//! Which eras an HTTP upstream serves, and when that is detected again.
//!
//! Only `server/discover` is sent unasked. `initialize` opens a session, so the legacy era is learned
//! from clients' own handshakes, and is probed only where one of their requests was refused.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use http::HeaderMap;
use mcp_edge_layers::Revision;
use parking_lot::RwLock;
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

use crate::{
    backend::upstream::{Context, UpstreamEvent, server_info::ServerInfo},
    config::values::Protocol,
};

/// Clients can cause refusals at will, so those lead to at most one probe in this time.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How long an upstream that has twice rejected the modern era is left alone.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);
/// How long a probe may take, and how long a refused request waits for one.
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends a server the opening request of an era.
pub(in crate::backend) trait Probe: Send + Sync + 'static {
    fn modern(&self, headers: HeaderMap) -> impl Future<Output = ProbeResult> + Send;

    fn legacy(self: &Arc<Self>, headers: HeaderMap) -> impl Future<Output = ProbeResult> + Send;

    /// Whether a GET opens the event stream of HTTP+SSE.
    fn sse(&self, headers: HeaderMap) -> impl Future<Output = bool> + Send;
}

#[derive(Clone)]
pub(in crate::backend) enum ProbeResult {
    Accepted(Arc<ServerInfo>),
    /// With whether the server said that it lacks the era.
    Rejected(bool),
    /// Silence or a server error, with which some legacy servers meet an unknown method.
    Unclear,
    WantsCredential,
    Unavailable,
}

pub(in crate::backend) struct EraDetector<P> {
    pub(super) probe: Arc<P>,
    context: Context,
    is_pinned: bool,
    known: RwLock<EraCache>,
    /// Locked during a probe for a request that waits, so that those who come meanwhile share it.
    last: Mutex<Attempt>,
}

/// `None` is no verdict.
#[derive(Default)]
struct EraCache {
    modern: Option<bool>,
    legacy: Option<bool>,
    /// Whether it speaks HTTP+SSE, to which no request of either era can be forwarded.
    is_sse: bool,
    /// What discovery told.
    server: Option<Arc<ServerInfo>>,
    /// Before this, no probe is made in the background.
    next_look: Option<Instant>,
    /// What the card was last told.
    implementation: Value,
    forwarded: Option<Revision>,
}

#[derive(Clone, Copy, Default)]
struct Attempt {
    ended: Option<Instant>,
    wanted_credential: bool,
}

impl<P: Probe> EraDetector<P> {
    pub(super) fn new(probe: Arc<P>, pinned: Option<Protocol>, context: Context) -> Arc<Self> {
        let (modern, legacy) = pinned
            .map(|it| {
                (
                    it == Protocol::Modern || it == Protocol::Both,
                    it == Protocol::Legacy || it == Protocol::Both,
                )
            })
            .unzip();
        let is_sse = pinned == Some(Protocol::Sse);
        let server = (modern == Some(true)).then(|| ServerInfo::assumed().into());
        let known = EraCache {
            modern,
            legacy,
            is_sse,
            server,
            ..EraCache::default()
        }
        .into();
        Arc::new(Self {
            probe,
            context,
            is_pinned: pinned.is_some(),
            known,
            last: Mutex::default(),
        })
    }

    /// Probes until the upstream is up, or shows that it needs a caller's credential.
    pub(super) async fn wait_for_server(&self) {
        let mut pause = Duration::from_millis(250);
        while self.serves(true).is_none()
            && !matches!(
                self.probe_modern(HeaderMap::new(), PROBE_TIMEOUT).await,
                ProbeResult::WantsCredential
            )
        {
            sleep(pause * u32::from(self.serves(true).is_none())).await;
            pause = (pause * 2).min(Duration::from_secs(10));
        }
    }

    /// The verdict on an era, if there is one.
    pub(in crate::backend) fn serves(&self, is_modern: bool) -> Option<bool> {
        let known = self.known.read();
        if known.is_sse {
            Some(false)
        } else if is_modern {
            known.modern
        } else {
            known.legacy
        }
    }

    pub(super) fn is_sse(&self) -> bool {
        self.known.read().is_sse
    }

    /// Whether an upstream that has refused a handshake with 400, 404 or 405 speaks HTTP+SSE.
    pub(in crate::backend) async fn probe_for_sse(&self, headers: HeaderMap) -> bool {
        let is_open =
            || !self.is_pinned && self.serves(true) != Some(true) && self.serves(false).is_none();
        if is_open() && timeout(DISCOVERY_TIMEOUT, self.probe.sse(headers)).await == Ok(true) {
            tracing::info!("detected that the upstream speaks HTTP+SSE");
            self.known.write().is_sse = true;
        }
        self.is_sse()
    }

    /// What discovery told, if the upstream is known to be modern.
    pub(in crate::backend) fn modern_server(&self) -> Option<Arc<ServerInfo>> {
        self.known.read().server.clone()
    }

    /// Drops the verdicts, as the upstream may have been replaced by the next request.
    pub(in crate::backend) fn forget(&self) {
        if !self.is_pinned {
            let mut known = self.known.write();
            (known.modern, known.legacy, known.server, known.next_look) = (None, None, None, None);
            known.is_sse = false;
        }
    }

    /// Probes in the background, with a caller's `headers`, unless the upstream is known to be modern.
    pub(in crate::backend) fn probe_for_modern_era(
        self: &Arc<Self>,
        headers: impl FnOnce() -> HeaderMap,
    ) {
        let is_due = |known: &EraCache| {
            known.modern != Some(true) && known.next_look.is_none_or(|time| time <= Instant::now())
        };
        if self.is_pinned || !is_due(&self.known.read()) {
            return;
        }
        self.known.write().next_look = Some(Instant::now() + PROBE_INTERVAL);
        let (this, headers) = (Arc::clone(self), headers());
        self.context
            .background
            .spawn(async move { this.probe_modern(headers, PROBE_TIMEOUT).await });
    }

    /// Notes that a modern server gives a legacy client no session, so that translating serves it better.
    pub(super) fn prefer_modern(&self) {
        self.known.write().legacy = Some(false);
    }

    /// Has the next request look again, since a lost session can mean a new server.
    pub(super) fn schedule_probe(&self) {
        self.known.write().next_look = None;
    }

    /// The verdict on an era, after the upstream has refused a request of it. `is_about_era` says that the
    /// refusal could have no other cause than the era.
    pub(in crate::backend) async fn reprobe_era(
        &self,
        is_modern: bool,
        is_about_era: bool,
        headers: HeaderMap,
    ) -> Option<bool> {
        if self.is_pinned {
            return self.serves(is_modern);
        }
        let (arrived, mut last) = (Instant::now(), self.last.lock().await);
        let pause = if self.serves(is_modern).is_some() {
            PROBE_INTERVAL
        } else {
            Duration::ZERO
        };
        if self.serves(is_modern).is_none() && last.wanted_credential {
            // The result depends on the caller's own credential, so nobody need wait for it.
            drop(last);
            self.probe_after_refusal(is_modern, is_about_era, headers)
                .await;
        } else if last.ended.is_none_or(|ended| ended + pause <= arrived) {
            *last = self
                .probe_after_refusal(is_modern, is_about_era, headers)
                .await;
        }
        self.serves(is_modern)
    }

    async fn probe_after_refusal(
        &self,
        is_modern: bool,
        is_about_era: bool,
        headers: HeaderMap,
    ) -> Attempt {
        let before = self.serves(true);
        let mut answer = self.probe_modern(headers.clone(), DISCOVERY_TIMEOUT).await;
        let known_legacy = self.serves(false) == Some(true);
        match answer {
            // That is no verdict alone, but it is beside the refusal. The next look corrects it if need be.
            ProbeResult::Unclear if is_modern && before != Some(true) => self.set_modern(None),
            ProbeResult::Accepted(_) | ProbeResult::Unclear
                if !is_modern
                    && self.serves(true) == Some(true)
                    && (is_about_era || !known_legacy || before != Some(true)) =>
            {
                answer = timeout(PROBE_TIMEOUT, self.probe.legacy(headers))
                    .await
                    .unwrap_or(ProbeResult::Unclear);
                match answer {
                    ProbeResult::Accepted(_) => self.known.write().legacy = Some(true),
                    // A server with one session rejects every handshake after the first.
                    ProbeResult::Rejected(lacks_era) if lacks_era || !known_legacy => {
                        self.known.write().legacy = Some(false)
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        Attempt {
            ended: Some(Instant::now()),
            wanted_credential: matches!(answer, ProbeResult::WantsCredential),
        }
    }

    async fn probe_modern(&self, headers: HeaderMap, limit: Duration) -> ProbeResult {
        let is_personal = is_personal(&headers);
        let answer = timeout(limit, self.probe.modern(headers))
            .await
            .unwrap_or(ProbeResult::Unclear);
        match &answer {
            ProbeResult::Accepted(server) => {
                self.set_modern(Some(Arc::clone(server)));
                self.publish(server, is_personal, None);
            }
            ProbeResult::Rejected(_) => self.set_modern(None),
            _ => {}
        }
        answer
    }

    fn set_modern(&self, server: Option<Arc<ServerInfo>>) {
        let mut known = self.known.write();
        let (before, is_modern) = (known.modern.replace(server.is_some()), server.is_some());
        if before != Some(is_modern) {
            tracing::info!(
                modern = is_modern,
                "detected whether the upstream serves 2026-07-28"
            );
        }
        // A load balancer may have answered for a server that was not yet there.
        known.next_look = Some(
            Instant::now()
                + if before == Some(false) {
                    RECHECK_INTERVAL
                } else {
                    PROBE_INTERVAL
                },
        );
        known.legacy.take_if(|legacy| !*legacy && !is_modern);
        known.is_sse &= !is_modern;
        known.server = server;
    }

    /// Learns from a handshake that was made with `headers`, and asked for the revision `requested`.
    pub(in crate::backend) fn handshake_succeeded(
        &self,
        server: &ServerInfo,
        requested: Revision,
        headers: &HeaderMap,
    ) {
        if !self.is_pinned {
            self.known.write().legacy = Some(true);
        }
        self.publish(
            server,
            is_personal(headers),
            Some(server.revision).filter(|&revision| revision < requested && !self.is_sse()),
        );
    }

    fn publish(&self, server: &ServerInfo, is_personal: bool, forwarded: Option<Revision>) {
        let mut known = self.known.write();
        // The card is public, and what a server tells one caller may be about them.
        let implementation = if is_personal {
            &known.implementation
        } else {
            &server.implementation
        }
        .clone();
        let forwarded = forwarded.or(known
            .forwarded
            .filter(|&latest| server.revision.is_modern() || latest >= server.revision));
        (known.implementation, known.forwarded) = (implementation.clone(), forwarded);
        drop(known);
        (self.context.publish)(UpstreamEvent::Identity {
            implementation,
            forwarded,
        });
    }
}

fn is_personal(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| {
        !matches!(
            name.as_str(),
            "user-agent" | "accept-language" | "sec-fetch-mode"
        )
    })
}
