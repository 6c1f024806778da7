//! The settings of the control step.

use std::time::Duration;

use crate::growth::GrowthSettings;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ControlSettings {
    /// `scale.batch_window`: the longest that a task waits for others to share a node with.
    pub batch_window: Duration,
    /// `scale.boot_deadline`: a node that has not joined by then is deleted.
    pub boot_deadline: Duration,
    /// `scale.placement_deadline`: how long a scheduler has to put its task on a ready node.
    pub placement_deadline: Duration,
    /// `task.retries`: further attempts, with more, after a task runs out of memory or disk.
    pub retries: u32,
    /// `task.stall_notice`: a running task that does no work for this long is reported.
    pub stall_notice: Option<Duration>,
    pub sizing: SizingSettings,
    pub growth: GrowthSettings,
    /// Where nodes can be launched, the preferred first. With none, the cloud chooses.
    pub zones: Vec<String>,
    /// In a dry run no node is really bought, and no task starts.
    pub is_dry_run: bool,
    /// A call can take effect after the server that sent it has ended, as one to a paid cloud can.
    pub calls_outlive_server: bool,
    /// The cloud can list its quotas, so buying starts by reading them.
    pub lists_quotas: bool,
    /// With these, tasks are offered to the cluster's own nodes first.
    pub cluster: Option<ClusterSettings>,
}

/// How the machines that users already have are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ClusterSettings {
    /// `engine.max_pending`: the most jobs that are in the cluster's queue and have not started.
    pub max_pending: usize,
    /// `scale.cluster_wait`: a job that is pending for this long is taken back, and bought for.
    pub wait: Duration,
    /// Without a cloud nothing is bought, and a job waits for as long as it takes.
    pub has_cloud: bool,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self { max_pending: 100, wait: Duration::from_secs(30), has_cloud: false }
    }
}

/// What the `sizing` settings turn on. By default none of it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SizingSettings {
    /// Tasks reserve what their kinds use of these, and not all that they ask for.
    pub lowers_cpus: bool,
    pub lowers_memory: bool,
    /// Tasks start with more memory than they ask for, once their kind has needed more.
    pub raises: bool,
    /// A straggler starts again on a node of its own size, rather than keep a large one alive.
    pub moves_stragglers: bool,
}

impl SizingSettings {
    /// For nodes on which nothing limits, measures or guards what tasks use.
    pub(crate) fn without_agent(self) -> Self {
        Self { lowers_cpus: false, lowers_memory: false, ..self }
    }

    pub(crate) fn lowers(self) -> bool {
        self.lowers_cpus || self.lowers_memory
    }
}

impl Default for ControlSettings {
    fn default() -> Self {
        Self {
            batch_window: Duration::from_secs(30),
            boot_deadline: Duration::from_mins(10),
            placement_deadline: Duration::from_mins(2),
            retries: 2,
            stall_notice: Some(Duration::from_mins(30)),
            sizing: SizingSettings::default(),
            growth: GrowthSettings::default(),
            zones: Vec::new(),
            is_dry_run: false,
            calls_outlive_server: true,
            lists_quotas: false,
            cluster: None,
        }
    }
}
