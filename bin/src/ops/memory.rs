//! The bound on the memory of the process.
//!
//! The byte budget counts bodies. The buffers of connections belong to hyper and cannot be counted,
//! so the process is measured as a whole, and near its bound those who hold much must yield.

use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::time::Instant;

use crate::config::Limits;

/// Where callers and then whole addresses yield, under the default limits. The rest of 512 MiB is
/// for what is already on its way.
const CALLER_SHED_THRESHOLD: usize = 432 << 20;
const ADDRESS_SHED_THRESHOLD: usize = 464 << 20;
/// What the allocator reserves at once under a cap on the address space.
const ARENA_SIZE: usize = 128 << 20;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) struct MemoryWatch {
    /// By how much the limits were raised.
    scale: f64,
    measure: Box<dyn Fn() -> usize + Send + Sync>,
    last: Mutex<Option<(Instant, usize)>>,
}

impl MemoryWatch {
    pub(crate) fn new(limits: &Limits) -> Self {
        let cap = getrlimit(Resource::As)
            .current
            .map_or(usize::MAX, |cap| cap.try_into().unwrap_or(usize::MAX));
        Self::measuring(limits, move || {
            let Some(used) = memory_stats::memory_stats() else {
                return 0;
            };
            // A half-filled buffer takes twice its resident size in addresses. The allocator keeps those
            // when it frees the buffer, so they count only while much is resident.
            let is_at_cap =
                used.virtual_mem > cap.saturating_sub(ARENA_SIZE) && used.physical_mem > cap / 4;
            if is_at_cap {
                usize::MAX
            } else {
                used.physical_mem
            }
        })
    }

    pub(super) fn measuring(
        limits: &Limits,
        measure: impl Fn() -> usize + Send + Sync + 'static,
    ) -> Self {
        let sizes = |it: &Limits| {
            [
                it.connections.get(),
                it.calls.get(),
                it.streams.get(),
                it.buffered_bytes.0,
            ]
        };
        let ratios = sizes(limits)
            .into_iter()
            .zip(sizes(&Limits::default()))
            .map(|(set, usual)| set as f64 / usual as f64);
        Self {
            scale: ratios.fold(1.0, f64::max),
            measure: Box::new(measure),
            last: None.into(),
        }
    }

    pub(crate) fn is_short(&self) -> bool {
        self.is_above(CALLER_SHED_THRESHOLD)
    }

    pub(crate) fn is_nearly_out(&self) -> bool {
        self.is_above(ADDRESS_SHED_THRESHOLD)
    }

    fn is_above(&self, mark: usize) -> bool {
        let mut last = self.last.lock();
        last.take_if(|(time, _)| time.elapsed() >= SAMPLE_INTERVAL);
        last.get_or_insert_with(|| (Instant::now(), (self.measure)()))
            .1 as f64
            > mark as f64 * self.scale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_grows_with_the_limits_and_never_shrinks() {
        let with_calls = |calls: usize| Limits {
            calls: calls.try_into().unwrap(),
            ..Limits::default()
        };
        let is_short = |calls, mib: usize| {
            MemoryWatch::measuring(&with_calls(calls), move || mib << 20).is_short()
        };
        assert_eq!(
            [
                is_short(10, 400),
                is_short(10_000, 440),
                is_short(20_000, 800)
            ],
            [false, true, false]
        );
    }
}
