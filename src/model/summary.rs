//! What happened in a run, real or simulated, for reports.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Market, NodeId, Site, TaskId, Usable};
use crate::{
    task::{Consumption, Kind, Request, Reservation},
    units::{Bytes, Dollars},
};

/// Times are since the start. What has not ended is billed until `until`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Summary {
    pub until: Duration,
    /// Every node that the cloud may have made, in order of launch.
    pub nodes: Vec<NodeSummary>,
    /// In order of id.
    pub tasks: Vec<TaskSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeSummary {
    pub id: NodeId,
    pub node_type: String,
    pub market: Market,
    pub usable: Usable,
    /// The shared scratch that it was launched with.
    pub scratch: Bytes,
    pub launched_at: Duration,
    pub ready_at: Option<Duration>,
    pub ended_at: Option<Duration>,
    /// The machine, with the cloud's minimum bill.
    pub machine_cost: Dollars,
    /// Every volume that it ever had.
    pub disk_cost: Dollars,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TaskSummary {
    pub id: TaskId,
    pub kind: Kind,
    pub state: TaskState,
    pub submitted_at: Duration,
    /// Oldest first.
    pub attempts: Vec<AttemptSummary>,
    /// Why it failed, can never fit or waits.
    pub reason: Option<Arc<str>>,
    /// The last attempt's exit status.
    pub exit_status: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AttemptSummary {
    pub number: u32,
    pub node: Site,
    pub request: Request,
    /// What right-sizing kept for it when it started. With none, that was all of its request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved: Option<Reservation>,
    pub started_at: Duration,
    pub ended_at: Option<Duration>,
    /// The part of its run time for which it was frozen while space arrived.
    #[serde(default, skip_serializing_if = "Duration::is_zero")]
    pub held_for: Duration,
    pub peak_scratch: Option<Bytes>,
    /// Without reclaimable page cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_memory: Option<Bytes>,
    /// Why it was ended for the fleet's sake, if it was. That is no retry of the task's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preemption: Option<Preemption>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumption: Option<Box<Consumption>>,
    /// The last thing that kept a node from being bought for it.
    pub waited_for: Option<Arc<str>>,
}

impl AttemptSummary {
    /// What was kept for it when it started.
    pub(crate) fn reservation(&self) -> Reservation {
        self.reserved.unwrap_or_else(|| Reservation::in_full(&self.request))
    }

    /// The mean: its cpu time over its run time without holds. Known only once it has ended.
    pub(crate) fn cpus_used(&self) -> Option<f64> {
        let cpu_time = self.consumption.as_ref()?.cpu_time?;
        let active = self.ended_at?.saturating_sub(self.started_at).saturating_sub(self.held_for);
        (!active.is_zero()).then(|| (cpu_time.div_duration_f64(active) * 1e3).round() / 1e3)
    }
}

/// Why an attempt was ended so that its task could start again elsewhere.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Preemption {
    /// Its node ran short of memory while it was above its reservation.
    NodeShort,
    /// It had far outlived its kind, and kept a large node alive.
    Straggler,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum TaskState {
    Waiting,
    Running,
    Complete,
    Failed,
    Unfit,
    Canceled,
}

/// How many there are of each, for progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub waiting: usize,
    pub running: usize,
    pub ended: usize,
    pub nodes: usize,
    pub volumes: usize,
    /// The tasks, waiting or running, that are jobs of the cluster's own nodes.
    pub cluster_jobs: usize,
}

impl Totals {
    /// Whether any node or volume is left, and so may bill.
    pub(crate) fn has_fleet(self) -> bool {
        self.nodes + self.volumes > 0
    }
}
