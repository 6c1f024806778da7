//! How much more memory this process can allocate, and a clean exit when it runs out.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    fs, io,
    io::Write,
    sync::OnceLock,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{cgroup::Cgroup, keyed_number, machine};
use crate::units::Bytes;

/// The kernel's page tables and the program's own code take about 1/32 of a memory limit.
const OVERHEAD_SHARE: u64 = 32;

/// What to write to standard error, and the status to exit with, when an allocation fails.
static EXIT: OnceLock<(String, u8)> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Available {
    pub memory: Bytes,
    /// Which limit applies, in words for the user.
    pub bound: &'static str,
}

/// The memory left under the tightest limit. `None` on a system that does not report it.
pub(crate) fn available() -> Option<Available> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let kib = |key| keyed_number(&meminfo, key).map(|kib| Bytes::new(kib) * 1024);
    let less_overhead = |memory: Bytes| memory - Bytes::new(memory.get() / OVERHEAD_SHARE);
    let free = less_overhead(kib("MemAvailable:")? + kib("SwapFree:")?);
    let limit = machine().ok().map(|it| it.memory).filter(|&it| Some(it) < kib("MemTotal:"));
    let left = |limit: Option<Bytes>, used| Some(limit? - own_size(used)?);
    let ulimit = |resource| getrlimit(resource).current.map(Bytes::new);
    let in_cgroup = Cgroup::own().ok().and_then(|cgroup| cgroup.memory_left());
    let job = "the memory limit of this job or container";
    let bounds = [
        (in_cgroup.map(less_overhead), job),
        (Some(free), "the rest of this machine's work"),
        (left(limit.map(less_overhead), "RssAnon:"), job),
        (left(ulimit(Resource::As), "VmSize:"), "`ulimit -v`"),
        (left(ulimit(Resource::Data), "VmData:"), "`ulimit -d`"),
    ];
    let known = |(memory, bound): (Option<Bytes>, _)| Some(Available { memory: memory?, bound });
    bounds.into_iter().filter_map(known).min()
}

fn own_size(key: &str) -> Option<Bytes> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    keyed_number(&status, key).map(|kib| Bytes::new(kib) * 1024)
}

/// A limit that makes allocations past a size fail, until it is dropped. Without it the kernel
/// would grant them, and kill the process once the memory was used. Child processes inherit the
/// limit.
pub(crate) struct Cap(Rlimit);

impl Cap {
    pub(crate) fn allowing(more: Bytes) -> io::Result<Self> {
        let before = getrlimit(Resource::Data);
        let cap = (own_size("VmData:").unwrap_or_default() + more).get();
        let current = Some(before.current.map_or(cap, |limit| limit.min(cap)));
        setrlimit(Resource::Data, Rlimit { current, ..before })?;
        Ok(Self(before))
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        // A soft limit can always be raised to what it was.
        let _ = setrlimit(Resource::Data, self.0);
    }
}

/// Makes any later failed allocation end the process with this message and status, instead of
/// aborting.
pub(crate) fn exit_when_exhausted(message: String, status: u8) {
    EXIT.get_or_init(|| (message, status));
}

/// A wrapper round the system's allocator. Stable Rust has no other way to act on a failed
/// allocation.
#[derive(Debug)]
pub struct Allocator;

#[inline]
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        on_exhaustion();
    }
    block
}

/// This function must not allocate.
#[cold]
fn on_exhaustion() {
    if let Some((message, status)) = EXIT.get() {
        // If standard error is closed, there is nowhere to report that.
        let _ = io::stderr().write_all(message.as_bytes());
        signal_hook::low_level::exit((*status).into());
    }
}

#[expect(unsafe_code, reason = "an allocator's interface is unsafe")]
// SAFETY: Each call goes to `System` unchanged, and gives its result or does not return.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are those that `System` needs.
        checked(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are those that `System` needs.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: `System` made the block, and the caller's promises are those that it needs.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `System` made the block, and the caller's promises are those that it needs.
        unsafe { System.dealloc(block, layout) }
    }
}
