//! Finding the first process of a Docker container, which is no descendant of the runner.

use std::{
    fs, io,
    path::Path,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use rustix::process::Pid;

use super::docker::Placement;
use crate::{
    host::{membership, process, process::Identity, unless_gone},
    runner::runtime::{
        Detached,
        streams::wait_until,
        tool::{CALL_TIMEOUT, Tool},
    },
};

/// Docker writes the container's id here once it has made it.
const ID_FILE: &str = "container-id";

/// Dropping this ends the search.
pub(super) struct FirstProcess(Arc<OnceLock<(Identity, Detached)>>);

impl FirstProcess {
    /// Starts a thread that waits for the next container to run, and then moves it as `placement`
    /// says. Also returns the option that `docker run` needs for that.
    pub(super) fn search(
        tool: &Tool,
        folder: &Path,
        placement: Option<Placement>,
    ) -> io::Result<(Self, String)> {
        let id_file = folder.join(ID_FILE);
        unless_gone(fs::remove_file(&id_file))?;
        let option = format!("--cidfile={}", id_file.display());
        let found = Arc::new(OnceLock::new());
        let (tool, wanted) = (tool.clone(), Arc::downgrade(&found));
        thread::Builder::new().spawn(move || {
            let mut started = None;
            wait_until(Duration::MAX, || {
                started = inspect(&tool, &id_file);
                started.is_some() || wanted.strong_count() == 0
            });
            let (id, first) = started?;
            // A daemon in another pid namespace gives an id that means an unrelated process here.
            let cgroups = fs::read_to_string(process::folder(first).join("cgroup")).ok()?;
            let identity = Identity::of(first).ok().filter(|_| cgroups.contains(&id))?;
            let memory_cgroup = membership::memory_cgroup(first);
            let to_leave = memory_cgroup.as_ref().filter(|_| placement.is_some());
            let before_move = to_leave.and_then(|cgroup| cgroup.read(0));
            let detached = Detached { first, memory_cgroup, before_move };
            wanted.upgrade()?.get_or_init(|| (identity, detached));
            placement.map(|placement| placement.move_container(&id, first))
        })?;
        Ok((Self(found), option))
    }

    /// `None` until the process has been found, and once it has ended.
    pub(super) fn find(&self) -> Option<Detached> {
        let (identity, detached) = self.0.get()?;
        identity.id().map(|_| detached.clone())
    }
}

/// The ids of the container and of its first process, once it has started.
fn inspect(tool: &Tool, id_file: &Path) -> Option<(String, Pid)> {
    let id = fs::read_to_string(id_file).ok()?;
    let id = Some(id.trim()).filter(|id| !id.is_empty())?;
    let inspect = ["container", "inspect", "--format={{.State.Pid}}", id];
    let first: u32 = tool.output(tool.command().args(inspect), CALL_TIMEOUT).ok()?.parse().ok()?;
    Some((id.to_owned(), Pid::from_raw(first.try_into().ok()?)?))
}
