//! What the tasks of one kind use at one size of request, and so what the next should reserve.
//!
//! Memory is kept as a share of what was asked for, because requests of one size differ a little.
//! Where the request is zero, as when a trace has not recorded it, that share is a number of bytes.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{moments::Moments, recent_max::RecentMax};
use crate::{
    control::keys::Class,
    model::TaskId,
    units::{Bytes, Millicores},
};

/// With no evidence a task reserves these shares of its cpus and memory, with headroom up to the third.
const PRIOR: Shares = Shares { cpus: 0.75, memory: 0.5, highest: 0.75 };
/// A task reserves its class's mean cpus and this many standard deviations.
const CPU_DEVIATIONS: f64 = 0.25;
/// How long the tasks of a class with no completion are taken to be starting up.
const STARTING_SECONDS: f64 = 60.0;
/// Headroom reaches to the highest peak, a share of it that shrinks with more peaks, and some bytes.
const PEAK_MARGIN: f64 = 0.15;
const FIRST_PEAK_MARGIN: f64 = 0.5;
const FIXED_MARGIN: Bytes = Bytes::mib(128);
/// A peak that is more standard deviations than this above the mean is left to the restart.
const OUTLIER_DEVIATIONS: f64 = 4.0;
/// The highest peak is that of the latest so many tasks, or up to twice as many.
const PEAKS_IN_A_WINDOW: u64 = 100;
/// Until a task has completed, memory is taken to be able to grow at its rate so far for this long.
const GROWTH_HORIZON: f64 = 3600.0;
/// Tasks that all ended sooner than this may have been a test on tiny inputs. The
/// suspicion fades until twice this time.
const BRIEF_SECONDS: f64 = 300.0;
/// Such evidence is trusted only while more of it keeps coming.
const RECENT: Duration = Duration::from_mins(2);
/// Otherwise a task reserves up to this much of what it would with no evidence.
const DISTRUST: f64 = 0.9;
/// A task that takes this multiple of the most time or memory seen has inputs of another order.
const OUT_OF_RANGE: f64 = 4.0;
/// A class whose peak passed its request starts with this multiple of that peak.
const RAISE_MARGIN: f64 = 1.25;
/// A trace can overcount memory, so one imported peak in so many must be above its request.
const IMPORTED_PEAKS_FOR_ONE: u64 = 10;
/// A class goes back to its request after this many tasks in a row have stayed within that.
const RAISE_UNNEEDED: u32 = 50;
/// After this many tasks with no figure of memory, none is expected.
const UNMEASURED: u64 = 3;
/// An estimate that has moved by less than this factor is no news.
const LEAST_NEWS: f64 = 1.05;

/// Its JSON is part of the store's format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SizeRecord {
    /// What the latest task asked for.
    pub cpus: Millicores,
    pub memory: Bytes,
    completed: Completed,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    raise: Option<Raise>,
    #[serde(skip)]
    running: Running,
    /// The estimate when it was last news.
    #[serde(skip)]
    announced: Option<Shares>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Completed {
    tasks: u64,
    /// When the latest completed, unless it was imported.
    at: Option<Duration>,
    /// In seconds. These two fade with `highest`, so that a test which has displaced a real run's
    /// peaks is known for a test.
    longest: RecentMax,
    /// The longest task of any kind in the imported runs. A run with a long task was no test.
    longest_in_runs: RecentMax,
    /// Both are weighted by time.
    cpus: Moments,
    peaks: Moments,
    peak_count: u64,
    above_request: u64,
    highest: RecentMax,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Raise {
    share: f64,
    unneeded: u32,
    is_imported: bool,
}

#[derive(Debug, Default)]
struct Running {
    readings: BTreeMap<TaskId, Reading>,
    cpus: Moments,
    /// The highest peak of any, since there last was none.
    highest: f64,
    /// The age of the oldest reading, and the highest rate of growth among those nearly as old.
    oldest_seconds: f64,
    growth_per_second: f64,
}

/// What one task has used, so far or in all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::control) struct Reading {
    /// Its run time without holds.
    pub seconds: f64,
    /// The mean cpus that it wants, and those that it got.
    pub cpus: Option<f64>,
    pub cpus_got: Option<f64>,
    pub peak: Option<Bytes>,
    /// What it has read from and written to storage.
    pub moved: Option<Bytes>,
}

/// Shares of what a task asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Shares {
    pub cpus: f64,
    /// The expected peak, and the highest that is allowed for.
    pub memory: f64,
    pub highest: f64,
}

impl Shares {
    /// For a task that asks for so many `cpus`, of which the first is nearly always kept busy.
    pub(super) fn prior(cpus: Millicores) -> Self {
        Self { cpus: PRIOR.cpus.max(1.0 / cpus.as_cpus().max(1.0)), ..PRIOR }
    }

    fn all(self) -> [f64; 3] {
        [self.cpus, self.memory, self.highest].map(|share| share.max(1e-4))
    }

    fn at_least(self, least: Self, part: f64) -> Self {
        Self {
            cpus: self.cpus.max(least.cpus * part),
            memory: self.memory.max(least.memory * part),
            highest: self.highest.max(least.highest * part),
        }
    }
}

/// The share of an earlier estimate of cpus that still stands against a use that was seen for so
/// many `seconds`. A task may be staging its inputs or starting up for about `starting` seconds.
pub(in crate::control) fn doubt(seconds: f64, starting: f64) -> f64 {
    starting / (starting + seconds).max(f64::MIN_POSITIVE)
}

fn share(part: Bytes, whole: Bytes) -> f64 {
    part.get() as f64 / whole.get().max(1) as f64
}

impl SizeRecord {
    pub(super) fn new(Class { cpus, memory, .. }: Class) -> Self {
        Self {
            cpus,
            memory,
            completed: Completed::default(),
            raise: None,
            running: Running::default(),
            announced: None,
        }
    }

    pub(super) fn tasks(&self) -> u64 {
        self.completed.tasks
    }

    pub(super) fn running(&self) -> impl ExactSizeIterator<Item = TaskId> {
        self.running.readings.keys().copied()
    }

    pub(super) fn reading(&self, task: TaskId) -> Option<Reading> {
        self.running.readings.get(&task).copied()
    }

    /// The mean cpus, the mean peak and the highest peak of the tasks that completed.
    pub(super) fn figures(&self) -> (Option<f64>, Option<f64>, Option<f64>) {
        let Completed { cpus, peaks, highest, .. } = &self.completed;
        (cpus.mean(), peaks.mean(), peaks.mean().map(|_| highest.get()))
    }

    /// The multiple of its request that a task should start with.
    pub(super) fn raise(&self) -> Option<f64> {
        let Completed { above_request, peak_count, .. } = self.completed;
        let is_common = above_request * IMPORTED_PEAKS_FOR_ONE >= peak_count.max(1);
        self.raise.filter(|raise| !raise.is_imported || is_common).map(|raise| raise.share)
    }

    pub(super) fn has_completed_since(&self, time: Duration) -> bool {
        self.completed.at.is_some_and(|at| at >= time)
    }

    /// Whether a `reading` shows that all the completed tasks had far smaller inputs.
    pub(super) fn is_contradicted_by(&self, reading: Reading) -> bool {
        let Completed { tasks, longest, .. } = self.completed;
        let (.., highest) = self.figures();
        let is_larger = reading.peak.zip(highest).is_some_and(|(peak, highest)| {
            share(peak - FIXED_MARGIN, self.memory) > OUT_OF_RANGE * highest
        });
        let is_longer = reading.seconds > (OUT_OF_RANGE * longest.get()).max(STARTING_SECONDS);
        tasks > 0 && (is_larger || is_longer)
    }

    /// From 0 to 1, how likely the completed tasks are to have been a test on tiny inputs.
    pub(super) fn suspicion(&self, now: Duration) -> f64 {
        let Completed { tasks, at, longest, longest_in_runs, .. } = self.completed;
        if tasks == 0 || at.is_some_and(|at| now < at + RECENT) {
            return 0.0;
        }
        (2.0 - longest.get().max(longest_in_runs.get()) / BRIEF_SECONDS).clamp(0.0, 1.0)
    }

    /// Says whether `shares` differ enough from those that were last news to be so themselves.
    pub(super) fn announce(&mut self, shares: Shares) -> bool {
        let is_near = |(new, old): (f64, f64)| new < old * LEAST_NEWS && old < new * LEAST_NEWS;
        let is_old =
            self.announced.is_some_and(|it| shares.all().into_iter().zip(it.all()).all(is_near));
        if !is_old {
            self.announced = Some(shares);
        }
        !is_old
    }

    pub(super) fn note_longest_in_run(&mut self, time: Duration) {
        self.completed.longest_in_runs.add(time.as_secs_f64());
    }

    pub(super) fn forget_completed(&mut self) {
        self.completed = Completed::default();
    }

    pub(super) fn forget_raise(&mut self) {
        self.raise = None;
    }

    pub(super) fn note_reading(&mut self, task: TaskId, class: Class, reading: Reading) {
        let running = &mut self.running;
        if let Some(earlier) = running.readings.insert(task, reading) {
            earlier.cpus.inspect(|&cpus| running.cpus.add(cpus, -earlier.seconds));
        }
        reading.cpus.inspect(|&cpus| running.cpus.add(cpus, reading.seconds));
        let peak = reading.peak.map(|peak| share(peak, class.memory));
        running.highest = running.highest.max(peak.unwrap_or_default());
        // Memory that is not measured may be growing at any rate.
        let growth = peak.map_or(1.0, |peak| peak / reading.seconds.max(1.0));
        if reading.seconds > 1.5 * running.oldest_seconds {
            (running.oldest_seconds, running.growth_per_second) = (reading.seconds, growth);
        } else if reading.seconds >= 0.9 * running.oldest_seconds {
            running.growth_per_second = running.growth_per_second.max(growth);
        }
    }

    pub(super) fn note_stop(&mut self, task: TaskId) {
        let Some(reading) = self.running.readings.remove(&task) else { return };
        reading.cpus.inspect(|&cpus| self.running.cpus.add(cpus, -reading.seconds));
        if self.running.readings.is_empty() {
            self.running = Running::default();
        }
    }

    /// `had` is the task's memory limit. An imported task completed `at` no known time.
    pub(super) fn note_completion(
        &mut self,
        class: Class,
        had: Bytes,
        reading: Reading,
        at: Option<Duration>,
    ) {
        (self.cpus, self.memory) = (class.cpus, class.memory);
        let (completed, weight) = (&mut self.completed, reading.seconds.max(0.1));
        completed.tasks += 1;
        completed.at = at.or(completed.at);
        reading.cpus.inspect(|&cpus| completed.cpus.fade_and_add(cpus, weight));
        let peak = reading.peak.map(|peak| share(peak, class.memory));
        if let Some(peak) = peak {
            completed.peaks.fade_and_add(peak, weight);
            if completed.peak_count.is_multiple_of(PEAKS_IN_A_WINDOW) {
                completed.highest.start_window();
                completed.longest.start_window();
                completed.longest_in_runs.start_window();
            }
            completed.peak_count += 1;
            completed.highest.add(peak);
        }
        completed.longest.add(reading.seconds);
        if class.memory > Bytes::ZERO {
            self.revise_raise(peak, share(had, class.memory), at.is_none());
        }
    }

    /// A task ran out of memory with its request, and then completed with `had` times as much. Its
    /// peak can be below the request, as when it gave up by itself at a refused allocation.
    pub(super) fn note_retry_needed(&mut self, class: Class, had: Bytes, peak: Option<Bytes>) {
        if peak.is_none_or(|peak| peak <= class.memory) {
            self.raise_to(share(had, class.memory), false);
        }
    }

    fn revise_raise(&mut self, peak: Option<f64>, had: f64, is_imported: bool) {
        match (peak, &mut self.raise) {
            (Some(peak), _) if peak > 1.0 => {
                self.completed.above_request += 1;
                // A limit that sufficed is known to fit some node.
                self.raise_to(if peak <= had { had } else { peak * RAISE_MARGIN }, is_imported);
            }
            (_, Some(raise)) => raise.unneeded += 1,
            (_, None) => {}
        }
        self.raise.take_if(|raise| raise.unneeded >= RAISE_UNNEEDED);
    }

    fn raise_to(&mut self, share: f64, is_imported: bool) {
        let share = share.max(self.raise().unwrap_or_default());
        let is_imported = is_imported && self.raise.is_none_or(|it| it.is_imported);
        self.raise = Some(Raise { share, unneeded: 0, is_imported });
    }

    /// What the next task should reserve, by what has been seen. `fallback` fills in the rest.
    pub(super) fn shares(&self, fallback: Shares, now: Duration) -> Shares {
        let cpus = self.completed.cpus.plus(&self.running.cpus);
        let cpus = cpus.mean().map_or(fallback.cpus, |mean| {
            (mean + CPU_DEVIATIONS * cpus.deviation()) / self.cpus.as_cpus().max(1e-3)
        });
        let is_only_running = self.completed.cpus.mean().is_none();
        let kept = doubt(self.running.oldest_seconds, STARTING_SECONDS);
        let cpus = if is_only_running { cpus.max(fallback.cpus * kept) } else { cpus };
        let (memory, highest) = self.memory_shares(fallback);
        self.with_distrust(Shares { cpus, memory, highest }, now)
    }

    /// Raises `shares` as far as the completed tasks may have been a test.
    pub(super) fn with_distrust(&self, shares: Shares, now: Duration) -> Shares {
        shares.at_least(PRIOR, DISTRUST * self.suspicion(now))
    }

    pub(super) fn has_taught(&self) -> bool {
        self.completed.tasks > 0 || self.raise.is_some()
    }

    fn memory_shares(&self, fallback: Shares) -> (f64, f64) {
        let (running, fixed) = (&self.running, share(FIXED_MARGIN, self.memory));
        if let (_, Some(mean), Some(highest)) = self.figures() {
            let margin = PEAK_MARGIN + FIRST_PEAK_MARGIN / self.completed.peak_count as f64;
            let usual = highest.min(mean + OUTLIER_DEVIATIONS * self.completed.peaks.deviation());
            return (mean, usual.max(running.highest) * (1.0 + margin) + fixed);
        }
        if self.completed.tasks >= UNMEASURED && self.completed.longest.get() > RECENT.as_secs_f64()
        {
            return (1.0, 1.0);
        }
        let Running { highest: so_far, oldest_seconds, growth_per_second, .. } = *running;
        let bound = so_far + growth_per_second * GROWTH_HORIZON;
        // Tasks that hold next to nothing may still be staging their inputs.
        let is_telling = oldest_seconds >= BRIEF_SECONDS && so_far > fixed;
        let memory = if is_telling { fallback.memory.min(bound) } else { fallback.memory };
        let memory = memory.max(so_far);
        (
            memory,
            memory * fallback.highest / fallback.memory.max(1e-9)
                + if is_telling { fixed } else { 0.0 },
        )
    }
}
