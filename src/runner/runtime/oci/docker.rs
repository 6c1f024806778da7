//! Putting a Docker container in its task's cgroup. The daemon that starts it is outside that
//! cgroup.
//!
//! Under cgroup v1 with the `cgroupfs` driver, the container starts below the task's memory cgroup.
//! In any other set-up the daemon has no option for that, so the container's processes are moved as
//! soon as they run.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use rustix::process::{Pid, geteuid};

use super::parent;
use crate::{
    host::{cgroup::Cgroup, cpus, file::entries, process::ProcessTable, system, unless_gone},
    runner::runtime::{
        streams::wait_until,
        tool::{CALL_TIMEOUT, Tool},
    },
    units::Millicores,
};

/// Docker writes the container's id here once it has made it.
const ID_FILE: &str = "container-id";
/// Processes that fork while they are being moved need another round.
const MOVE_ROUNDS: usize = 100;

#[derive(Clone)]
pub(super) struct Placement {
    task: Cgroup,
    /// The value of `--cgroup-parent`, where the daemon takes a path.
    pub parent: Option<PathBuf>,
    bound_to: Option<Vec<usize>>,
}

/// A guard that, when dropped, stops the thread that waits to move the container's processes.
pub(super) struct Mover(Arc<AtomicBool>);

impl Drop for Mover {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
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
        let parent = takes_path.then(|| membership(Path::new("/proc/self"), "memory")).flatten();
        Ok(Some(Self { task, parent: parent.map(PathBuf::from), bound_to: cpus::bound(cpus) }))
    }

    /// Returns the `docker run` options for the next container, and starts a thread that moves its
    /// processes once it runs.
    pub(super) fn prepare_container(
        &self,
        tool: &Tool,
        folder: &Path,
    ) -> io::Result<(Vec<String>, Mover)> {
        let id_file = folder.join(ID_FILE);
        unless_gone(fs::remove_file(&id_file))?;
        // The task's cgroup decides how much may be swapped.
        let mut options =
            vec![format!("--cidfile={}", id_file.display()), "--memory-swap=-1".into()];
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
        let (placement, tool, is_over) =
            (self.clone(), tool.clone(), Arc::new(AtomicBool::new(false)));
        let mover = Mover(Arc::clone(&is_over));
        thread::Builder::new().spawn(move || {
            let id = || fs::read_to_string(&id_file).ok().filter(|id| !id.is_empty());
            let is_placed = || id().is_some_and(|id| placement.try_move(&tool, id.trim()));
            wait_until(Duration::MAX, || is_over.load(Relaxed) || is_placed())
        })?;
        Ok((options, mover))
    }

    /// Moves the container's processes into the task's cgroup. Returns false if it has not started
    /// yet.
    fn try_move(&self, tool: &Tool, id: &str) -> bool {
        let inspect = ["container", "inspect", "--format={{.State.Pid}}", id];
        let first = tool.output(tool.command().args(inspect), CALL_TIMEOUT).ok();
        let Some(first) =
            first.and_then(|it| it.parse::<u32>().ok()?.try_into().ok()).and_then(Pid::from_raw)
        else {
            return false;
        };
        let (controller, folders) = match &self.task {
            Cgroup::V1 { freezer, .. } if self.parent.is_some() => ("freezer", vec![freezer]),
            Cgroup::V1 { memory, freezer, .. } => ("freezer", vec![memory, freezer]),
            Cgroup::V2(folder) => ("", vec![folder]),
        };
        // A daemon in another pid namespace gives an id that means an unrelated process here.
        let is_in_container_cgroup = |process: &Pid| {
            membership(&folder_of(*process), controller).is_some_and(|path| path.contains(id))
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
        true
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
            for thread in entries(&folder_of(process).join("task")).filter_map(id) {
                let _ = system::set_affinity(Some(thread), cpus);
            }
        }
    }
}

fn folder_of(process: Pid) -> PathBuf {
    Path::new("/proc").join(process.as_raw_nonzero().to_string())
}

/// The path of a process's cgroup in the hierarchy that has `controller`. An empty `controller`
/// selects v2.
fn membership(process: &Path, controller: &str) -> Option<String> {
    fs::read_to_string(process.join("cgroup")).ok()?.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then(|| path.to_owned())
    })
}
