//! Tasks: lists of them, one's story and logs, and what can be done to them.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Event, Money, Seconds, Size, Spend};
use crate::{
    model::{Market, Preemption},
    task::Request,
    tes,
    units::Bytes,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct TaskQuery {
    /// TES states, or `waiting`, `failed` or `active`, with commas between them.
    pub state: Option<String>,
    pub workflow: Option<String>,
    /// A task's id, a whole name, or a glob on names.
    pub name: Option<String>,
    /// An id, or text in the name or workflow in any letter case. With `*` or `?` it is a glob.
    pub search: Option<String>,
    /// Only tasks that were started on this node.
    pub node: Option<String>,
    /// `false` leaves out each task's cost, which takes long on a node that has run very many.
    pub cost: Option<bool>,
    /// 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    pub page_size: Option<u32>,
    /// The `next_page_token` of the page before.
    pub page_token: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct TaskPage {
    pub now: Seconds,
    /// How many match, on all pages together.
    pub count: u64,
    /// The newest first.
    pub tasks: Vec<ListedTask>,
    pub next_page_token: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct ListedTask {
    #[serde(flatten)]
    pub task: Task,
    /// Of the node of its last attempt.
    pub node_type: Option<String>,
    /// Its share of its nodes so far; null on the server's own machine, which costs nothing.
    pub cost: Option<Money>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Task {
    pub id: String,
    pub name: String,
    pub kind: String,
    pub workflow: Option<String>,
    /// Its TES state.
    #[schema(value_type = String)]
    pub state: tes::State,
    /// Why it waits, is held, failed or can never fit. A list gives only the first line.
    pub reason: Option<String>,
    pub request: TaskRequest,
    /// All that have started, whether as a retry or as a restart.
    pub attempts: u32,
    /// How many of them snugfit ended so that the task could start again elsewhere.
    #[serde(default)]
    pub restarts: u32,
    /// Of its last attempt, as are `started_at`, `exit_code`, and what was reserved and used.
    pub node: Option<String>,
    pub submitted_at: Seconds,
    pub started_at: Option<Seconds>,
    pub ended_at: Option<Seconds>,
    /// A `COMPLETE` task has one other than 0 if its command failed, as Cromwell's `rc` may say.
    pub exit_code: Option<i32>,
    /// What was kept for it on its node when it started.
    pub reserved_cpus: Option<f64>,
    #[schema(value_type = Option<u64>)]
    pub reserved_memory_bytes: Option<Bytes>,
    /// The mean: its cpu time over its run time without holds. Use is known once it has ended.
    pub cpus_used: Option<f64>,
    /// The peak, without page cache that could be reclaimed.
    #[schema(value_type = Option<u64>)]
    pub memory_used_bytes: Option<Bytes>,
    #[schema(value_type = Option<u64>)]
    pub peak_scratch_bytes: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct TaskRequest {
    pub cpus: f64,
    #[schema(value_type = u64)]
    pub memory_bytes: Bytes,
    #[schema(value_type = u64)]
    pub disk_bytes: Bytes,
    pub gpus: f64,
    pub gpu_model: Option<String>,
    /// The least memory of each GPU.
    #[serde(default)]
    #[schema(value_type = Option<u64>)]
    pub gpu_memory_bytes: Option<Bytes>,
    /// The node type that the task names.
    #[serde(default)]
    pub node_type: Option<String>,
}

impl From<&Request> for TaskRequest {
    fn from(request: &Request) -> Self {
        Self {
            cpus: request.cpus.as_cpus(),
            memory_bytes: request.memory,
            disk_bytes: request.disk,
            gpus: request.gpus.as_f64(),
            gpu_model: request.gpu_model.as_deref().map(str::to_owned),
            gpu_memory_bytes: request.gpu_memory,
            node_type: request.node_type.as_deref().map(str::to_owned),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Story {
    pub now: Seconds,
    #[serde(flatten)]
    pub task: Task,
    /// Each attempt, the oldest first.
    pub history: Vec<AttemptStory>,
    /// Its own, and growth of what its node shares while it ran. The oldest first.
    pub events: Vec<Event>,
    /// Its share of its nodes so far; null on the server's own machine, which costs nothing.
    pub cost: Option<Spend>,
    /// All this in plain words.
    pub lines: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct AttemptStory {
    pub number: u32,
    /// A retry may have more than the task asked for.
    pub request: TaskRequest,
    /// What was kept for it on its node when it started.
    pub reserved_cpus: Option<f64>,
    #[schema(value_type = Option<u64>)]
    pub reserved_memory_bytes: Option<Bytes>,
    /// Why snugfit ended it so that the task could start again: `node-short` or `straggler`.
    #[schema(value_type = Option<String>)]
    pub preemption: Option<Preemption>,
    /// The last thing that kept a node from being bought for it.
    pub waited_for: Option<String>,
    pub node: String,
    pub node_type: Option<String>,
    #[schema(value_type = Option<String>)]
    pub market: Option<Market>,
    pub node_launched_at: Option<Seconds>,
    pub node_ready_at: Option<Seconds>,
    pub started_at: Seconds,
    pub ended_at: Option<Seconds>,
    /// Of each executor that has ended, in order. A preempted attempt has none.
    pub exit_codes: Vec<i32>,
    /// How long it was held in all, while space arrived.
    pub held_seconds: Seconds,
    #[schema(value_type = Option<u64>)]
    pub peak_memory_bytes: Option<Bytes>,
    #[schema(value_type = Option<u64>)]
    pub peak_swap_bytes: Option<Bytes>,
    #[schema(value_type = Option<u64>)]
    pub peak_scratch_bytes: Option<Bytes>,
    /// The user and system time of all its processes, known once it has ended.
    pub cpu_seconds: Option<Seconds>,
    /// The mean: its cpu time over its run time without holds.
    pub cpus_used: Option<f64>,
    /// What it read from storage, and not from the page cache.
    #[schema(value_type = Option<u64>)]
    pub read_bytes: Option<Bytes>,
    #[schema(value_type = Option<u64>)]
    pub written_bytes: Option<Bytes>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Logs {
    #[serde(flatten)]
    pub task: Task,
    /// Each attempt, the oldest first.
    pub logs: Vec<AttemptLogs>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct AttemptLogs {
    pub number: u32,
    /// One for each executor that has started.
    pub executors: Vec<Output>,
    /// What the runner has to say of staging and images.
    pub notes: Vec<String>,
}

/// The end of what one executor wrote.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Output {
    pub stdout: String,
    pub stderr: String,
    pub exit_code: Option<i32>,
}

/// Give one of the three.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Cancel {
    /// Ids, whole names, or globs on names. If one matches nothing, nothing is canceled.
    pub tasks: Vec<String>,
    pub workflow: Option<String>,
    pub all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Canceled {
    /// How many had not ended yet. Those that run take a moment to stop.
    pub canceled: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Grow {
    pub delta: Size,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Attach {
    pub size: Size,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Scratch {
    /// Its size now.
    #[schema(value_type = u64)]
    pub scratch_bytes: Bytes,
    /// Whether it is the node's, which other tasks may use too.
    pub shared: bool,
}
