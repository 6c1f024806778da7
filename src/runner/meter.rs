//! Measuring the cpu time and storage traffic of a job's stage, and the memory that the agent misses.
//!
//! The kernel adds a process's counts to its parent's when the parent waits for it, so the runner's
//! tree of processes has nearly everything at the end. It lacks what ran outside it, and what was
//! still running when its container ended. Readings taken while an executor runs cover those.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use rustix::process::Pid;

use super::{
    outside_memory::OutsideReadings,
    runtime::{Accounting, wait_until},
};
use crate::{
    host::{accounting, cgroup::Cgroup, process},
    protocol::OutsideMemory,
    task::Consumption,
};

/// The pause between readings is this part of the executor's time so far, up to [`LONGEST_PAUSE`].
const PAUSE_DIVISOR: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long the tree's root is given to wait for the processes that have just ended.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Meter {
    /// The process that the runner and all its orphans descend from. Without one, nothing is known.
    root: Option<Pid>,
    cgroup: Option<Cgroup>,
    tree_at_start: Consumption,
    cgroup_at_start: Option<Duration>,
    /// What earlier executors have consumed that the tree's counts lack.
    uncounted: Consumption,
    outside_memory: OutsideMemory,
    executor: RefCell<Option<Readings>>,
}

/// The highest readings while one executor ran.
struct Readings {
    began: Instant,
    due: Instant,
    tree: Consumption,
    outside: Consumption,
    outside_memory: OutsideReadings,
}

impl Meter {
    pub(super) fn start(root: Option<Pid>) -> Self {
        let cgroup = Cgroup::of_task();
        Self {
            root,
            tree_at_start: settled_reading(root),
            cgroup_at_start: cgroup.as_ref().and_then(Cgroup::cpu_time),
            cgroup,
            uncounted: Consumption::ZERO,
            outside_memory: OutsideMemory::None,
            executor: RefCell::default(),
        }
    }

    /// Call this often while an executor runs.
    pub(super) fn read_if_due(&self, accounting: impl FnOnce() -> Accounting) {
        if self.executor.borrow().as_ref().is_none_or(|it| it.due <= Instant::now()) {
            self.read(accounting());
        }
    }

    pub(super) fn read(&self, accounting: Accounting) {
        let tree = self.root.map(process::tree).unwrap_or_default();
        let outside = match &accounting {
            Accounting::InTree => Consumption::ZERO,
            Accounting::Reported(consumption) => *consumption,
            Accounting::Detached(None) => Consumption::UNKNOWN,
            // A program called `docker` may be podman, whose containers are in the tree.
            Accounting::Detached(Some(it)) if tree.contains(&it.first) => Consumption::ZERO,
            Accounting::Detached(Some(it)) => accounting::of_tree(&process::tree(it.first)),
        };
        let (processes, now) = (tree, Instant::now());
        let tree = accounting::of_tree(&processes);
        let mut executor = self.executor.borrow_mut();
        let readings = executor.get_or_insert_with(|| Readings {
            began: now,
            due: now,
            tree,
            outside,
            outside_memory: OutsideReadings::new(),
        });
        readings.outside_memory.read(&accounting, &processes, now - readings.began);
        readings.due = now + ((now - readings.began) / PAUSE_DIVISOR).min(LONGEST_PAUSE);
        (readings.tree, readings.outside) =
            (readings.tree.max(tree), readings.outside.max(outside));
    }

    /// Call this once no process of the executor is left.
    pub(super) fn end_executor(&mut self) {
        if let Some(Readings { tree, outside, outside_memory, .. }) = self.executor.take() {
            self.outside_memory = self.outside_memory.max(outside_memory.total());
            self.uncounted = self.uncounted + (tree - settled_reading(self.root)) + outside;
        }
    }

    pub(super) fn outside_memory(&self) -> OutsideMemory {
        self.outside_memory
    }

    pub(super) fn finish(self) -> Consumption {
        let cgroup_now = self.cgroup.as_ref().and_then(Cgroup::cpu_time);
        let in_cgroup = cgroup_now.zip(self.cgroup_at_start).map(|(a, b)| a.saturating_sub(b));
        (settled_reading(self.root) - self.tree_at_start + self.uncounted)
            .with_cgroup_time(in_cgroup)
    }
}

/// A reading during which no process ended. One that ends can be missed, together with all its
/// children, and without root the I/O counts of one that has not been waited for cannot be read.
fn settled_reading(root: Option<Pid>) -> Consumption {
    let Some(root) = root else { return Consumption::UNKNOWN };
    let mut reading = Consumption::UNKNOWN;
    wait_until(SETTLE_TIMEOUT, || {
        let tree = process::tree(root);
        reading = reading.max(accounting::of_tree(&tree));
        !tree.iter().copied().any(process::is_exiting) && tree == process::tree(root)
    });
    reading
}
