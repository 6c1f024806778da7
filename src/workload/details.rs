//! What is known of a task besides its request: what it runs, and how it went when it was traced.

use std::{sync::Arc, time::Duration};

use crate::{
    task::{Ending, Kind, Program},
    tes::FileTask,
    units::{Bytes, Millicores},
};

/// The part of a [`Task`](crate::task::Task) that planning has no use for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Details {
    pub kind: Kind,
    pub workflow: Option<Arc<str>>,
    /// False when the request's cpus are an estimate or the default.
    pub declares_cpus: bool,
    pub declares_memory: bool,
    /// False when the request's disk is only the default, which learning may replace.
    pub declares_disk: bool,
    /// The earliest time since the start at which the task is submitted.
    pub submit: Duration,
    pub duration: Option<Duration>,
    /// The earliest time since the start at which it can have ended, if it comes from a trace.
    pub traced_end: Option<Duration>,
    pub ending: Ending,
    pub used: Use,
    /// The most scratch that the task really uses.
    pub disk_used: Option<Bytes>,
    /// Positions in the workload of the tasks that must complete first.
    pub parents: Box<[usize]>,
    pub program: Option<Arc<Program>>,
    /// The whole of a TES task. `program` is only its first executor.
    pub tes: Option<Arc<FileTask>>,
}

/// What one task used, where it was measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Use {
    /// The mean over its duration.
    pub cpus: Option<Millicores>,
    /// The peak.
    pub memory: Option<Bytes>,
    /// From storage, and not from pipes or the page cache.
    pub bytes_read: Option<Bytes>,
    pub bytes_written: Option<Bytes>,
}

impl Use {
    /// Reads and writes together, if either is known.
    pub(crate) fn disk_traffic(self) -> Option<Bytes> {
        self.bytes_read.into_iter().chain(self.bytes_written).reduce(|read, written| read + written)
    }
}

/// The mean cpus of a task that computed for `cpu_time` in all.
pub(super) fn mean_cpus(cpu_time: Duration, duration: Duration) -> Option<Millicores> {
    let mean = (cpu_time.as_millis() * 1000).checked_div(duration.as_millis())?;
    Some(Millicores::new(mean.try_into().unwrap_or(u64::MAX)))
}
