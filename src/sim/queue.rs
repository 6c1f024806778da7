//! Virtual time, and the events that are scheduled in it.

use std::{collections::BTreeMap, time::Duration};

#[derive(Debug)]
pub(super) struct EventQueue<T> {
    now: Duration,
    /// Events that are due at the same time happen in the order in which they were scheduled.
    events: BTreeMap<(Duration, u64), T>,
    scheduled: u64,
}

impl<T> EventQueue<T> {
    pub(super) fn new() -> Self {
        Self { now: Duration::ZERO, events: BTreeMap::new(), scheduled: 0 }
    }

    pub(super) fn now(&self) -> Duration {
        self.now
    }

    pub(super) fn schedule(&mut self, delay: Duration, event: T) {
        self.scheduled += 1;
        self.events.insert((self.now.saturating_add(delay), self.scheduled), event);
    }

    /// Moves on to the next event that is due by `limit`, or else to `limit`.
    pub(super) fn next_by(&mut self, limit: Duration) -> Option<T> {
        let due = self.events.first_entry().filter(|entry| entry.key().0 <= limit);
        self.now = self.now.max(due.as_ref().map_or(limit, |entry| entry.key().0));
        due.map(|entry| entry.remove())
    }
}
