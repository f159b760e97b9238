//! Moves a child's lines for as long as it lives, and ends it.

use std::{sync::Arc, time::Duration};

use tokio::{
    io::{AsyncWrite, AsyncWriteExt, BufWriter},
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::{io::InspectWriter, task::AbortOnDropHandle};

use tracing::Instrument;

use super::process::{Control, Process};
use crate::backend::upstream::{
    Context,
    duplex::{Duplex, DuplexLimits, Pending, Queued, lines},
    sink::Inbox,
};

/// How far apart a child's exit and the end of its input or output may be.
const EXIT_DETECTION_WINDOW: Duration = Duration::from_millis(100);
/// How often a running child's input is looked at.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn supervised(
    process: Process<impl Control>,
    context: &Context,
    inbox: Inbox,
    limits: DuplexLimits,
) -> Duplex {
    let (child, queue) = Duplex::new(context, inbox, limits);
    let (life, running) = (
        supervise(process, Arc::clone(&child.0), queue).in_current_span(),
        context.gauges.children.clone(),
    );
    running.inc();
    context.background.spawn_cleanup(async move {
        life.await;
        running.dec();
    });
    child
}

/// Cancelling `pending.closed` ends the child, and the child's own end cancels it.
async fn supervise(
    process: Process<impl Control>,
    pending: Arc<Pending>,
    queue: mpsc::Receiver<Queued>,
) {
    let Process {
        mut control,
        stdin,
        stdout,
        stderr,
    } = process;
    let logger = spawn(lines::log_all(stderr, pending.inbox.redactor.clone()));
    let mut writer = spawn(write_all(stdin, queue, Arc::clone(&pending)));
    let mut reader = spawn(Arc::clone(&pending).read_all(stdout));
    let failure = loop {
        let has_read = pending.has_read.is_cancelled();
        tokio::select! {
            () = pending.closed.cancelled() => break None,
            _ = control.exited() => break Some("ended"),
            _ = &mut reader => break Some("closed its output"),
            _ = &mut writer => break Some("closed its input"),
            () = sleep(if has_read { WATCH_INTERVAL } else { EXIT_DETECTION_WINDOW }) => {}
        }
        let unread = control.unread_input();
        if unread == 0 {
            pending.has_read.cancel();
        }

        if pending.has_started.is_cancelled() && pending.input.lock().is_stuck(unread) {
            break Some("stopped reading its input");
        }
    };
    pending.closed.cancel();
    let mut cause = "was stopped".to_owned();
    if let Some(failure) = failure {
        let status = timeout(EXIT_DETECTION_WINDOW, control.exited())
            .await
            .ok()
            .flatten();
        // Its last answers may still be in the pipe, which a grandchild may hold open.
        if !reader.is_finished() {
            _ = timeout(EXIT_DETECTION_WINDOW, &mut reader).await;
        }
        cause = status.map_or(failure.to_owned(), |status| format!("ended ({status})"));
        tracing::warn!("the child {cause}");
    }
    pending.fail_all(&cause);
    drop(writer);
    control.end().await;
    pending.has_ended.cancel();
    _ = timeout(EXIT_DETECTION_WINDOW, logger).await;
}

fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(task.in_current_span()))
}

async fn write_all(
    stdin: impl AsyncWrite + Unpin,
    mut queue: mpsc::Receiver<Queued>,
    pending: Arc<Pending>,
) -> std::io::Result<()> {
    let mut stdin = BufWriter::new(InspectWriter::new(stdin, |bytes| {
        pending.input.lock().written += bytes.len() as u64
    }));
    while let Some(queued) = queue.recv().await {
        stdin
            .write_all(&pending.take_line(queued).unwrap_or_default())
            .await?;
        if queue.is_empty() {
            stdin.flush().await?;
        }
    }
    Ok(())
}
