//! A program that runs beside a test.

use std::{
    process::{ExitStatus, Stdio},
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader},
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
};

use crate::{PATIENCE, wait_until};

/// Collects both of its outputs. Dropping it kills it, and shows the output if the test is failing.
#[derive(Debug)]
pub struct Process {
    child: Child,
    output: Arc<Mutex<String>>,
    readers: Vec<JoinHandle<()>>,
}

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        // Under `nohup` a child would inherit an ignored SIGHUP. An exec resets a handled signal to its default.
        drop(signal(SignalKind::hangup()).unwrap());
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let output = Arc::<Mutex<String>>::default();
        let readers = vec![
            tokio::spawn(collect(child.stdout.take().unwrap(), Arc::clone(&output))),
            tokio::spawn(collect(child.stderr.take().unwrap(), Arc::clone(&output))),
        ];
        Self {
            child,
            output,
            readers,
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// All that it has written so far.
    pub fn output(&self) -> String {
        self.output.lock().clone()
    }

    /// Waits for a line that holds `text`, and returns it.
    pub async fn wait_for_line(&self, text: &str) -> String {
        wait_until(text, async || {
            let has_ended = self.readers.iter().all(JoinHandle::is_finished);
            let line = self
                .output()
                .lines()
                .find(|line| line.contains(text))
                .map(str::to_owned);
            assert!(
                line.is_some() || !has_ended,
                "it ended without a line that holds {text:?}"
            );
            line
        })
        .await
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Sends a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(
            Pid::from_raw(self.id().try_into().unwrap()).unwrap(),
            signal,
        )
        .unwrap();
    }

    /// Waits for its end, and for the end of its output.
    pub async fn exit(&mut self) -> ExitStatus {
        let status = tokio::time::timeout(PATIENCE, self.child.wait())
            .await
            .expect("it does not exit")
            .unwrap();
        wait_until("the end of its output", async || {
            self.readers
                .iter()
                .all(JoinHandle::is_finished)
                .then_some(())
        })
        .await;
        status
    }
}

async fn collect(stream: impl AsyncRead + Unpin, output: Arc<Mutex<String>>) {
    let mut lines = BufReader::new(stream).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        output
            .lock()
            .extend([&*String::from_utf8_lossy(&line), "\n"]);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.output());
        }
    }
}
