//! Rate-limits the logging of refusals.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

const LINES_PER_WINDOW: u64 = 20;
const WINDOW: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct LogBudget(Mutex<Window>);

#[derive(Debug, Default)]
struct Window {
    start: Option<Instant>,
    refusal_count: u64,
}

/// A copy of a layer's settings gets a budget of its own.
impl Clone for LogBudget {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl LogBudget {
    pub(crate) fn try_acquire(&self) -> bool {
        self.try_acquire_at(read_clock())
    }

    /// Without a clock the window never ends, so past its limit a line is allowed each time the count doubles.
    fn try_acquire_at(&self, now: Option<Instant>) -> bool {
        let mut window = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(now) = now
            && window
                .start
                .is_none_or(|start| now.saturating_duration_since(start) >= WINDOW)
        {
            *window = Window {
                start: Some(now),
                refusal_count: 0,
            };
        }
        window.refusal_count += 1;
        window.refusal_count <= LINES_PER_WINDOW
            || (now.is_none() && window.refusal_count.is_power_of_two())
    }
}

/// `None` on `wasm32-unknown-unknown`, where `Instant::now` panics.
#[allow(clippy::disallowed_methods)]
fn read_clock() -> Option<Instant> {
    if cfg!(all(target_family = "wasm", target_os = "unknown")) {
        None
    } else {
        Some(Instant::now())
    }
}

/// Truncates untrusted bytes for a log line. Log the result with `?`, which escapes it.
pub(crate) fn excerpt(value: &[u8]) -> String {
    // In a URL, the text before `@` is a credential.
    let value = value
        .rsplit(|&byte| byte == b'@')
        .next()
        .unwrap_or_default();
    String::from_utf8_lossy(&value[..value.len().min(255)]).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allows_twenty_lines_in_each_window() {
        let budget = LogBudget::default();
        let start = read_clock().unwrap();
        for now in [start, start + WINDOW] {
            assert_eq!(
                (0..100)
                    .filter(|_| budget.try_acquire_at(Some(now)))
                    .count(),
                20
            );
        }
    }

    #[test]
    fn allows_a_logarithmic_number_of_lines_without_a_clock() {
        let budget = LogBudget::default();
        let logged = Vec::from_iter((1..=200).filter(|_| budget.try_acquire_at(None)));
        assert_eq!(logged, Vec::from_iter((1..=20).chain([32, 64, 128])));
    }
}
