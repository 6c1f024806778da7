//! How much of its time a kind of task computes, and how much it reads and writes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    model::Measurements,
    units::{Bytes, Millicores, Speed},
};

/// Each completion leaves this share of the earlier evidence, so that it follows a change of input.
const KEPT: f64 = 0.9;
/// A task that got this part of its share of the disk was probably held back by it. This is less
/// than a running task is judged by, because a whole run includes times at which the disk is idle.
const SATURATED: f64 = 0.7;
/// Such a task is taken to need at least this part of the time that it took.
const LEAST_UNTHROTTLED: f64 = 0.25;

/// What an attempt ran on.
#[derive(Clone, Copy, Debug)]
pub(in crate::control) struct Conditions {
    pub speed: Speed,
    /// The cpus that it asked for.
    pub cpus: Millicores,
    /// Its even share of its scratch's throughput, in bytes a second, if that is known.
    pub disk_share: Option<f64>,
    /// Its even share of its node if that is a spot node, and otherwise zero.
    pub spot_share: f64,
}

impl Default for Conditions {
    fn default() -> Self {
        Self { speed: Speed::ONE, cpus: Millicores::cpus(1), disk_share: None, spot_share: 0.0 }
    }
}

/// Sums over a kind's completed tasks, with times in seconds at speed 1. Its JSON is part of the
/// store's format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(in crate::control) struct Usage {
    /// The run time of the tasks whose cpu time was measured, and their time spent computing.
    timed_seconds: f64,
    computing_seconds: f64,
    /// The run time of the tasks whose I/O was measured, and the bytes that they moved.
    metered_seconds: f64,
    bytes: f64,
    /// The most bytes a second that a running task was reported to move, which stands in until then.
    #[serde(skip)]
    reported: Option<f64>,
}

impl Usage {
    /// The share of the run time that a faster cpu shortens. Until that is measured, it is all.
    pub(in crate::control) fn cpu_share(&self) -> f64 {
        if self.timed_seconds > 0.0 { self.computing_seconds / self.timed_seconds } else { 1.0 }
    }

    /// The MiB that a task reads and writes each second at speed 1.
    pub(in crate::control) fn io(&self) -> Option<f64> {
        let completed = (self.metered_seconds > 0.0).then(|| self.bytes / self.metered_seconds);
        completed.or(self.reported).map(|bytes| bytes / Bytes::mib(1).get() as f64)
    }

    /// A running task on a node of `speed` has moved so many bytes a second.
    pub(super) fn note_traffic(&mut self, per_second: f64, speed: Speed) {
        let at_speed_one = per_second * speed.time_factor(self.cpu_share());
        self.reported = Some(at_speed_one.max(self.reported.unwrap_or_default()));
    }

    /// The seconds at speed 1 that these seconds on a node of `speed` stand for.
    pub(super) fn at_speed_one(&self, seconds: f64, speed: Speed) -> f64 {
        seconds / speed.time_factor(self.cpu_share())
    }

    /// Learns from a task that completed. Gives its time at speed 1, on a disk that keeps up.
    pub(super) fn record(
        &mut self,
        ran_for: Duration,
        measured: &Measurements,
        conditions: Conditions,
    ) -> f64 {
        let elapsed = measured.unheld(ran_for).as_secs_f64();
        let bytes = measured.bytes_moved().map(|bytes| bytes.get() as f64);
        let seconds = match measured.cpu_time {
            None => self.at_speed_one(elapsed, conditions.speed),
            Some(cpu_time) => {
                let is_throttled = (bytes.zip(conditions.disk_share))
                    .is_some_and(|(bytes, share)| bytes >= SATURATED * share * elapsed);
                let cpu_seconds = cpu_time.as_secs_f64();
                // A task that was held back gets the benefit of the doubt. It is then tried on a
                // faster disk, which shows the truth.
                let on_all_cpus = cpu_seconds / conditions.cpus.as_cpus().max(1.0);
                let unthrottled = on_all_cpus.clamp(LEAST_UNTHROTTLED * elapsed, elapsed);
                let needed = if is_throttled { unthrottled } else { elapsed };
                // A task that keeps one cpu busy, or more, gains in full from a faster one.
                let computing = cpu_seconds.min(needed);
                let waiting = needed - computing;
                let computing = computing * conditions.speed.as_f64();
                self.timed_seconds = self.timed_seconds * KEPT + computing + waiting;
                self.computing_seconds = self.computing_seconds * KEPT + computing;
                computing + waiting
            }
        };
        if let Some(bytes) = bytes {
            self.metered_seconds = self.metered_seconds * KEPT + seconds;
            self.bytes = self.bytes * KEPT + bytes;
        }
        seconds
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::fixtures::secs;

    fn at_speed_2() -> Conditions {
        Conditions { speed: Speed::new(2000), ..Conditions::default() }
    }

    fn measured(cpu_seconds: u64, mib: u64) -> Measurements {
        Measurements {
            cpu_time: Some(secs(cpu_seconds)),
            bytes_read: Some(Bytes::mib(mib / 2)),
            bytes_written: Some(Bytes::mib(mib / 2)),
            ..Measurements::default()
        }
    }

    #[test]
    fn only_the_time_spent_computing_is_longer_at_speed_1() {
        for (cpu_seconds, seconds, share) in [(0, 100.0, 0.0), (25, 125.0, 0.4), (700, 200.0, 1.0)]
        {
            let mut usage = Usage::default();
            assert_eq!(usage.record(secs(100), &measured(cpu_seconds, 0), at_speed_2()), seconds);
            assert_eq!(usage.cpu_share(), share);
        }
    }

    #[test]
    fn a_task_that_was_held_is_not_taken_to_wait() {
        for (ran_for, held_for) in [(100, 80), (20, 80)] {
            let mut usage = Usage::default();
            let held = Measurements { held_for: secs(held_for), ..measured(20, 400) };
            assert_eq!(usage.record(secs(ran_for), &held, Conditions::default()), 20.0);
            assert_eq!((usage.cpu_share(), usage.io()), (1.0, Some(20.0)));
        }
    }

    #[test]
    fn a_task_that_was_not_measured_is_taken_to_compute() {
        let mut usage = Usage::default();
        assert_eq!(usage.record(secs(100), &Measurements::default(), at_speed_2()), 200.0);
        assert_eq!((usage.cpu_share(), usage.io()), (1.0, None));
    }

    #[test]
    fn waiting_for_a_saturated_disk_is_not_taken_for_the_task_s_own_waiting() {
        let learned = |share_mib: u64| {
            let disk_share = Some(Bytes::mib(share_mib).get() as f64);
            let mut usage = Usage::default();
            let conditions = Conditions { disk_share, ..Conditions::default() };
            usage.record(secs(100), &measured(50, 4000), conditions);
            (usage.cpu_share(), usage.io().unwrap())
        };
        assert_eq!([learned(1000), learned(40)], [(0.5, 40.0), (1.0, 80.0)]);
    }
}
