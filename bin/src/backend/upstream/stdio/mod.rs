//! A server on the standard streams of a child process.

mod process;
mod settings;
mod supervisor;
#[cfg(test)]
mod tests;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context as _;
use futures_util::future::BoxFuture;
use mcp_edge_layers::{
    Principal, Quota,
    envelope::Holder,
    method::{MethodKind, classify_method},
};
use mcp_edge_service::{Call, Error};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use self::process::{Group, Process, check_runnable};
pub(crate) use self::{
    process::exec_child_if_launcher,
    settings::{ProcessEnvironment, StdioSettings},
};
use super::{
    Connector, Context, UpstreamEvent,
    audience::{ClientRouter, Sharing},
    build_bad_gateway_error,
    connection::{Connection, Transport},
    context::listens_only_to_lists,
    duplex::{
        Duplex, DuplexLimits,
        era::{self, DetectionStrategy, Started},
    },
    owner::{IsolationKey, describe_caller, get_caller},
    pool::{Claim, Pool, PoolSettings},
    profile::Profile,
    sink::Inbox,
};
use crate::backend::failure::build_permanent_error;
use crate::{backend::source::Lister, config::values::Protocol};

/// How long the first caller waits for the trial child to end, which may hold a lock or a port.
const CHILD_EXIT_TIMEOUT: Duration = Duration::from_millis(1500);

/// Together, as long as a child may take to end.
const RESTART_DELAYS: [Duration; 3] = [
    Duration::from_millis(100),
    Duration::from_secs(1),
    Duration::from_secs(2),
];

type Opened = Result<Arc<Connection<Duplex>>, Error>;

/// The children of one command: one for each client or caller, or one that all share.
pub(crate) struct StdioConnector {
    settings: StdioSettings,
    context: Context,
    /// The first child, started early so that a wrong command stops the start.
    first: Mutex<Option<Process<Group>>>,
    pool: Arc<Pool<Duplex>>,
    /// Among several servers, the children that serve no calls, for the lists of callers who have none.
    listers: Arc<Pool<Duplex>>,
    /// Notified when a caller gets a child.
    has_started_one: Notify,
    /// How the last trial ended, once one has. Any that succeeded has shown the command's eras.
    trial: watch::Sender<Option<Result<(), Error>>>,
    needs_trial: Notify,
    was_tried: AtomicBool,
    has_modern: AtomicBool,
    has_legacy: AtomicBool,
}

impl StdioConnector {
    pub(crate) fn start(settings: StdioSettings, context: Context) -> anyhow::Result<Arc<Self>> {
        // Among several servers, one that cannot start must not stop the others. Nor must it replace one that runs.
        let is_unchecked = (context.is_merged && context.predecessor.is_none())
            || settings.personal_directory.is_some();
        let first = match (is_unchecked, context.is_merged || settings.is_personal()) {
            (true, _) => Ok(None),
            (_, true) => check_runnable(&settings, &ProcessEnvironment::default()).map(|()| None),
            (_, false) => Process::spawn(&settings, &ProcessEnvironment::default()).map(Some),
        };
        let first =
            first.with_context(|| format!("cannot start the command {:?}", settings.command[0]))?;
        let pool = PoolSettings {
            capacity: settings.max_children,
            capacity_setting: "max_children",
            idle_timeout: settings.idle_timeout,
            starts: Quota::per_minute(60),
            max_backoff: Duration::from_secs(5),
        };
        let children = Arc::new(Self {
            pool: Pool::new(pool, &context),
            listers: Pool::new(pool, &context),
            has_started_one: Notify::new(),
            first: first.into(),
            trial: watch::Sender::new(None),
            needs_trial: Notify::new(),
            // With no caller there can be no trial, so the first modern client's child shows the era.
            was_tried: settings.is_personal().into(),
            has_modern: (settings.is_personal() && settings.protocol != Some(Protocol::Legacy))
                .into(),
            has_legacy: (settings.protocol != Some(Protocol::Modern)).into(),
            settings,
            context,
        });
        if !children.settings.is_personal() {
            children
                .context
                .background
                .spawn(Arc::clone(&children).run_trials());
        }
        Ok(children)
    }

    /// Starts a child that tells us of the command, and again whenever a caller's has failed to start.
    /// If all share it, it is kept running.
    async fn run_trials(self: Arc<Self>) {
        loop {
            match self.shared_child().await {
                Ok(child) => {
                    let implementation = child.server.implementation.clone();
                    (self.context.publish)(UpstreamEvent::Identity {
                        implementation,
                        forwarded: None,
                    });
                    if self.settings.is_shared {
                        child.transport.closed().cancelled().await;
                        continue;
                    }
                    self.has_modern
                        .store(child.server.revision.is_modern(), Relaxed);
                    child.transport.closed().cancel();
                    _ = timeout(CHILD_EXIT_TIMEOUT, child.transport.0.has_ended.cancelled()).await;
                    self.was_tried.store(true, Relaxed);
                    self.trial.send_replace(Some(Ok(())));
                    self.needs_trial.notified().await;
                }
                Err(error) => {
                    self.trial.send_replace(Some(Err(error)));
                    // The pool decides when the next attempt is due.
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn shared_child(self: &Arc<Self>) -> Opened {
        self.pool
            .get(Claim::SHARED, || Arc::clone(self).open_shared())
            .await
    }

    async fn open_shared(self: Arc<Self>) -> Opened {
        let open = async || {
            self.open(
                DetectionStrategy::ModernFirst,
                Profile::default(),
                None,
                &ProcessEnvironment::default(),
            )
            .await
        };
        let predecessor = self
            .context
            .predecessor
            .as_ref()
            .filter(|it| self.settings.is_shared && !it.is_cancelled());
        let mut child = open().await;
        // After a reload, the child that this one replaces may hold a lock or a port until it has answered its calls.
        if let Some(predecessor) = predecessor.filter(|_| child.is_err()) {
            predecessor.cancelled().await;
            for pause in RESTART_DELAYS {
                if child.is_err() {
                    sleep(pause).await;
                    child = open().await;
                }
            }
        }
        child
    }

    /// A child of both eras is spoken to in its client's.
    fn uses_modern_era(&self, call: &Call) -> bool {
        self.has_modern.load(Relaxed)
            && (call.message().revision().is_modern() || !self.has_legacy.load(Relaxed))
    }

    /// The owners of the caller's own child, and of the one that lists for clients like it.
    fn owners(
        &self,
        call: &Call,
        is_modern: bool,
    ) -> (IsolationKey, impl FnOnce() -> IsolationKey) {
        // A modern server is told the capabilities with each request.
        let distinction = if is_modern {
            Some("modern".into())
        } else {
            Profile::distinction(call, self.settings.passes_roots)
        };
        let own = IsolationKey::caller(call)
            .isolated(call, self.settings.isolation)
            .with_profile(distinction.as_deref());
        (own, move || {
            IsolationKey::EVERYONE.with_profile(distinction.as_deref().or(Some("lists")))
        })
    }

    async fn child_for(self: &Arc<Self>, call: &Call, is_modern: bool) -> Opened {
        let (mut owner, lister) = self.owners(call, is_modern);
        let personal = self.settings.personal(call.principal())?;
        if self.settings.is_personal() {
            owner = owner.narrowed(personal.parts());
        } else if self.context.is_merged && is_read_only(call) && !self.pool.has(&owner) {
            let claim = Claim::new(lister(), call, Sharing::Everyone, &self.context);
            return self
                .listers
                .get(claim, || {
                    Arc::clone(self).open_for(call.clone(), is_modern, None)
                })
                .await;
        }
        let claim = Claim::new(
            owner,
            call,
            Sharing::from_isolation(call, self.settings.isolation),
            &self.context,
        );
        let open = || {
            self.has_started_one.notify_waiters();
            Arc::clone(self).open_for(call.clone(), is_modern, Some(personal))
        };
        self.pool.get(claim, open).await
    }

    /// Starts the caller's own child, in its `personal` surroundings, or else one that only lists.
    async fn open_for(
        self: Arc<Self>,
        call: Call,
        is_modern: bool,
        personal: Option<ProcessEnvironment>,
    ) -> Opened {
        let is_own = personal.is_some();
        let (approach, profile) = match is_modern {
            true => (DetectionStrategy::ModernFirst, Profile::default()),
            false => (
                DetectionStrategy::LegacyFirst,
                Profile::of(&call, self.settings.passes_roots),
            ),
        };
        let profile = if is_own { profile } else { profile.unnamed() };
        let personal = personal.unwrap_or_default();
        let open = || {
            self.open(
                approach,
                profile.clone(),
                is_own.then_some(&call),
                &personal,
            )
        };
        let mut child = open().await;
        if child.is_err() && is_own && self.listers.has_any_open() {
            // One that only lists may hold a lock or a port.
            for lister in self.listers.close_all() {
                _ = timeout(CHILD_EXIT_TIMEOUT, lister.transport.0.has_ended.cancelled()).await;
            }
            child = open().await;
        }
        let child = child.inspect_err(|_| {
            tracing::warn!(
                "a caller's child did not start; if the server takes a lock or a port, set its shared = true"
            );
            self.needs_trial.notify_one();
        })?;
        if is_modern && !child.server.revision.is_modern() {
            self.has_modern.store(false, Relaxed);
        }
        if is_own
            && call.session().is_some()
            && call.message().method() != "initialize"
            && !self.context.is_merged
        {
            tracing::info!(
                "a session goes on with a new child, which has none of the old one's state"
            );
        }
        Ok(child)
    }

    /// Starts a child for the caller of `call`, or one that no caller owns.
    async fn open(
        &self,
        approach: DetectionStrategy,
        profile: Profile,
        call: Option<&Call>,
        personal: &ProcessEnvironment,
    ) -> Opened {
        let approach = match self.settings.protocol {
            Some(Protocol::Legacy | Protocol::Sse) => DetectionStrategy::OnlyInitialize,
            Some(Protocol::Both) if approach == DetectionStrategy::LegacyFirst => {
                DetectionStrategy::OnlyInitialize
            }
            Some(Protocol::Modern | Protocol::Both) => DetectionStrategy::OnlyDiscover,
            None => approach,
        };
        let sharing = call.map_or(Sharing::Everyone, |call| {
            Sharing::from_isolation(call, self.settings.isolation)
        });
        let audience = ClientRouter::new(profile, sharing, false, &self.context);
        // A server may speak as soon as its handshake is done.
        call.and_then(Call::session)
            .filter(|_| call.is_some_and(|it| it.message().method() == "initialize"))
            .map(|it| audience.admit(it));
        let redactor = self
            .settings
            .credentials
            .get_redactor(call.and_then(Call::principal));
        let inbox = || Inbox::new(Arc::clone(&audience) as _).with_redactor(redactor.clone());
        let launch = || self.launch(inbox(), call, personal);
        let Started {
            transport: child,
            server,
            refuses_legacy,
        } = era::start(launch, approach, &audience.profile).await?;
        if refuses_legacy {
            self.has_modern.store(true, Relaxed);
            self.has_legacy.store(false, Relaxed);
        }
        let distinction = match call {
            Some(call) => Profile::distinction(call, self.settings.passes_roots),
            None => (!self.settings.is_shared).then(|| "lists".into()),
        };
        Ok(Connection::new(
            child,
            server,
            audience,
            IsolationKey::EVERYONE.with_profile(distinction.as_deref()),
        ))
    }

    fn launch(
        &self,
        inbox: Inbox,
        call: Option<&Call>,
        personal: &ProcessEnvironment,
    ) -> Result<Duplex, Error> {
        if self.context.background.stopping.is_cancelled() {
            return Err(build_bad_gateway_error("was stopped"));
        }
        let process = self
            .first
            .lock()
            .take()
            .map_or_else(|| Process::spawn(&self.settings, personal), Ok)
            .map_err(|error| {
                tracing::error!(%error, "cannot start the command {:?}", self.settings.command[0]);
                build_permanent_error("cannot be started")
            })?;
        let StdioSettings {
            max_line_size,
            passes_roots,
            ..
        } = self.settings;
        let user = call.map(|call| Holder::of(call.extensions()));
        let caller =
            call.map(|call| describe_caller(get_caller(call), call.principal().map(Principal::id)));
        let _span =
            tracing::error_span!(parent: &self.context.background.span, "child", pid = process.control.id(), caller)
                .entered();
        Ok(supervisor::supervised(
            process,
            &self.context,
            inbox,
            DuplexLimits {
                max_line_size,
                passes_roots,
                user,
            },
        ))
    }
}

/// Whether a call leaves no trace in a server that another caller could see.
fn is_read_only(call: &Call) -> bool {
    match classify_method(call.method()) {
        MethodKind::Handshake | MethodKind::List(_) => true,
        MethodKind::Subscribe => listens_only_to_lists(call),
        MethodKind::Invoke(_) | MethodKind::Other => false,
    }
}

impl Connector for StdioConnector {
    type Transport = Duplex;

    async fn is_ready(&self) -> bool {
        if self.settings.is_personal() {
            return self.settings.personal_directory.is_some()
                || check_runnable(&self.settings, &ProcessEnvironment::default()).is_ok();
        }
        self.pool.has_any_open()
            || (!self.settings.is_shared && matches!(*self.trial.borrow(), Some(Ok(()))))
    }

    fn owner_of(&self, call: &Call) -> IsolationKey {
        let mut owner = IsolationKey::of(call);
        if !self.settings.is_shared {
            owner = owner.isolated(call, self.settings.isolation);
        }
        if self.settings.is_personal() {
            owner = owner.narrowed(
                self.settings
                    .personal(call.principal())
                    .unwrap_or_default()
                    .parts(),
            );
        }
        owner
    }

    fn is_stateless(&self) -> bool {
        self.settings.is_stateless
    }

    fn is_used_by(&self, call: &Call) -> bool {
        self.settings.is_personal()
            || self
                .pool
                .has(&self.owners(call, self.uses_modern_era(call)).0)
    }

    fn lister_for(&self, call: &Call) -> Lister {
        match self.settings.is_shared {
            true => Lister::Common,
            false if self.is_used_by(call) => Lister::Own,
            false => Lister::Unused,
        }
    }

    fn until_replaced(
        self: Arc<Self>,
        connection: &Connection<Duplex>,
        call: &Call,
    ) -> BoxFuture<'static, ()> {
        let (is_lister, call) = (
            connection.is_shared && !self.settings.is_shared,
            call.clone(),
        );
        Box::pin(async move {
            if !is_lister {
                return std::future::pending().await;
            }
            loop {
                let started = self.has_started_one.notified();
                if self.is_used_by(&call) {
                    return;
                }
                started.await;
            }
        })
    }

    async fn connection_for(self: &Arc<Self>, call: &Call) -> Opened {
        if self.settings.is_shared {
            return self.shared_child().await;
        }
        if !self.was_tried.load(Relaxed) {
            let mut trial = self.trial.subscribe();
            let ended = Box::pin(
                self.context
                    .background
                    .stopping
                    .run_until_cancelled(trial.wait_for(Option::is_some)),
            );
            ended
                .await
                .ok_or_else(|| build_bad_gateway_error("was stopped"))?
                .ok()
                .and_then(|trial| trial.clone())
                .transpose()?;
        }
        loop {
            let is_modern = self.uses_modern_era(call);
            let child = self.child_for(call, is_modern).await?;
            if child.server.revision.is_modern() == is_modern
                || self.uses_modern_era(call) == is_modern
            {
                return Ok(child);
            }
            // The command's eras are not what they were, so this child is kept under the wrong owner.
            child.transport.closed().cancel();
            _ = timeout(CHILD_EXIT_TIMEOUT, child.transport.0.has_ended.cancelled()).await;
        }
    }
}
