//! A task's memory, which rises evenly to its peak over the first half of its work, and stays.

use std::time::Duration;

use crate::units::Bytes;

/// Crossings are found to within this time.
const RESOLUTION: Duration = Duration::from_millis(1);

/// The memory of one task or of several, as it is now.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Memory {
    pub used: f64,
    /// The most that it will come to.
    pub peak: f64,
    /// The bytes by which it can grow in a second.
    pub fastest_growth: f64,
}

impl Memory {
    /// `time` is that of all the work at the full pace, and `done` the share that is done.
    pub(super) fn of(peak: Bytes, time: Duration, done: f64) -> Self {
        let peak = peak.get() as f64;
        let growth = 2.0 * peak / time.max(RESOLUTION).as_secs_f64();
        Self {
            used: peak * (2.0 * done).min(1.0),
            peak,
            fastest_growth: if done < 0.5 { growth } else { 0.0 },
        }
    }

    /// The same, if what is above `limit` goes to swap or is never reached.
    pub(super) fn within(self, limit: Bytes) -> Self {
        let limit = limit.get() as f64;
        let fastest_growth = if self.used < limit { self.fastest_growth } else { 0.0 };
        Self { used: self.used.min(limit), peak: self.peak.min(limit), fastest_growth }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            used: self.used + other.used,
            peak: self.peak + other.peak,
            fastest_growth: self.fastest_growth + other.fastest_growth,
        }
    }

    pub(super) fn bytes(self) -> Bytes {
        Bytes::new(self.used.round() as u64)
    }

    /// The least time in which it can pass `bound`, if it ever will.
    pub(super) fn time_to_pass(self, bound: Bytes) -> Option<Duration> {
        let bound = bound.get() as f64;
        if self.peak <= bound {
            return None;
        }
        let seconds = ((bound - self.used) / self.fastest_growth).max(0.0);
        Some(Duration::try_from_secs_f64(seconds).ok()?.saturating_add(RESOLUTION))
    }
}
