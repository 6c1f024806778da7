//! A tenant, and what has been seen of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    agent::{freeze, freezer, thaw},
    growth::Share,
    model::{Attempt, ScratchId},
    protocol::{RunningTask, Usage},
    units::Bytes,
};

pub(super) struct WatchedTask {
    pub task: RunningTask,
    /// Unknown for one that a predecessor left.
    is_frozen: Option<bool>,
    /// Since when it has been held for longer than `usage` says.
    held_since: Option<Duration>,
    /// The least that its scratch has held. Above that is the task's, as long as it is alone.
    pub baseline: Option<Bytes>,
    /// From then on, that its scratch was once full no longer explains a failure.
    pub blameless_at: Option<Duration>,
    pub usage: Usage,
    /// What it was last measured to use of a scratch that it shares.
    used: Bytes,
    /// It has come to a scratch whose tasks have not been measured since.
    pub awaits_measurement: bool,
    /// When it is to be ended for lack of disk.
    pub end_at: Option<Duration>,
}

/// What a daemon passes on of a task to its successor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::agent::daemon) struct Notes {
    pub attempt: Attempt,
    baseline: Option<Bytes>,
    usage: Usage,
}

impl WatchedTask {
    pub(super) fn new(task: RunningTask) -> Self {
        let (is_frozen, baseline) = (Some(false), Some(Bytes::new(u64::MAX)));
        Self { is_frozen, baseline, awaits_measurement: true, ..Self::inherited(task, None) }
    }

    pub(super) fn inherited(task: RunningTask, notes: Option<Notes>) -> Self {
        let (baseline, usage): (_, Usage) =
            notes.map(|notes| (notes.baseline, notes.usage)).unwrap_or_default();
        Self {
            task,
            is_frozen: None,
            held_since: None,
            baseline,
            blameless_at: None,
            used: Bytes::ZERO,
            awaits_measurement: false,
            end_at: usage.was_denied_disk.then_some(Duration::ZERO),
            usage,
        }
    }

    pub(super) fn uses(&self, scratch: ScratchId) -> bool {
        self.task.scratch == Some(scratch)
    }

    pub(super) fn share(&self) -> Option<Share> {
        Some(Share { asked: self.task.allocation.as_ref()?.disk, used: self.used })
    }

    pub(super) fn measured(&mut self, used: Bytes) {
        (self.used, self.awaits_measurement) = (used, false);
    }

    /// Whether it is known to be within its request.
    pub(super) fn is_modest(&self) -> bool {
        self.share().is_some_and(|share| share.overdraft().is_none())
    }

    /// From here on it has run out of disk, whatever its status.
    pub(super) fn deny(&mut self, cause: String, end_at: Duration) {
        (self.usage.was_denied_disk, self.usage.out_of_disk) = (true, Some(cause));
        self.end_at = Some(end_at);
    }

    pub(super) fn is_denied(&self) -> bool {
        self.usage.was_denied_disk
    }

    pub(super) fn is_held(&self) -> bool {
        self.is_frozen == Some(true)
    }

    pub(super) fn hold(&mut self, is_held: bool, now: Duration) {
        let change = if is_held { freeze } else { thaw };
        if self.is_frozen != Some(is_held) && change(&self.task).is_ok() {
            self.is_frozen = Some(is_held);
            self.count_hold(now);
            self.held_since = (is_held && self.task.cgroup.is_some()).then_some(now);
        }
    }

    pub(super) fn measure_swap(&mut self) {
        let swap = freezer(&self.task).and_then(|cgroup| cgroup.peak_swap());
        self.usage.peak_swap = self.usage.peak_swap.max(swap);
    }

    pub(super) fn usage_so_far(&mut self, now: Duration) -> Usage {
        let memory = freezer(&self.task).and_then(|cgroup| cgroup.peak_memory());
        self.usage.peak_memory = self.usage.peak_memory.max(memory);
        self.measure_swap();
        self.count_hold(now);
        self.usage.clone()
    }

    pub(super) fn notes(&mut self, now: Duration) -> Notes {
        Notes { attempt: self.task.attempt, baseline: self.baseline, usage: self.usage_so_far(now) }
    }

    fn count_hold(&mut self, now: Duration) {
        if let Some(since) = &mut self.held_since {
            self.usage.held_for += now.saturating_sub(std::mem::replace(since, now));
        }
    }
}
