//! A server at a URL, and which session a translated call uses.

mod challenge;
mod client;
mod cookies;
mod era;
pub(in crate::backend) mod headers;
mod messages;
mod oauth;
mod origin;
mod own_headers;
mod probe;
pub(in crate::backend) mod refusal;
mod session;
mod sse;
mod stream;
mod transport;

use std::{sync::Arc, time::Duration};

use futures_util::future::Either;
use http::{HeaderMap, StatusCode};
use mcp_edge_layers::{Principal, Quota, envelope::Holder, header::SESSION_ID};
use mcp_edge_service::{Call, Error};
use tokio::time::timeout;

pub(in crate::backend) use self::{
    client::{Client, unreachable},
    messages::{drain, last_message},
};
pub(crate) use self::{
    client::{HttpSettings, PassedCredentials},
    messages::Messages,
    origin::Origin,
    own_headers::OwnHeaders,
};
use self::{
    era::EraDetector, probe::Opened as Handshake, refusal::refusal, session::Session,
    transport::HttpTransport,
};
use super::{
    Connector, Context,
    audience::{ClientRouter, Sharing},
    build_bad_gateway_error,
    connection::{Connection, Transport},
    duplex::era::{DetectionStrategy, Started, start},
    owner::IsolationKey,
    pool::{Claim, Pool, PoolSettings},
    profile::Profile,
    server_info::ServerInfo,
    sink::Inbox,
};

use crate::backend::source::Lister;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

type Opened = Result<Arc<Connection<HttpTransport>>, Error>;

pub(in crate::backend) struct HttpServer {
    pub(in crate::backend) client: Arc<Client>,
    pub(in crate::backend) detector: Arc<EraDetector<Client>>,
    /// A modern server keeps nothing between requests, so all share one connection to it.
    sessions: Arc<Pool<HttpTransport>>,
}

impl HttpServer {
    pub(in crate::backend) fn start(
        settings: HttpSettings,
        context: Context,
    ) -> anyhow::Result<Arc<Self>> {
        let (capacity, idle_timeout) = (settings.max_sessions, settings.idle_timeout);

        let pool = PoolSettings {
            capacity,
            capacity_setting: "max_sessions",
            idle_timeout,
            starts: Quota::per_minute(600),
            max_backoff: Duration::ZERO,
        };
        let client = Arc::new(Client::new(settings, context.clone())?);
        let (detector, sessions) = (
            EraDetector::new(
                Arc::clone(&client),
                client.settings.protocol,
                context.clone(),
            ),
            Pool::new(pool, &context),
        );
        let server = Arc::new(Self {
            client,
            detector,
            sessions,
        });
        let this = Arc::clone(&server);
        // So that the card and the metadata need no client.
        context.background.spawn(async move {
            this.detector.wait_for_server().await;
            this.client
                .oauth
                .adopt_challenge(&mut HeaderMap::new())
                .await;
        });
        Ok(server)
    }

    /// What discovery told, unless the server is legacy only.
    async fn modern_server(&self, call: &Call) -> Option<Arc<ServerInfo>> {
        if self.detector.serves(true).is_none() {
            let headers = self
                .client
                .borrowed_headers(call.headers(), call.extensions());
            Box::pin(self.detector.reprobe_era(true, false, headers)).await;
        }
        self.detector.modern_server()
    }

    /// We cannot know which header a server knows its users by, so any difference makes another owner.
    fn owner(&self, call: &Call, is_shared: bool) -> IsolationKey {
        let mut headers = self
            .client
            .borrowed_headers(call.headers(), call.extensions());
        headers::drop_per_request(&mut headers);
        let is_known_by_headers = is_shared
            || self
                .client
                .passes_credential(call.headers(), call.extensions());
        let owner = if is_known_by_headers {
            IsolationKey::EVERYONE
        } else {
            IsolationKey::caller(call)
        };
        if is_shared {
            owner
        } else {
            owner.isolated(call, self.client.settings.isolation)
        }
        .with_headers(&headers)
    }

    fn session_owner(&self, call: &Call) -> IsolationKey {
        let is_shared = self.client.settings.is_shared;
        self.owner(call, is_shared)
            .with_profile(Profile::distinction(call, !is_shared).as_deref())
    }

    /// What sets the client's session apart from its others, less our own secrets, which may be rotated.
    fn get_variant(&self, call: &Call) -> IsolationKey {
        let mut headers = self
            .client
            .passed_headers(call.headers(), call.extensions());
        headers::clean_for_translation(&mut headers);
        headers::drop_per_request(&mut headers);
        let owner = if headers.is_empty() {
            IsolationKey::EVERYONE
        } else {
            IsolationKey::EVERYONE.with_headers(&headers)
        };
        owner.with_profile(Profile::distinction(call, !self.client.settings.is_shared).as_deref())
    }

    fn get_sharing(&self, call: &Call) -> Sharing {
        let settings = &self.client.settings;
        if settings.is_shared {
            Sharing::Everyone
        } else {
            Sharing::from_isolation(call, settings.isolation)
        }
    }

    fn build_inbox(&self, audience: &Arc<ClientRouter>, principal: Option<&Principal>) -> Inbox {
        Inbox::new(Arc::clone(audience) as _)
            .with_redactor(self.client.settings.credentials.get_redactor(principal))
    }

    async fn open_legacy(self: Arc<Self>, call: Call) -> Opened {
        let headers = self
            .client
            .borrowed_headers(call.headers(), call.extensions());
        let profile = Profile::of(&call, !self.client.settings.is_shared);
        let opened = match self.detector.is_sse() {
            true => self.open_sse(headers, profile, &call).await,
            false => self.open_streamable(headers, profile, &call).await,
        };
        opened.inspect(|session| {
            let (closed, open) = (
                session.transport.closed().clone(),
                self.client.context.gauges.sessions.clone(),
            );
            open.inc();
            self.client.context.background.spawn_cleanup(async move {
                closed.cancelled().await;
                open.dec();
            });
        })
    }

    async fn open_sse(&self, headers: HeaderMap, profile: Profile, call: &Call) -> Opened {
        let context = &self.client.context;
        let audience = ClientRouter::new(profile, self.get_sharing(call), false, context);
        // A server may speak as soon as its handshake is done.
        call.session().map(|session| audience.admit(session));
        let handshake = async {
            let stream = self.client.open_sse(headers.clone(), Some(call)).await?;
            let inbox = self.build_inbox(&audience, call.principal());
            let mut transport =
                Some(stream.serve(&self.client, inbox, Holder::of(call.extensions())));
            start(
                || transport.take().ok_or_else(build_handshake_timeout_error),
                DetectionStrategy::OnlyInitialize,
                &audience.profile,
            )
            .await
        };
        let started = timeout(HANDSHAKE_TIMEOUT, handshake)
            .await
            .unwrap_or_else(|_| Err(build_handshake_timeout_error()));
        let Started {
            transport, server, ..
        } = started.inspect_err(|error| {
            // One caller's bad credential says nothing of the server.
            if error
                .get_status()
                .is_none_or(|status| status.is_server_error())
            {
                self.detector.forget();
            }
        })?;
        self.detector
            .handshake_succeeded(&server, audience.profile.revision, &headers);
        Ok(Connection::new(
            Either::Right(transport),
            server,
            audience,
            self.get_variant(call),
        ))
    }

    async fn open_streamable(&self, headers: HeaderMap, profile: Profile, call: &Call) -> Opened {
        let is_also_modern =
            self.client.context.is_merged && self.detector.serves(true) == Some(true);
        let error = match timeout(
            HANDSHAKE_TIMEOUT,
            self.client.initialize(headers.clone(), &profile),
        )
        .await
        {
            Ok(Ok(handshake)) if is_also_modern && !handshake.headers.contains_key(&SESSION_ID) => {
                return self.has_no_sessions();
            }
            Ok(Ok(handshake)) => {
                self.detector
                    .handshake_succeeded(&handshake.server, profile.revision, &headers);
                return Ok(self.confirm(handshake, profile, call).await);
            }
            Ok(Err(Some(refused))) => match refused.head.status.as_u16() {
                401 | 403 | 429 => {
                    return Err(refusal(&self.client, refused.head, Some(call)).await);
                }
                ..500 if is_also_modern => return self.has_no_sessions(),
                400 | 404 | 405 if self.detector.probe_for_sse(headers.clone()).await => {
                    return self.open_sse(headers, profile, call).await;
                }
                _ => refusal(&self.client, refused.head, Some(call)).await,
            },
            Ok(Err(None)) => build_bad_gateway_error("cannot be reached"),
            Err(_) => build_handshake_timeout_error(),
        };
        self.detector.forget();
        Err(error)
    }

    fn has_no_sessions(&self) -> Opened {
        self.detector.prefer_modern();
        Err(build_bad_gateway_error("gives no session"))
    }

    /// Among several servers, one of both eras is spoken to in its client's, as a forwarded one would be.
    fn prefers_legacy(&self, call: &Call) -> bool {
        self.client.context.is_merged
            && call.session().is_some()
            && self.detector.serves(false) != Some(false)
    }

    async fn confirm(
        &self,
        handshake: Handshake,
        profile: Profile,
        call: &Call,
    ) -> Arc<Connection<HttpTransport>> {
        let (
            Handshake {
                headers,
                cookies,
                server,
            },
            context,
        ) = (handshake, &self.client.context);
        // With no session, the server cannot tell apart the principals that we verified.
        let is_anonymous_to_server =
            call.principal().is_some() && !headers.contains_key(&SESSION_ID);
        let sharing = if is_anonymous_to_server {
            Sharing::Everyone
        } else {
            self.get_sharing(call)
        };
        let may_ask = profile.takes_questions() && headers.contains_key(&SESSION_ID);
        let hears = call.session().is_some() && sharing != Sharing::Everyone;
        let audience = ClientRouter::new(profile, sharing, true, context);
        let legacy = Some((headers, cookies, Holder::of(call.extensions())));
        let session = Session::new(
            &self.detector,
            server.revision,
            legacy,
            self.build_inbox(&audience, call.principal()),
        );
        session.confirm().await;
        // A server on the official SDK asks on its standing stream, unless a tool says which call it is for.
        if may_ask || hears {
            session.open_changes().await;
        }
        Connection::new(
            Either::Left(session),
            server,
            audience,
            self.get_variant(call),
        )
    }
}

fn build_handshake_timeout_error() -> Error {
    build_bad_gateway_error("does not answer the handshake").status(StatusCode::GATEWAY_TIMEOUT)
}

impl Connector for HttpServer {
    type Transport = HttpTransport;

    async fn is_ready(&self) -> bool {
        self.client.is_reachable().await
    }

    fn is_used_by(&self, call: &Call) -> bool {
        self.sessions.has(&self.session_owner(call))
    }

    /// One caller's stale secret says nothing of the server.
    fn lister_for(&self, _: &Call) -> Lister {
        if self.client.settings.headers.are_personal() {
            Lister::Own
        } else {
            Lister::Common
        }
    }

    fn owner_of(&self, call: &Call) -> IsolationKey {
        self.owner(call, false)
    }

    fn is_stateless(&self) -> bool {
        self.client.settings.is_stateless
    }

    async fn connection_for(self: &Arc<Self>, call: &Call) -> Opened {
        self.client.settings.headers.of_caller(call.extensions())?;
        let server = match self
            .modern_server(call)
            .await
            .filter(|_| !self.prefers_legacy(call))
        {
            Some(server) => server,
            None => {
                let claim = Claim::new(
                    self.session_owner(call),
                    call,
                    self.get_sharing(call),
                    &self.client.context,
                );
                match self
                    .sessions
                    .get(claim, || Arc::clone(self).open_legacy(call.clone()))
                    .await
                {
                    Ok(session) => return Ok(session),
                    Err(error) if error.get_status() == Some(StatusCode::SERVICE_UNAVAILABLE) => {
                        return Err(error);
                    }
                    // The server may have come back modern.
                    Err(error) => self.modern_server(call).await.ok_or(error)?,
                }
            }
        };
        let open = || {
            let audience = ClientRouter::new(
                Profile::default(),
                Sharing::Everyone,
                true,
                &self.client.context,
            );
            let session = Session::new(
                &self.detector,
                server.revision,
                None,
                self.build_inbox(&audience, None),
            );
            std::future::ready(Ok(Connection::new(
                Either::Left(session),
                (*server).clone(),
                audience,
                IsolationKey::EVERYONE,
            )))
        };
        self.sessions.get(Claim::SHARED, open).await
    }
}
