//! The thread that measures tasks' memory, reports their use, and preempts one when memory is short.
//!
//! Tasks can allocate faster than it looks. The kernel then kills a preemptible task, because of
//! the OOM scores, and that counts as a preemption too. No task waits for this thread, so none
//! hangs if the daemon dies.

mod bound;
mod effects;
mod monitor;
mod task;

pub(super) use monitor::MemoryMonitor;
