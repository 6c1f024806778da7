//! The job steps that Slurm runs on this node, found by their cgroups.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

use super::task_folder::Claim;
use crate::{
    model::{Attempt, TaskId},
    protocol::{
        CgroupFolders, MemoryAllocation, RunningTask,
        slurm::{DIRECT_STEP, NodeDeclaration},
    },
};

const V2: &str = "/sys/fs/cgroup";
const V1_FREEZER: &str = "/sys/fs/cgroup/freezer";
const V1_MEMORY: &str = "/sys/fs/cgroup/memory";
/// A step's cgroup is `slurm/uid_U/job_J/step_S` under v1, and
/// `system.slice/slurmstepd.scope/job_J/step_S` under v2.
const DEPTH: usize = 4;

/// The cgroup of a step's own processes. `slurmstepd` is outside it, so a hold leaves that running.
pub(super) struct Step {
    inode: u64,
    cgroup: CgroupFolders,
}

pub(super) fn running() -> Vec<Step> {
    let is_v1 = Path::new(V1_FREEZER).exists();
    let top = if is_v1 { V1_FREEZER } else { V2 };
    let step = |entry: DirEntry| {
        let below = entry.path().strip_prefix(top).ok()?;
        let (freezer, memory): (PathBuf, _) = match is_v1 {
            true => (entry.path().into(), Path::new(V1_MEMORY).join(below)),
            false => (entry.path().join("user"), entry.path().join("user")),
        };
        Some(Step {
            inode: entry.path().metadata().ok()?.ino(),
            cgroup: CgroupFolders { freezer, memory },
        })
    };
    let entries = WalkDir::new(top).max_depth(DEPTH).into_iter().filter_entry(leads_to_a_step);
    entries.flatten().filter(|entry| entry.depth() == DEPTH).filter_map(step).collect()
}

fn leads_to_a_step(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    entry.file_type().is_dir()
        && match entry.depth() {
            1 => name.starts_with("slurm") || name == "system.slice",
            2 => name.starts_with("uid_") || name.contains("slurmstepd"),
            DEPTH => name.starts_with("step_") && name != "step_extern",
            _ => true,
        }
}

/// A step belongs to the TES task whose claim names its cgroup. Any other step is a direct job's,
/// on the shared scratch.
pub(super) fn tasks(
    declaration: &NodeDeclaration,
    steps: &[Step],
    claims: &[Claim],
) -> Vec<RunningTask> {
    let task = |step: &Step| {
        let claim = claims.iter().find(|claim| claim.cgroup.starts_with(&step.cgroup.freezer));
        let (attempt, scratch) = claim.map_or(
            (Attempt { task: TaskId(step.inode), number: DIRECT_STEP }, declaration.scratch),
            |claim| (claim.attempt, claim.scratch),
        );
        let (cgroup, allocation) =
            (Some(step.cgroup.clone()), claim.map(|it| it.allocation.clone()));
        let sizing = claim.and_then(|claim| claim.sizing);
        let memory =
            sizing.map(|it| MemoryAllocation { reserved: it.reserved.memory, limit: it.memory });
        RunningTask { attempt, node: declaration.node, scratch, cgroup, allocation, memory }
    };
    steps.iter().map(task).collect()
}

pub(super) fn is_direct(attempt: Attempt) -> bool {
    attempt.number == DIRECT_STEP
}
