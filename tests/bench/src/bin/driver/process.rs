//! Child processes, and what `/proc` says of them.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpStream},
    path::Path,
    process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// A server's process, which ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Process(Child);

impl Process {
    /// Starts `command` with its output in `log`, and waits until it listens on `address`.
    pub(crate) fn listening(mut command: Command, address: SocketAddr, log: &Path) -> Result<Self> {
        let file = File::create(log)?;
        let child = command
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file)
            .spawn();
        let mut process = Self(child.with_context(|| format!("cannot start {command:?}"))?);
        let listening = || TcpStream::connect(address).is_ok();
        wait_until(Duration::from_secs(30), || {
            listening() || process.has_exited()
        });
        ensure!(
            listening(),
            "{command:?} does not listen:\n{}",
            fs::read_to_string(log)?
        );
        Ok(process)
    }

    pub(crate) fn piped(mut command: Command) -> Result<(Self, ChildStdin, ChildStdout)> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = Self(child.with_context(|| format!("cannot start {command:?}"))?);
        let (input, output) = process
            .0
            .stdin
            .take()
            .zip(process.0.stdout.take())
            .context("the child has no pipes")?;
        Ok((process, input, output))
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id()
    }

    /// User and system time so far, of every thread but of no child.
    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        // The name may hold spaces, so count from its end: utime and stime are the 12th and 13th after it.
        let (_, fields) = stat.rsplit_once(')').context("unreadable process status")?;
        let ticks = fields
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(str::parse::<u64>)
            .sum::<Result<u64, _>>()?;
        Ok(Duration::from_secs_f64(
            ticks as f64 / rustix::param::clock_ticks_per_second() as f64,
        ))
    }

    pub(crate) fn resident_mib(&self) -> Result<f64> {
        self.memory_mib("VmRSS")
    }

    pub(crate) fn peak_resident_mib(&self) -> Result<f64> {
        self.memory_mib("VmHWM")
    }

    fn memory_mib(&self, name: &str) -> Result<f64> {
        let kib = proc_field(&format!("{}/status", self.0.id()), name)?;
        Ok(kib.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
    }

    pub(crate) fn terminate(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), Signal::TERM)?)
    }

    pub(crate) fn wait(&mut self) -> Result<ExitStatus> {
        wait_until(Duration::from_secs(30), || self.has_exited());
        self.0.try_wait()?.context("the process does not end")
    }

    fn has_exited(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Ask first, so that a proxy can end its own child.
        if !self.has_exited() && self.terminate().is_ok() {
            wait_until(Duration::from_secs(2), || self.has_exited());
        }
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < limit {
        thread::sleep(Duration::from_millis(20));
    }
}

/// The value of a `name: value` line in a file under `/proc`.
pub(crate) fn proc_field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(format!("/proc/{file}"))
        .with_context(|| format!("cannot read /proc/{file}"))?;
    let field = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name);
    Ok(field
        .with_context(|| format!("no {name} in /proc/{file}"))?
        .1
        .trim()
        .to_owned())
}

/// Runs a command to its successful end, and returns its standard output.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot start {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
