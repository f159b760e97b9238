//! The time that we add, beside a direct connection.

use std::{
    io::{BufRead, BufReader, Write},
    net::SocketAddr,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use http::Response;
use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::{net::TcpStream, runtime};

use crate::{
    expect::Expect,
    gateway,
    machine::Machine,
    process::Process,
    report::number,
    request::{Era, Request},
    server::{Server, Setup},
};

const CALLS: u32 = 5000;
const INTERVAL: Duration = Duration::from_millis(1);
/// Fewer than the children that may run at once.
const STARTS: usize = 25;

pub(crate) fn run(machine: &Machine) -> Result<()> {
    println!("| Time, ms | Direct | Through mcp-edge | Added |\n| --- | --: | --: | --: |");
    let print = |name: &str, times: &mut [Vec<Duration>; 2], percent: usize| {
        let [direct, ours] = times.each_mut().map(|times| {
            times.sort_unstable();
            times[times.len() * percent / 100].as_secs_f64() * 1e3
        });
        println!(
            "| {name} | {} | {} | {} |",
            number(direct),
            number(ours),
            number(ours - direct)
        );
    };
    let (direct, edge) = (
        Server::Rmcp.start(Setup::Plain, machine)?,
        Server::Edge.start(Setup::Upstream, machine)?,
    );
    let mut calls = [steady(direct.address)?, steady(edge.address)?];
    print("A small call at 1,000 a second, p50", &mut calls, 50);
    print("The same, p99", &mut calls, 99);

    let (edge, mut starts) = (
        Server::Edge.start(Setup::Stdio, machine)?,
        [Vec::new(), Vec::new()],
    );
    for _ in 0..STARTS {
        starts[0].push(first_result_of_a_child(machine)?);
        let start = Instant::now();
        let reply = hello(Era::Legacy)
            .in_new_session(edge.address)?
            .send(edge.address)?;
        starts[1].push(start.elapsed());
        Expect::Text("hello".into()).check(&reply)?;
    }
    print(
        "From `initialize` to the first result of a new child, p50",
        &mut starts,
        50,
    );
    Ok(())
}

fn hello(era: Era) -> Request {
    Request::call(era, "echo", json!({ "text": "hello" }))
}

fn steady(address: SocketAddr) -> Result<Vec<Duration>> {
    runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let (request, first, mut times) = (hello(Era::Modern), Instant::now(), Vec::new());
            for call in 0..CALLS {
                // Tokio's timer is too coarse for this.
                thread::sleep((first + INTERVAL * call).saturating_duration_since(Instant::now()));
                sender.ready().await?;
                let (request, start) = (request.to_http(address)?, Instant::now());
                let (head, body) = sender.send_request(request).await?.into_parts();
                let body = body.collect().await?.to_bytes();
                times.push(start.elapsed());
                Expect::Text("hello".into()).check(&Response::from_parts(head, body))?;
            }
            Ok(times)
        })
}

fn first_result_of_a_child(machine: &Machine) -> Result<Duration> {
    let (words, start) = (gateway::child(machine, None), Instant::now());
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    let (_child, mut input, output) = Process::piped(command)?;
    let ([opening, confirmation], mut lines) =
        (Request::handshake(), BufReader::new(output).lines());
    input.write_all(&[&opening.body[..], b"\n"].concat())?;
    lines.next().context("no handshake")??;
    input.write_all(
        &[
            &confirmation.body[..],
            b"\n",
            &hello(Era::Legacy).body,
            b"\n",
        ]
        .concat(),
    )?;
    let (reply, time) = (lines.next().context("no result")??, start.elapsed());
    Expect::Text("hello".into())
        .check(&Response::new(reply.into()))
        .map(|()| time)
}
