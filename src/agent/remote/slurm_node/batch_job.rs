//! What Slurm runs for a TES task.

use std::{
    env, io,
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use signal_hook::consts::SIGTERM;

use super::{
    limits,
    limits::Sizing,
    task_folder::{TaskSetup, await_last_reading, images_folder},
};
use crate::{
    host::{at, attempt_folder::AttemptFolder, cgroup::Cgroup, cpus, keeper, system},
    protocol::{Job, slurm::RunnerExit},
};

/// An affinity mask holds no more.
const MOST_CPUS: usize = 1024;

/// The main function of a TES task's batch job. Returns the status to exit with.
///
/// A job that was submitted twice, because the first reply was lost, finds the attempt claimed.
pub(crate) fn run_slurm_task(folder: &Path) -> io::Result<u8> {
    let missing = || at(folder)(io::Error::other("no task has been prepared here"));
    let records = AttemptFolder::with_files(folder.to_owned());
    let setup = TaskSetup::read(&records).ok_or_else(missing)?;
    let was_signaled = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGTERM, Arc::clone(&was_signaled))?;
    let (Cgroup::V1 { freezer, .. } | Cgroup::V2(freezer)) = Cgroup::own()?;
    if !records.claim(&freezer)? {
        return Ok(0);
    }
    let mut runner = Command::new(keeper::THIS_PROGRAM);
    if let Some(sizing) = setup.sizing {
        limits::await_limits(folder)?;
        // Slurm's plugin `task/affinity` binds a job to the cpus that it has reserved.
        let _ = system::set_affinity(None, &Vec::from_iter(0..cpus::installed()?.min(MOST_CPUS)));
        show_request(&mut runner, sizing);
    }
    // The agent may have given the job a cpu cgroup.
    let cgroup = Cgroup::own()?;
    runner.arg0("snugfit").arg(Job::SUBCOMMAND).arg(folder).env("TMPDIR", setup.temp());
    put_images_on_scratch(&mut runner);
    Cgroup::pass_to_runner(Some(&cgroup).filter(|_| cgroup.is_slurm_step()), &mut runner)?;
    let status = keeper::shell_status(keeper::subreaper::run(&mut runner)?);
    // Docker's daemon keeps a container going after its runner has been killed. If this fails, the
    // container goes with the node.
    let _ = crate::runner::remove_leftover(folder);
    // If this fails, a retry removes the outputs that a killed runner had stored.
    let _ = crate::runner::undo_unfinished(folder);
    let oom_kills = if cgroup.is_slurm_step() { cgroup.oom_kills().unwrap_or(0) } else { 0 };
    let exit = RunnerExit { status, was_signaled: was_signaled.load(Relaxed), oom_kills };
    records.record_exit(&exit)?;
    await_last_reading(folder);
    Ok(status as u8)
}

/// Replaces the reservation in Slurm's variables, which a runtime may be set to pass on.
fn show_request(runner: &mut Command, sizing: Sizing) {
    let cpus = cpus::count(sizing.cpus).to_string();
    let names = ["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"];
    runner.envs(names.map(|name| (name, &cpus))).env("SLURM_TRES_PER_TASK", format!("cpu={cpus}"));
    runner.env("SLURM_MEM_PER_NODE", sizing.memory.get().div_ceil(1 << 20).to_string());
}

/// Makes the runner keep images on the scratch, and remove those that are no longer used.
fn put_images_on_scratch(runner: &mut Command) {
    let images = images_folder(rustix::process::geteuid().as_raw());
    // Rootless podman keeps its store below `XDG_DATA_HOME`. A store that the user already has is
    // left in use.
    if !env::home_dir().is_some_and(|home| home.join(".local/share/containers").exists()) {
        runner.env("XDG_DATA_HOME", &images);
    }
    runner.env(Job::IMAGES_VARIABLE, images);
}
