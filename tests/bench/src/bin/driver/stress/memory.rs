//! The trials of memory and of latency under a crowd.

use std::{net::SocketAddr, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    AMPLE_QUOTA, Edge,
    client::{Client, hello, is_success},
};
use crate::{
    machine::Machine,
    request::{Era, Request},
};

const CROWD_LIMIT_MIB: f64 = 300.0;
const UPLOAD_SIZE: usize = 16_000_000;

pub(super) async fn idle_connections(machine: &Machine) -> Result<String> {
    let edge = Edge::start(machine, &AMPLE_QUOTA)?;
    let mut clients = Vec::new();
    for _ in 0..10_000 {
        // Each has made a call, so its buffers are in use.
        let mut client = Client::connect(edge.address).await?;
        ensure!(
            is_success(&client.send(&hello()).await?),
            "a connection was refused"
        );
        clients.push(client);
    }
    let figures = crowd_figures(&edge).await?;
    for client in &mut clients {
        ensure!(client.is_open().await, "an idle connection was closed");
    }
    Ok(figures)
}

pub(super) async fn open_streams(machine: &Machine) -> Result<String> {
    let edge = Edge::start(machine, &AMPLE_QUOTA)?;
    let listen = Request::modern(
        "subscriptions/listen",
        json!({ "notifications": { "toolsListChanged": true } }),
    );
    let mut streams = Vec::new();
    for _ in 0..5000 {
        let mut client = Client::connect(edge.address).await?;
        let mut stream = client.open(&listen).await?;
        ensure!(
            stream.status() == 200 && stream.frame().await.is_some(),
            "a stream was refused"
        );
        streams.push((client, stream));
    }
    crowd_figures(&edge).await
}

async fn crowd_figures(edge: &Edge) -> Result<String> {
    let p99 = Client::connect(edge.address)
        .await?
        .p99_of_small_calls(20_000)
        .await?;
    let peak = edge.process.peak_resident_mib()?;
    ensure!(
        peak <= CROWD_LIMIT_MIB,
        "{peak:.0} MiB is more than {CROWD_LIMIT_MIB}"
    );
    Ok(format!("{peak:.0} MiB; p99 of a small call {p99:.2} ms"))
}

pub(super) async fn uploads(machine: &Machine) -> Result<String> {
    // The cap is on address space, which is stricter than one on resident memory and needs no privilege.
    let mut capped = Command::new("prlimit");
    capped
        .arg(format!("--as={}", 1 << 30))
        .arg(machine.binary("mcp-edge"));
    let edge = Edge::start_as(capped, &AMPLE_QUOTA)?;
    let (address, large) = (edge.address, large_call());

    let stalled: JoinSet<_> = (0..1000).map(|_| stall(address)).collect();
    sleep(Duration::from_secs(1)).await;
    let upload = move |request: Request| async move {
        let reply = Client::connect(address).await?.send(&request).await?;
        let is_refusal = reply.status() == 503 && reply.headers().contains_key("retry-after");
        ensure!(
            is_refusal || is_success(&reply),
            "an upload got {}",
            reply.status()
        );
        anyhow::Ok(!is_refusal)
    };
    let real: JoinSet<_> = (0..200).map(|_| upload(large.clone())).collect();
    let served = real
        .join_all()
        .await
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .filter(|&served| served)
        .count();
    stalled
        .join_all()
        .await
        .into_iter()
        .collect::<Result<()>>()?;

    ensure!(
        served > 0 && upload(large).await?,
        "the server takes no large call"
    );
    let peak = edge.process.peak_resident_mib()?;
    Ok(format!(
        "{peak:.0} MiB under a 1 GiB cap; {served} answered, {} got 503, each stalled one 408",
        200 - served
    ))
}

fn large_call() -> Request {
    Request::call(
        Era::Modern,
        "echo",
        json!({ "text": "x".repeat(UPLOAD_SIZE) }),
    )
}

async fn stall(address: SocketAddr) -> Result<()> {
    let mut stream = TcpStream::connect(address).await?;
    let head = format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {UPLOAD_SIZE}\r\n\r\n"
    );
    stream
        .write_all(format!("{head}{{\"jsonrpc\"").as_bytes())
        .await?;
    let mut status = [0; 12];
    stream
        .read_exact(&mut status)
        .await
        .context("a stalled upload got no answer")?;
    ensure!(
        status.ends_with(b"408"),
        "a stalled upload got {}",
        String::from_utf8_lossy(&status)
    );
    Ok(())
}

pub(super) async fn beside_large_calls(machine: &Machine) -> Result<String> {
    let edge = Edge::start(machine, &AMPLE_QUOTA)?;
    let objects = Request::call(
        Era::Modern,
        "echo",
        json!({ "text": "a", "items": crate::payload::objects(15 << 20) }),
    );
    let mut figures = Vec::new();
    for (kind, large) in [("text", large_call()), ("small objects", objects)] {
        let address = edge.address;
        // On a thread of its own, so that reading the large replies delays no small call here.
        let sender = tokio::task::spawn_blocking(move || {
            (0..20).try_for_each(|_| {
                ensure!(is_success(&large.send(address)?), "a large call failed");
                Ok(())
            })
        });
        let (mut client, mut longest) = (Client::connect(address).await?, Duration::ZERO);
        while !sender.is_finished() {
            let start = Instant::now();
            ensure!(
                is_success(&client.send(&hello()).await?),
                "a small call failed"
            );
            longest = longest.max(start.elapsed());
        }
        sender.await??;
        figures.push(format!("{} ms beside {kind}", longest.as_millis()));
    }
    Ok(format!("the slowest took {}", figures.join(", ")))
}

pub(super) async fn mixed_requests(machine: &Machine) -> Result<String> {
    const CONNECTIONS: usize = 50;
    const TENTH: usize = 500_000;
    let edge = Edge::start(
        machine,
        &[
            "--rate-limit",
            "2000/s",
            "--admin-listen",
            "127.0.0.1:0",
            "--audit",
        ],
    )?;
    let mut resident = Vec::new();
    for tenth in 0..10 {
        let address = edge.address;
        let clients: JoinSet<_> = (0..CONNECTIONS)
            .map(|client| {
                send_mix(
                    address,
                    tenth * TENTH + client * (TENTH / CONNECTIONS),
                    TENTH / CONNECTIONS,
                )
            })
            .collect();
        clients
            .join_all()
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        resident.push(edge.process.resident_mib()?);
    }
    let (first, highest) = (resident[0], resident.iter().copied().fold(0.0, f64::max));
    ensure!(
        highest <= first * 1.1 + 2.0,
        "memory grew: {resident:.1?} MiB"
    );
    Ok(format!(
        "{first:.1} MiB after the first tenth, at most {highest:.1} MiB after any other"
    ))
}

/// Good and bad requests, each with the statuses that it may get. No made-up name comes twice.
async fn send_mix(address: SocketAddr, first: usize, count: usize) -> Result<()> {
    let fixed: [(Request, &[u16]); 7] = [
        (hello(), &[200]),
        (
            Request::call(Era::Legacy, "whoami", json!({}))
                .header("Authorization", "Bearer made-up"),
            &[200],
        ),
        (
            Request::call_with_progress("countdown", json!({ "steps": 3 })),
            &[200],
        ),
        (Request::list_tools(), &[200, 429]),
        (hello().header("Host", "elsewhere.example"), &[403]),
        (hello().header("Mcp-Name", "other"), &[400, 429]),
        (
            Request {
                body: "{\"jsonrpc\":".into(),
                ..hello()
            },
            &[400, 429],
        ),
    ];
    let mut client = Client::connect(address).await?;
    for number in first..first + count {
        let made_up;
        let (request, statuses) = match fixed.get(number % 8) {
            Some((request, statuses)) => (request, *statuses),
            None => {
                made_up = Request::call(Era::Modern, &format!("tool_{number}"), json!({}));
                (&made_up, &[200][..])
            }
        };
        if !client.is_open().await {
            client = Client::connect(address).await?;
        }
        let status = client.send(request).await?.status();
        ensure!(
            statuses.contains(&status.as_u16()),
            "request {number} got {status}"
        );
    }
    Ok(())
}
