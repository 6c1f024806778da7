//! Tasks and what they ask for.

mod activity;
mod consumption;
mod direct;
mod ending;
mod kind;
mod program;
mod report_schedule;
mod reservation;
mod time_limit;

pub(crate) use activity::Activity;
pub(crate) use consumption::Consumption;
pub(crate) use direct::{Direct, Feature, Rule};
pub(crate) use ending::Ending;
pub(crate) use kind::{Kind, cromwell_call, kind_of, shard_name, snakemake_run, without_tag};
pub(crate) use program::Program;
pub(crate) use report_schedule::ReportSchedule;
pub(crate) use reservation::Reservation;
pub(crate) use time_limit::TimeLimit;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::units::{Arch, Bytes, Gpus, Millicores};

/// What one task needs of a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// Processor capacity.
    pub cpus: Millicores,
    /// Memory.
    pub memory: Bytes,
    /// Usable scratch.
    pub disk: Bytes,
    /// GPUs.
    pub gpus: Gpus,
    /// The GPU model, in any usual spelling. Any will do if there is none.
    pub gpu_model: Option<Arc<str>>,
    /// The least memory of each GPU, as advertised.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_memory: Option<Bytes>,
    /// The node type that the task must run on, in any letter case. It needs no opt-in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_type: Option<Arc<str>>,
    /// The architecture. With none it is x86_64, or any other that the policy opts in to.
    pub arch: Option<Arch>,
    /// Whether a spot node will do. With none, the policy decides.
    pub spot: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) direct: Option<Arc<Direct>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) time_limit: Option<TimeLimit>,
    /// The task has effects that must not be repeated, so it is never started a second time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) forbids_restart: bool,
    /// What the task may need beyond `memory`, if that is only its expected peak. A node's tasks
    /// pool their headroom. Only right-sizing sets this, on a request that it never stores.
    #[serde(skip)]
    pub(crate) headroom: Bytes,
}

impl Request {
    /// A request with no GPUs and no demands on architecture or market.
    pub fn new(cpus: Millicores, memory: Bytes, disk: Bytes) -> Self {
        Self {
            cpus,
            memory,
            disk,
            gpus: Gpus::ZERO,
            gpu_model: None,
            gpu_memory: None,
            node_type: None,
            arch: None,
            spot: None,
            direct: None,
            time_limit: None,
            forbids_restart: false,
            headroom: Bytes::ZERO,
        }
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.direct.as_ref().is_some_and(|direct| direct.is_alone)
    }
}

/// One or more identical units of work.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Task {
    /// What reports call it. It need not be unique.
    pub name: String,
    /// How many there are.
    pub count: u64,
    /// What each of them needs.
    pub request: Request,
}

impl Task {
    /// `count` tasks that each need `request`.
    pub fn new(name: impl Into<String>, count: u64, request: Request) -> Self {
        Self { name: name.into(), count, request }
    }
}
