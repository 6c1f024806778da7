//! The time in which a store's records are kept.

use std::{
    sync::Mutex,
    time::{Duration, SystemTime},
};

use rusqlite::Connection;

use super::{
    StoreError,
    columns::{Json, Millis},
    database::Database,
    values,
};
use crate::{
    control::{Clock, Offset, Reading},
    host::{Locked, process::boot_id, system::uptime},
};

const CLOCK: &str = "clock";
/// The latest stored time. Every write of a time also writes the ledger's time, or is a new task.
const LATEST_MILLIS: &str = "SELECT max( \
    coalesce((SELECT (record ->> '$.time.secs') * 1000 + (record ->> '$.time.nanos') / 1000000 \
              FROM ledger WHERE shelf = 'fleet'), 0), \
    coalesce((SELECT created_at FROM tasks ORDER BY id DESC LIMIT 1), 0))";

pub(super) struct StoredClock(Mutex<(Clock, Saved)>);

#[derive(PartialEq)]
enum Saved {
    Yes,
    No,
}

impl StoredClock {
    pub(super) fn resume(db: &Connection) -> Result<Self, StoreError> {
        let earlier = values::get(db, CLOCK)?.map(|Json(clock)| clock);
        let Millis(latest) = db.query_row(LATEST_MILLIS, [], |row| row.get(0))?;
        let reading =
            Reading { boot: boot_id().unwrap_or_default(), uptime: uptime(), wall: wall() };
        Ok(Self(Mutex::new((Clock::resume(earlier, latest, &reading), Saved::No))))
    }

    pub(super) fn now(&self) -> Duration {
        self.0.locked().0.time_at(uptime())
    }

    pub(super) fn offset(&self, end: Option<Duration>) -> Offset {
        self.0.locked().0.offset_at(end.unwrap_or(Duration::MAX))
    }

    pub(super) fn time_of(&self, date: Duration) -> Duration {
        self.0.locked().0.time_of(date)
    }

    /// Notices whether the wall clock has been set, and saves the clock if it has changed.
    pub(super) fn check(&self, database: &Database) {
        let mut kept = self.0.locked();
        if kept.0.compare(uptime(), wall()) {
            tracing::info!("the wall clock has been set: dates follow it, and no duration changes");
            kept.1 = Saved::No;
        }
        if kept.1 == Saved::Yes {
            return;
        }
        let clock = Json(kept.0.clone());
        drop(kept);
        // A write that fails on a full disk is tried again at the next call.
        if database.write(|db| values::set(db, CLOCK, &clock)).is_ok() {
            self.0.locked().1 = Saved::Yes;
        }
    }
}

fn wall() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
