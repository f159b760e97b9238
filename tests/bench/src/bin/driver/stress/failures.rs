//! The trials in which something is taken away under load.

use std::{net::SocketAddr, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::{task::JoinSet, time::sleep};

use super::{
    AMPLE_QUOTA, Edge,
    client::{Client, hello, is_success},
};
use crate::{
    machine::Machine,
    process::Process,
    request::{Era, Request},
    server::free_address,
};

pub(super) async fn termination(machine: &Machine) -> Result<String> {
    let mut edge = Edge::start(machine, &AMPLE_QUOTA)?;
    let clients: JoinSet<_> = (0..200)
        .map(|client| call_until_closed(edge.address, client % 20 * 25))
        .collect();
    sleep(Duration::from_secs(2)).await;
    edge.process.terminate()?;
    let calls: usize = clients.join_all().await.into_iter().sum::<Result<_>>()?;
    let status = edge.process.wait()?;
    ensure!(status.success(), "the server ended with {status}");
    Ok(format!(
        "all {calls} calls that were sent were answered; exit status 0"
    ))
}

/// Every call that is sent must be answered, up to the reply that closes the connection.
async fn call_until_closed(address: SocketAddr, delay_ms: u64) -> Result<usize> {
    let request = Request::call(
        Era::Modern,
        "countdown",
        json!({ "steps": 1, "delay_ms": delay_ms }),
    );
    let (mut client, mut calls) = (Client::connect(address).await?, 0);
    while client.is_open().await {
        ensure!(
            is_success(&client.send(&request).await.context("a call was lost")?),
            "a call failed"
        );
        calls += 1;
    }
    Ok(calls)
}

pub(super) async fn shared_store(machine: &Machine) -> Result<String> {
    const QUOTA: usize = 100;
    let (address, log) = (free_address()?, tempfile::NamedTempFile::new()?);
    let program = if Command::new("valkey-server")
        .arg("--version")
        .output()
        .is_ok()
    {
        "valkey-server"
    } else {
        "redis-server"
    };
    let mut command = Command::new(program);
    command.args([
        "--bind",
        "127.0.0.1",
        "--port",
        &address.port().to_string(),
        "--save",
        "",
    ]);
    let store = Process::listening(command, address, log.path())?;

    // An hour, so that no call is earned back during the trial.
    let arguments = [
        "--rate-limit",
        &format!("{QUOTA}/h"),
        "--shared-limits",
        &format!("redis://{address}"),
    ];
    let instances = [
        Edge::start(machine, &arguments)?,
        Edge::start(machine, &arguments)?,
    ];
    let together = admitted(&instances, &hello()).await?;
    ensure!(
        together == QUOTA,
        "{together} calls were admitted, not {QUOTA}"
    );

    drop(store);
    let alone = admitted(
        &instances,
        &Request::call(Era::Modern, "countdown", json!({ "steps": 0 })),
    )
    .await?;
    ensure!(
        alone == 2 * QUOTA,
        "without the store {alone} calls were admitted, not {QUOTA} by each"
    );
    Ok(format!(
        "{together} of 1,000 calls admitted under a quota of {QUOTA}; without the store, {QUOTA} by each"
    ))
}

async fn admitted(instances: &[Edge; 2], request: &Request) -> Result<usize> {
    let send_fifty = |address, request: Request| async move {
        let (mut client, mut admitted) = (Client::connect(address).await?, 0);
        for _ in 0..50 {
            admitted += usize::from(is_success(&client.send(&request).await?));
        }
        anyhow::Ok(admitted)
    };
    let clients: JoinSet<_> = (0..20)
        .map(|client| send_fifty(instances[client % 2].address, request.clone()))
        .collect();
    clients.join_all().await.into_iter().sum()
}
