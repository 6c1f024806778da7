//! What the history learns and tells of each class's use of cpus and memory.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::{Conditions, Estimate, History, Reading};
use crate::{
    control::keys::{Class, KindId},
    model::{KindHistory, Measurements, Observation, TaskId},
    units::{Bytes, Millicores},
};

/// Over fewer seconds than this, a use of cpus is mostly chance.
const LEAST_INTERVAL: f64 = 20.0;

/// A task that completed.
#[derive(Clone, Copy, Debug)]
pub(in crate::control) struct Completion {
    pub reading: Reading,
    /// Its memory limit, and whether it got that by running out of memory first.
    pub had: Bytes,
    pub needed_retry: bool,
}

impl Reading {
    /// `wanted` turns the cpus that the task got into those that it wants.
    pub(in crate::control) fn new(
        ran_for: Duration,
        measured: &Measurements,
        wanted: impl Fn(f64) -> f64,
    ) -> Self {
        let seconds = measured.unheld(ran_for).as_secs_f64();
        let cpus_got =
            measured.cpu_time.filter(|_| seconds > 0.0).map(|it| it.as_secs_f64() / seconds);
        let moved = measured.bytes_moved();
        Self { seconds, cpus: cpus_got.map(wanted), cpus_got, peak: measured.peak_memory, moved }
    }

    /// The bytes a second that the task has moved since an `earlier` reading, or else in all.
    /// There is none if it has moved nothing.
    pub(in crate::control) fn traffic_since(self, earlier: Option<Self>) -> Option<f64> {
        let earlier = earlier.filter(|it| self.seconds - it.seconds >= LEAST_INTERVAL);
        let earlier = earlier.filter(|it| it.moved <= self.moved).unwrap_or_default();
        let moved = self.moved? - earlier.moved.unwrap_or_default();
        (moved > Bytes::ZERO)
            .then(|| moved.get() as f64 / (self.seconds - earlier.seconds).max(1.0))
    }

    /// The mean cpus that the task got between an `earlier` reading and this one.
    pub(in crate::control) fn cpus_since(self, earlier: Self) -> Option<f64> {
        let (now, then) = self.cpus_got.zip(earlier.cpus_got)?;
        let interval = Some(self.seconds - earlier.seconds).filter(|&it| it >= LEAST_INTERVAL)?;
        Some((now * self.seconds - then * earlier.seconds) / interval)
    }
}

fn times(bytes: Bytes, share: f64) -> Bytes {
    Bytes::new((bytes.get().max(1) as f64 * share).round() as u64)
}

impl History {
    pub(in crate::control) fn estimate(&self, class: Class, now: Duration) -> Estimate {
        self.records.kinds.sizes(class.kind).estimate(class, now)
    }

    pub(in crate::control) fn raised_memory(&self, class: Class) -> Option<Bytes> {
        let share = self.records.kinds.sizes(class.kind).raise(class)?;
        Some(times(class.memory, share).round_up_to(Bytes::mib(1)))
    }

    /// The latest that was reported of a running task.
    pub(in crate::control) fn reading(&self, class: Class, task: TaskId) -> Option<Reading> {
        self.records.kinds.sizes(class.kind).get(class)?.reading(task)
    }

    /// The running tasks of a class whose use has been reported.
    pub(in crate::control) fn reported(&self, class: Class) -> Vec<TaskId> {
        let size = self.records.kinds.sizes(class.kind).get(class);
        size.into_iter().flat_map(|size| size.running()).collect()
    }

    pub(in crate::control) fn note_reading(
        &mut self,
        class: Class,
        task: TaskId,
        reading: Reading,
    ) {
        self.records.kinds.sizes_mut(class.kind).touch(class).note_reading(task, class, reading);
    }

    /// Drops what a class has taught, if a task that `started` then has inputs of another order.
    pub(in crate::control) fn check_against(
        &mut self,
        class: Class,
        reading: Reading,
        started: Duration,
    ) {
        self.records.kinds.check_against(class, reading, started);
    }

    /// Call this before [`Self::note_stop`], which marks the kind's record for storing.
    pub(in crate::control) fn note_use(
        &mut self,
        class: Class,
        task: TaskId,
        completion: Option<Completion>,
        now: Duration,
    ) {
        let kinds = &mut self.records.kinds;
        kinds.sizes_mut(class.kind).iter_mut().for_each(|size| size.note_stop(task));
        let Some(Completion { reading, had, needed_retry }) = completion else { return };
        let size = kinds.sizes_mut(class.kind).touch(class);
        size.note_completion(class, had, reading, Some(now));
        if needed_retry {
            size.note_retry_needed(class, had, reading.peak);
        }
    }

    /// Whether the class's estimate has moved since this last said so.
    pub(in crate::control) fn take_news(&mut self, class: Class, now: Duration) -> bool {
        let sizes = self.records.kinds.sizes_mut(class.kind);
        let shares = sizes.shares(class, now);
        sizes.get(class).is_some() && sizes.touch(class).announce(shares)
    }

    pub(in crate::control) fn import(&mut self, observation: Observation, now: Duration) -> KindId {
        let Observation { cpus, memory, duration, cpus_used, .. } = observation;
        let class = Class { kind: self.kind_id(observation.kind), cpus, memory };
        let cpu_seconds = cpus_used.map(|cpus| cpus.as_cpus() * duration.as_secs_f64());
        let measured = Measurements {
            cpu_time: cpu_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
            peak_memory: observation.memory_used,
            peak_scratch: observation.disk_used,
            bytes_read: observation.bytes_read,
            bytes_written: observation.bytes_written,
            ..Measurements::default()
        };
        let reading = Reading::new(duration, &measured, |got| got);
        let size = self.records.kinds.sizes_mut(class.kind).touch(class);
        size.note_completion(class, memory, reading, None);
        size.note_longest_in_run(observation.longest_in_run);
        let conditions = Conditions { cpus, ..Conditions::default() };
        self.note_completion(class.kind, duration, &measured, conditions, now);
        class.kind
    }

    /// The kind with this name, if anything has been learned of it.
    pub(in crate::control) fn learned_kind(&self, name: &str) -> Option<KindId> {
        self.records.kinds.find(name).filter(|&kind| self.records.kinds.has_taught(kind))
    }

    pub(in crate::control) fn forget(&mut self, kind: KindId, is_in_use: bool) {
        match is_in_use {
            true => self.records.kinds.reset(kind),
            false => self.records.kinds.remove(kind),
        }
    }

    /// Keeps the number of kinds within bounds. `in_use` gives those that tasks still have.
    pub(in crate::control) fn evict(&mut self, in_use: impl FnOnce() -> FxHashSet<KindId>) {
        if self.records.kinds.is_overfull() {
            self.records.kinds.evict(&in_use());
        }
    }

    /// Each class that has had a completion, with no reservation filled in.
    pub(in crate::control) fn classes(&self) -> impl Iterator<Item = (Class, KindHistory)> {
        let kinds = &self.records.kinds;
        let sizes = kinds.ids().flat_map(|kind| kinds.sizes(kind).iter().map(move |it| (kind, it)));
        sizes.filter(|(_, size)| size.tasks() > 0).map(|(kind, size)| {
            let class = Class { kind, cpus: size.cpus, memory: size.memory };
            let (cpus, mean, highest) = size.figures();
            let history = KindHistory {
                kind: kinds.name(kind),
                cpus: size.cpus,
                memory: size.memory,
                tasks: size.tasks(),
                run_time: Duration::try_from_secs_f64(kinds.mean_seconds(kind))
                    .unwrap_or(Duration::MAX),
                cpus_used: cpus.map(Millicores::nearest),
                mean_peak: mean.map(|share| times(size.memory, share)),
                highest_peak: highest.map(|share| times(size.memory, share)),
                reserved: None,
                raised_memory: self.raised_memory(class),
            };
            (class, history)
        })
    }
}
