//! Freezing and thawing a task's cgroup. For a task with no cgroup, both do nothing.

use std::io;

use crate::{host::cgroup::Cgroup, protocol::RunningTask};

pub(super) fn freeze(task: &RunningTask) -> io::Result<()> {
    cgroup_of(task).as_ref().map_or(Ok(()), Cgroup::freeze)
}

pub(super) fn thaw(task: &RunningTask) -> io::Result<()> {
    cgroup_of(task).as_ref().map_or(Ok(()), Cgroup::thaw)
}

pub(super) fn cgroup_of(task: &RunningTask) -> Option<Cgroup> {
    let folders = task.cgroup.as_ref()?;
    let (memory, freezer) = (folders.memory.clone(), folders.freezer.clone());
    Some(if memory == freezer {
        Cgroup::V2(freezer)
    } else {
        // The agent never uses the cpu controller, so any folder will do for it.
        Cgroup::V1 { cpu: freezer.clone(), memory, freezer }
    })
}
