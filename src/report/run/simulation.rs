//! What the report of a simulation has besides that of a real run.

use std::time::Duration;

use super::figures::{percent, share};
use crate::units::{Bytes, Dollars, Elapsed, listed};

/// What a simulation leaves out of its bill and its times.
pub(in crate::report) const NOT_MODELLED: &[&str] =
    &["staging", "image pulls", "shared storage", "network charges", "page cache", "IOPS"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Simulation {
    /// The whole bill, with each task on the node of its own that is cheapest by the hour.
    pub node_per_task: Dollars,
    pub fixed_disk: Option<FixedDisk>,
    pub delays: Delays,
    /// Whether any task has figures of I/O. Without them, what the disks cost in time is unknown.
    pub has_disk_traffic: bool,
    /// The assumed interruptions in an hour of a spot node, if any such node was bought.
    pub interruption_rate: Option<f64>,
}

/// The same run with a disk of one size on every node, instead of scratch that grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FixedDisk {
    pub size: Bytes,
    /// What those disks cost, without the machines.
    pub disk_cost: Dollars,
}

/// The time that attempts lost for want of each resource, summed over the attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Delays {
    pub cpus: Duration,
    pub disk: Duration,
}

impl Delays {
    pub(crate) fn add(&mut self, other: Self) {
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.disk = self.disk.saturating_add(other.disk);
    }
}

impl Simulation {
    pub(super) fn disk_delay(&self) -> Option<Duration> {
        self.has_disk_traffic.then_some(self.delays.disk)
    }

    /// Labelled lines on the model, for a run whose attempts took `run_time` together.
    pub(super) fn lines(&self, run_time: Duration) -> Vec<(&'static str, String)> {
        let cost = |delay: Duration| {
            let part = percent(share(delay.as_secs_f64(), run_time.as_secs_f64()));
            format!("tasks waited {} for them in all, {part} of their run time", Elapsed(delay))
        };
        let disks = self.disk_delay().map(|delay| match delay.as_millis() {
            0 => "no known limit slowed a task".to_owned(),
            _ => cost(delay),
        });
        let cpus = Some(self.delays.cpus).filter(|delay| delay.as_secs() > 0);
        let lines = [
            ("Disks", disks),
            ("Cpus", cpus.map(cost)),
            ("Spot", self.interruption_rate.map(interruptions)),
            ("Simulated", Some(caveat())),
        ];
        lines.into_iter().filter_map(|(label, line)| Some((label, line?))).collect()
    }
}

pub(in crate::report) fn caveat() -> String {
    format!("this is a model, without {}", listed(NOT_MODELLED, "or"))
}

/// The assumption about spot nodes, in words.
pub(crate) fn interruptions(rate: f64) -> String {
    format!("{}% of spot nodes are assumed to be interrupted each hour", (rate * 1e6).round() / 1e4)
}
