//! The memory that an executor has outside the runner's cgroup, and so outside the agent's figure.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::{Pid, getpid};

use super::runtime::{Accounting, Detached};
use crate::{
    growth::MemoryPeak,
    host::{machine_memory::MemoryEvents, membership, process},
    protocol::OutsideMemory,
};

/// The readings of one executor.
pub(super) struct OutsideReadings {
    runners_cgroup: Option<PathBuf>,
    huge_faults_at_start: u64,
    was_found_inside: bool,
    has_process_left: bool,
    /// That of a container's own cgroup, if it is outside.
    peak: MemoryPeak,
}

impl OutsideReadings {
    pub(super) fn new() -> Self {
        Self {
            runners_cgroup: membership::folder(getpid(), "memory"),
            huge_faults_at_start: MemoryEvents::read().huge_faults,
            was_found_inside: false,
            has_process_left: false,
            peak: MemoryPeak::default(),
        }
    }

    /// `tree` is the runner's tree of processes, and `age` the executor's.
    pub(super) fn read(&mut self, accounting: &Accounting, tree: &[Pid], age: Duration) {
        match accounting {
            // An executor's container is in its pod's cgroup.
            Accounting::Reported(_) => self.was_found_inside = true,
            // Without root, podman can have systemd move a container to a cgroup of its own. The
            // first process is the runner's keeper, which is no part of the task.
            Accounting::InTree => {
                self.was_found_inside = true;
                self.has_process_left |= tree.iter().skip(1).any(|&one| self.has_left(one));
            }
            Accounting::Detached(Some(Detached {
                memory_cgroup: Some(cgroup),
                before_move,
                ..
            })) => {
                if self.is_inside(cgroup.folder()) {
                    self.was_found_inside = true;
                } else {
                    let huge_faults =
                        MemoryEvents::read().huge_faults.saturating_sub(self.huge_faults_at_start);
                    self.peak.observe(cgroup.read(huge_faults).or(*before_move), age);
                }
            }
            Accounting::Detached(_) => self.peak.observe(None, age),
        }
    }

    pub(super) fn total(&self) -> OutsideMemory {
        match self.peak.get() {
            Some(peak) => OutsideMemory::Peak(peak),
            None if self.was_found_inside && !self.has_process_left => OutsideMemory::None,
            None => OutsideMemory::Unknown,
        }
    }

    fn is_inside(&self, folder: &Path) -> bool {
        self.runners_cgroup.as_ref().is_some_and(|own| folder.starts_with(own))
    }

    /// Under v1, a process that is ending is listed in the root cgroup.
    fn has_left(&self, one: Pid) -> bool {
        membership::folder(one, "memory").is_some_and(|folder| !self.is_inside(&folder))
            && !process::is_exiting(one)
            && process::folder(one).exists()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{growth::MemoryReading, host::cgroup::Cgroup, units::Bytes};

    #[test]
    fn a_container_whose_cgroup_went_once_it_was_moved_counts_what_it_had_by_then() {
        let folder = tempfile::tempdir().unwrap();
        let total = |before_move| {
            let memory_cgroup = Some(Cgroup::V2(folder.path().join("gone")).memory());
            let container = Detached { first: getpid(), memory_cgroup, before_move };
            let mut readings = OutsideReadings::new();
            readings.read(&Accounting::Detached(Some(container)), &[], Duration::from_secs(60));
            readings.total()
        };
        let had = MemoryReading { resident: Bytes::mib(5), ..MemoryReading::default() };
        assert_eq!(total(Some(had)), OutsideMemory::Peak(Bytes::mib(5)));
        assert_eq!(total(None), OutsideMemory::Unknown);
    }
}
