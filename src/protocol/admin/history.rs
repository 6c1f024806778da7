//! What a server has learned of each kind of task, and the earlier runs that it can be taught.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Seconds;
use crate::{
    model::{KindHistory, Observation},
    units::{Bytes, Elapsed, Millicores},
};

/// As long as a TES task's name may be.
const LONGEST_KIND: usize = 4096;
const LONGEST_DURATION: Duration = Duration::from_hours(24 * 3650);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct History {
    /// Whether tasks reserve what their kinds use, and not all that they ask for.
    pub sizing: bool,
    /// In order of kind and size.
    pub kinds: Vec<LearnedKind>,
}

/// One kind of task, at one size of request.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct LearnedKind {
    pub kind: String,
    /// What its latest task asked for, as is `memory_bytes`. Either is 0 if it was not recorded.
    pub cpus: f64,
    #[schema(value_type = u64)]
    pub memory_bytes: Bytes,
    /// How many have completed or were imported.
    pub tasks: u64,
    /// The run time that is expected of the kind, over all its sizes, at a speed of 1.
    pub run_seconds: Seconds,
    /// The mean, weighted by time.
    pub cpus_used: Option<f64>,
    /// The mean of its tasks' peaks.
    #[schema(value_type = Option<u64>)]
    pub memory_used_bytes: Option<Bytes>,
    /// The highest recent peak.
    #[schema(value_type = Option<u64>)]
    pub highest_memory_bytes: Option<Bytes>,
    /// What the next task would reserve on a node of its own; null without sizing.
    pub reserved_cpus: Option<f64>,
    #[schema(value_type = Option<u64>)]
    pub reserved_memory_bytes: Option<Bytes>,
    /// What its tasks start with, if they have needed more than they ask for.
    #[schema(value_type = Option<u64>)]
    pub raised_memory_bytes: Option<Bytes>,
}

impl From<KindHistory> for LearnedKind {
    fn from(history: KindHistory) -> Self {
        Self {
            kind: history.kind.to_string(),
            cpus: history.cpus.as_cpus(),
            memory_bytes: history.memory,
            tasks: history.tasks,
            run_seconds: Seconds(history.run_time.min(LONGEST_DURATION)),
            cpus_used: history.cpus_used.map(Millicores::as_cpus),
            memory_used_bytes: history.mean_peak,
            highest_memory_bytes: history.highest_peak,
            reserved_cpus: history.reserved.map(|reserved| reserved.cpus.as_cpus()),
            reserved_memory_bytes: history.reserved.map(|reserved| reserved.memory),
            raised_memory_bytes: history.raised_memory,
        }
    }
}

/// If any task is refused, none is imported.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Import {
    /// The oldest first, since later tasks count for more.
    pub tasks: Vec<PastTask>,
}

/// A task that completed in an earlier run.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PastTask {
    pub kind: String,
    /// What it asked for, as is `memory_bytes`. Either is 0 if it was not recorded.
    pub cpus: f64,
    #[schema(value_type = u64)]
    pub memory_bytes: Bytes,
    /// At a speed of 1.
    pub run_seconds: Seconds,
    /// The run time of the longest task in its run, by which a test run is told from a real one.
    pub longest_in_run_seconds: Option<Seconds>,
    /// The mean.
    pub cpus_used: Option<f64>,
    /// The peak.
    #[schema(value_type = Option<u64>)]
    pub memory_used_bytes: Option<Bytes>,
    #[schema(value_type = Option<u64>)]
    pub peak_scratch_bytes: Option<Bytes>,
    #[schema(value_type = Option<u64>)]
    pub read_bytes: Option<Bytes>,
    #[schema(value_type = Option<u64>)]
    pub written_bytes: Option<Bytes>,
}

impl From<Observation> for PastTask {
    fn from(task: Observation) -> Self {
        Self {
            kind: task.kind.to_string(),
            cpus: task.cpus.as_cpus(),
            memory_bytes: task.memory,
            run_seconds: Seconds(task.duration),
            longest_in_run_seconds: Some(Seconds(task.longest_in_run)),
            cpus_used: task.cpus_used.map(Millicores::as_cpus),
            memory_used_bytes: task.memory_used,
            peak_scratch_bytes: task.disk_used,
            read_bytes: task.bytes_read,
            written_bytes: task.bytes_written,
        }
    }
}

/// The error starts with the name of the field.
impl TryFrom<&PastTask> for Observation {
    type Error = String;
    fn try_from(task: &PastTask) -> Result<Self, String> {
        if task.kind.len() > LONGEST_KIND {
            return Err(format!("kind: it may have up to {LONGEST_KIND} bytes"));
        }
        if task.run_seconds.0 > LONGEST_DURATION {
            return Err(format!("run_seconds: it may be up to {}", Elapsed(LONGEST_DURATION)));
        }
        let size = |field, size: Option<Bytes>| size.map(|size| bytes(field, size)).transpose();
        Ok(Self {
            kind: task.kind.as_str().into(),
            cpus: cpus("cpus", task.cpus)?,
            memory: bytes("memory_bytes", task.memory_bytes)?,
            duration: task.run_seconds.0,
            longest_in_run: task.longest_in_run_seconds.unwrap_or(task.run_seconds).0,
            cpus_used: task.cpus_used.map(|count| cpus("cpus_used", count)).transpose()?,
            memory_used: size("memory_used_bytes", task.memory_used_bytes)?,
            disk_used: size("peak_scratch_bytes", task.peak_scratch_bytes)?,
            bytes_read: size("read_bytes", task.read_bytes)?,
            bytes_written: size("written_bytes", task.written_bytes)?,
        })
    }
}

fn cpus(field: &str, count: f64) -> Result<Millicores, String> {
    match (0.0..=Millicores::MAX_STATED.as_cpus()).contains(&count) {
        true => Ok(Millicores::nearest(count)),
        false => Err(format!("{field}: it must be from 0 to {}", Millicores::MAX_STATED)),
    }
}

fn bytes(field: &str, size: Bytes) -> Result<Bytes, String> {
    match size <= Bytes::MAX_STATED {
        true => Ok(size),
        false => Err(format!("{field}: it may be up to {}", Bytes::MAX_STATED)),
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Imported {
    pub tasks: u64,
    /// How many kinds those tasks have.
    pub kinds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Forget {
    /// Its whole name.
    pub kind: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Forgotten {
    pub forgotten: String,
}
