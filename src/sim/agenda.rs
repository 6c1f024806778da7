//! Virtual time, and what is going to happen in it.

use std::{collections::BTreeMap, time::Duration};

#[derive(Debug)]
pub(super) struct Agenda<T> {
    now: Duration,
    /// Things due at the same time happen in the order in which they were scheduled.
    entries: BTreeMap<(Duration, u64), T>,
    scheduled: u64,
}

impl<T> Agenda<T> {
    pub(super) fn new() -> Self {
        Self { now: Duration::ZERO, entries: BTreeMap::new(), scheduled: 0 }
    }

    pub(super) fn now(&self) -> Duration {
        self.now
    }

    pub(super) fn after(&mut self, delay: Duration, entry: T) {
        self.scheduled += 1;
        self.entries.insert((self.now.saturating_add(delay), self.scheduled), entry);
    }

    /// Moves on to the next entry that is due by `limit`, or else to `limit`.
    pub(super) fn next_by(&mut self, limit: Duration) -> Option<T> {
        let due = self.entries.first_entry().filter(|entry| entry.key().0 <= limit);
        self.now = self.now.max(due.as_ref().map_or(limit, |entry| entry.key().0));
        due.map(|entry| entry.remove())
    }
}
