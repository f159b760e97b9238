//! Following files that change while we run.

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

const POLL_INTERVAL: Duration = Duration::from_millis(if cfg!(test) { 10 } else { 500 });

/// A thread that polls until this and all its clones are dropped.
#[derive(Clone, Debug)]
pub struct FileWatch {
    _running: Sender<()>,
}

impl FileWatch {
    /// Calls `changed` whenever `read` returns something new. Contents are compared, since a time
    /// stamp misses a quick second change or a swapped link.
    pub fn start<T: PartialEq + Send + 'static>(
        mut seen: T,
        read: impl Fn() -> T + Send + 'static,
        mut changed: impl FnMut(&T) + Send + 'static,
    ) -> io::Result<Self> {
        Self::start_polling(move || {
            if std::mem::replace(&mut seen, read()) != seen {
                changed(&seen);
            }
        })
    }

    /// Calls `poll` twice a second.
    pub(crate) fn start_polling(mut poll: impl FnMut() + Send + 'static) -> io::Result<Self> {
        let (running, handles) = mpsc::channel();
        thread::Builder::new()
            .name("file-watch".into())
            .spawn(move || {
                while handles.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    poll();
                }
            })?;
        Ok(Self { _running: running })
    }
}
