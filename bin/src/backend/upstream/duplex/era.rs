//! The opening of a conversation, and detecting the era that the server speaks.

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use mcp_edge_layers::{envelope::Holder, wire::Frame};
use mcp_edge_service::Error;
use tokio::time::{sleep, timeout};

use crate::backend::failure::build_permanent_error;
use crate::backend::upstream::{
    build_bad_gateway_error,
    connection::Replies,
    duplex::{Duplex, Expects},
    profile::Profile,
    server_info::{self, INITIALIZED, ServerInfo},
};

/// How long a child that has read our discovery may stay silent before it is tried as a legacy one.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a child may take to start, which can include downloading itself.
const START_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, PartialEq)]
pub(in crate::backend::upstream) enum DetectionStrategy {
    /// The discovery, and then the handshake.
    ModernFirst,
    /// For a legacy client. The handshake binds a child of both eras to that client's.
    LegacyFirst,
    /// The era is pinned, or the last child died of the discovery, as some legacy ones do.
    OnlyInitialize,
    /// The era is pinned, or the last child answered the discovery so late that the handshake had bound it.
    OnlyDiscover,
}

pub(in crate::backend::upstream) struct Started {
    pub(in crate::backend::upstream) transport: Duplex,
    pub(in crate::backend::upstream) server: ServerInfo,
    /// Whether it said that it has no legacy era.
    pub(in crate::backend::upstream) refuses_legacy: bool,
}

enum Detection {
    Speaks(Box<ServerInfo>),
    StartAgain(DetectionStrategy),
}

/// Launches one child, or two if detection spoils the first.
pub(in crate::backend::upstream) async fn start(
    mut launch: impl FnMut() -> Result<Duplex, Error>,
    mut approach: DetectionStrategy,
    profile: &Profile,
) -> Result<Started, Error> {
    let refuses_legacy = AtomicBool::new(false);
    loop {
        let child = launch()?;
        let detection = timeout(
            START_TIMEOUT,
            detect(&child, approach, profile, &refuses_legacy),
        )
        .await;
        match detection.map_err(|_| build_bad_gateway_error("did not answer after its start"))?? {
            Detection::StartAgain(next) => approach = next,
            Detection::Speaks(server) => {
                tracing::info!(revision = %server.revision, "the server is ready");
                if !server.revision.is_modern() {
                    child
                        .0
                        .post(Frame::request(None, INITIALIZED, None), Holder::default());
                }
                child.0.has_started.cancel();
                return Ok(Started {
                    transport: child,
                    server: *server,
                    refuses_legacy: refuses_legacy.into_inner(),
                });
            }
        }
    }
}

async fn ask(child: &Duplex, id: u64, request: String) -> Result<Frame, Error> {
    let replies = child
        .0
        .send(id, request, Expects::Nothing, Holder::default())
        .await;
    replies
        .ok_or_else(|| build_bad_gateway_error("ended at its start"))?
        .next()
        .await
}

async fn detect(
    child: &Duplex,
    approach: DetectionStrategy,
    profile: &Profile,
    refuses_legacy: &AtomicBool,
) -> Result<Detection, Error> {
    let speaks = |server: Option<ServerInfo>| {
        server
            .map(Box::new)
            .map(Detection::Speaks)
            .ok_or_else(build_no_era_error)
    };
    let mut discovery = pin!(async {
        ask(child, 1, server_info::discover(1))
            .await
            .map(|it| ServerInfo::discovered(&it))
    });
    let mut handshake = pin!(async {
        let mut response = ask(
            child,
            2,
            server_info::initialize(2, profile, profile.revision),
        )
        .await?;
        if let Some(revision) = server_info::find_counteroffer(&response, profile.revision) {
            response = ask(child, 3, server_info::initialize(3, profile, revision)).await?;
        }
        refuses_legacy.store(server_info::refuses_era(&response), Relaxed);
        Ok::<_, Error>(ServerInfo::initialized(&response))
    });
    match approach {
        DetectionStrategy::OnlyInitialize => return speaks(handshake.await?),
        DetectionStrategy::OnlyDiscover => return speaks(discovery.await?),
        DetectionStrategy::LegacyFirst => {
            return match handshake.await? {
                None => speaks(discovery.await?),
                legacy => speaks(legacy),
            };
        }
        DetectionStrategy::ModernFirst => {}
    }
    let silence = async {
        child.0.has_read.cancelled().await;
        sleep(DISCOVERY_TIMEOUT).await;
    };
    let died = Ok(Detection::StartAgain(DetectionStrategy::OnlyInitialize));
    match tokio::select! { answer = &mut discovery => Some(answer), () = silence => None } {
        Some(Ok(Some(server))) => speaks(Some(server)),
        Some(Ok(None)) => handshake.await.map_or(died, speaks),
        Some(Err(_)) => died,
        None => tokio::select! {
            biased;
            Ok(Some(modern)) = &mut discovery => match timeout(DISCOVERY_TIMEOUT, handshake).await {
                Ok(Ok(None)) | Err(_) => speaks(Some(modern)),
                Ok(_) => Ok(Detection::StartAgain(DetectionStrategy::OnlyDiscover)),
            },
            legacy = &mut handshake => match legacy {
                Ok(None) => Ok(Detection::StartAgain(DetectionStrategy::OnlyDiscover)),
                legacy => legacy.map_or(died, speaks),
            },
        },
    }
}

fn build_no_era_error() -> Error {
    tracing::error!("the server accepts neither server/discover nor initialize");
    build_permanent_error("speaks no known revision of MCP")
}
