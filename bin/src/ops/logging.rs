//! The log, on standard error. Serving never waits for its reader.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal, Write, stderr},
    mem::take,
    sync::{
        LazyLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use mcp_edge_layers::{Quota, rate_limit::KeyedLimiter};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing::{Level, Metadata, field::Field};
use tracing_subscriber::{
    Layer,
    field::MakeExt,
    filter::{LevelFilter, Targets},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::{escape::escape_controls, otlp::Exporter};
use crate::{
    backend::upstream::OUTPUT_TARGET,
    config::{Log, redact_expansions, values::LogLevel},
};

/// The target of audit lines.
pub(crate) const AUDIT: &str = "mcp_edge::audit";

/// The target of each call's span, which is exported and never logged.
pub(crate) const CALL: &str = "mcp_edge::call";
/// The name of the audit's event for a request that was refused before it was read as a call.
pub(crate) const REFUSAL: &str = "refusal";

/// Each kind of line has its own backlog, and is written only when none of an earlier kind waits.
pub(crate) const KINDS: [&str; 4] = ["audit", "log", "refusal", "upstream"];
const CALLS: usize = 0;
const OTHER: usize = 1;
const REFUSALS: usize = 2;
const UPSTREAM: usize = 3;
/// How many bytes of each kind may wait. Later lines are dropped, and counted.
const BACKLOG: usize = 4 << 20;
/// After a write, lines gather for this long. Waking the writer for each would cost more than the call that it is about.
const BATCH_INTERVAL: Duration = Duration::from_millis(5);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// The backlog of the reports of loss, which is written first and is never full.
const REPORTS: usize = KINDS.len();
/// The kind of a warning that comes too often, which has no backlog.
const REPEATED: usize = REPORTS + 1;
/// At the end, lines are written for this long. The report of the rest gets the same time.
const FINAL_FLUSH_TIMEOUT: Duration = Duration::from_millis(750);

/// By kind, how many lines were dropped since the start.
pub(crate) static DROPPED: [AtomicU64; KINDS.len()] = [const { AtomicU64::new(0) }; _];

/// `tracing::span_enabled!` cannot tell: beside a layer's own filter it always holds, and loses the next event.
pub(crate) static EXPORTS_SPANS: AtomicBool = AtomicBool::new(false);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    backlogs: [const {
        Backlog {
            lines: VecDeque::new(),
            size: 0,
        }
    }; _],
    end: None,
});
static CHANGED: Condvar = Condvar::new();
/// An outage must not write a line for every call that meets it.
static REPEATS: LazyLock<KeyedLimiter> = LazyLock::new(|| KeyedLimiter::new(Quota::per_second(20)));

struct Queue {
    backlogs: [Backlog; REPORTS + 1],
    end: Option<Instant>,
}

struct Backlog {
    lines: VecDeque<Vec<u8>>,
    size: usize,
}

/// Dropping it writes what is left, or reports it as lost.
pub(crate) struct LogGuard(std::sync::mpsc::Receiver<()>);

/// For a command that does not serve, and prints its own result.
pub(crate) fn start_with_warnings(settings: &Log) -> LogGuard {
    start(
        &Log {
            level: LogLevel(settings.level.0.min(Level::WARN)),
            ..settings.clone()
        },
        None,
    )
}

pub(crate) fn start(settings: &Log, exporter: Option<&Exporter>) -> LogGuard {
    // Libraries show the bytes of requests at their verbose levels, credentials among them.
    let libraries = settings.level.0.min(Level::WARN);
    let targets = Targets::new()
        .with_default(libraries)
        .with_target("mcp_edge", settings.level.0)
        .with_target(CALL, LevelFilter::OFF)
        .with_target("opentelemetry", LevelFilter::OFF)
        .with_target(AUDIT, Level::INFO);
    EXPORTS_SPANS.store(exporter.is_some(), Relaxed);
    let spans = exporter.map(|exporter| {
        let layer = tracing_opentelemetry::layer().with_tracer(exporter.tracer());
        let layer = layer
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_target(false);
        layer.with_filter(Targets::new().with_target(CALL, Level::INFO))
    });
    let lines = if settings.format.0 {
        fmt::layer()
            .with_writer(ByKind {
                escapes_lines: true,
            })
            .json()
            .flatten_event(true)
            .boxed()
    } else if stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none() {
        // A colored line has escape sequences of its own, so only its fields are escaped.
        let fields = fmt::format::debug_fn(write_escaped_field).delimited(" ");
        fmt::layer()
            .with_writer(ByKind {
                escapes_lines: false,
            })
            .with_ansi(true)
            .fmt_fields(fields)
            .boxed()
    } else {
        fmt::layer()
            .with_writer(ByKind {
                escapes_lines: true,
            })
            .with_ansi(false)
            .with_ansi_sanitization(false)
            .boxed()
    };
    tracing_subscriber::registry()
        .with(lines.with_filter(targets))
        .with(spans)
        .init();
    let (running, ended) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        write_lines();
        drop(running);
    });
    LogGuard(ended)
}

fn write_escaped_field(
    writer: &mut fmt::format::Writer<'_>,
    field: &Field,
    value: &dyn std::fmt::Debug,
) -> std::fmt::Result {
    if field.name() != "message" {
        write!(writer, "{field}=")?;
    }
    writer.write_str(&escape_controls(&format!("{value:?}")))
}

fn write_lines() {
    let (mut reported, mut next_report) = ([0; KINDS.len()], Instant::now());
    let (mut queue, mut has_written) = (QUEUE.lock(), false);
    loop {
        if queue.end.is_some_and(|end| Instant::now() >= end) {
            for (backlog, dropped) in queue.backlogs.iter_mut().zip(&DROPPED) {
                dropped.fetch_add(backlog.lines.drain(..).len() as u64, Relaxed);
            }
        }
        let dropped = DROPPED.each_ref().map(|count| count.load(Relaxed));
        let is_last = queue.end.is_some()
            && queue
                .backlogs
                .iter()
                .all(|backlog| backlog.lines.is_empty());
        if dropped != reported && (is_last || Instant::now() >= next_report) {
            MutexGuard::unlocked(&mut queue, || report_loss(reported, dropped));
            next_report = Instant::now() + REPORT_INTERVAL;
            let report = queue.backlogs[REPORTS].take_batch().unwrap_or_default();
            if MutexGuard::unlocked(&mut queue, || write_batch(&report)) == 0 {
                reported = dropped;
            }
            // Lines may have been dropped meanwhile, with nobody to wake.
            has_written = true;
        }
        match (0..KINDS.len()).find_map(|kind| Some((kind, queue.backlogs[kind].take_batch()?))) {
            Some((kind, batch)) => {
                has_written = true;
                _ = DROPPED[kind].fetch_add(
                    MutexGuard::unlocked(&mut queue, || write_batch(&batch)),
                    Relaxed,
                )
            }
            None if is_last => return,
            None if queue.end.is_some() => {}
            None if take(&mut has_written) => {
                MutexGuard::unlocked(&mut queue, || std::thread::sleep(BATCH_INTERVAL))
            }
            None if dropped != reported => _ = CHANGED.wait_until(&mut queue, next_report),
            None => CHANGED.wait(&mut queue),
        }
    }
}

/// Returns how many lines could not be written, as on a full disk.
fn write_batch(mut lines: &[u8]) -> u64 {
    while !lines.is_empty() {
        match stderr().write(lines) {
            Ok(written @ 1..) => lines = &lines[written..],
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            _ => break,
        }
    }
    memchr::memchr_iter(b'\n', lines).count() as u64
}

fn report_loss(before: [u64; KINDS.len()], now: [u64; KINDS.len()]) {
    let [audit, log, refusal, upstream] = std::array::from_fn(|kind| now[kind] - before[kind]);
    let message = "lines were dropped, since they repeat, or the log's reader is too slow or its disk is full";
    if audit > 0 {
        tracing::error!(audit, log, refusal, upstream, "{message}");
    } else {
        tracing::warn!(audit, log, refusal, upstream, "{message}");
    }
}

impl Backlog {
    /// Whole lines for one write, which is short so that a more urgent line does not wait long.
    fn take_batch(&mut self) -> Option<Vec<u8>> {
        let mut batch = self.lines.pop_front()?;
        while let Some(line) = self
            .lines
            .pop_front_if(|line| batch.len() + line.len() <= 4096)
        {
            batch.extend(line);
        }
        self.size -= batch.len();
        Some(batch)
    }
}

struct ByKind {
    escapes_lines: bool,
}

/// Appends each write, which is one whole line, to a backlog.
struct Writer {
    /// The index of the backlog.
    kind: usize,
    escapes_line: bool,
}

impl fmt::MakeWriter<'_> for ByKind {
    type Writer = Writer;

    fn make_writer(&self) -> Writer {
        Writer {
            kind: OTHER,
            escapes_line: self.escapes_lines,
        }
    }

    fn make_writer_for(&self, line: &Metadata<'_>) -> Writer {
        let kind = match line.target() {
            // Anyone can cause these, so they must not crowd out the calls or our errors.
            AUDIT if line.name() == REFUSAL => REFUSALS,
            AUDIT => CALLS,
            OUTPUT_TARGET => UPSTREAM,
            module_path!() => REPORTS,
            _ if *line.level() <= Level::WARN && !REPEATS.try_spend(line.callsite()) => REPEATED,
            _ => OTHER,
        };
        Writer {
            kind,
            ..self.make_writer()
        }
    }
}

/// Escapes the controls in `line`, except for its final line feed.
fn escape_line(line: &[u8]) -> Vec<u8> {
    let content = line.strip_suffix(b"\n").unwrap_or(line);
    let text = simdutf8::basic::from_utf8(content)
        .map_or_else(|_| String::from_utf8_lossy(content), Into::into);
    [escape_controls(&text).as_bytes(), b"\n"].concat()
}

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Self { kind, escapes_line } = *self;
        // The audit records what callers sent, and none of our settings.
        let redacted = if matches!(kind, CALLS | REFUSALS) {
            line.into()
        } else {
            redact_expansions(line)
        };
        let escaped = if escapes_line {
            escape_line(&redacted)
        } else {
            redacted.into_owned()
        };
        match QUEUE
            .lock()
            .backlogs
            .get_mut(kind)
            .filter(|backlog| kind == REPORTS || backlog.size < BACKLOG)
        {
            Some(backlog) => {
                backlog.size += escaped.len();
                backlog.lines.push_back(escaped);
            }
            None => _ = DROPPED[if kind == REPEATED { OTHER } else { kind }].fetch_add(1, Relaxed),
        }
        CHANGED.notify_one();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for LogGuard {
    fn drop(&mut self) {
        QUEUE.lock().end = Some(Instant::now() + FINAL_FLUSH_TIMEOUT);
        CHANGED.notify_one();
        _ = self.0.recv_timeout(FINAL_FLUSH_TIMEOUT * 2);
    }
}
