//! Noticing running tasks that do no work.

use std::{
    collections::BTreeMap,
    sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError},
    time::{Duration, Instant},
};

use super::Shared;
use crate::{
    engine::Engine,
    model::{Attempt, Fact},
    task::Activity,
};

/// How many measurements are taken within `task.stall_notice`.
const MEASUREMENTS: u32 = 30;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// Returns once the sender of `stop` has been dropped.
pub(super) fn watch(shared: &Shared, engine: &dyn Engine, stop: &Receiver<()>) {
    let (start, mut measured_at) = (Instant::now(), Instant::now());
    let mut records = BTreeMap::<Attempt, Record>::new();
    while stop.recv_timeout(SHORTEST_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        let notice = shared.settings().control.stall_notice;
        let Some(notice) = notice.filter(|&it| measured_at.elapsed() >= it / MEASUREMENTS) else {
            continue;
        };
        measured_at = Instant::now();
        let attempts = shared.state.lock().attempts_under_way();
        records.retain(|attempt, _| attempts.contains(attempt));
        for attempt in attempts {
            if stop.try_recv() == Err(TryRecvError::Disconnected) {
                return;
            }
            let Some(activity) = engine.activity(attempt) else { continue };
            let now = start.elapsed();
            let record = records.entry(attempt).or_insert(Record::new(activity, now));
            if let Some(idle_for) = record.update(activity, now, notice) {
                shared.sender.send(Fact::Stalled { attempt, idle_for });
            }
        }
    }
}

struct Record {
    activity: Activity,
    measured_at: Duration,
    worked_at: Duration,
    is_stalled: bool,
}

impl Record {
    fn new(activity: Activity, now: Duration) -> Self {
        Self { activity, measured_at: now, worked_at: now, is_stalled: false }
    }

    /// Returns a value only on a change: the idle time if the attempt has just stalled, and
    /// `Some(None)` if it has just resumed.
    fn update(
        &mut self,
        activity: Activity,
        now: Duration,
        notice: Duration,
    ) -> Option<Option<Duration>> {
        if activity.shows_work_since(self.activity, now - self.measured_at) {
            self.worked_at = now;
        }
        (self.activity, self.measured_at) = (activity, now);
        let idle_for = Some(now - self.worked_at).filter(|&idle_for| idle_for >= notice);
        (std::mem::replace(&mut self.is_stalled, idle_for.is_some()) != self.is_stalled)
            .then_some(idle_for)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Bytes;

    #[test]
    fn a_stall_is_reported_once_and_ends_with_cpu_time_or_storage_traffic() {
        let minutes = Duration::from_mins;
        let mut record = Record::new(Activity::default(), Duration::ZERO);
        let mut at = |minute, cpu_secs, mib| {
            let activity = Activity { cpu: Duration::from_secs(cpu_secs), io: Bytes::mib(mib) };
            record.update(activity, minutes(minute), minutes(30))
        };
        assert_eq!(
            [at(29, 1, 0), at(30, 1, 0), at(31, 2, 0)],
            [None, Some(Some(minutes(30))), None]
        );
        assert_eq!([at(32, 9, 0), at(62, 9, 0)], [Some(None), Some(Some(minutes(30)))]);
        assert_eq!([at(63, 9, 5), at(92, 9, 5)], [Some(None), None]);
    }
}
