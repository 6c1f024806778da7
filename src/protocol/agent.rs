//! What an engine and the service say to an agent, and what it answers.
//!
//! One agent serves one machine. That is one node in a cloud, and every node of the local cloud.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    growth::GrowthSettings,
    model::{
        Attempt, Fact, Measurements, NodeId, ScratchId, ScratchSpec, Space, Start, Supply,
        VolumeId, VolumeSpec,
    },
    task::{Activity, Consumption},
    units::Bytes,
};

/// A machine's agent. Calls block until they are done or overdue, may come from many threads at
/// once, and can be repeated without harm.
///
/// The agent's facts go to the callback that it was started with.
pub(crate) trait Agent: Send + Sync {
    /// Makes the node's shared scratch and first swap, on devices that are already attached.
    fn set_up_node(
        &self,
        node: NodeId,
        scratch: Option<ScratchSpec>,
        swap: Option<VolumeSpec>,
    ) -> Result<Measured, AgentError>;

    /// Unmounts every scratch of the node and turns its swap off, after which its volumes can go.
    fn tear_down_node(&self, node: NodeId) -> Result<(), AgentError>;

    /// Formats and mounts a scratch, and returns where. If it exists, only the path is returned.
    fn make_scratch(&self, node: NodeId, scratch: ScratchSpec) -> Result<PathBuf, AgentError>;

    /// Unmounts a scratch, after which its volumes can go.
    fn remove_scratch(&self, scratch: ScratchId) -> Result<(), AgentError>;

    /// Mounts an empty volume for an attempt on `scratch`, and returns where. If it exists, only
    /// the path is returned. `None` unless the scratch is a thin pool.
    fn make_task_volume(
        &self,
        _node: NodeId,
        _scratch: ScratchId,
        _attempt: Attempt,
    ) -> Result<Option<PathBuf>, AgentError> {
        Ok(None)
    }

    /// Removes an attempt's volume with its files, if it has one.
    fn remove_task_volume(&self, _node: NodeId, _attempt: Attempt) -> Result<(), AgentError> {
        Ok(())
    }

    /// Says that an attempt is being ended. A process that waits for space ignores even SIGKILL, so
    /// the agent fails the attempt's volume if that keeps it from ending. It returns at once.
    fn abandon(&self, _node: NodeId, _attempt: Attempt) {}

    /// Starts to watch a task. Call it before the task's first process starts.
    ///
    /// The agent may freeze the task's cgroup at any time until [`Agent::leave`]. Under cgroup v1 a
    /// frozen process does not die, so whoever kills the task thaws it too.
    fn enter(&self, task: RunningTask) -> Result<(), AgentError>;

    /// As [`Agent::enter`], for a task whose cgroup is that of the pod with this uid.
    fn enter_pod(&self, _task: RunningTask, _uid: &str) -> Result<(), AgentError> {
        Err(AgentError("this agent's machine runs no pods".to_owned()))
    }

    /// Thaws and forgets a task. Call it before the task's files and cgroup are removed.
    fn leave(&self, attempt: Attempt) -> Result<Usage, AgentError>;

    /// Passes on the answer to a request for space. It returns at once.
    fn supply(&self, node: NodeId, space: Space, supply: Supply);

    /// Replaces the settings for growth and holds. It returns at once.
    fn set_growth(&self, growth: GrowthSettings);

    /// What has been seen so far of a task that has entered and not left.
    fn usage(&self, attempt: Attempt) -> Result<Usage, AgentError>;

    /// What a node has measured of a pod or job that was submitted straight to its engine.
    fn direct_usage(&self, _node: NodeId, _id: super::DirectId) -> Result<Usage, AgentError> {
        Ok(Usage::default())
    }

    /// Whether a node that has joined still has its agent. It returns at once.
    fn contact(&self, _node: NodeId) -> Contact {
        Contact::Kept
    }

    /// Whether a node's agent last reported a hold. It returns at once.
    fn is_holding(&self, _node: NodeId) -> bool {
        false
    }

    /// Tears down whatever is left and ends the agent.
    fn shut_down(&self) -> Result<(), AgentError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contact {
    Kept,
    /// The agent has been silent for minutes. Its tasks run on, but no scratch grows.
    Lost,
    /// The agent had also held tasks, which nothing else will release.
    LostWhileHolding,
}

/// Why an agent could not carry out a command, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub(crate) struct AgentError(pub String);

impl From<io::Error> for AgentError {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

/// What an agent is started with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AgentSettings {
    /// The agent's own folder, for its record and its mount points.
    pub folder: PathBuf,
    pub devices: Devices,
    pub growth: GrowthSettings,
    /// How long the cloud is expected to take to supply a volume, until the agent has timed it.
    pub delivery: Duration,
    /// Whether tasks outlive the caller. If so, the agent watches them until a successor comes.
    #[serde(rename = "is_lasting")]
    pub is_durable: bool,
}

/// How the device of a volume is found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Devices {
    /// Without privileges there are no devices: a scratch is a plain folder and is not watched.
    None,
    /// The device is the loop device over [`volume_file`] or [`local_disk_file`] in this folder.
    LoopFiles(PathBuf),
    /// The device is the one with the name that a paid cloud gave the volume.
    Cloud,
}

/// The file behind a volume of the local cloud.
pub(crate) fn volume_file(folder: &Path, volume: VolumeId) -> PathBuf {
    folder.join(format!("{volume}.img"))
}

/// The file that stands for the disk that comes with a node of the local cloud.
pub(crate) fn local_disk_file(folder: &Path, node: NodeId) -> PathBuf {
    folder.join(format!("{node}.img"))
}

/// The folder that stands for a node in the local cloud's `state`, for as long as the node exists.
pub(crate) fn node_folder(state: &Path, node: NodeId) -> PathBuf {
    state.join(node.to_string())
}

/// What the agent finds on a node that it has set up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Measured {
    /// Where the shared scratch is mounted.
    pub mount: Option<PathBuf>,
    /// The memory that tasks can use on the node's machine, which other nodes may share.
    pub memory: Bytes,
}

/// A running task, as the agent knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunningTask {
    pub attempt: Attempt,
    pub node: NodeId,
    pub scratch: Option<ScratchId>,
    /// A task with no cgroup cannot be held.
    pub cgroup: Option<CgroupFolders>,
    /// A job that was submitted directly has no allocation, and is never ended by the agent.
    #[serde(default, rename = "allotment", skip_serializing_if = "Option::is_none")]
    pub allocation: Option<ScratchAllocation>,
    /// A task with none is never preempted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<MemoryAllocation>,
}

/// A task's part of its node's memory. It may be preempted only if `reserved` is below `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemoryAllocation {
    pub reserved: Bytes,
    /// What the task has asked for.
    pub limit: Bytes,
}

impl MemoryAllocation {
    /// `None` for an attempt that is not right-sized.
    pub(crate) fn of(start: &Start) -> Option<Self> {
        start.reserved.map(|it| Self { reserved: it.memory, limit: start.request.memory })
    }

    pub(crate) fn is_preemptible(self) -> bool {
        self.reserved < self.limit
    }
}

/// A task's part of its scratch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ScratchAllocation {
    /// What the task has asked for.
    pub disk: Bytes,
    /// Where the task's files are, relative to the top of the scratch, unless it has a volume.
    pub folder: PathBuf,
    /// False for a plain command.
    pub has_runner: bool,
}

/// A task's cgroup. Under cgroup v2 the two are the same folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CgroupFolders {
    pub freezer: PathBuf,
    pub memory: PathBuf,
}

/// What the agent saw while a task ran.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Usage {
    /// How long the task was held in all.
    pub held_for: Duration,
    /// The most that the task needed at once: swap counts, and reclaimable page cache does not.
    /// A task with no cgroup has neither of these two peaks.
    pub peak_memory: Option<Bytes>,
    pub peak_swap: Option<Bytes>,
    /// False in stored logs of format 1, and from a node that outlives an upgrade from that release.
    /// Their `peak_memory` counts the page cache.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub excludes_cache: bool,
    /// On a shared scratch this is the most that the task's own files were seen to take.
    pub peak_scratch: Option<Bytes>,
    /// Why the scratch could not grow, if it was nearly full. A failure then means out of disk.
    pub out_of_disk: Option<String>,
    /// The task has been refused room, or had taken others', so it failed whatever its status says.
    pub was_denied_disk: bool,
    /// Known only for a running task that has a cgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<Activity>,
    /// Why swap could not grow. This is the cause if the task was killed for lack of memory.
    pub out_of_swap: Option<String>,
    /// The task was ended because its node ran short of memory, before it had reached its limit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_preempted: bool,
    /// Known only for a pod or job that was submitted directly. A runner reports a task's own.
    #[serde(skip_serializing_if = "Consumption::is_unknown")]
    pub consumption: Consumption,
}

impl Usage {
    /// The peak of memory, if it shows what the task needs.
    pub(crate) fn peak_need(&self) -> Option<Bytes> {
        self.peak_memory.filter(|_| self.excludes_cache)
    }
}

/// What a running task has used so far. A later report makes up for one that is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UseReport {
    pub attempt: Attempt,
    pub ran_for: Duration,
    pub held_for: Duration,
    pub cpu_time: Option<Duration>,
    pub peak_memory: Option<Bytes>,
    pub peak_scratch: Option<Bytes>,
    /// What its live processes have read from and written to storage, together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved: Option<Bytes>,
}

impl UseReport {
    pub(crate) fn into_fact(self) -> Fact {
        let Self { attempt, ran_for, held_for, cpu_time, peak_memory, peak_scratch, moved } = self;
        let measured = Measurements {
            ran_for: Some(ran_for),
            held_for,
            cpu_time,
            peak_memory,
            peak_scratch,
            // Only their sum is used of a running task.
            bytes_read: moved,
            bytes_written: Some(Bytes::ZERO),
        };
        Fact::Measured { attempt, measured }
    }
}
