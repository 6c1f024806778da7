//! A running attempt: how far it has got, and so what it has written and used.

use std::time::Duration;

use super::{
    memory::Memory,
    sharing::{Bottleneck, Demand, Pace},
    work::Work,
};
use crate::{
    growth::{MemoryUser, ScratchUser},
    model::{Attempt, Measurements, Outcome, Start},
    report::Delays,
    task::{ReportSchedule, TimeLimit},
    units::Bytes,
};

/// An agent reads a task's use no more often than this.
const LEAST_REPORT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Process {
    pub attempt: Attempt,
    /// The disk that the attempt has asked for.
    pub asked: Bytes,
    /// The scratch that all of its work fills, if its row says.
    pub writes: Option<Bytes>,
    pub pace: Pace,
    pub is_frozen: bool,
    /// The memory that the attempt may use, and what is reserved of it under right-sizing.
    limit: Bytes,
    reserved: Option<Bytes>,
    reports: ReportSchedule,
    started_at: Duration,
    work: Work,
    /// In nanoseconds at the full pace. A slow pace advances it by fractions of one.
    work_left: f64,
    /// It ends with `outcome` once no more than this is left.
    stops_at: f64,
    outcome: Outcome,
    /// What is left of its time limit, which does not count holds.
    time_left: Option<Duration>,
    held_for: Duration,
    delays: Delays,
}

/// An attempt that has ended.
#[derive(Debug)]
pub(super) struct Ended {
    pub attempt: Attempt,
    pub outcome: Outcome,
    pub peak_scratch: Option<Bytes>,
    /// What only an agent can count.
    pub counted: Measurements,
    pub delays: Delays,
}

impl Process {
    pub(super) fn new(start: &Start, mut work: Work, writes: Option<Bytes>, now: Duration) -> Self {
        if let Some(reserved) = start.reserved {
            work.demand.cpu_weight = reserved.cpus.as_cpus();
        }
        Self {
            attempt: start.attempt,
            asked: start.request.disk,
            writes,
            pace: Pace::FULL,
            is_frozen: false,
            limit: start.request.memory,
            reserved: start.reserved.map(|reserved| reserved.memory),
            reports: ReportSchedule::default(),
            started_at: now,
            work,
            work_left: work.time.as_nanos() as f64,
            stops_at: 0.0,
            outcome: Outcome::Exited(0),
            time_left: start.request.time_limit.map(TimeLimit::get),
            held_for: Duration::ZERO,
            delays: Delays::default(),
        }
    }

    /// The share of its work that is done when its memory reaches its limit, if it would pass that.
    pub(super) fn reaches_limit_at(&self) -> Option<f64> {
        let (limit, peak) = (self.limit.get() as f64, self.work.peak_memory.get() as f64);
        (peak > limit).then(|| limit / peak / 2.0)
    }

    /// The same attempt, which is killed for lack of memory when this share of its work is done.
    pub(super) fn killed_at(self, done: f64) -> Self {
        let outcome = Outcome::OutOfMemory { status: 137, cause: None };
        Self { stops_at: (self.work_left * (1.0 - done)).floor(), outcome, ..self }
    }

    /// The share of its work that is done once it has run for `elapsed` more.
    fn done_after(&self, elapsed: Duration) -> f64 {
        let progress =
            if self.is_frozen { 0.0 } else { elapsed.as_nanos() as f64 * self.pace.rate };
        let left = (self.work_left - progress).max(self.stops_at);
        1.0 - left / (self.work.time.as_nanos() as f64).max(1.0)
    }

    /// What it holds of its node's memory after `elapsed` more.
    pub(super) fn memory_after(&self, elapsed: Duration) -> Memory {
        Memory::of(self.work.peak_memory, self.work.time, self.done_after(elapsed))
            .within(self.limit)
    }

    /// `elapsed` is the time up to `now` that has not been counted.
    pub(super) fn as_memory_user(&self, elapsed: Duration, now: Duration) -> MemoryUser {
        MemoryUser {
            attempt: self.attempt,
            age: now - self.started_at,
            used: self.memory_after(elapsed).bytes(),
            reserved: self.reserved.unwrap_or(self.limit),
            limit: self.limit,
        }
    }

    /// What its agent reports now, if anything is due, and the time until anything next can be.
    pub(super) fn measure(
        &mut self,
        elapsed: Duration,
        now: Duration,
    ) -> (Option<Measurements>, Duration) {
        let (age, memory) = (now - self.started_at, self.memory_after(elapsed));
        let report = self.reports.is_due(age, memory.bytes(), self.reserved).then(|| {
            self.reports.note_report(age, memory.bytes());
            let held_for = self.held_for + if self.is_frozen { elapsed } else { Duration::ZERO };
            Measurements {
                ran_for: Some(age),
                held_for,
                ..self.work.counted(self.done_after(elapsed))
            }
        });
        let by_age = self.reports.next_age() - age;
        let by_memory =
            self.reserved.and_then(|it| memory.time_to_pass(self.reports.next_peak(it)));
        (report, by_memory.map_or(by_age, |time| time.max(LEAST_REPORT_INTERVAL).min(by_age)))
    }

    pub(super) fn demand(&self) -> Demand {
        if self.is_frozen { Demand::default() } else { self.work.demand }
    }

    /// The bytes of scratch that it fills in a second at the full pace.
    pub(super) fn fastest_fill_rate(&self) -> f64 {
        self.writes.map_or(0.0, |all| all.get() as f64 / self.work.time.as_secs_f64().max(1e-3))
    }

    pub(super) fn fill_rate(&self) -> f64 {
        self.fastest_fill_rate() * self.pace.rate
    }

    pub(super) fn is_writing(&self) -> bool {
        self.writes > Some(Bytes::ZERO) && !self.is_frozen
    }

    pub(super) fn written(&self) -> Option<Bytes> {
        let to_write = || Bytes::new((self.fastest_fill_rate() * (self.work_left / 1e9)) as u64);
        self.writes.map(|writes| writes - to_write())
    }

    pub(super) fn as_user(&self) -> ScratchUser {
        ScratchUser::new(self.attempt, Some(self.asked), true, true)
    }

    pub(super) fn run_for(&mut self, elapsed: Duration) {
        if self.is_frozen {
            self.held_for += elapsed;
            return;
        }
        let progress = elapsed.as_nanos() as f64 * self.pace.rate;
        self.work_left = (self.work_left - progress).max(self.stops_at);
        self.time_left = self.time_left.map(|left| left.saturating_sub(elapsed));
        let delay = match self.pace.bottleneck {
            None => return,
            Some(Bottleneck::Cpus) => &mut self.delays.cpus,
            Some(Bottleneck::Disk) => &mut self.delays.disk,
        };
        *delay += elapsed.mul_f64(1.0 - self.pace.rate);
    }

    /// How long it still runs, if nothing changes. One that is frozen never ends.
    pub(super) fn time_to_end(&self) -> Option<Duration> {
        let nanos = ((self.work_left - self.stops_at) / self.pace.rate).ceil();
        let time = Duration::from_nanos(nanos as u64).min(self.time_left.unwrap_or(Duration::MAX));
        (!self.is_frozen).then_some(time)
    }

    pub(super) fn has_finished(&self) -> bool {
        self.work_left <= self.stops_at || self.time_left == Some(Duration::ZERO)
    }

    /// The outcome of a process that has finished.
    pub(super) fn own_outcome(&self) -> Outcome {
        if self.work_left <= self.stops_at { self.outcome.clone() } else { Outcome::TimedOut }
    }

    pub(super) fn end(self, outcome: Outcome) -> Ended {
        let done = self.done_after(Duration::ZERO);
        Ended {
            attempt: self.attempt,
            outcome,
            peak_scratch: self.written(),
            counted: Measurements { held_for: self.held_for, ..self.work.counted(done) },
            delays: self.delays,
        }
    }
}
