//! What the process is asked to do.

use std::{fs::File, io::IsTerminal, time::Duration};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::sleep,
};

/// A shell that exits may hang up on its jobs just before its terminal goes.
const TERMINAL_DELAY: Duration = Duration::from_millis(200);

pub(super) enum Request {
    Stop,
    Reload,
}

pub(super) struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Option<Signal>,
    can_reload: bool,
    /// Whether the loss of a terminal is to end us.
    needs_terminal: bool,
}

impl Signals {
    pub(super) fn new(can_reload: bool) -> std::io::Result<Self> {
        let is_ignored = is_hangup_ignored();
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: (can_reload || !is_ignored)
                .then(|| signal(SignalKind::hangup()))
                .transpose()?,
            can_reload,
            needs_terminal: !is_ignored && has_terminal(),
        })
    }

    pub(super) async fn next(&mut self) -> Request {
        tokio::select! {
            _ = self.terminate.recv() => return Request::Stop,
            _ = self.interrupt.recv() => return Request::Stop,
            Some(()) = async { self.hangup.as_mut()?.recv().await } => {}
        }
        if self.can_reload && self.needs_terminal {
            sleep(TERMINAL_DELAY).await;
        }
        if self.can_reload && (!self.needs_terminal || has_terminal()) {
            Request::Reload
        } else {
            Request::Stop
        }
    }

    /// A closing terminal hangs up twice, so that never counts here.
    pub(super) async fn stop(&mut self) {
        tokio::select! { _ = self.terminate.recv() => {}, _ = self.interrupt.recv() => {} }
    }
}

fn has_terminal() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| terminal.is_terminal())
}

/// As it is under `nohup`.
fn is_hangup_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 == 1)
}
