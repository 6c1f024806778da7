//! How long a task's executors have run.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// The most that a gap between two readings counts for. The runner reads ten times a second, so a
/// longer gap means that a hold froze it along with its task.
const MAX_TICK: Duration = Duration::from_secs(1);

pub(super) struct Stopwatch {
    total: Cell<Duration>,
    read_at: Cell<Instant>,
}

impl Stopwatch {
    pub(super) fn start() -> Self {
        Self { total: Cell::default(), read_at: Cell::new(Instant::now()) }
    }

    pub(super) fn read(&self) -> Duration {
        let now = Instant::now();
        self.total.update(|total| total + (now - self.read_at.replace(now)).min(MAX_TICK));
        self.total.get()
    }
}
