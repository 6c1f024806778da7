//! The fleet as a whole, its nodes, and what happened to them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Money, Seconds, TaskName};
use crate::{
    model::{Buying, Market, NodeState},
    tes,
    units::Bytes,
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Overview {
    /// The server's clock.
    pub now: Seconds,
    pub buying: Buying,
    /// Why nothing can be stored, started or bought just now, if that is so.
    pub stall: Option<String>,
    /// Whether nodes and bills are only imagined, and no task runs.
    pub dry_run: bool,
    /// Where the node types and their prices come from.
    pub catalog: String,
    /// Whether the only node is the server's own machine, which costs nothing.
    pub free: bool,
    /// How many tasks are in each TES state.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub tasks: BTreeMap<tes::State, u64>,
    /// How many of the `COMPLETE` ones have a command that failed, as their client reads for itself.
    #[serde(default)]
    pub hidden_failures: u64,
    /// Those that run on a node at this moment. `RUNNING` also counts a wait between attempts.
    pub running_tasks: u64,
    /// All others that have not ended.
    pub waiting_tasks: u64,
    /// Those of both that are jobs of the cluster's own nodes.
    #[serde(default)]
    pub cluster_jobs: u64,
    /// All that may exist, those starting and being removed included.
    pub nodes: u64,
    pub volumes: u64,
    /// What the nodes have for tasks, and how much of that is taken.
    pub usable: Resources,
    pub reserved: Resources,
    /// What the nodes and volumes cost for an hour.
    pub hourly_cost: Money,
    /// All that was spent so far.
    pub cost: Money,
    pub max_nodes: Option<u64>,
    pub max_hourly_cost: Option<Money>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct DownQuery {
    /// Cancels every task that has not ended, instead of letting those that run finish.
    pub now: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Resources {
    pub cpus: f64,
    #[schema(value_type = u64)]
    pub memory_bytes: Bytes,
    pub gpus: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Fleet {
    pub now: Seconds,
    pub buying: Buying,
    pub dry_run: bool,
    pub hourly_cost: Money,
    /// The oldest first.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Node {
    pub id: String,
    #[serde(rename = "type")]
    pub node_type: String,
    /// `on-demand` or `spot`.
    #[schema(value_type = String)]
    pub market: Market,
    pub zone: Option<String>,
    pub state: NodeState,
    /// Those that run on it or are about to.
    pub tasks: u64,
    /// What it has for tasks, and how much of that they have asked for.
    pub usable: Resources,
    pub reserved: Resources,
    /// All usable scratch as it is now, its tasks' own included.
    #[schema(value_type = u64)]
    pub scratch_bytes: Bytes,
    #[schema(value_type = u64)]
    pub swap_bytes: Bytes,
    pub volumes: u64,
    /// Holds that are in force, and reasons for which space did not come.
    pub troubles: Vec<String>,
    /// With its volumes.
    pub hourly_cost: Money,
    /// What it has cost so far.
    pub cost: Money,
    pub launched_at: Seconds,
    pub ready_at: Option<Seconds>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Waiting {
    pub now: Seconds,
    /// The commonest reason first.
    pub waiting: Vec<WaitingGroup>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct WaitingGroup {
    pub reason: String,
    pub count: u64,
    /// When the oldest was submitted.
    pub since: Seconds,
    /// The oldest few.
    pub tasks: Vec<TaskName>,
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct EventQuery {
    /// Only these kinds, with commas between them: `disk-grown,disk-attached,swap-added`.
    pub kind: Option<String>,
    /// Only those of this node.
    pub node: Option<String>,
    /// 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    pub page_size: Option<u32>,
    /// The `next_page_token` of the page before.
    pub page_token: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct EventPage {
    /// The newest first.
    pub events: Vec<Event>,
    pub next_page_token: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Event {
    pub at: Seconds,
    /// Such as `node-launched`, `disk-grown`, `disk-attached`, `swap-added` or `task-held`.
    pub kind: String,
    pub node: Option<String>,
    /// The task that it concerns, or the first of several.
    pub task: Option<TaskName>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct PreferenceQuery {
    /// Only those that were changed while the server ran, and so override its settings.
    pub changed: Option<bool>,
}

/// Settings by their dotted keys, with values as a settings file has them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({"cluster.instance.hdd.scale.threshold.ratio": 0.8, "limits.nodes": 20}))]
pub(crate) struct Preferences(pub BTreeMap<String, serde_json::Value>);
