//! The node's daemon: makes, watches, grows and removes scratch and swap, and holds tasks.
//!
//! Three processes take part. The [`supervisor`] lives in the caller's and restarts the daemon. The
//! [`daemon`] does the work, from a [`record`] on disk. Its [`guard`] ends holds if it stays dead.

mod daemon;
mod devices;
mod folders;
mod guard;
mod record;
mod remote;
mod standalone;
mod supervisor;
mod wire;

pub(crate) use daemon::serve;
pub(crate) use guard::guard;
pub(crate) use remote::{Address, NodeOptions, OrphanWatch, run_slurm_task, serve_node};
pub(crate) use standalone::{CloudSupplier, LoopSupplier, Supplier, cloud_under, watch_mount};

use std::{
    fs, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use self::record::Record;
use crate::{
    host::{at, cgroup::Cgroup, filesystem, keeper, swap},
    model::{Fact, ScratchId},
    protocol::{Agent, AgentError, AgentSettings, Devices, RunningTask},
};

/// What is expected of a paid cloud's first growth.
const CLOUD_DELIVERY: Duration = Duration::from_secs(30);

/// Starts this machine's agent, which passes what it observes to `report`.
pub(crate) fn start(
    settings: AgentSettings,
    report: impl Fn(Fact) + Send + Sync + 'static,
) -> Result<Arc<dyn Agent>, AgentError> {
    if settings.devices == Devices::None {
        return Ok(Arc::new(folders::Folders::new(settings.folder)));
    }
    let folder = make_folder(&settings.folder)?;
    Ok(Arc::new(supervisor::Supervisor::start(AgentSettings { folder, ..settings }, report)?))
}

/// Undoes the holds, mounts and swap areas that a dead agent left in its `folder`. Call it before
/// the volumes are deleted, and after the tasks are killed.
pub(crate) fn sweep(folder: &Path) -> Result<(), AgentError> {
    if !guard::was_ever_taken(folder) {
        return Ok(());
    }
    let folder = folder.canonicalize().map_err(at(folder))?;
    let _post = guard::vacate(&folder)?;
    let Some(record) = Record::load(&folder)? else { return Ok(()) };
    // One failure must not leave the rest behind.
    let mut outcome = record.tasks.iter().map(thaw).fold(Ok(()), Result::and);
    for &scratch in record.scratches.keys() {
        outcome = outcome.and(filesystem::unmount(&mount_point(&folder, scratch)));
    }
    for volume in record.swaps.values().flat_map(|swap| &swap.volumes) {
        if let Some(device) = record.find_volume(volume.id)? {
            outcome = outcome.and(swap::turn_off(&device));
        }
    }
    outcome?;
    Ok(Record::remove(&folder)?)
}

impl From<io::Error> for AgentError {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

/// Returns its real path: the mount table knows no symbolic links.
fn make_folder(folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder).and_then(|()| folder.canonicalize()).map_err(at(folder))
}

fn mount_point(folder: &Path, scratch: ScratchId) -> PathBuf {
    folder.join(scratch.to_string())
}

/// `snugfit agent`, listed as `name`.
fn this_program(name: &str) -> Command {
    let mut command = Command::new(keeper::THIS_PROGRAM);
    command.arg0(name).arg("agent");
    command
}

fn freeze(task: &RunningTask) -> io::Result<()> {
    freezer(task).as_ref().map_or(Ok(()), Cgroup::freeze)
}

fn thaw(task: &RunningTask) -> io::Result<()> {
    freezer(task).as_ref().map_or(Ok(()), Cgroup::thaw)
}

fn freezer(task: &RunningTask) -> Option<Cgroup> {
    let folders = task.cgroup.as_ref()?;
    let (memory, freezer) = (folders.memory.clone(), folders.freezer.clone());
    Some(if memory == freezer {
        Cgroup::V2(freezer)
    } else {
        // Freezing leaves the cpu controller alone.
        Cgroup::V1 { cpu: freezer.clone(), memory, freezer }
    })
}
