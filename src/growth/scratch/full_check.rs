//! When to check whether a scratch has refused writes, which an exit status may not show.
//!
//! The kernel does not count refused writes. So when a scratch seems to have no room at all, its
//! tasks are paused until it has been checked, so that they cannot delete the evidence.

use std::time::Duration;

/// If a check takes longer than this, the tasks resume without waiting for it.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Between two checks, tasks run for this long, or for as long as the last check took.
const SHORTEST_GAP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub(super) enum FullCheck {
    NotBefore(Duration),
    RunningSince(Duration),
}

impl FullCheck {
    pub(super) fn pauses_tasks(self, now: Duration) -> bool {
        matches!(self, Self::RunningSince(since) if now < since + TIMEOUT)
    }

    /// Returns false if a check is running, or if the last one ended too recently.
    pub(super) fn try_start(&mut self, now: Duration) -> bool {
        let may_start = matches!(*self, Self::NotBefore(due) if due <= now);
        if may_start {
            *self = Self::RunningSince(now);
        }
        may_start
    }

    pub(super) fn finish(&mut self, now: Duration) {
        if let Self::RunningSince(since) = *self {
            *self = Self::NotBefore(now + now.saturating_sub(since).max(SHORTEST_GAP));
        }
    }

    /// Lets the next check start at once.
    pub(super) fn skip_gap(&mut self, now: Duration) {
        if let Self::NotBefore(due) = self {
            *due = now;
        }
    }
}
