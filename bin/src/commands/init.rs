//! Being the first process of a container, which inherits every orphan and must reap it.

use std::process::{Command, ExitCode};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

/// Runs this program again as a child, passes signals on to it, and ends as it does. In one
/// process, reaping orphans would take the exit status of our own children.
pub(crate) fn run() -> anyhow::Result<ExitCode> {
    use std::os::unix::process::CommandExt;

    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let kinds = [
                SignalKind::child(),
                SignalKind::terminate(),
                SignalKind::interrupt(),
                SignalKind::hangup(),
            ];
            let [mut ended, mut terminate, mut interrupt, mut hangup] = {
                let [a, b, c, d] = kinds.map(signal);
                [a?, b?, c?, d?]
            };
            // In its own group, so that it does not get Ctrl-C both from the terminal and from us.
            let mut command = Command::new(std::env::current_exe()?);
            let server = Pid::from_child(
                &command
                    .args(std::env::args_os().skip(1))
                    .process_group(0)
                    .spawn()?,
            );
            loop {
                while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
                    if pid == server {
                        let code = status
                            .exit_status()
                            .or(status.terminating_signal().map(|signal| 128 + signal));
                        return Ok(ExitCode::from(
                            code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1),
                        ));
                    }
                }
                let received = tokio::select! {
                    _ = ended.recv() => continue,
                    _ = terminate.recv() => Signal::TERM,
                    _ = interrupt.recv() => Signal::INT,
                    _ = hangup.recv() => Signal::HUP,
                };
                kill_process(server, received)?;
            }
        })
}
