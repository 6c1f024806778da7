//! Turning the limits of a right-sized job, which Slurm sets to its reservation, into those of its
//! request. Only root can, so the batch job leaves its process id for the agent and waits.

use std::{
    fs, io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, getpid};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::{
    host::{at, cpus, file::read_json, membership, write_atomically},
    model::Attempt,
    task::Reservation,
    units::{Bytes, Millicores},
};

const PROCESS_FILE: &str = "process.json";
const ANSWER_FILE: &str = "limits.json";
const AGENT_TIMEOUT: Duration = Duration::from_mins(1);
const POLL: Duration = Duration::from_millis(20);
/// The weights that a cgroup has unless they are set, under v1 and v2.
const DEFAULT_WEIGHTS: [(&str, u64); 2] = [("cpu.shares", 1024), ("cpu.weight", 100)];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Sizing {
    pub reserved: Reservation,
    /// What the task has asked for.
    pub cpus: Millicores,
    pub memory: Bytes,
}

/// The cpu cgroup that was made for the job, if any, or why the job has not got its limits.
type Answer = Result<Option<PathBuf>, String>;

/// The batch job's side. `folder` is the attempt's.
pub(super) fn await_limits(folder: &Path) -> io::Result<()> {
    write_atomically(&folder.join(PROCESS_FILE), &serde_json::to_vec(&getpid().as_raw_pid())?)?;
    let began = Instant::now();
    let answer: Answer = loop {
        match read_json(&folder.join(ANSWER_FILE)) {
            Some(answer) => break answer,
            None if began.elapsed() > AGENT_TIMEOUT => break Err("it does not answer".to_owned()),
            None => thread::sleep(POLL),
        }
    };
    answer.map(drop).map_err(|fault| {
        io::Error::other(format!("the node's agent has not raised the job's limits: {fault}"))
    })
}

/// The agent's side. It does nothing unless the batch job waits.
pub(super) fn answer(
    folder: &Path,
    attempt: Attempt,
    sizing: Sizing,
    node_cpus: Millicores,
) -> io::Result<()> {
    let process = (!is_answered(folder)).then(|| read_json(&folder.join(PROCESS_FILE))).flatten();
    let Some(process) = process.and_then(Pid::from_raw) else { return Ok(()) };
    let levels = |controller| {
        membership::folder(process, controller).map(|it| levels_of_job(&it)).unwrap_or_default()
    };
    let memory_levels = levels("memory");
    let raised = memory_levels.iter().try_for_each(|level| raise_memory(level, sizing.memory));
    let raised = raised.and_then(|()| move_daemon_up(process, &memory_levels));
    let answer: Answer = raised.map_err(|error| error.to_string()).map(|()| {
        // The task runs correctly without either of these, but may be slower.
        let warn = |error: &io::Error| {
            tracing::warn!("cannot share cpus with {}: {error}", attempt.name())
        };
        let _ = levels("cpuset").iter().try_for_each(|level| widen_cpuset(level)).inspect_err(warn);
        let cpus = sizing.reserved.cpus;
        let made = match levels("cpu").first() {
            Some(job) => weigh_job(job, cpus, node_cpus).map(|()| None),
            None => make_cpu_cgroup(process, attempt, cpus).map(Some),
        };
        made.inspect_err(warn).ok().flatten()
    });
    write_atomically(&folder.join(ANSWER_FILE), &serde_json::to_vec(&answer)?)
}

pub(super) fn is_answered(folder: &Path) -> bool {
    folder.join(ANSWER_FILE).exists()
}

/// Removes the cgroup that [`answer`] made, with any that a killed runtime left below it. One that
/// is still busy is deleted with the node.
pub(super) fn clean_up(folder: &Path) {
    let Some::<Answer>(Ok(Some(made))) = read_json(&folder.join(ANSWER_FILE)) else { return };
    if made.starts_with(membership::CGROUPS) {
        let entries = WalkDir::new(made).contents_first(true).into_iter().flatten();
        entries.filter(|it| it.file_type().is_dir()).for_each(|it| drop(fs::remove_dir(it.path())));
    }
}

/// The cgroups from the job's down to `cgroup`. There are none if Slurm leaves its controller alone.
fn levels_of_job(cgroup: &Path) -> Vec<PathBuf> {
    let is_jobs = |it: &&Path| it.iter().any(|name| name.to_string_lossy().starts_with("job_"));
    let mut levels: Vec<_> = cgroup.ancestors().take_while(is_jobs).map(PathBuf::from).collect();
    levels.reverse();
    levels
}

fn write(file: &Path, value: impl ToString) -> io::Result<()> {
    fs::write(file, value.to_string()).map_err(at(file))
}

/// Raises the limits that are below `memory`, and keeps the allowance for swap.
fn raise_memory(cgroup: &Path, memory: Bytes) -> io::Result<()> {
    // A file that is missing, or holds `max`, limits nothing.
    let limit = |name| fs::read_to_string(cgroup.join(name)).ok()?.trim().parse::<u64>().ok();
    let raise = |name, to| match limit(name) {
        Some(present) if present < to => write(&cgroup.join(name), to),
        _ => Ok(()),
    };
    // Under v1 the limit with swap must never be below the one without.
    let (without_swap, with_swap) = ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes");
    let swap =
        limit(with_swap).zip(limit(without_swap)).map_or(0, |(both, ram)| both.saturating_sub(ram));
    // A limit that is nearly the kernel's largest stands for none.
    raise(with_swap, memory.get().saturating_add(swap).min(u64::MAX >> 2))?;
    [without_swap, "memory.max", "memory.high"]
        .into_iter()
        .try_for_each(|name| raise(name, memory.get()))
}

/// Under v1, `slurmstepd` is in its step's memory cgroup. A preemption would kill it with the task,
/// and Slurm would never learn that the job had ended.
fn move_daemon_up(process: Pid, memory_levels: &[PathBuf]) -> io::Result<()> {
    let (Some(freezer), [job, step, ..]) = (membership::path(process, "freezer"), memory_levels)
    else {
        return Ok(());
    };
    let listed = fs::read_to_string(step.join("cgroup.procs")).map_err(at(step))?;
    let members = listed.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?));
    let mut daemons =
        members.filter(|&one| membership::path(one, "freezer").is_some_and(|it| it != freezer));
    daemons.try_for_each(|daemon| write(&job.join("cgroup.procs"), daemon))
}

/// Undoes `ConstrainCores`, which would keep the job to the cpus that it has reserved.
fn widen_cpuset(cgroup: &Path) -> io::Result<()> {
    let file = cgroup.join("cpuset.cpus");
    if !file.exists() {
        return Ok(());
    }
    let parents = |name| fs::read_to_string(cgroup.with_file_name(name));
    write(&file, parents("cpuset.cpus.effective").or_else(|_| parents("cpuset.cpus"))?)
}

/// Slurm leaves every job at the default weight, however large. Right-sized jobs therefore divide
/// one such weight between them, so that they cannot crowd a direct job out.
fn weigh_job(job: &Path, cpus: Millicores, node_cpus: Millicores) -> io::Result<()> {
    let mut weights = DEFAULT_WEIGHTS.into_iter().filter(|(name, _)| job.join(name).exists());
    weights.try_for_each(|(name, whole)| {
        write(
            &job.join(name),
            (whole * cpus.get()).div_ceil(node_cpus.get().max(1)).clamp(1, whole),
        )
    })
}

/// Under v1, Slurm leaves jobs in `slurmd`'s cpu cgroup, where each thread weighs as much as a cpu.
fn make_cpu_cgroup(process: Pid, attempt: Attempt, cpus: Millicores) -> io::Result<PathBuf> {
    let name = format!("snugfit-{}", attempt.name());
    let present = membership::folder(process, "cpu").filter(|it| it.join("cpu.shares").exists());
    let present = present.ok_or_else(|| io::Error::other("its job has no cpu cgroup"))?;
    let own = if present.ends_with(&name) { present } else { present.join(name) };
    fs::create_dir_all(&own).map_err(at(&own))?;
    write(&own.join("cpu.shares"), cpus::shares(cpus))?;
    write(&own.join("cgroup.procs"), process).map(|()| own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_cgroups_get_the_request_under_either_version_and_keep_their_swap() {
        let top = tempfile::tempdir().unwrap();
        let step = top.path().join("scope/job_7/step_batch");
        fs::create_dir_all(&step).unwrap();
        let levels = levels_of_job(&step);
        assert_eq!(levels, [step.parent().unwrap(), &step]);
        let files = [
            ("memory.limit_in_bytes", "100", "400"),
            ("memory.memsw.limit_in_bytes", "150", "450"),
            ("memory.high", "100", "400"),
            ("memory.max", "max", "max"),
            ("cpu.weight", "100", "4"),
        ];
        files.iter().for_each(|(name, before, _)| write(&levels[0].join(name), before).unwrap());
        for _ in 0..2 {
            levels.iter().for_each(|level| raise_memory(level, Bytes::new(400)).unwrap());
        }
        weigh_job(&levels[0], Millicores::new(300), Millicores::cpus(8)).unwrap();
        for (name, _, after) in files {
            assert_eq!(fs::read_to_string(levels[0].join(name)).unwrap(), after, "{name}");
        }
        assert_eq!(fs::read_dir(&step).unwrap().count(), 0);
    }
}
