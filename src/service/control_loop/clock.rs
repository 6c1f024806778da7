//! The time that the loop gives to the step.

use std::time::{Duration, Instant};

use crate::store::Store;

/// The store's clock counts the time for which the machine is suspended, but a wait does not.
const LONGEST_STORED_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(crate) enum Clock<'a> {
    Since(Instant),
    /// The store's time, which carries on across restarts.
    Stored(&'a Store),
}

impl Clock<'_> {
    pub(crate) fn now(self) -> Duration {
        match self {
            Self::Since(start) => start.elapsed(),
            Self::Stored(store) => store.now(),
        }
    }

    /// How long the loop may sleep if it is to be awake at `wake_at`.
    pub(super) fn timeout_for(self, wake_at: Option<Duration>) -> Duration {
        let timeout = wake_at.map_or(Duration::MAX, |at| at.saturating_sub(self.now()));
        match self {
            Self::Since(_) => timeout,
            Self::Stored(_) => timeout.min(LONGEST_STORED_WAIT),
        }
    }

    /// Keeps the store's dates in step with the wall clock.
    pub(super) fn check(self) {
        if let Self::Stored(store) = self {
            store.check_clock();
        }
    }
}
