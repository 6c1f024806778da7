//! What the history of kinds is given from earlier runs, and what it shows of itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    task::{Kind, Reservation},
    units::{Bytes, Millicores},
};

/// A task that completed in an earlier run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Observation {
    pub kind: Kind,
    /// What it asked for, as is `memory`. Either is zero if it was not recorded.
    pub cpus: Millicores,
    pub memory: Bytes,
    /// At speed 1.
    pub duration: Duration,
    /// The longest duration of any task in its run, by which a test run is told from a real one.
    pub longest_in_run: Duration,
    /// The mean over its duration.
    pub cpus_used: Option<Millicores>,
    /// The peak.
    pub memory_used: Option<Bytes>,
    pub disk_used: Option<Bytes>,
    pub bytes_read: Option<Bytes>,
    pub bytes_written: Option<Bytes>,
}

/// What is known of one kind of task, at one size of request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KindHistory {
    pub kind: Kind,
    /// What its latest task asked for.
    pub cpus: Millicores,
    pub memory: Bytes,
    /// How many have completed.
    pub tasks: u64,
    /// The kind's mean run time at speed 1, over all its sizes.
    pub run_time: Duration,
    /// The mean, weighted by time.
    pub cpus_used: Option<Millicores>,
    pub mean_peak: Option<Bytes>,
    pub highest_peak: Option<Bytes>,
    /// What the next task would reserve on a node of its own, if tasks are right-sized.
    pub reserved: Option<Reservation>,
    /// The memory that tasks start with, if the kind has needed more than it asks for.
    pub raised_memory: Option<Bytes>,
}
