//! A child's input and output, line by line, as bytes.

use std::sync::Arc;

use bytes::Bytes;
use mcp_edge_layers::envelope::START_SIZE;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::{
    backend::upstream::sink::{MAX_LOGGED_SIZE, OUTPUT_TARGET, loggable},
    config::redaction::{Redactor, TextKind},
};

pub(super) struct Lines<R> {
    reader: BufReader<R>,
    limit: u64,
}

pub(super) enum Line {
    Whole(Vec<u8>),
    /// The first and the last bytes of a line that is longer than the limit.
    TooLong {
        start: Vec<u8>,
        end: Vec<u8>,
    },
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub(super) fn new(output: R, limit: usize) -> Self {
        Self {
            reader: BufReader::with_capacity(64 << 10, output),
            limit: limit as u64,
        }
    }

    /// The next line. Before it grows large, `reserve_buffer` is awaited.
    pub(super) async fn next(&mut self, reserve_buffer: impl Future<Output = ()>) -> Option<Line> {
        // Reading from the buffer never yields, and the calls need their turn.
        tokio::task::coop::consume_budget().await;
        let mut line = Vec::new();
        let small = self.limit.min(START_SIZE as u64);
        if self.read_into(&mut line, small).await? {
            return Some(Line::Whole(line));
        }
        reserve_buffer.await;
        if self
            .read_into(&mut line, self.limit + 1 - small)
            .await
            .unwrap_or(true)
        {
            return Some(Line::Whole(line));
        }
        let mut end = line.split_off(line.len().saturating_sub(MAX_LOGGED_SIZE));
        let start = if line.is_empty() {
            end.clone()
        } else {
            line[..line.len().min(MAX_LOGGED_SIZE)].to_vec()
        };
        while self.read_into(&mut end, 64 << 10).await == Some(false) {
            end.drain(..end.len() - MAX_LOGGED_SIZE);
        }
        Some(Line::TooLong { start, end })
    }

    /// Reads at most `limit` bytes, and tells whether they end the line. `None` is the end of the output.
    async fn read_into(&mut self, line: &mut Vec<u8>, limit: u64) -> Option<bool> {
        let read = (&mut self.reader)
            .take(limit)
            .read_until(b'\n', line)
            .await
            .ok()
            .filter(|&read| read > 0)?;
        Some(line.ends_with(b"\n") || (read as u64) < limit)
    }
}

/// JSON holds a line break only as white space, and here it would end the message.
pub(super) fn as_line(json: String) -> Bytes {
    let mut line = json.into_bytes();
    let mut start = 0;
    while let Some(at) = memchr::memchr2(b'\n', b'\r', &line[start..]) {
        start += at;
        line[start] = b' ';
    }
    line.push(b'\n');
    line.into()
}

/// Sends each line of a child's standard error to our log, without the credentials in `redactor`.
pub(in crate::backend::upstream) async fn log_all(
    output: impl AsyncRead + Unpin,
    redactor: Option<Arc<Redactor>>,
) {
    // Twice what is logged, so that a credential is still whole where the logged part ends.
    let mut lines = Lines::new(output, 2 * MAX_LOGGED_SIZE);
    while let Some(line) = lines.next(async {}).await {
        let line = match line {
            Line::TooLong { mut start, .. } if redactor.is_some() => {
                // The last word is incomplete, and may be the start of a credential.
                start.truncate(
                    start
                        .iter()
                        .rposition(|byte| b" \t\"',".contains(byte))
                        .unwrap_or(0),
                );
                start.extend_from_slice(b" [truncated]");
                start
            }
            Line::Whole(line) | Line::TooLong { start: line, .. } => line,
        };
        log(&line, redactor.as_deref());
    }
}

pub(super) fn log(line: &[u8], redactor: Option<&Redactor>) {
    if !line.trim_ascii().is_empty() {
        let line = redactor.map_or(line.into(), |redactor| {
            redactor.redact_bytes(line, TextKind::Diagnostic)
        });
        tracing::info!(target: OUTPUT_TARGET, "{}", loggable(&line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_long_line_is_skipped_and_the_next_is_read() {
        let output = format!("ab\r\nstart{}end\n\u{e9}", "x".repeat(200_000));
        let mut lines = Lines::new(output.as_bytes(), 10_000);
        assert!(matches!(lines.next(async {}).await, Some(Line::Whole(line)) if line == b"ab\r\n"));
        let Some(Line::TooLong { start, end }) = lines.next(async {}).await else {
            panic!("the line is too long")
        };
        assert!(start.starts_with(b"start") && end.ends_with(b"end\n"));
        assert!(
            matches!(lines.next(async {}).await, Some(Line::Whole(line)) if line == "\u{e9}".as_bytes())
        );
        assert!(lines.next(async {}).await.is_none());
    }
}
