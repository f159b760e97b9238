//! A server on standard input and output, and the load on it.

use std::{
    io::{BufRead, BufReader, Write},
    process::{ChildStdin, ChildStdout, Command},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use http::Response;

use crate::{expect::Expect, load::Run, process::Process, request::Request};

pub(crate) struct Piped {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    pub(crate) process: Process,
    /// The request, before and after its id.
    halves: (String, String),
    /// When each request was sent, by its id.
    sent: Vec<Instant>,
}

impl Piped {
    pub(crate) fn start(command: Command, request: &Request) -> Result<Self> {
        let (process, input, output) = Process::piped(command)?;
        let (before, after) = str::from_utf8(&request.body)?
            .split_once(r#""id":1"#)
            .context("the request has no id")?;
        Ok(Self {
            input,
            output: BufReader::new(output),
            process,
            halves: (before.into(), after.into()),
            sent: Vec::new(),
        })
    }

    /// Keeps `in_flight` requests open, each with an id and a write of its own, and waits for the last.
    pub(crate) fn load(&mut self, in_flight: u32, seconds: u32, expect: &Expect) -> Result<Run> {
        let (start, mut latencies, mut line) = (Instant::now(), Vec::new(), String::new());
        self.sent.clear();
        (0..in_flight).try_for_each(|_| self.send())?;
        while latencies.len() < self.sent.len() {
            line.clear();
            self.output.read_line(&mut line)?;
            ensure!(
                line.contains(r#""result":"#) && !line.contains(r#""isError":true"#),
                "wrong reply: {line:.300}"
            );
            let id = line
                .split_once(r#""id":"#)
                .and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
            latencies.push(
                id.and_then(|id: usize| self.sent.get(id))
                    .context("the reply has no id of ours")?
                    .elapsed(),
            );
            if start.elapsed() < Duration::from_secs(seconds.into()) {
                self.send()?;
            }
        }
        let micros = start.elapsed().as_micros().try_into()?;
        let mut last: serde_json::Value = line.parse()?;
        last["id"] = 1.into();
        expect.check(
            &Response::builder()
                .header("content-type", "application/json")
                .body(last.to_string().into())?,
        )?;
        latencies.sort_unstable();
        Ok(Run::faultless(
            latencies.len() as u64,
            micros,
            latencies[latencies.len() * 99 / 100]
                .as_micros()
                .try_into()?,
        ))
    }

    fn send(&mut self) -> Result<()> {
        let line = format!(
            "{}\"id\":{}{}\n",
            self.halves.0,
            self.sent.len(),
            self.halves.1
        );
        self.sent.push(Instant::now());
        Ok(self.input.write_all(line.as_bytes())?)
    }
}
