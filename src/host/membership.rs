//! Which cgroups a process is in.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::process::Pid;

use super::{
    cgroup::{Cgroup, MemoryCgroup},
    process,
};

/// Where cgroup v2 is mounted, or the folder that holds the hierarchies of v1.
pub(crate) const CGROUPS: &str = "/sys/fs/cgroup";

/// The path of a process's cgroup in the hierarchy that has `controller`. An empty `controller`
/// selects v2.
pub(crate) fn path(process: Pid, controller: &str) -> Option<String> {
    fs::read_to_string(process::folder(process).join("cgroup")).ok()?.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then(|| path.to_owned())
    })
}

/// The folder of the cgroup through which `controller` applies to a process, under either version.
pub(crate) fn folder(process: Pid, controller: &str) -> Option<PathBuf> {
    let (top, path) = match path(process, controller) {
        Some(path) => (Path::new(CGROUPS).join(controller), path),
        None => (CGROUPS.into(), path(process, "")?),
    };
    Some(top.join(path.trim_start_matches('/')))
}

pub(crate) fn memory_cgroup(process: Pid) -> Option<MemoryCgroup> {
    let folder = folder(process, "memory")?;
    let cgroup = match path(process, "memory") {
        Some(_) => Cgroup::V1 { cpu: folder.clone(), freezer: folder.clone(), memory: folder },
        None => Cgroup::V2(folder),
    };
    Some(cgroup.memory())
}
