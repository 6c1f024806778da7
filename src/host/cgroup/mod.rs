//! Control groups, v1 and v2. New ones are only ever made below this process's own.

mod cgroupfs;
mod delegation;
mod memory;
mod own;

pub(crate) use memory::{MemoryCgroup, OomNotices};

use std::{
    fs::File,
    io,
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rustc_hash::FxHashSet;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use self::cgroupfs::{
    EXIT_TIMEOUT, make_folder, processes_in, read, remove_folder, size, subfolders, write,
};
use super::{accounting, at, cpus, keyed_number, swap, unless_gone};
use crate::{
    task::Activity,
    units::{Bytes, Millicores},
};

const CPU_PERIOD_MICROS: u64 = 100_000;

/// The path of a cgroup, which need not exist. It can be serialised for another process to use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cgroup {
    V1 { memory: PathBuf, cpu: PathBuf, freezer: PathBuf },
    V2(PathBuf),
}

impl Cgroup {
    /// The path of a cgroup below this one.
    pub(crate) fn child(&self, name: &str) -> Self {
        match self {
            Self::V1 { memory, cpu, freezer } => Self::V1 {
                memory: memory.join(name),
                cpu: cpu.join(name),
                freezer: freezer.join(name),
            },
            Self::V2(folder) => Self::V2(folder.join(name)),
        }
    }

    /// Creates the cgroup, unless it exists. Its parent must exist.
    pub(crate) fn create(&self) -> io::Result<()> {
        match self {
            Self::V1 { .. } => self.folders().into_iter().try_for_each(make_folder),
            Self::V2(folder) => delegation::create(folder),
        }
    }

    /// Limits a new cgroup's memory. With `may_swap`, what is over the limit goes to swap.
    pub(crate) fn limit_memory(&self, limit: Bytes, may_swap: bool) -> io::Result<()> {
        let limit = limit.get().to_string();
        // The swap limit files are missing where the kernel does not account for swap.
        match self {
            Self::V1 { memory, .. } => {
                write(memory, "memory.limit_in_bytes", &limit)?;
                write(memory, "memory.swappiness", if may_swap { "60" } else { "0" })?;
                let both = if may_swap { "-1" } else { &limit };
                unless_gone(write(memory, "memory.memsw.limit_in_bytes", both))
            }
            Self::V2(folder) => {
                write(folder, "memory.max", &limit)?;
                unless_gone(write(folder, "memory.swap.max", if may_swap { "max" } else { "0" }))
            }
        }
    }

    /// Whether the kernel offers [`limit_cpus`](Self::limit_cpus) here.
    pub(crate) fn can_limit_cpus(&self) -> bool {
        match self {
            Self::V1 { cpu, .. } => cpu.join("cpu.cfs_quota_us").exists(),
            Self::V2(folder) => folder.join("cpu.max").exists(),
        }
    }

    /// Limits cpu time. A limit below the kernel's minimum, a hundredth of a cpu, is raised to
    /// that.
    pub(crate) fn limit_cpus(&self, cpus: Millicores) -> io::Result<()> {
        let quota = cpus.get().max(10).saturating_mul(CPU_PERIOD_MICROS / 1000);
        let result = match self {
            Self::V1 { cpu, .. } => write(cpu, "cpu.cfs_period_us", &CPU_PERIOD_MICROS.to_string())
                .and_then(|()| write(cpu, "cpu.cfs_quota_us", &quota.to_string())),
            Self::V2(folder) => write(folder, "cpu.max", &format!("{quota} {CPU_PERIOD_MICROS}")),
        };
        match result {
            // The quota is above an ancestor's quota or the kernel's maximum, so it would limit
            // nothing.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            result => result,
        }
    }

    /// Gives the cgroup a share of contended cpus in proportion to `cpus`, where the kernel can.
    pub(crate) fn weigh_cpus(&self, cpus: Millicores) -> io::Result<()> {
        // Under v2 one cpu has the default weight, and the bounds are the kernel's.
        let weight = (cpus.get() / 10).clamp(1, 10_000);
        unless_gone(match self {
            Self::V1 { cpu, .. } => write(cpu, "cpu.shares", &cpus::shares(cpus).to_string()),
            Self::V2(folder) => write(folder, "cpu.weight", &weight.to_string()),
        })
    }

    /// What [`limit_cpus`](Self::limit_cpus) has set, if anything.
    pub(crate) fn cpu_limit(&self) -> Option<Millicores> {
        let quota = match self {
            Self::V1 { cpu, .. } => read(cpu, "cpu.cfs_quota_us"),
            Self::V2(folder) => read(folder, "cpu.max"),
        };
        let quota: u64 = quota.ok()?.split_whitespace().next()?.parse().ok()?;
        Some(Millicores::new(quota / (CPU_PERIOD_MICROS / 1000)))
    }

    /// How many processes in this cgroup or below it the kernel has killed for lack of memory.
    pub(crate) fn oom_kills(&self) -> io::Result<u64> {
        let count = |folder, file| Ok(keyed_number(&read(folder, file)?, "oom_kill").unwrap_or(0));
        match self {
            // Under v1 a cgroup counts only its own kills, and the count is lost with the cgroup.
            Self::V1 { memory, .. } => {
                let children = subfolders(memory).into_iter().map(|name| self.child(&name));
                let below: u64 = children.flat_map(|child| child.oom_kills()).sum();
                count(memory, "memory.oom_control").map(|own| own + below)
            }
            Self::V2(folder) => count(folder, "memory.events"),
        }
    }

    /// False if the count cannot be read.
    pub(crate) fn has_oom_kills(&self) -> bool {
        self.oom_kills().is_ok_and(|kills| kills > 0)
    }

    /// The cgroup's peak swap use where the kernel records that, and otherwise its current use.
    pub(crate) fn peak_swap(&self) -> Option<Bytes> {
        size(self.main_folder(), "memory.swap.peak").or_else(|| swap::used_by(self.main_folder()))
    }

    /// The cpu time of every process that has been in this cgroup or below it. Under v1 it is
    /// known only where `cpuacct` is mounted together with `cpu`, as systemd does.
    pub(crate) fn cpu_time(&self) -> Option<Duration> {
        let text = match self {
            // Slurm can give a job a memory cgroup and leave it in `slurmd`'s cpu cgroup.
            Self::V1 { cpu, memory, .. } if cpu.file_name() != memory.file_name() => return None,
            Self::V1 { cpu, .. } => read(cpu, "cpuacct.usage"),
            Self::V2(folder) => read(folder, "cpu.stat"),
        };
        accounting::parse_cgroup_time(&text.ok()?)
    }

    pub(crate) fn exists(&self) -> bool {
        self.folders().into_iter().all(Path::exists)
    }

    pub(crate) fn activity(&self) -> Activity {
        accounting::activity(self.tree().iter().flat_map(Self::processes))
    }

    /// Whether any process is in this cgroup or below it.
    pub(crate) fn is_populated(&self) -> bool {
        self.tree().iter().any(|cgroup| !cgroup.processes().is_empty())
    }

    /// Starts to pause the processes in this cgroup and below it, and does not wait for them.
    pub(crate) fn freeze(&self) -> io::Result<()> {
        match self {
            Self::V1 { freezer, .. } => write(freezer, "freezer.state", "FROZEN"),
            Self::V2(folder) => write(folder, "cgroup.freeze", "1"),
        }
    }

    /// Undoes [`freeze`](Self::freeze). A cgroup that is gone counts as thawed.
    pub(crate) fn thaw(&self) -> io::Result<()> {
        unless_gone(match self {
            Self::V1 { freezer, .. } => write(freezer, "freezer.state", "THAWED"),
            Self::V2(folder) => write(folder, "cgroup.freeze", "0"),
        })
    }

    /// Makes the process of `command` join this cgroup before its program starts.
    #[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
    pub(crate) fn admit(&self, command: &mut Command) -> io::Result<()> {
        let open = |folder: &Path| {
            File::options().write(true).open(folder.join("cgroup.procs")).map_err(at(folder))
        };
        let files: Vec<File> = self.folders().into_iter().map(open).collect::<io::Result<_>>()?;
        let join = move || files.iter().try_for_each(|mut file| file.write_all(b"0"));
        // SAFETY: `join` only makes system calls. It neither allocates nor takes a lock.
        unsafe { command.pre_exec(join) };
        Ok(())
    }

    /// The child cgroups whose names start with `prefix`, that have no process, and that are at
    /// least `age` old.
    pub(crate) fn empty_children(&self, prefix: &str, age: Duration) -> Vec<Self> {
        let is_old = |child: &Self| {
            let made = child.main_folder().metadata().and_then(|folder| folder.modified());
            made.is_ok_and(|made| made.elapsed().is_ok_and(|elapsed| elapsed >= age))
        };
        let names = subfolders(self.main_folder()).into_iter().filter(|it| it.starts_with(prefix));
        names.map(|name| self.child(&name)).filter(|it| is_old(it) && !it.is_populated()).collect()
    }

    /// The processes in this cgroup or below it.
    pub(crate) fn all_processes(&self) -> Vec<Pid> {
        self.tree().iter().flat_map(Self::processes).collect()
    }

    /// Sends `signal` to every process in this cgroup or below it. Returns whether there was any.
    pub(crate) fn signal_all(&self, signal: Signal) -> bool {
        let processes = self.all_processes();
        for &process in &processes {
            // The process may have ended by itself.
            let _ = kill_process(process, signal);
        }
        !processes.is_empty()
    }

    /// Kills every process in this cgroup or below it, frozen or not, and waits until all are gone.
    pub(crate) fn kill_all(&self) -> io::Result<()> {
        if let Self::V2(folder) = self {
            // `cgroup.kill` (Linux 5.14 and later) also kills processes that are forked meanwhile.
            unless_gone(write(folder, "cgroup.kill", "1"))?;
        }
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while self.signal_all(Signal::KILL) {
            // Under v1, a frozen process does not die until it is thawed.
            self.tree().iter().try_for_each(Self::thaw)?;
            if Instant::now() > deadline {
                return Err(at(self.main_folder())(io::Error::other("its processes do not end")));
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Kills the processes in this cgroup or below it, and does not wait for them. They are frozen
    /// meanwhile, so that none sees another die and carries on.
    pub(crate) fn kill_at_once(&self, is_spared: impl Fn(Pid) -> bool) -> io::Result<()> {
        // A cgroup that cannot be frozen is killed all the same.
        let _ = self.freeze();
        let mut seen = FxHashSet::default();
        loop {
            let mut new = self.all_processes();
            new.retain(|&process| seen.insert(process));
            if new.is_empty() {
                return self.tree().iter().try_for_each(Self::thaw);
            }
            for process in new.into_iter().filter(|&process| !is_spared(process)) {
                // The process may have ended by itself.
                let _ = kill_process(process, Signal::KILL);
            }
        }
    }

    /// Kills the cgroup's processes, then removes it and its descendants. It may be gone already.
    pub(crate) fn remove(&self) -> io::Result<()> {
        self.kill_all()?;
        for cgroup in self.tree().iter().rev() {
            cgroup.folders().into_iter().try_for_each(remove_folder)?;
        }
        match self {
            Self::V1 { .. } => Ok(()),
            Self::V2(folder) => delegation::restore_parent(folder),
        }
    }

    fn processes(&self) -> Vec<Pid> {
        processes_in(self.main_folder())
    }

    /// This cgroup and its descendants, parents first.
    fn tree(&self) -> Vec<Self> {
        let mut names: Vec<String> = self.folders().into_iter().flat_map(subfolders).collect();
        names.sort();
        names.dedup();
        let below = names.iter().flat_map(|name| self.child(name).tree());
        [self.clone()].into_iter().chain(below).collect()
    }

    fn main_folder(&self) -> &Path {
        let (Self::V1 { memory: folder, .. } | Self::V2(folder)) = self;
        folder
    }

    fn folders(&self) -> Vec<&Path> {
        match self {
            Self::V1 { memory, cpu, freezer } => vec![memory, cpu, freezer],
            Self::V2(folder) => vec![folder],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn kills_below_a_cgroup_are_counted_once_under_either_version() {
        let top = tempfile::tempdir().unwrap();
        let (top, below) = (top.path().to_owned(), top.path().join("below"));
        fs::create_dir(&below).unwrap();
        for (folder, v1, v2) in [(&top, 1, 3), (&below, 2, 2)] {
            let control = format!("oom_kill_disable 0\nunder_oom 0\noom_kill {v1}\n");
            fs::write(folder.join("memory.oom_control"), control).unwrap();
            fs::write(folder.join("memory.events"), format!("oom 9\noom_kill {v2}\n")).unwrap();
        }
        let v1 = Cgroup::V1 { memory: top.clone(), cpu: top.clone(), freezer: top.clone() };
        assert_eq!([v1, Cgroup::V2(top)].map(|cgroup| cgroup.oom_kills().unwrap()), [3, 3]);
    }

    #[test]
    fn the_time_of_a_cpu_cgroup_that_is_not_the_tasks_own_is_not_used() {
        let top = tempfile::tempdir().unwrap();
        let time = |name: &str| {
            let (cpu, memory) = (top.path().join(name), PathBuf::from("step_batch"));
            fs::create_dir(&cpu).unwrap();
            fs::write(cpu.join("cpuacct.usage"), "3000000000\n").unwrap();
            Cgroup::V1 { cpu, freezer: memory.clone(), memory }.cpu_time()
        };
        assert_eq!(
            ["step_batch", "slurmd.service"].map(time),
            [Some(Duration::from_secs(3)), None]
        );
    }
}
