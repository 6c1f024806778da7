//! What is learned by kind of task: run time at speed 1, use of cpu and disk, and peak scratch.
//! Each kind also holds its use of cpus and memory by size of request.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{
    run_time::{RunTime, Sample},
    size::{Reading, SizeRecord},
    sizes::Sizes,
    usage::{Conditions, Usage},
};
use crate::{
    control::{
        entry::{Entry, RecordKind},
        keys::{Class, KindId},
        tracked::ChangedKeys,
    },
    model::{Measurements, TaskId},
    task::Kind,
    units::{Bytes, Speed},
};

/// At most this many of a kind's running tasks are sampled for its run time.
const SAMPLED_AGES: usize = 16;
/// Fewer peaks than this say too little about the next task.
const PEAKS_NEEDED: u32 = 3;
/// Beyond this many kinds, the least recently used are forgotten.
pub(super) const MOST_KINDS: usize = 10_000;

#[derive(Debug, Default)]
pub(in crate::control) struct Kinds {
    ids: FxHashMap<Kind, KindId>,
    records: Vec<KindRecord>,
    /// The ids of forgotten kinds, which are used again.
    vacant: BTreeSet<KindId>,
    /// Kinds are not counted for eviction again until there are more than this.
    evict_above: usize,
    changed: ChangedKeys<KindId>,
}

/// Its JSON is part of the store's format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(in crate::control) struct KindRecord {
    name: Kind,
    ended: Sample,
    completions: u32,
    #[serde(default)]
    usage: Usage,
    /// The most seconds at speed 1 that a task had run when its node was lost.
    #[serde(default)]
    longest_lost: f64,
    /// The running tasks, by the time at which they started.
    #[serde(skip)]
    running: BTreeMap<(Duration, TaskId), Conditions>,
    /// The latest estimate, and until when it may be used.
    #[serde(skip)]
    run_time: RefCell<Option<(Box<RunTime>, Duration)>>,
    peaks: u32,
    highest_peak: Bytes,
    #[serde(default)]
    sizes: Sizes,
    /// When a task of the kind last completed or was imported.
    #[serde(default)]
    used_at: Duration,
}

impl Kinds {
    /// Kinds may be restored in any order.
    pub(in crate::control) fn restore(&mut self, kind: KindId, record: KindRecord) {
        self.ids.insert(record.name.clone(), kind);
        self.vacant.extend((self.records.len()..kind.0).map(KindId));
        self.vacant.remove(&kind);
        self.records.resize_with(self.records.len().max(kind.0 + 1), KindRecord::default);
        self.records[kind.0] = record;
    }

    pub(in crate::control) fn track_changes(&mut self) {
        self.changed.start();
    }

    pub(super) fn take_entries(&mut self, entries: &mut Vec<Entry>) {
        let changed = self.changed.take().into_iter();
        entries.extend(changed.map(|id| {
            let record = self.records.get(id.0).filter(|_| !self.vacant.contains(&id));
            Entry::new(RecordKind::Kind, id, record)
        }));
    }

    pub(super) fn id(&mut self, kind: Kind) -> KindId {
        *self.ids.entry(kind).or_insert_with_key(|name| {
            let id = self.vacant.pop_first().unwrap_or(KindId(self.records.len()));
            self.records.resize_with(self.records.len().max(id.0 + 1), KindRecord::default);
            self.records[id.0].name = name.clone();
            self.changed.note(id);
            id
        })
    }

    pub(super) fn find(&self, name: &str) -> Option<KindId> {
        self.ids.get(name).copied()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = KindId> {
        self.ids.values().copied()
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.ids.len() > MOST_KINDS.max(self.evict_above)
    }

    /// Forgets the least recently used kinds that are not `in_use`, until a tenth of the room is free.
    pub(super) fn evict(&mut self, in_use: &FxHashSet<KindId>) {
        let mut unused: Vec<KindId> = self.ids().filter(|id| !in_use.contains(id)).collect();
        unused.sort_unstable_by_key(|&id| (self.records[id.0].used_at, id));
        let excess = self.ids.len().saturating_sub(MOST_KINDS * 9 / 10);
        unused.into_iter().take(excess).for_each(|id| self.remove(id));
        self.evict_above = self.ids.len() * 11 / 10;
    }

    /// No task may have this kind.
    pub(super) fn remove(&mut self, kind: KindId) {
        self.ids.remove(&std::mem::take(&mut self.records[kind.0]).name);
        self.vacant.insert(kind);
        self.changed.note(kind);
    }

    /// Forgets all that completed tasks have taught, and keeps track of the running ones.
    pub(super) fn reset(&mut self, kind: KindId) {
        let KindRecord { name, running, mut sizes, .. } = std::mem::take(&mut self.records[kind.0]);
        for size in sizes.iter_mut() {
            size.forget_completed();
            size.forget_raise();
        }
        self.records[kind.0] = KindRecord { name, running, sizes, ..KindRecord::default() };
        self.changed.note(kind);
    }

    pub(super) fn has_taught(&self, kind: KindId) -> bool {
        let KindRecord { completions, peaks, sizes, .. } = &self.records[kind.0];
        *completions > 0 || *peaks > 0 || sizes.iter().any(SizeRecord::has_taught)
    }

    pub(super) fn sizes(&self, kind: KindId) -> &Sizes {
        &self.records[kind.0].sizes
    }

    /// A change is stored only once [`Self::completed`] has marked the kind.
    pub(super) fn sizes_mut(&mut self, kind: KindId) -> &mut Sizes {
        &mut self.records[kind.0].sizes
    }

    /// Drops the evidence that a task was sized by, and the kind's run times, if the task has shown
    /// them to be from far smaller inputs. One that `started` before a sibling completed is only an
    /// outlier.
    pub(super) fn check_against(&mut self, class: Class, reading: Reading, started: Duration) {
        let record = &mut self.records[class.kind.0];
        if record.sizes.has_completed_since(started) {
            return;
        }
        match record.sizes.get(class).filter(|own| own.tasks() > 0) {
            Some(own) if own.is_contradicted_by(reading) => {
                record.sizes.touch(class).forget_completed()
            }
            None if record.sizes.are_all_contradicted_by(reading) => {
                record.sizes.iter_mut().for_each(|size| size.forget_completed());
            }
            _ => return,
        }
        (record.ended, record.completions) = (Sample::default(), 0);
        (record.usage, record.longest_lost) = (Usage::default(), 0.0);
        record.run_time.take();
        self.changed.note(class.kind);
    }

    /// Whether all that the kind has taught is from before `run_began`, and may be from a test.
    pub(super) fn is_suspect(&self, kind: KindId, run_began: Duration, now: Duration) -> bool {
        let sizes = self.sizes(kind);
        sizes.all_known(|size| !size.has_completed_since(run_began) && size.suspicion(now) > 0.5)
    }

    /// A task is a straggler only beside siblings that have completed since it `started`.
    pub(super) fn straggler_after(&self, kind: KindId, started: Duration) -> Option<f64> {
        let record = &self.records[kind.0];
        record.ended.straggler_after().filter(|_| record.sizes.has_completed_since(started))
    }

    /// The mean run time at speed 1 of the tasks that completed.
    pub(super) fn mean_seconds(&self, kind: KindId) -> f64 {
        RunTime::fit(self.records[kind.0].ended, &[], 1.0).whole.mean()
    }

    pub(super) fn name(&self, kind: KindId) -> Kind {
        self.records[kind.0].name.clone()
    }

    pub(super) fn started(
        &mut self,
        kind: KindId,
        start: (Duration, TaskId),
        conditions: Conditions,
    ) {
        self.records[kind.0].running.insert(start, conditions);
    }

    /// Gives the conditions under which the task started.
    pub(super) fn stopped(&mut self, kind: KindId, start: (Duration, TaskId)) -> Conditions {
        self.records[kind.0].running.remove(&start).unwrap_or_default()
    }

    /// Until a task of the kind completes, one that was cut short is all that shows how long they are.
    pub(super) fn lost(&mut self, kind: KindId, ran_for: Duration, conditions: Conditions) {
        let record = &mut self.records[kind.0];
        let seconds = record.usage.at_speed_one(ran_for.as_secs_f64(), conditions.speed);
        if record.completions == 0 && seconds > record.longest_lost {
            record.longest_lost = seconds;
            record.run_time.take();
            self.changed.note(kind);
        }
    }

    pub(super) fn completed(
        &mut self,
        kind: KindId,
        ran_for: Duration,
        measured: &Measurements,
        conditions: Conditions,
        now: Duration,
    ) {
        self.changed.note(kind);
        let record = &mut self.records[kind.0];
        record.used_at = now;
        record.ended.record(record.usage.record(ran_for, measured, conditions));
        record.completions = record.completions.saturating_add(1);
        // Each of the first few changes the estimate a lot. Later ones can wait for the next refit.
        if record.completions < 8 || record.completions.is_power_of_two() {
            record.run_time.take();
        }
        if let Some(peak) = measured.peak_scratch {
            record.peaks += 1;
            record.highest_peak = record.highest_peak.max(peak);
        }
    }

    /// The most scratch that a task of this kind has used, once a few have been seen.
    pub(super) fn peak_scratch(&self, kind: KindId) -> Option<Bytes> {
        let record = &self.records[kind.0];
        (record.peaks >= PEAKS_NEEDED).then_some(record.highest_peak)
    }

    pub(super) fn note_traffic(&mut self, kind: KindId, per_second: f64, speed: Speed) {
        self.records[kind.0].usage.note_traffic(per_second, speed);
    }

    pub(super) fn usage(&self, kind: KindId) -> &Usage {
        &self.records[kind.0].usage
    }

    pub(super) fn run_time(&self, kind: KindId, now: Duration) -> RunTime {
        let KindRecord { ended, completions, usage, longest_lost, running, run_time, .. } =
            &self.records[kind.0];
        let mut cached = run_time.borrow_mut();
        cached.take_if(|(_, good_until)| *good_until < now);
        let (run_time, _) = cached.get_or_insert_with(|| {
            let stride = running.len().div_ceil(SAMPLED_AGES).max(1);
            let ages = running.iter().step_by(stride).map(|(&(since, _), conditions)| {
                usage.at_speed_one((now - since).as_secs_f64(), conditions.speed)
            });
            let ages: Vec<f64> = ages.chain((*completions == 0).then_some(*longest_lost)).collect();
            let fitted = RunTime::fit(*ended, &ages, stride as f64);
            let good_for = Duration::from_secs_f64((fitted.whole.mean() / 20.0).clamp(5.0, 300.0));
            (Box::new(fitted), now + good_for)
        });
        **run_time
    }
}
