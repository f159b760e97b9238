//! One caller takes all that it can get, and a second one's small calls must all succeed.

use std::{any::Any, fmt, net::SocketAddr, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    AMPLE_QUOTA, Edge,
    client::{Client, is_success},
};
use crate::{
    machine::Machine,
    process::Process,
    request::{Era, Request},
    server::free_address,
};

const PEAK_LIMIT_MIB: f64 = 512.0;
const SLOWEST_CALL: Duration = Duration::from_secs(5);
/// How long the requests may take to send, and how long they are then held.
const SENDING_LIMIT: Duration = Duration::from_secs(20);
const HOLD: Duration = Duration::from_secs(4);
const LARGE: usize = 15_000_000;
const STREAMS_PER_CONNECTION: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Backend {
    BuiltIn,
    Stdio,
    Forwarded,
    Translated,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Greed {
    UnreadReplies,
    LongIds,
    PausedUploads,
    UnreadProgress,
    LongCalls,
    UnreadStreams,
    PausedHeads,
}

#[derive(Clone, Copy)]
pub(super) struct Trial {
    greed: Greed,
    backend: Backend,
    is_http2: bool,
}

/// Whatever keeps a request open.
type Held = Box<dyn Any + Send>;

pub(super) fn trials() -> impl Iterator<Item = Trial> {
    let greeds = [
        Greed::UnreadReplies,
        Greed::LongIds,
        Greed::PausedUploads,
        Greed::UnreadProgress,
        Greed::LongCalls,
        Greed::UnreadStreams,
    ];
    let backends = [
        Backend::BuiltIn,
        Backend::Stdio,
        Backend::Forwarded,
        Backend::Translated,
    ];
    let with = move |greed| {
        backends.into_iter().flat_map(move |backend| {
            [false, true].map(|is_http2| Trial {
                greed,
                backend,
                is_http2,
            })
        })
    };
    // A head reaches no backend, and one connection of HTTP/2 has only one under way.
    greeds.into_iter().flat_map(with).chain([Trial {
        greed: Greed::PausedHeads,
        backend: Backend::BuiltIn,
        is_http2: false,
    }])
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?}, {:?}, HTTP/{}",
            self.greed,
            self.backend,
            if self.is_http2 { "2" } else { "1.1" }
        )
    }
}

impl Trial {
    pub(super) async fn run(self, machine: &Machine) -> Result<String> {
        let (edge, _upstream) = self.start(machine)?;
        let small = self.call("echo", json!({ "text": "hello" }), false);
        let mut second = Client::connect_from([127, 0, 0, 2].into(), edge.address).await?;
        ensure!(
            is_success(&second.send(&small).await?),
            "the backend does not answer"
        );

        // On a thread of its own, so that sending delays no small call here.
        let address = edge.address;
        let greedy = tokio::task::spawn_blocking(move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(self.take_all(address))
        });
        let (mut calls, mut slowest) = (0, Duration::ZERO);
        while !greedy.is_finished() {
            let start = Instant::now();
            let reply = timeout(SLOWEST_CALL, second.send(&small))
                .await
                .context("a small call hangs")??;
            ensure!(is_success(&reply), "a small call failed: {reply:?}");
            (calls, slowest) = (calls + 1, slowest.max(start.elapsed()));
            sleep(Duration::from_millis(20)).await;
        }
        let (sent, peak) = (greedy.await??, edge.process.peak_resident_mib()?);
        ensure!(
            peak <= PEAK_LIMIT_MIB,
            "{peak:.0} MiB is more than {PEAK_LIMIT_MIB}"
        );
        Ok(format!(
            "{peak:.0} MiB with {sent} sent; the slowest of {calls} small calls took {} ms",
            slowest.as_millis()
        ))
    }

    fn start(self, machine: &Machine) -> Result<(Edge, Option<Process>)> {
        let mut capped = Command::new("prlimit");
        capped
            .arg(format!("--as={}", 1 << 30))
            .arg(machine.binary("mcp-edge"));
        let (server, address) = (machine.binary("bench-upstream"), free_address()?);
        let (mut upstream, url) = (None, format!("http://{address}/mcp"));
        let arguments = match self.backend {
            Backend::BuiltIn => vec![],
            Backend::Stdio => vec!["--", server.to_str().context("a path is not text")?],
            Backend::Forwarded | Backend::Translated => {
                let mut command = Command::new(&server);
                command.arg(address.to_string());
                upstream = Some(Process::listening(
                    command,
                    address,
                    tempfile::NamedTempFile::new()?.path(),
                )?);
                vec!["--upstream", &url]
            }
        };
        Ok((
            Edge::start_as(capped, &[&AMPLE_QUOTA[..], &arguments].concat())?,
            upstream,
        ))
    }

    fn call(self, tool: &str, arguments: Value, with_progress: bool) -> Request {
        let mut params = json!({ "name": tool, "arguments": arguments });
        if with_progress {
            params["_meta"]["progressToken"] = 1.into();
        }
        Request::of_params(
            if self.backend == Backend::Forwarded {
                Era::Legacy
            } else {
                Era::Modern
            },
            tool,
            params,
        )
    }

    /// The request, and how often to send it.
    fn request(self) -> (Request, usize) {
        let large = || "x".repeat(LARGE);
        match self.greed {
            Greed::UnreadReplies if self.backend == Backend::BuiltIn => {
                (self.call("echo", json!({ "text": large() }), false), 100)
            }
            Greed::UnreadReplies => (self.call("echo", json!({ "size": LARGE }), false), 100),
            Greed::LongIds => {
                let body = json!({ "jsonrpc": "2.0", "id": large(), "method": "x" })
                    .to_string()
                    .into();
                (
                    Request {
                        body,
                        ..self.call("echo", json!({}), false)
                    },
                    100,
                )
            }
            Greed::PausedUploads => (self.call("echo", json!({ "text": large() }), false), 5000),
            Greed::UnreadProgress => (
                self.call("countdown", json!({ "steps": 200, "size": 500_000 }), true),
                20,
            ),
            Greed::LongCalls => (
                self.call(
                    "countdown",
                    json!({ "steps": 1, "delay_ms": 60_000 }),
                    false,
                ),
                10_000,
            ),
            Greed::UnreadStreams => (
                self.call("countdown", json!({ "steps": 1000, "size": 8000 }), true),
                7000,
            ),
            Greed::PausedHeads => (self.call("echo", json!({}), false), 15_000),
        }
    }

    /// Sends the requests, reads no reply, and returns how many went out.
    async fn take_all(self, address: SocketAddr) -> Result<usize> {
        let (request, count) = self.request();
        let part = if self.greed == Greed::PausedUploads {
            request.body.slice(..1)
        } else {
            request.body.clone()
        };
        let (mut sending, mut connection) = (JoinSet::new(), None);
        for number in 0..count {
            if self.greed == Greed::PausedHeads {
                let mut stream = TcpStream::connect(address).await?;
                sending.spawn(async move {
                    _ = stream
                        .write_all(
                            format!("POST /mcp HTTP/1.1\r\nx: {}", "x".repeat(60_000)).as_bytes(),
                        )
                        .await;
                    Box::new(stream) as Held
                });
                continue;
            }
            if !self.is_http2 {
                sending.spawn(send_http1(
                    TcpStream::connect(address).await?,
                    request.clone(),
                    part.clone(),
                ));
                continue;
            }
            if number % STREAMS_PER_CONNECTION == 0 {
                let (sender, driver) =
                    h2::client::handshake(TcpStream::connect(address).await?).await?;
                tokio::spawn(driver);
                connection = Some(sender);
            }
            let mut sender = connection.clone().context("no connection")?.ready().await?;
            let mut head = request.to_http(address)?.map(drop);
            *head.uri_mut() = format!("http://{address}/mcp").parse()?;
            head.headers_mut()
                .insert("content-length", request.body.len().into());
            let (reply, mut upload) = sender.send_request(head, false)?;
            upload.send_data(part.clone(), part.len() == request.body.len())?;
            sending.spawn(async { Box::new((reply, upload)) as Held });
        }
        let held = timeout(SENDING_LIMIT, sending.join_all())
            .await
            .context("the requests are not read")?;
        sleep(HOLD).await;
        Ok(held.len())
    }
}

async fn send_http1(mut stream: TcpStream, request: Request, part: Bytes) -> Held {
    let headers: String = request
        .headers
        .iter()
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    let head = format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n{headers}\r\n",
        request.body.len()
    );
    // A refusal may close the connection before all is written.
    _ = stream.write_all(head.as_bytes()).await;
    _ = stream.write_all(&part).await;
    Box::new(stream)
}
