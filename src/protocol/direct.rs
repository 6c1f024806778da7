//! How a server and a node's agent name a pod or job that was submitted straight to its engine.

use serde::{Deserialize, Serialize};

use crate::model::{Attempt, TaskId};

/// No attempt of snugfit's own has this number.
const NUMBER: u32 = u32::MAX;

/// A node can tell this from the name of the pod's or job's cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct DirectId(u64);

impl DirectId {
    /// Each task of an array has a job id of its own.
    pub(crate) fn of_job(id: &str) -> Option<Self> {
        id.parse().ok().map(Self)
    }

    /// The uid may have `_` for `-`, as in a cgroup that systemd has made.
    pub(crate) fn of_pod(uid: &str) -> Option<Self> {
        let (high, low) = uuid::Uuid::try_parse(&uid.replace('_', "-")).ok()?.as_u64_pair();
        Some(Self(high ^ low))
    }

    /// The id travels in `AgentCommand::Usage`, which every agent that outlives an upgrade of its
    /// server can read.
    pub(crate) fn to_attempt(self) -> Attempt {
        Attempt { task: TaskId(self.0), number: NUMBER }
    }

    pub(crate) fn from_attempt(attempt: Attempt) -> Option<Self> {
        (attempt.number == NUMBER).then_some(Self(attempt.task.0))
    }
}
