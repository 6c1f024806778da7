//! Finding this process's cgroup, and the limits that it is under.

use std::{
    env, io,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Cgroup, cgroupfs::read, delegation::LEAF};
use crate::{
    host::{keyed_number, mounts, mounts::Mount},
    units::Bytes,
};

const TASK_CGROUP_VARIABLE: &str = "SNUGFIT_TASK_CGROUP";

impl Cgroup {
    /// Passes the task's own cgroup, if it has one, to the runner that `command` starts. The cgroup
    /// must hold nothing but that task.
    pub(crate) fn pass_to_runner(cgroup: Option<&Self>, command: &mut Command) -> io::Result<()> {
        command.env(TASK_CGROUP_VARIABLE, serde_json::to_string(&cgroup)?);
        Ok(())
    }

    /// The task's cgroup, as passed to this process by [`Self::pass_to_runner`].
    pub(crate) fn of_task() -> Option<Self> {
        serde_json::from_str(&env::var(TASK_CGROUP_VARIABLE).ok()?).ok()?
    }

    /// The cgroup that this process was started in.
    pub(crate) fn own() -> io::Result<Self> {
        locate(&read(Path::new("/proc/self"), "cgroup")?, &mounts::all()?).ok_or_else(|| {
            io::Error::other("the memory, cpu and freezer cgroups are not all mounted")
        })
    }

    /// Unless Slurm confines memory, a job is in `slurmd`'s memory cgroup, whose OOM kills may be any
    /// job's.
    pub(crate) fn is_slurm_step(&self) -> bool {
        self.main_folder().iter().any(|name| name.to_string_lossy().starts_with("step_"))
    }

    /// The lowest memory limit on this cgroup or on any visible ancestor.
    pub(in crate::host) fn effective_memory_limit(&self) -> Option<Bytes> {
        let name = match self {
            Self::V1 { .. } => "memory.limit_in_bytes",
            Self::V2(_) => "memory.max",
        };
        let limit = |folder| read(folder, name).ok()?.trim().parse().ok();
        self.main_folder().ancestors().filter_map(limit).min().map(Bytes::new)
    }

    /// The least memory left under the limit of this cgroup or any visible ancestor. Only memory
    /// that cannot be reclaimed counts as used.
    pub(in crate::host) fn memory_left(&self) -> Option<Bytes> {
        let (name, unreclaimable) = match self {
            Self::V1 { .. } => ("memory.limit_in_bytes", ["total_rss", "total_shmem"]),
            Self::V2(_) => ("memory.max", ["anon", "shmem"]),
        };
        let left = |folder| {
            let limit: u64 = read(folder, name).ok()?.trim().parse().ok()?;
            let stat = read(folder, "memory.stat").ok()?;
            Some(limit.saturating_sub(
                unreclaimable.iter().filter_map(|it| keyed_number(&stat, it)).sum(),
            ))
        };
        self.main_folder().ancestors().filter_map(left).min().map(Bytes::new)
    }
}

/// Finds the cgroup that `membership`, the text of `/proc/PID/cgroup`, names. Where both versions
/// are mounted, the one with the memory controller is used.
fn locate(membership: &str, mounts: &[Mount]) -> Option<Cgroup> {
    let has = |list: &str, controller: &str| list.split(',').any(|name| name == controller);
    let path_of = |controller: &str| {
        membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            has(controllers, controller).then_some(Path::new(path))
        })
    };
    let v1 = |controller: &str| {
        let path = path_of(controller)?;
        let mut mounts = mounts.iter().rev().filter(|mount| has(&mount.options, controller));
        mounts.find_map(|mount| folder(mount, "cgroup", path))
    };
    if path_of("memory").is_some() {
        return Some(Cgroup::V1 {
            memory: v1("memory")?,
            cpu: v1("cpu")?,
            freezer: v1("freezer")?,
        });
    }
    let path = path_of("")?;
    let path = if path.ends_with(LEAF) { path.parent()? } else { path };
    mounts.iter().rev().find_map(|mount| folder(mount, "cgroup2", path)).map(Cgroup::V2)
}

fn folder(mount: &Mount, fs_type: &str, path: &Path) -> Option<PathBuf> {
    let below = path.strip_prefix(&mount.root).ok().filter(|below| !below.starts_with(".."))?;
    (mount.fs_type == fs_type).then(|| mount.point.join(below))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIFIED: &[u8] = b"30 1 0:26 / /cg/unified rw - cgroup2 cgroup2 rw\n";

    #[test]
    fn a_container_sees_its_v1_cgroups_at_the_top_of_their_mounts() {
        let v1 = b"31 1 0:27 /box /cg/memory rw - cgroup cgroup rw,memory\n\
            32 1 0:28 /box /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
            33 1 0:29 /box /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
            34 1 0:30 / /cg/freezer rw - cgroup cgroup rw,freezer\n";
        let membership =
            "4:memory:/box/job\n3:cpuset:/box\n2:cpu,cpuacct:/box\n1:freezer:/\n0::/\n";
        let expected = Cgroup::V1 {
            memory: "/cg/memory/job".into(),
            cpu: "/cg/cpu,cpuacct".into(),
            freezer: "/cg/freezer".into(),
        };
        assert_eq!(locate(membership, &mounts::parse(&[UNIFIED, v1].concat())), Some(expected));
    }

    #[test]
    fn a_process_that_another_run_moved_down_still_finds_its_own_cgroup() {
        let found = locate("0::/session.scope/snugfit.others\n", &mounts::parse(UNIFIED));
        assert_eq!(found, Some(Cgroup::V2("/cg/unified/session.scope".into())));
    }

    #[test]
    fn a_cgroup_outside_the_namespace_is_not_used() {
        assert_eq!(locate("0::/../other\n", &mounts::parse(UNIFIED)), None);
    }
}
