//! The parts of Batch's pools, jobs, machines and tasks that are read.
//!
//! A *machine* is what Batch calls a compute node, so that *node* can keep meaning snugfit's.

use serde::{Deserialize, de::DeserializeOwned};

use super::error::BatchError;
use crate::{cloud::Ownership, model::Attempt};

pub(super) trait Document: DeserializeOwned {
    /// The fields to ask for. The others include scripts and whole jobs, which are large.
    const FIELDS: &str;
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Pool {
    pub id: String,
    state: String,
    allocation_state: String,
    pub vm_size: String,
    pub task_slots_per_node: Option<u64>,
    pub enable_auto_scale: bool,
    pub virtual_machine_configuration: System,
    pub resize_errors: Option<Vec<BatchError>>,
    current_dedicated_nodes: usize,
    current_low_priority_nodes: usize,
    target_dedicated_nodes: usize,
    target_low_priority_nodes: usize,
    pub metadata: Metadata,
}

impl Document for Pool {
    const FIELDS: &str = "id,state,allocationState,vmSize,taskSlotsPerNode,enableAutoScale,\
        virtualMachineConfiguration,resizeErrors,currentDedicatedNodes,currentLowPriorityNodes,\
        targetDedicatedNodes,targetLowPriorityNodes,metadata";
}

impl Pool {
    pub(super) fn is_being_deleted(&self) -> bool {
        self.state == "deleting"
    }

    /// A pool's size can be changed only while it is steady.
    pub(super) fn is_steady(&self) -> bool {
        self.allocation_state == "steady" && !self.is_being_deleted()
    }

    pub(super) fn current(&self) -> usize {
        self.current_dedicated_nodes + self.current_low_priority_nodes
    }

    pub(super) fn target(&self) -> usize {
        self.target_dedicated_nodes + self.target_low_priority_nodes
    }
}

/// What a pool's machines run, or an image that Batch supports.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct System {
    #[serde(rename = "nodeAgentSKUId")]
    pub node_agent: String,
    pub image_reference: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Job {
    pub id: String,
    pub metadata: Metadata,
}

impl Document for Job {
    const FIELDS: &str = "id,metadata";
}

#[derive(Default, Deserialize)]
pub(super) struct Metadata(Option<Vec<Tag>>);

#[derive(Deserialize)]
struct Tag {
    name: String,
    value: String,
}

impl Metadata {
    pub(super) fn is_of(&self, ownership: &Ownership) -> bool {
        self.has(Ownership::CLUSTER_TAG, &ownership.cluster)
    }

    pub(super) fn is_foreign_to(&self, ownership: &Ownership) -> bool {
        ownership.ignores_foreign && !self.has(Ownership::ISSUER_TAG, &ownership.store_id)
    }

    fn has(&self, name: &str, value: &str) -> bool {
        self.0.iter().flatten().any(|tag| tag.name == name && tag.value == value)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Machine {
    pub id: String,
    pub state: MachineState,
    scheduling_state: Option<String>,
    pub affinity_id: Option<String>,
    pub running_tasks_count: u64,
    errors: Option<Vec<BatchError>>,
    start_task_info: Execution,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(super) enum MachineState {
    #[serde(alias = "idle", alias = "running")]
    Ready,
    Offline,
    LeavingPool,
    Preempted,
    StartTaskFailed,
    Unusable,
    #[serde(alias = "deallocating")]
    Deallocated,
    /// The machine is starting, restarting or out of touch, so it is neither idle nor dead.
    #[default]
    #[serde(other)]
    Unsettled,
}

impl Document for Machine {
    const FIELDS: &str =
        "id,state,schedulingState,affinityId,runningTasksCount,errors,startTaskInfo";
}

impl Machine {
    /// Whether nothing runs on the machine, nor ever will.
    pub(super) fn is_dead(&self) -> bool {
        use MachineState::{Deallocated, Preempted, StartTaskFailed, Unusable};
        matches!(self.state, Preempted | StartTaskFailed | Unusable | Deallocated)
    }

    /// Whether Batch starts no more tasks on the machine.
    pub(super) fn is_unschedulable(&self) -> bool {
        self.is_dead()
            || matches!(self.state, MachineState::Offline | MachineState::LeavingPool)
            || self.scheduling_state.as_deref() == Some("disabled")
    }

    pub(super) fn error(&self) -> Option<&BatchError> {
        self.errors.iter().flatten().next().or(self.start_task_info.failure_info.as_ref())
    }

    /// The machine's state and error, in words for the user.
    pub(super) fn condition(&self) -> String {
        let state =
            if self.state == MachineState::Ready { MachineState::Offline } else { self.state };
        let cause = self.error().map(|error| format!(": {error}")).unwrap_or_default();
        format!("Batch has the machine as {state}{cause}")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Task {
    pub id: String,
    pub state: TaskState,
    pub execution_info: Execution,
    node_info: NodeInfo,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum TaskState {
    #[serde(alias = "preparing")]
    Running,
    Completed,
    /// The task is waiting for slots.
    #[default]
    #[serde(other)]
    Active,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Execution {
    pub exit_code: Option<i32>,
    pub failure_info: Option<BatchError>,
    pub requeue_count: u64,
    pub retry_count: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    node_id: Option<String>,
}

impl Document for Task {
    const FIELDS: &str = "id,state,executionInfo,nodeInfo";
}

impl Task {
    /// An attempt always gets the same id, so Batch accepts it only once.
    pub(super) fn id_of(attempt: Attempt) -> String {
        attempt.name()
    }

    pub(super) fn attempt(&self) -> Option<Attempt> {
        Attempt::from_name(&self.id)
    }

    /// A task can start and be queued again between two rounds.
    pub(super) fn has_started(&self) -> bool {
        self.state == TaskState::Running || self.execution_info.requeue_count > 0
    }

    /// The machine on which the task runs or ran.
    pub(super) fn machine(&self) -> Option<&str> {
        self.node_info.node_id.as_deref().filter(|_| self.state != TaskState::Active)
    }
}
