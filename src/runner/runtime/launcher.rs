//! The interface that each runtime implements, and what a runtime is told about its task.

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::Pid;

use crate::{
    growth::MemoryReading,
    host::cgroup::MemoryCgroup,
    protocol::Job,
    runner::{
        files::{AllowedFolders, Entry, Tree},
        plan::{Plan, Step},
    },
    task::Consumption,
    units::Bytes,
};

/// What the executors of one task have in common.
pub(in crate::runner) struct TaskContext<'a> {
    pub job: &'a Job,
    /// The job's own folder.
    pub folder: &'a Path,
    pub plan: &'a Plan<'a>,
    pub tree: &'a Tree,
    pub allowed: &'a AllowedFolders,
    /// The private folder that holds the tree.
    pub scratch: &'a Path,
    /// Folders of this machine that are mounted in place, each with its path in the container.
    pub in_place: Vec<(PathBuf, Entry)>,
}

/// Where the cpu time and I/O of an executor are counted.
pub(in crate::runner) enum Accounting {
    /// Its processes descend from the runner's command.
    InTree,
    /// A daemon has started it. This is its container, while that is known to run.
    Detached(Option<Detached>),
    /// Its processes cannot be seen, and it has reported this so far.
    Reported(Consumption),
}

#[derive(Clone)]
pub(in crate::runner) struct Detached {
    pub first: Pid,
    /// The cgroup that the container started in. What it allocated there stays there if its
    /// processes are moved.
    pub memory_cgroup: Option<MemoryCgroup>,
    /// That cgroup just before its processes were moved, since systemd removes it once it is empty.
    pub before_move: Option<MemoryReading>,
}

pub(in crate::runner) trait Launcher {
    fn command(&mut self, context: &TaskContext<'_>, step: &Step<'_>) -> io::Result<Command>;

    /// The executor's exit code, given the command's. A failure of the runtime is an error.
    fn exit_code(&mut self, status: i32, stderr: &str) -> io::Result<i32>;

    /// Whether the runtime saw a process of the executor that has just ended run out of memory.
    fn was_out_of_memory(&self, _context: &TaskContext<'_>) -> bool {
        false
    }

    /// For the executor that is running or has just ended.
    fn accounting(&self) -> Accounting {
        Accounting::InTree
    }

    /// Cleans up after every command, however it ended. Afterwards no process of the executor is
    /// left.
    fn clear(&mut self, context: &TaskContext<'_>) -> io::Result<()>;

    /// The most memory that the executor needed, if its container has reported that itself.
    fn peak_memory(&self) -> Option<Bytes> {
        None
    }
}
