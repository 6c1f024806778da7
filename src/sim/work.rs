//! What a task does on a node of some speed, if it has the node to itself and a disk with no limit.

use std::time::Duration;

use super::{memory::Memory, sharing::Demand};
use crate::{
    model::Measurements,
    units::Bytes,
    workload::{Row, Use},
};

/// The duration of a task whose file gives none.
pub(crate) const ASSUMED_DURATION: Duration = Duration::from_mins(10);
/// A trace gives very short tasks no time at all, but their I/O needs a rate.
const LEAST_TIME_FOR_IO: Duration = Duration::from_millis(1);

/// A task uses its cpus and its disk evenly over its time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub time: Duration,
    pub demand: Demand,
    pub peak_memory: Bytes,
    used: Use,
}

pub(super) fn duration(row: &Row) -> Duration {
    row.details.duration.unwrap_or(ASSUMED_DURATION)
}

impl Work {
    /// `speed` is the node's, over that of the machine on which the row was measured.
    pub(super) fn new(row: &Row, speed: f64) -> Self {
        let (asked, used) = (row.task.request.cpus, row.details.used);
        let cpus = used.cpus.unwrap_or(asked).as_cpus();
        let computing = cpus.min(1.0);
        let factor = 1.0 - computing + computing / speed;
        let bytes = used.disk_traffic().unwrap_or_default();
        let time =
            Duration::from_millis((duration(row).as_secs_f64() * factor * 1e3).round() as u64);
        let time = if bytes > Bytes::ZERO { time.max(LEAST_TIME_FOR_IO) } else { time };
        let demand = Demand {
            cpus: cpus / speed / factor,
            cpu_weight: asked.as_cpus(),
            bytes_per_second: bytes.get() as f64 / time.max(LEAST_TIME_FOR_IO).as_secs_f64(),
        };
        let peak_memory = used.memory.unwrap_or(row.task.request.memory);
        Self { time, demand, peak_memory, used }
    }

    /// What an agent has counted once the share `done` of the work is done.
    pub(super) fn counted(&self, done: f64) -> Measurements {
        let part = |all: Bytes| Bytes::new((all.get() as f64 * done).round() as u64);
        Measurements {
            cpu_time: Some(self.time.mul_f64(self.demand.cpus * done)),
            peak_memory: Some(Memory::of(self.peak_memory, self.time, done).bytes()),
            bytes_read: self.used.bytes_read.map(part),
            bytes_written: self.used.bytes_written.map(part),
            ..Measurements::default()
        }
    }
}
