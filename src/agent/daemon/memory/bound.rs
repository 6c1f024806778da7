//! A memory that tasks share: the machine's, or that of a cgroup such as a local node's or
//! `kubepods`.

use std::time::Duration;

use super::{Tasks, task::MonitoredTask};
use crate::{
    growth::{MemoryRoom, choose_preemption},
    host::{
        cgroup::MemoryCgroup,
        machine_memory::{MachineMemory, MemoryEvents},
    },
    model::Attempt,
    units::Bytes,
};

/// The machine comes last, because a task that is preempted for a cgroup relieves it too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Bound {
    Cgroup(MemoryCgroup),
    Machine,
}

impl Bound {
    pub(super) fn all_of(task: &MonitoredTask) -> impl Iterator<Item = Self> {
        task.bounds().iter().cloned().map(Self::Cgroup).chain([Self::Machine])
    }

    pub(super) fn holds(&self, task: &MonitoredTask) -> bool {
        match self {
            Self::Cgroup(cgroup) => task.bounds().contains(cgroup),
            Self::Machine => true,
        }
    }

    /// The tasks count as they were last read. `None` if the cgroup has gone.
    pub(super) fn room(&self, tasks: &Tasks) -> Option<MemoryRoom> {
        let machine = MachineMemory::read()?;
        let (capacity, mut free) = match self {
            Self::Cgroup(cgroup) => {
                let limit = cgroup.limit()?;
                (limit, limit - cgroup.resident()?)
            }
            Self::Machine => (machine.total, machine.available),
        };
        let members = || tasks.values().filter(|task| self.holds(task));
        let is_preemptible = |task: &&MonitoredTask| task.is_preemptible();
        if machine.free_swap > Bytes::ZERO
            && members().find(is_preemptible).is_some_and(MonitoredTask::may_swap)
        {
            free += machine.free_swap;
        }
        let promised = members().map(|task| task.promised(capacity)).sum();
        Some(MemoryRoom { capacity, free, promised })
    }

    /// The task to preempt, if the memory is still short once all its tasks have been read afresh.
    pub(super) fn choose_victim(&self, tasks: &mut Tasks, now: Duration) -> Option<Attempt> {
        let (before, events) = (self.room(tasks)?, MemoryEvents::read());
        tasks.values_mut().filter(|task| self.holds(task)).for_each(|task| task.read(events, now));
        let members = || tasks.values().filter(|task| self.holds(task));
        let being_freed: Bytes = members().map(MonitoredTask::being_freed).sum();
        // Memory that was taken or freed while the tasks were read must not look like a shortage.
        let after = self.room(tasks)?;
        let room = MemoryRoom { free: before.free.max(after.free) + being_freed, ..after };
        let candidates = members().filter_map(|task| task.as_candidate(now));
        room.is_short().then(|| choose_preemption(candidates)).flatten()
    }
}
