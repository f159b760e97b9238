//! The process around the app: its runtime, sockets and signals.

use std::{num::NonZeroUsize, process::ExitCode, sync::Arc, time::Duration};

use anyhow::Context;
use mcp_edge_layers::CallerSource;
use mcp_edge_service::{
    CancellationToken, Listener,
    listener::{Exemption, Limits},
};
use tokio::{runtime, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    banner,
    signals::{Request, Signals},
};
use crate::{
    app::{App, Reloadable, ValidatedConfig},
    config::{Config, values::ListenAddress},
    ops::{admin, logging, otlp::Exporter, tls},
};

/// Reads the config again, where there are files to read.
pub(crate) type ConfigLoader<'a> = Option<&'a dyn Fn() -> anyhow::Result<Config>>;

pub(crate) fn validate(config: &Config) -> anyhow::Result<()> {
    let _log = logging::start_with_warnings(&config.log);
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(ValidatedConfig::new(config, config.listen.0.port(), None))?;
    config
        .tls
        .as_ref()
        .map(tls::server_config)
        .transpose()
        .map(drop)
}

pub(crate) fn run(config: Config, reread: ConfigLoader<'_>) -> anyhow::Result<ExitCode> {
    let workers = config
        .workers
        .or_else(|| std::thread::available_parallelism().ok())
        .map_or(1, NonZeroUsize::get);
    let mut builder = if workers == 1 {
        runtime::Builder::new_current_thread()
    } else {
        runtime::Builder::new_multi_thread()
    };
    let runtime = builder.worker_threads(workers).enable_all().build()?;
    let exporter = Exporter::from_environment(runtime.handle());
    let _log = logging::start(&config.log, exporter.as_ref().ok().and_then(Option::as_ref));
    // Telemetry that a platform has set up for every program must not keep this one from serving.
    let exporter = exporter
        .inspect_err(|error| tracing::error!("spans are not exported: {error:#}"))
        .ok()
        .flatten();
    // The usual soft limit is far below the default limit on connections.
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let outcome = runtime.block_on(serve(config, reread));
    if let Some(exporter) = exporter {
        runtime.block_on(exporter.flush());
    }
    // This drops every task, and with them any child that is still there.
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}

async fn serve(config: Config, reread: ConfigLoader<'_>) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new(reread.is_some())?;
    let (leaving, drain) = (CancellationToken::new(), CancellationToken::new());

    let mut listener = bind(&config.listen, "--listen").await?;
    let admin_listener = match &config.admin_listen {
        Some(address) => Some(bind(address, "--admin-listen").await?),
        None => None,
    };
    let (tls, _renewals) = config
        .tls
        .as_ref()
        .map(tls::server_config)
        .transpose()?
        .unzip();
    let mut app = App::start(config, listener.local_addr().port(), drain.clone()).await?;
    let capacity = Arc::clone(&app.process_state.capacity);
    listener = listener
        .limits(listener_limits(
            &app.config,
            app.process_state.callers.clone(),
        ))
        .drain_on(drain.clone());
    listener = listener.shed_when(move || capacity.memory.is_nearly_out());
    listener = tls.into_iter().fold(listener, Listener::tls);

    banner::print(
        &app.config,
        listener.local_addr(),
        admin_listener.as_ref().map(Listener::local_addr),
    )?;
    let (admins, routes) = (
        watch::Sender::new(app.admin(leaving.clone())),
        watch::Sender::new(app.routes()),
    );
    let _admin = admin_listener
        .map(|it| AbortOnDropHandle::new(tokio::spawn(admin::serve(admins.subscribe(), it))));
    let service = app
        .process_state
        .observer
        .around(Reloadable::new(routes.subscribe()));
    let mut serving = AbortOnDropHandle::new(tokio::spawn(listener.serve(service)));

    loop {
        let request = tokio::select! {
            request = signals.next() => request,
            stopped = &mut serving => return stopped.map(|()| ExitCode::SUCCESS).context("the listener failed"),
        };
        let (Request::Reload, Some(reread)) = (request, reread) else {
            break;
        };
        let next = tokio::select! {
            next = async { app.successor(reread()?).await } => next,
            () = signals.stop() => break,
        };
        match next {
            Ok(next) => {
                routes.send_replace(next.routes());
                admins.send_replace(next.admin(leaving.clone()));
                std::mem::replace(&mut app, next).transfer_to(&app);
                tracing::info!("reloaded the settings");
            }
            Err(error) => tracing::error!("the settings stay as they were: {error:#}"),
        }
    }
    leaving.cancel();
    tracing::info!("draining; a second signal ends the process at once");
    let wind_down = async {
        tokio::time::sleep(app.config.drain.delay.0).await;
        drain.cancel();
        let _ = serving.await;
        app.process_state.background.stop().await;
    };
    tokio::select! {
        () = wind_down => Ok(ExitCode::SUCCESS),
        () = signals.stop() => {
            // Not returned as an error, whose printing would wait for a stalled log reader.
            tracing::error!("ended by a second signal, before the drain was over");
            Ok(ExitCode::FAILURE)
        }
    }
}

async fn bind(address: &ListenAddress, flag: &str) -> anyhow::Result<Listener> {
    Listener::bind(address.0).await.with_context(|| {
        format!(
            "cannot listen on {}; {flag} sets another address",
            address.0
        )
    })
}

fn listener_limits(config: &Config, callers: CallerSource) -> Limits {
    let configured = &config.limits;
    let mut limits = Limits::default();
    limits.header_size = configured.header_size.0;
    limits.header_timeout = configured.header_timeout.0;
    limits.idle_timeout = configured.idle_timeout.0;
    limits.connections = configured.connections.get();
    limits.connections_per_address = configured
        .connections_per_address
        .map_or(limits.connections_per_address, NonZeroUsize::get);
    let spares_loopback = configured.connections_per_address.is_none();
    limits.exempt = Exemption::new(move |address| {
        callers.trusts(address) || (spares_loopback && address.is_loopback())
    });
    limits.drain_grace = config.drain.grace.0;
    limits
}
