//! How much work a task's processes have done.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::Bytes;

/// The runner, a runtime and a shell's waiting loop take less of one cpu than this.
const IDLE_CPU_SHARE: f64 = 0.02;
/// The kernel counts cpu time in ticks, so a short interval can be charged a few by chance.
const TICK_ALLOWANCE: Duration = Duration::from_millis(50);
/// A heartbeat in a log writes less than this, in bytes a second.
const IDLE_IO_RATE: f64 = 4096.0;

/// Totals over a task's live processes. They fall when a process ends with no parent among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Activity {
    pub cpu: Duration,
    /// Read from and written to storage.
    pub io: Bytes,
}

impl Activity {
    pub(crate) fn shows_work_since(self, earlier: Self, interval: Duration) -> bool {
        self.cpu.abs_diff(earlier.cpu) > interval.mul_f64(IDLE_CPU_SHARE) + TICK_ALLOWANCE
            || self.io.get().abs_diff(earlier.io.get()) as f64
                > interval.as_secs_f64() * IDLE_IO_RATE
    }
}
