//! What is learned: the true sizes of node types, boot time, each kind's run time and use, and how
//! often nodes are wanted and spot nodes taken back.

mod capacities;
mod classes;
mod interruptions;
mod kinds;
mod moments;
mod rate;
mod recent_max;
mod run_time;
mod size;
mod sizes;
#[cfg(test)]
mod tests;
mod usage;

pub(super) use capacities::{Capacities, smaller};
pub(super) use classes::Completion;
pub(super) use run_time::RunTime;
pub(super) use size::{Reading, doubt};
pub(super) use sizes::Estimate;
pub(super) use usage::{Conditions, Usage};

use std::{mem::take, time::Duration};

use rustc_hash::FxHashMap;

use self::{interruptions::Interruptions, kinds::Kinds, rate::Rate};
use super::{entry::Entry, keys::KindId};
use crate::{
    model::{Measurements, Outcome, Overhead, TaskId, Usable},
    plan::OfferId,
    task::Kind,
    units::{Bytes, Speed},
};

/// The boot time that is assumed until a node has been seen to boot.
const USUAL_BOOT_TIME: Duration = Duration::from_secs(60);

/// The part of the history that is stored.
#[derive(Debug, Default)]
pub(super) struct HistoryRecords {
    pub kinds: Kinds,
    pub capacities: Capacities,
    pub boot_time: Option<Duration>,
}

#[derive(Debug, Default)]
pub(super) struct History {
    records: HistoryRecords,
    /// How often a node of each offer was bought, or an idle one put back to work.
    demand: FxHashMap<OfferId, Rate<180>>,
    /// How often a task ended on a node of each offer.
    departures: FxHashMap<OfferId, Rate<600>>,
    interruptions: Interruptions,
    /// Since when there have always been tasks that had not ended.
    run_began: Duration,
}

/// An attempt that was running and no longer is.
pub(super) struct Stop<'a> {
    pub started_at: Duration,
    pub ran_for: Duration,
    pub ending: Ending,
    pub measured: &'a Measurements,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Completed,
    /// Its node went away.
    Lost,
    /// It failed or was canceled, which says nothing of its kind.
    Other,
}

impl Ending {
    pub(super) fn of(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Exited(0) => Self::Completed,
            Outcome::Lost => Self::Lost,
            _ => Self::Other,
        }
    }
}

impl History {
    pub(super) fn new(records: HistoryRecords) -> Self {
        Self { records, ..Self::default() }
    }

    /// Gives the records away. The rates are left out, because other settings renumber the offers.
    pub(super) fn take_records(&mut self) -> HistoryRecords {
        take(&mut self.records)
    }

    pub(super) fn take_entries(&mut self, entries: &mut Vec<Entry>) {
        self.records.kinds.take_entries(entries);
    }

    pub(super) fn boot_time(&self) -> Duration {
        self.records.boot_time.unwrap_or(USUAL_BOOT_TIME)
    }

    pub(super) fn measured_boot_time(&self) -> Option<Duration> {
        self.records.boot_time
    }

    /// Moves the average an eighth of the way to `time`.
    pub(super) fn note_boot(&mut self, time: Duration) {
        let known = self.records.boot_time;
        self.records.boot_time = Some(known.map_or(time, |known| (known * 7 + time) / 8));
    }

    pub(super) fn capacities(&self) -> &Capacities {
        &self.records.capacities
    }

    /// Gives the least that any node of the type has measured, this one included.
    pub(super) fn note_capacity(&mut self, node_type: &str, measured: Usable) -> Usable {
        self.records.capacities.note(node_type, measured)
    }

    /// Says whether that is a change.
    pub(super) fn set_overhead(&mut self, overhead: Overhead) -> bool {
        self.records.capacities.set_overhead(overhead)
    }

    pub(super) fn kind_id(&mut self, kind: Kind) -> KindId {
        self.records.kinds.id(kind)
    }

    pub(super) fn kind_name(&self, kind: KindId) -> Kind {
        self.records.kinds.name(kind)
    }

    pub(super) fn note_start(
        &mut self,
        kind: KindId,
        task: TaskId,
        at: Duration,
        conditions: Conditions,
    ) {
        self.records.kinds.started(kind, (at, task), conditions);
        if conditions.spot_share > 0.0 {
            self.interruptions.started(conditions.spot_share, at);
        }
    }

    /// `disk_share` is the task's share of its disk now, which later tasks may have made smaller.
    pub(super) fn note_stop(
        &mut self,
        kind: KindId,
        task: TaskId,
        Stop { started_at, ran_for, ending, measured }: Stop<'_>,
        disk_share: Option<f64>,
        now: Duration,
    ) {
        let mut conditions = self.records.kinds.stopped(kind, (started_at, task));
        conditions.disk_share =
            conditions.disk_share.into_iter().chain(disk_share).reduce(f64::min);
        if conditions.spot_share > 0.0 {
            self.interruptions.stopped(conditions.spot_share, ending == Ending::Lost, now);
        }
        match ending {
            Ending::Completed => self.note_completion(kind, ran_for, measured, conditions, now),
            Ending::Lost => self.records.kinds.lost(kind, ran_for, conditions),
            Ending::Other => {}
        }
    }

    pub(super) fn note_completion(
        &mut self,
        kind: KindId,
        ran_for: Duration,
        measured: &Measurements,
        conditions: Conditions,
        now: Duration,
    ) {
        self.records.kinds.completed(kind, ran_for, measured, conditions, now);
    }

    /// The seconds at speed 1 after which a task has far outlived its kind, if that is known.
    pub(super) fn straggler_after(&self, kind: KindId, started: Duration) -> Option<f64> {
        self.records.kinds.straggler_after(kind, started)
    }

    /// A task has come while there was no other.
    pub(super) fn note_run_start(&mut self, now: Duration) {
        self.run_began = now;
    }

    /// Whether the kind is known only from brief tasks of an earlier run, which may have been a test.
    pub(super) fn is_suspect(&self, kind: KindId, now: Duration) -> bool {
        self.records.kinds.is_suspect(kind, self.run_began, now)
    }

    /// A running task of the kind moves so many bytes a second, on a node of `speed`.
    pub(super) fn note_traffic(&mut self, kind: KindId, per_second: f64, speed: Speed) {
        self.records.kinds.note_traffic(kind, per_second, speed);
    }

    pub(super) fn usage(&self, kind: KindId) -> &Usage {
        self.records.kinds.usage(kind)
    }

    pub(super) fn interruptions_per_hour(&self, now: Duration) -> f64 {
        self.interruptions.per_hour(now)
    }

    /// The run time at speed 1.
    pub(super) fn run_time(&self, kind: KindId, now: Duration) -> RunTime {
        self.records.kinds.run_time(kind, now)
    }

    /// A disk that keeps the kind's peak below the growth `threshold`, if that is more than `default`.
    ///
    /// It is never less, because growth cannot rescue one large allocation.
    pub(super) fn learned_disk(
        &self,
        kind: KindId,
        default: Bytes,
        threshold: f64,
    ) -> Option<Bytes> {
        let peak = self.records.kinds.peak_scratch(kind)?;
        let disk = Bytes::new((peak.get() as f64 / threshold) as u64 + 1);
        (disk > default).then(|| disk.round_up_to(Bytes::gib(1)))
    }

    pub(super) fn note_demand(&mut self, offer: OfferId, now: Duration) {
        self.demand.entry(offer).or_default().note(now);
    }

    pub(super) fn note_departure(&mut self, offer: OfferId, now: Duration) {
        self.departures.entry(offer).or_default().note(now);
    }

    /// How often a node of `offer` is expected to be wanted in the coming `time`.
    pub(super) fn demand_within(&self, offer: OfferId, time: Duration, now: Duration) -> f64 {
        self.demand.get(&offer).map_or(0.0, |rate| rate.within(time, now))
    }

    /// How many tasks are expected to end on nodes of `offer` in the coming `time`.
    pub(super) fn departures_within(&self, offer: OfferId, time: Duration, now: Duration) -> f64 {
        self.departures.get(&offer).map_or(0.0, |rate| rate.within(time, now))
    }
}
