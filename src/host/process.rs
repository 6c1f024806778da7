//! Finding processes, by descent or by a mark in their environment.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use rustc_hash::FxHashMap;
use rustix::process::{Pid, Signal, geteuid, kill_process};

use super::keyed_number;

/// Processes that fork while they are being killed need another round.
const KILL_ROUNDS: usize = 400;

/// Who is whose child, at one moment.
pub(crate) struct Family(FxHashMap<Pid, Vec<Pid>>);

impl Family {
    pub(crate) fn now() -> Self {
        let mut children: FxHashMap<Pid, Vec<Pid>> = FxHashMap::default();
        for (parent, child) in all().filter_map(|process| Some((parent(process)?, process))) {
            children.entry(parent).or_default().push(child);
        }
        Self(children)
    }

    pub(crate) fn children(&self, parent: Pid) -> &[Pid] {
        self.0.get(&parent).map_or(&[], Vec::as_slice)
    }

    /// `root`, then all its descendants, parents first.
    pub(crate) fn tree(&self, root: Pid) -> Vec<Pid> {
        let mut tree = vec![root];
        let mut next = 0;
        while let Some(&parent) = tree.get(next) {
            // An id that was reused during the scan could close a circle.
            tree.extend(self.children(parent).iter().filter(|&&child| child != root));
            next += 1;
        }
        tree
    }
}

/// A counter of `/proc/PID/io`, which includes the children that `process` has waited for.
pub(crate) fn io_counter(process: Pid, key: &str) -> u64 {
    let counters = fs::read_to_string(folder(process).join("io")).unwrap_or_default();
    keyed_number(&counters, key).unwrap_or(0)
}

/// Whether this process was started with `signal` ignored, as `nohup` does with a hang-up.
pub(crate) fn ignores(signal: Signal) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
}

/// Kills this user's other processes that were started with `variable` set to `value`.
pub(crate) fn kill_marked(variable: &str, value: &str) {
    let mark = format!("{variable}={value}");
    let is_marked = |&process: &Pid| {
        let folder = folder(process);
        process != rustix::process::getpid()
            && fs::metadata(&folder).is_ok_and(|metadata| metadata.uid() == geteuid().as_raw())
            && fs::read(folder.join("environ"))
                .is_ok_and(|all| all.split(|&byte| byte == 0).any(|one| one == mark.as_bytes()))
    };
    for _ in 0..KILL_ROUNDS {
        let killed = all().filter(is_marked).filter(|&one| kill_process(one, Signal::KILL).is_ok());
        if killed.count() == 0 {
            return;
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

fn parent(process: Pid) -> Option<Pid> {
    let stat = fs::read(folder(process).join("stat")).ok()?;
    // The program's name comes before, in brackets, and can hold any byte.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    Pid::from_raw(fields.split_whitespace().nth(1)?.parse().ok()?)
}

fn folder(process: Pid) -> PathBuf {
    Path::new("/proc").join(process.as_raw_nonzero().to_string())
}
