//! A running task's cgroup: whether it is frozen, and what has been measured of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    agent::freezer::{cgroup_of, freeze, thaw},
    growth::{DiskUsage, ScratchUser},
    model::Attempt,
    protocol::{RunningTask, Usage},
    units::Bytes,
};

pub(super) struct WatchedTask {
    task: RunningTask,
    /// This is unknown for a task that an earlier daemon left.
    is_frozen: Option<bool>,
    /// The start of the part of the current hold that `usage` does not count yet.
    held_since: Option<Duration>,
    /// Its figures on disk and memory are kept up by its scratch's watcher and the memory monitor.
    usage: Usage,
    /// The task's state as a user of its scratch, while no watcher of that scratch holds it.
    detached: Option<ScratchUser>,
}

/// What a daemon saves of a task for its successor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::agent::daemon) struct SavedUsage {
    pub attempt: Attempt,
    baseline: Option<Bytes>,
    pub usage: Usage,
}

impl WatchedTask {
    pub(super) fn new(task: RunningTask) -> Self {
        let detached = Some(scratch_user(&task));
        Self { task, is_frozen: Some(false), held_since: None, usage: Usage::default(), detached }
    }

    pub(super) fn inherited(task: RunningTask, saved: Option<SavedUsage>) -> Self {
        let (baseline, usage): (_, Usage) =
            saved.map(|saved| (saved.baseline, saved.usage)).unwrap_or_default();
        let detached = Some(scratch_user(&task).resumed(DiskUsage {
            baseline,
            peak: usage.peak_scratch.filter(|_| baseline.is_some()),
            shared_peak: usage.peak_scratch.filter(|_| baseline.is_none()),
            out_of_disk: usage.out_of_disk.clone(),
            was_denied: usage.was_denied_disk,
        }));
        Self { task, is_frozen: None, held_since: None, usage, detached }
    }

    pub(super) fn task(&self) -> &RunningTask {
        &self.task
    }

    /// Hands the task's state over to the watcher of its scratch, unless that has it already.
    pub(super) fn attach(&mut self) -> Option<ScratchUser> {
        self.detached.take()
    }

    pub(super) fn detach(&mut self, user: ScratchUser) {
        self.detached = Some(user);
    }

    pub(super) fn is_frozen(&self) -> bool {
        self.is_frozen == Some(true)
    }

    /// A change that fails is tried again at the next call.
    pub(super) fn set_frozen(&mut self, is_frozen: bool, now: Duration) {
        let change = if is_frozen { freeze } else { thaw };
        if self.is_frozen != Some(is_frozen) && change(&self.task).is_ok() {
            self.is_frozen = Some(is_frozen);
            self.count_hold(now);
            self.held_since = (is_frozen && self.task.cgroup.is_some()).then_some(now);
        }
    }

    pub(super) fn measure_swap(&mut self) {
        let swap = cgroup_of(&self.task).and_then(|cgroup| cgroup.peak_swap());
        self.usage.peak_swap = self.usage.peak_swap.max(swap);
    }

    /// `cause` is given the cause that was recorded earlier.
    pub(super) fn ran_out_of_swap(&mut self, cause: impl FnOnce(Option<String>) -> String) {
        self.usage.out_of_swap = Some(cause(self.usage.out_of_swap.take()));
    }

    /// `disk` comes from the watcher of the task's scratch, if there is one.
    pub(super) fn usage(&mut self, disk: Option<&DiskUsage>, now: Duration) -> Usage {
        self.save(disk, now).usage
    }

    pub(super) fn save(&mut self, disk: Option<&DiskUsage>, now: Duration) -> SavedUsage {
        self.measure_swap();
        self.count_hold(now);
        let disk = disk.or(self.detached.as_ref().map(ScratchUser::usage));
        let disk = disk.cloned().unwrap_or_default();
        let usage = Usage {
            peak_scratch: disk.peak.or(disk.shared_peak),
            out_of_disk: disk.out_of_disk,
            was_denied_disk: disk.was_denied,
            ..self.usage.clone()
        };
        SavedUsage { attempt: self.task.attempt, baseline: disk.baseline, usage }
    }

    fn count_hold(&mut self, now: Duration) {
        if let Some(since) = &mut self.held_since {
            self.usage.held_for += now.saturating_sub(std::mem::replace(since, now));
        }
    }
}

fn scratch_user(task: &RunningTask) -> ScratchUser {
    let allocation = task.allocation.as_ref();
    let has_runner = allocation.is_some_and(|it| it.has_runner);
    ScratchUser::new(task.attempt, allocation.map(|it| it.disk), has_runner, task.cgroup.is_some())
}
