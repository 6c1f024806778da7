//! Reading a cgroup's memory controller.

use std::{
    fs::File,
    io,
    io::Read,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use super::{
    Cgroup,
    cgroupfs::{read, size, subfolders, write},
};
use crate::{
    growth::MemoryReading,
    host::{at, keyed_number, system},
    units::Bytes,
};

/// Cgroup v1 shows the lack of a limit as a number above this.
const NO_LIMIT: Bytes = Bytes::new(1 << 62);
/// The lists of pages that only swap can free. Shared memory and tmpfs files are on them.
const RESIDENT: [&str; 3] = ["active_anon", "inactive_anon", "unevictable"];
const CACHE: [&str; 2] = ["active_file", "inactive_file"];
/// The kernel memory that cannot be reclaimed. Only cgroup v2 tells it from the rest.
const KERNEL: [&str; 6] =
    ["kernel_stack", "pagetables", "percpu", "slab_unreclaimable", "sock", "vmalloc"];

/// The folder of a cgroup's memory controller. Its figures include the cgroups below it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MemoryCgroup {
    folder: PathBuf,
    is_v2: bool,
}

impl Cgroup {
    pub(crate) fn memory(&self) -> MemoryCgroup {
        MemoryCgroup { folder: self.main_folder().into(), is_v2: matches!(self, Self::V2(_)) }
    }
}

impl MemoryCgroup {
    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// This cgroup and those above it, nearest first.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = Self> {
        let folders = self.folder.ancestors().take_while(|it| it.join("cgroup.procs").exists());
        folders.map(|folder| Self { folder: folder.into(), is_v2: self.is_v2 })
    }

    /// The limit on this very cgroup, if it has one.
    pub(crate) fn limit(&self) -> Option<Bytes> {
        let name = if self.is_v2 { "memory.max" } else { "memory.limit_in_bytes" };
        size(&self.folder, name).filter(|&limit| limit < NO_LIMIT)
    }

    pub(crate) fn has_limit_below(&self) -> bool {
        let child = |name| Self { folder: self.folder.join(name), is_v2: self.is_v2 };
        let mut children = subfolders(&self.folder).into_iter().map(child);
        children.any(|child| child.limit().is_some() || child.has_limit_below())
    }

    /// Whether neither this cgroup nor one above it forbids swapping.
    pub(crate) fn may_swap(&self) -> bool {
        let is_zero = |it: &Self, name| size(&it.folder, name) == Some(Bytes::ZERO);
        if self.is_v2 {
            return !self.ancestors().any(|it| is_zero(&it, "memory.swap.max"));
        }
        let has_no_room = |it: Self| {
            let both = size(&it.folder, "memory.memsw.limit_in_bytes");
            both.is_some() && both == it.limit()
        };
        !is_zero(self, "memory.swappiness") && !self.ancestors().any(has_no_room)
    }

    /// The [`MemoryReading::resident`] part of a reading, at less cost.
    pub(crate) fn resident(&self) -> Option<Bytes> {
        read(&self.folder, "memory.stat").ok().map(|stat| self.resident_in(&stat))
    }

    /// `None` once the cgroup has gone. Cgroup v1 does not count faults of huge pages, so
    /// `huge_faults` gives the whole machine's since the task began.
    pub(crate) fn read(&self, huge_faults: u64) -> Option<MemoryReading> {
        let size = |name| size(&self.folder, name);
        let count = |name| size(name).map_or(0, Bytes::get);
        // The mark is read first, so that the faults which raised it are all counted.
        let (high_water, limit_hits) = if self.is_v2 {
            let events = read(&self.folder, "memory.events").ok()?;
            (size("memory.peak"), keyed_number(&events, "max").unwrap_or(0))
        } else {
            let hits = count("memory.failcnt") + count("memory.memsw.failcnt");
            (size("memory.max_usage_in_bytes"), hits)
        };
        let stat = read(&self.folder, "memory.stat").ok()?;
        let sum = |keys: &[&str]| self.sum(&stat, keys);
        let (swapped, kernel_cache) = if self.is_v2 {
            let swap = size("memory.swap.current").unwrap_or_default();
            (swap - sum(&["swapcached"]), sum(&["slab_reclaimable"]))
        } else {
            (sum(&["swap"]), size("memory.kmem.usage_in_bytes").unwrap_or_default())
        };
        let huge_faults = keyed_number(&stat, "thp_fault_alloc").unwrap_or(huge_faults);
        // A huge page covers one page of 8-byte entries.
        let page = system::page_size();
        let pages = sum(&["pgfault"]).get() + huge_faults * (page.get() / 8);
        Some(MemoryReading {
            resident: self.resident_in(&stat),
            swapped,
            cache: sum(&CACHE) + kernel_cache,
            high_water,
            limit_hits,
            faulted: page * pages,
        })
    }

    /// How often a limit on this cgroup or below it has run out. Only cgroup v2 counts that.
    pub(crate) fn ooms(&self) -> Option<u64> {
        keyed_number(&read(&self.folder, "memory.events").ok()?, "oom")
    }

    /// Starts to count the times that a limit on this cgroup or above it runs out. Only cgroup v1
    /// gives such notices.
    pub(crate) fn listen_for_ooms(&self) -> io::Result<OomNotices> {
        let file = self.folder.join("memory.oom_control");
        let (control, events) = (File::open(&file).map_err(at(&file))?, system::event_counter()?);
        let request = format!("{} {}", events.as_raw_fd(), control.as_raw_fd());
        write(&self.folder, "cgroup.event_control", &request)?;
        Ok(OomNotices { events, count: 0 })
    }

    fn resident_in(&self, stat: &str) -> Bytes {
        self.sum(stat, &RESIDENT) + self.sum(stat, &KERNEL)
    }

    fn sum(&self, stat: &str, keys: &[&str]) -> Bytes {
        let prefix = if self.is_v2 { "" } else { "total_" };
        let lines = stat.lines().filter_map(|line| line.strip_prefix(prefix)?.split_once(' '));
        let numbers = lines.filter(|(key, _)| keys.contains(key)).flat_map(|(_, it)| it.parse());
        numbers.map(Bytes::new).sum()
    }
}

/// Listening ends when this is dropped.
pub(crate) struct OomNotices {
    events: File,
    count: u64,
}

impl OomNotices {
    /// The removal of the cgroup counts as one more.
    pub(crate) fn count(&mut self) -> u64 {
        let mut new = [0; 8];
        if self.events.read_exact(&mut new).is_ok() {
            self.count += u64::from_ne_bytes(new);
        }
        self.count
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn reading(is_v2: bool, files: &[(&str, &str)]) -> Option<MemoryReading> {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        MemoryCgroup { folder: folder.path().into(), is_v2 }.read(0)
    }

    fn expected() -> MemoryReading {
        MemoryReading {
            resident: Bytes::new(111),
            swapped: Bytes::new(40),
            cache: Bytes::new(3005),
            high_water: Some(Bytes::new(9000)),
            limit_hits: 7,
            faulted: system::page_size() * 2,
        }
    }

    #[test]
    fn under_v1_the_totals_count_and_kernel_memory_is_taken_for_cache() {
        let stat = "active_anon 5\ntotal_swap 40\ntotal_swapcached 9\ntotal_pgfault 2\n\
            total_inactive_anon 100\ntotal_active_anon 10\ntotal_unevictable 1\n\
            total_inactive_file 1000\ntotal_active_file 2000\n";
        let files = [
            ("memory.stat", stat),
            ("memory.max_usage_in_bytes", "9000\n"),
            ("memory.memsw.failcnt", "7\n"),
            ("memory.kmem.usage_in_bytes", "5\n"),
        ];
        assert_eq!(reading(false, &files), Some(expected()));
        assert_eq!(reading(false, &[]), None);
    }

    #[test]
    fn under_v2_kernel_memory_is_split_and_a_page_in_both_swap_and_memory_counts_once() {
        let stat = "anon 90\nshmem 10\nswapcached 9\npgfault 2\ninactive_anon 100\n\
            pagetables 10\nslab_unreclaimable 1\nslab_reclaimable 5\nactive_file 3000\n";
        let files = [
            ("memory.stat", stat),
            ("memory.peak", "9000\n"),
            ("memory.events", "high 0\nmax 7\noom 0\n"),
            ("memory.swap.current", "49\n"),
        ];
        assert_eq!(reading(true, &files), Some(expected()));
    }
}
