//! One look at the memory of a cgroup.

use crate::units::Bytes;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MemoryReading {
    /// What is in memory and cannot be dropped: anonymous, shared, locked and kernel memory.
    pub resident: Bytes,
    /// What is only in swap.
    pub swapped: Bytes,
    /// What is charged to the cgroup and can be dropped, which is mostly page cache.
    pub cache: Bytes,
    /// The kernel's mark of the most that `resident` and `cache` have been together, if it has one.
    pub high_water: Option<Bytes>,
    /// How often the cgroup has reached its limit.
    pub limit_hits: u64,
    /// The most that all page faults so far can have allocated.
    pub faulted: Bytes,
}

impl MemoryReading {
    pub(crate) fn need(&self) -> Bytes {
        self.resident + self.swapped
    }
}
