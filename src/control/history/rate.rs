//! How often something has happened lately.

use std::time::Duration;

/// A count of events that fades over `MEMORY` seconds.
#[derive(Debug, Default)]
pub(super) struct Rate<const MEMORY: u64> {
    weight: f64,
    at: Option<Duration>,
}

impl<const MEMORY: u64> Rate<MEMORY> {
    /// Events within a second count once, because one scatter says little about the next.
    pub(super) fn note(&mut self, now: Duration) {
        if self.at.is_none_or(|at| now >= at + Duration::from_secs(1)) {
            *self = Self { weight: self.weight_at(now) + 1.0, at: Some(now) };
        }
    }

    fn weight_at(&self, now: Duration) -> f64 {
        self.at.map_or(0.0, |at| self.weight * (-(now - at).as_secs_f64() / MEMORY as f64).exp())
    }

    /// How many events are expected in the coming `time`.
    pub(super) fn within(&self, time: Duration, now: Duration) -> f64 {
        self.weight_at(now) / MEMORY as f64 * time.as_secs_f64()
    }
}
