//! What Slurm runs on one of the cluster's own nodes: the runner, and the measuring that an agent
//! would do.

use std::{
    env, fs, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    thread,
    time::Instant,
};

use rustix::process::getpid;
use signal_hook::consts::SIGTERM;
use uuid::Uuid;

use super::folder::Claimant;
use crate::{
    growth::{MemoryPeak, MemoryReading},
    host::{
        at, attempt_folder::AttemptFolder, cgroup::Cgroup, file::read_json, folder, keeper,
        keyed_number, machine_memory::MemoryEvents, process, system,
    },
    protocol::{Job, Usage, slurm::RunnerExit},
    runner,
    units::Bytes,
};

/// The hidden subcommand that a job's script runs: `snugfit cluster-task FOLDER`.
pub(crate) const SUBCOMMAND: &str = "cluster-task";

/// Returns the status to exit with. A job that was submitted twice, or that the server has taken
/// back, finds the attempt claimed.
pub(crate) fn run_cluster_task(folder: &Path, scratch_dir: Option<&Path>) -> io::Result<u8> {
    let missing = || at(folder)(io::Error::other("no task has been prepared here"));
    let job: Job = read_json(&Job::file(folder)).ok_or_else(missing)?;
    let was_signaled = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGTERM, Arc::clone(&was_signaled))?;
    let [id, node] = ["SLURM_JOB_ID", "SLURMD_NODENAME"].map(|it| env::var(it).unwrap_or_default());
    let records = AttemptFolder::with_files(folder.to_owned());
    if !records.claim(&Claimant::Job { id, node })? {
        return Ok(0);
    }
    let scratch = make_scratch(folder, scratch_dir, job.request.disk)?;
    let ran = run(&records, &scratch, &was_signaled);
    // The scratch goes first, since it may have filled the folder in which the end is recorded.
    if let Err(error) = folder::remove(&scratch) {
        tracing::warn!("cannot remove the scratch: {error}");
    }
    let (exit, usage) = ran?;
    if let Err(error) = records.record_usage(&usage) {
        tracing::warn!("cannot record the task's use: {error}");
    }
    records.record_exit(&exit)?;
    Ok(exit.status as u8)
}

fn run(
    records: &AttemptFolder,
    scratch: &Path,
    was_signaled: &AtomicBool,
) -> io::Result<(RunnerExit, Usage)> {
    let cgroup = Cgroup::own().ok().filter(Cgroup::is_slurm_step);
    let mut runner = Command::new(keeper::THIS_PROGRAM);
    runner.arg0("snugfit").arg(Job::SUBCOMMAND).arg(records.path()).env("TMPDIR", scratch);
    Cgroup::pass_to_runner(cgroup.as_ref(), &mut runner)?;
    let (status, peak_memory) = thread::scope(|scope| {
        let (running, ended) = mpsc::channel();
        let cgroup = cgroup.as_ref();
        let meter =
            thread::Builder::new().spawn_scoped(scope, move || peak_memory(cgroup, &ended))?;
        let status = keeper::subreaper::run(&mut runner);
        drop(running);
        io::Result::Ok((keeper::shell_status(status?), meter.join().unwrap_or_default()))
    })?;
    let was_signaled = was_signaled.load(Relaxed);
    // These matter only if the runner was killed. A retry removes any outputs that are left.
    let _ = runner::remove_leftover(records.path());
    let _ = runner::undo_unfinished(records.path());
    let oom_kills = cgroup.and_then(|it| it.oom_kills().ok()).unwrap_or(0);
    let usage = Usage { peak_memory, excludes_cache: true, ..Usage::default() };
    Ok((RunnerExit { status, was_signaled, oom_kills }, usage))
}

/// A private folder in `scratch_dir`. With none it is in the job's `TMPDIR` if that is on a disk
/// with room, and else in the attempt's own folder.
fn make_scratch(own: &Path, scratch_dir: Option<&Path>, disk: Bytes) -> io::Result<PathBuf> {
    // Other users may write to the parent, so they must not be able to predict the name.
    let make_in = |parent: &Path| {
        let path = parent.join(format!("snugfit-{}", Uuid::new_v4().simple()));
        folder::make_private(&path).map(|()| path)
    };
    let temp = env::temp_dir();
    let free =
        rustix::fs::statvfs(&temp).map(|it| Bytes::new(it.f_bavail.saturating_mul(it.f_frsize)));
    match scratch_dir {
        Some(parent) => make_in(parent),
        None if free.is_ok_and(|free| free >= disk) && !system::is_in_memory(&temp) => {
            make_in(&temp).or_else(|_| make_in(own))
        }
        None => make_in(own),
    }
}

/// Follows the job's memory until the sender of `ended` is dropped.
fn peak_memory(cgroup: Option<&Cgroup>, ended: &Receiver<()>) -> Option<Bytes> {
    let (began, huge_faults) = (Instant::now(), MemoryEvents::read().huge_faults);
    let read = || match cgroup {
        Some(it) => it.memory().read(MemoryEvents::read().huge_faults.saturating_sub(huge_faults)),
        None => Some(memory_of_processes()),
    };
    let mut peak = MemoryPeak::default();
    loop {
        let waited = ended.recv_timeout(MemoryPeak::pause(began.elapsed()));
        peak.observe(read(), began.elapsed());
        if waited != Err(RecvTimeoutError::Timeout) {
            return peak.get();
        }
    }
}

/// For a job with no cgroup. Pages that processes share count once for each, which errs high.
fn memory_of_processes() -> MemoryReading {
    let statuses = process::tree(getpid()).into_iter();
    let statuses: Vec<_> =
        statuses.flat_map(|one| fs::read_to_string(process::folder(one).join("status"))).collect();
    let sum = |key| {
        Bytes::new(statuses.iter().filter_map(|it| keyed_number(it, key)).sum::<u64>() * 1024)
    };
    let resident = sum("RssAnon:") + sum("RssShmem:");
    MemoryReading { resident, swapped: sum("VmSwap:"), ..MemoryReading::default() }
}
