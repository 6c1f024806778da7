//! Stubs for the functions of `linux.rs`, for a system on which no task runs.

use std::{
    ffi::CStr,
    fs::File,
    io,
    ops::Range,
    path::Path,
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use rustix::{
    process::{Pid, Signal},
    time::{ClockId, clock_gettime},
};

use crate::{task::Consumption, units::Bytes};

fn unsupported<T>(what: &str) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, format!("{what} needs Linux")))
}

pub(crate) fn require_linux(what: &str) -> io::Result<()> {
    unsupported(what)
}

pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

pub(crate) fn handle(_: &Path) -> io::Result<File> {
    unsupported("staging a task's files")
}

pub(crate) fn handle_unfollowed(path: &Path) -> io::Result<File> {
    handle(path)
}

pub(crate) fn handle_within(_: Option<&File>, path: &Path) -> io::Result<File> {
    handle(path)
}

pub(crate) fn next_data(_: &File, _: u64) -> io::Result<Option<Range<u64>>> {
    unsupported("staging a task's files")
}

pub(crate) fn unnamed_file(_: &Path, _: u32) -> io::Result<File> {
    unsupported("staging a task's files")
}

pub(crate) fn name_file(_: &File, _: &Path) -> io::Result<()> {
    unsupported("staging a task's files")
}

pub(crate) fn memory_file() -> io::Result<File> {
    unsupported("calling a container runtime")
}

pub(crate) fn make_fifo(_: &Path) -> io::Result<()> {
    unsupported("running a pod's executors")
}

pub(crate) fn is_in_memory(_: &Path) -> bool {
    false
}

pub(crate) fn sync_filesystem(_: &Path) -> io::Result<()> {
    unsupported("trimming a scratch")
}

pub(crate) fn sync_filesystem_of(_: &File) -> io::Result<()> {
    unsupported("scratch")
}

pub(crate) fn try_allocating(_: &Path, _: Bytes) -> io::Result<()> {
    unsupported("checking a full scratch")
}

pub(crate) fn mount(_: &str, _: &Path, _: &Path, _: &CStr) -> io::Result<()> {
    unsupported("mounting a scratch")
}

pub(crate) fn unmount(_: &Path) -> io::Result<()> {
    unsupported("unmounting a scratch")
}

pub(crate) fn detach(folder: &Path) -> io::Result<()> {
    unmount(folder)
}

pub(crate) fn adopt_orphans() -> io::Result<()> {
    unsupported("running a task")
}

pub(crate) fn wait_and_measure(mut child: Child) -> io::Result<(ExitStatus, Consumption)> {
    Ok((child.wait()?, Consumption::UNKNOWN))
}

pub(crate) fn signal_at_parents_death(_: Signal) -> io::Result<()> {
    unsupported("running a task")
}

pub(crate) fn signal_if(_: Pid, _: Signal, _: impl Fn() -> bool) -> io::Result<()> {
    unsupported("ending a task")
}

pub(crate) fn name_thread(_: &CStr) -> io::Result<()> {
    unsupported("naming a thread")
}

pub(crate) fn raise_thread_priority() -> io::Result<()> {
    unsupported("raising a thread's priority")
}

pub(crate) fn lock_memory() -> io::Result<()> {
    unsupported("locking memory")
}

pub(crate) fn affinity() -> io::Result<Vec<usize>> {
    unsupported("binding a task to cpus")
}

pub(crate) fn set_affinity(_: Option<Pid>, _: &[usize]) -> io::Result<()> {
    affinity().map(drop)
}

pub(crate) fn current_cpu() -> usize {
    0
}

pub(crate) fn lock_name(_: &str) -> io::Result<std::os::fd::OwnedFd> {
    unsupported("sharing out cpus")
}

pub(crate) fn release_large_blocks() {}

pub(crate) fn page_size() -> Bytes {
    Bytes::new(4096)
}

pub(crate) fn event_counter() -> io::Result<File> {
    unsupported("watching a cgroup")
}

pub(crate) fn end_with_this_thread(_: &mut Command) {}

pub(crate) fn give_host_name(_: &mut Command, _: String) {}
