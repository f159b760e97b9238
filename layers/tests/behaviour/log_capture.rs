//! Collects each thread's log lines.

use std::{cell::RefCell, io, sync::Once};

thread_local!(static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

/// Must run before any layer logs. tracing caches, for all threads, that nobody listens to a call site.
pub(crate) fn install() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing_subscriber::fmt()
            .with_ansi(false)
            .with_max_level(tracing::Level::TRACE)
            .with_writer(|| Writer)
            .init();
    });
}

/// The lines that `action` logs, at any level.
pub(crate) fn lines(action: impl FnOnce()) -> Vec<String> {
    LOG.take();
    action();
    String::from_utf8(LOG.take())
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect()
}

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
