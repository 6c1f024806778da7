//! Detecting, while an executor runs, that its task has run out of memory or disk.

use std::{
    cell::{Cell, OnceCell},
    io,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use crate::{host::cgroup::Cgroup, protocol::Job};

static IS_OUT_OF_DISK: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Installs the handler for the agent's out-of-disk signal, which can come at any stage and would
/// otherwise end this process.
pub(super) fn listen() -> io::Result<()> {
    signal_hook::flag::register(Job::OUT_OF_DISK.as_raw(), Arc::clone(&IS_OUT_OF_DISK)).map(drop)
}

/// Watches one executor for running out of memory or disk.
pub(super) struct ShortageMonitor {
    /// The task's own cgroup. Without one, an OOM kill could be any other program's.
    cgroup: Option<Cgroup>,
    /// Under cgroup v1 a container's kill count is lost with the container, so a kill is
    /// remembered.
    has_seen_kill: Cell<bool>,
    out_of_disk_since: OnceCell<Instant>,
}

impl ShortageMonitor {
    pub(super) fn watch() -> Self {
        let (has_seen_kill, out_of_disk_since) = Default::default();
        Self { cgroup: Cgroup::of_task(), has_seen_kill, out_of_disk_since }
    }

    /// Whether the kernel has killed any of the task's processes.
    pub(super) fn is_out_of_memory(&self) -> bool {
        if self.cgroup.as_ref().is_some_and(Cgroup::has_oom_kills) {
            self.has_seen_kill.set(true);
        }
        self.has_seen_kill.get()
    }

    pub(super) fn is_out_of_disk(&self) -> bool {
        IS_OUT_OF_DISK.load(Relaxed)
    }

    /// Whether an executor that is still running is to be ended now.
    pub(super) fn must_end(&self) -> bool {
        let waited = || self.out_of_disk_since.get_or_init(Instant::now).elapsed();
        self.is_out_of_memory() || self.is_out_of_disk() && waited() >= Job::TIME_TO_FAIL
    }
}
