//! Putting a Docker container in its task's cgroup. The daemon that starts it is outside that
//! cgroup.
//!
//! Under cgroup v1 with the `cgroupfs` driver, the container starts below the task's memory cgroup.
//! In any other set-up the daemon has no option for that, so the container's processes are moved as
//! soon as they run.

use std::{fs, io, path::PathBuf};

use rustix::process::{Pid, geteuid, getpid};

use super::parent;
use crate::{
    host::{
        cgroup::Cgroup, cpus, file::entries, membership, process, process::ProcessTable, system,
    },
    runner::runtime::tool::{CALL_TIMEOUT, Tool},
    units::Millicores,
};

/// Processes that fork while they are being moved need another round.
const MOVE_ROUNDS: usize = 100;

#[derive(Clone)]
pub(super) struct Placement {
    task: Cgroup,
    /// The value of `--cgroup-parent`, where the daemon takes a path.
    pub parent: Option<PathBuf>,
    bound_to: Option<Vec<usize>>,
}

impl Placement {
    /// `None` for a task with no cgroup of its own, or without root, which moving the daemon's
    /// processes needs.
    pub(super) fn find(tool: &Tool, cpus: Millicores) -> Result<Option<Self>, String> {
        let Some(task) = Cgroup::of_task().filter(|_| geteuid().is_root()) else {
            return Ok(None);
        };
        let driver = || {
            let info = ["info", "--format={{.CgroupDriver}}"];
            tool.output(tool.command().args(info), CALL_TIMEOUT)
        };
        let takes_path = matches!(task, Cgroup::V1 { .. }) && driver()? != "systemd";
        let parent = takes_path.then(|| membership::path(getpid(), "memory")).flatten();
        Ok(Some(Self { task, parent: parent.map(PathBuf::from), bound_to: cpus::bound(cpus) }))
    }

    /// The `docker run` options for the next container.
    pub(super) fn prepare_container(&self) -> io::Result<Vec<String>> {
        // The task's cgroup decides how much may be swapped.
        let mut options = vec!["--memory-swap=-1".to_owned()];
        options.extend(self.bound_to.iter().map(|it| format!("--cpuset-cpus={}", cpus::list(it))));
        match (&self.parent, &self.task) {
            (Some(path), _) => {
                parent::make(path)?;
                options.push(format!("--cgroup-parent={}", path.display()));
            }
            // Some JVMs crash in a cgroup that is outside the one that is mounted for them.
            (None, Cgroup::V1 { .. }) => options.push("--cgroupns=private".into()),
            // Docker's device rules stop applying when a process leaves its cgroup, so drop MKNOD.
            (None, Cgroup::V2(_)) => {
                options.extend(["--cgroupns=host", "--cap-drop=MKNOD"].map(String::from));
            }
        }
        Ok(options)
    }

    /// Moves the processes of the container `id` into the task's cgroup.
    pub(super) fn move_container(&self, id: &str, first: Pid) {
        let (controller, folders) = match &self.task {
            Cgroup::V1 { freezer, .. } if self.parent.is_some() => ("freezer", vec![freezer]),
            Cgroup::V1 { memory, freezer, .. } => ("freezer", vec![memory, freezer]),
            Cgroup::V2(folder) => ("", vec![folder]),
        };
        let is_in_container_cgroup = |process: &Pid| {
            membership::path(*process, controller).is_some_and(|path| path.contains(id))
        };
        for _ in 0..MOVE_ROUNDS {
            let left: Vec<Pid> = ProcessTable::snapshot()
                .tree(first)
                .into_iter()
                .filter(is_in_container_cgroup)
                .collect();
            left.iter().for_each(|&process| self.move_process(process, &folders));
            if left.is_empty() {
                break;
            }
        }
    }

    /// Errors are ignored: the process may have ended, and one that is not moved is still under
    /// Docker's own limits.
    fn move_process(&self, process: Pid, folders: &[&PathBuf]) {
        for folder in folders {
            let _ = fs::write(folder.join("cgroup.procs"), process.as_raw_nonzero().to_string());
        }
        // Under v2 the process has also left Docker's cpuset, so its threads are bound again.
        if let (Cgroup::V2(_), Some(cpus)) = (&self.task, &self.bound_to) {
            let id = |path: PathBuf| Pid::from_raw(path.file_name()?.to_str()?.parse().ok()?);
            for thread in entries(&process::folder(process).join("task")).filter_map(id) {
                let _ = system::set_affinity(Some(thread), cpus);
            }
        }
    }
}
