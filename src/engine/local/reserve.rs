//! Keeping tasks from filling the host's own disk.
//!
//! Sparse volumes can promise more than the host has. Once its free space is within a margin of
//! the reserve and still falling, the tasks that are writing are ended. A server also starts none
//! until there is room again.

use std::{
    collections::BTreeMap,
    io,
    path::Path,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    thread,
    time::Duration,
};

use super::shared::Shared;
use crate::{
    engine::outcome::StopReason,
    host::{
        Locked, headroom,
        headroom::Headroom,
        process::{ProcessTable, io_counter},
        system,
    },
    model::Attempt,
    units::Bytes,
};

/// Twice the fastest that buffered writes were seen to go.
const FASTEST_WRITES_PER_MILLISECOND: Bytes = Bytes::mib(20);
const SHORTEST_POLL_MILLISECONDS: u64 = 2;
const LONGEST_POLL_MILLISECONDS: u64 = 1000;
/// A task that writes less than this, as for a log, is no threat to the disk.
const NOTICEABLE: Bytes = Bytes::mib(1);

pub(super) const WAITING: &str =
    "the disk of the state folder is nearly full, so no task starts until there is room";

/// Starts the disk monitor, which ends with the engine.
pub(super) fn guard(shared: &Arc<Shared>) -> io::Result<()> {
    let disk = DiskMonitor {
        stops_only_writers: shared.setup.is_durable,
        ..DiskMonitor::new(shared.free_at_start)
    };
    let shared = Arc::downgrade(shared);
    thread::Builder::new().spawn(move || monitor(&shared, disk)).map(drop)
}

/// Whether a task that was started now would be ended for writing.
pub(super) fn is_short(shared: &Shared) -> bool {
    shared.is_short_of_room.load(Relaxed)
}

/// Returns to the host what was deleted on a scratch, if the host is running short. The filesystem
/// would take minutes to do it by itself.
pub(super) fn trim_if_short(shared: &Shared, mount: &Path) -> io::Result<()> {
    let plenty = Bytes::new(shared.free_at_start.get() / 4 * 3);
    if shared.setup.has_volumes && headroom::measure(&shared.setup.host_folder)?.free < plenty {
        headroom::trim(mount)?;
    }
    Ok(())
}

fn monitor(shared: &Weak<Shared>, mut disk: DiskMonitor) {
    // Busy tasks must not delay this thread. Only root may raise its priority, and other users do
    // without.
    let _ = system::raise_thread_priority();
    while let Some(shared) = shared.upgrade() {
        let folder = &shared.setup.host_folder;
        let Ok(headroom) = headroom::measure(folder) else { return };
        if shared.setup.is_durable {
            disk.widen_to(headroom.free);
            note_shortage(&shared, headroom.unclaimed < disk.line());
        }
        let setting = if shared.setup.is_durable { "--state-dir" } else { "TMPDIR" };
        for attempt in disk.attempts_to_stop(headroom, || written(&shared)) {
            let reason = format!(
                "ended because the disk that holds {} is nearly full, and snugfit keeps its last \
                 {} free; make room there, or set {setting} to a folder on a larger disk",
                folder.display(),
                disk.reserve
            );
            let handle = shared.state.locked().attempts.get(attempt).cloned();
            handle.inspect(|handle| handle.kill(StopReason::HostIsFull(reason)));
        }
        drop(shared);
        thread::sleep(disk.pause(headroom.unclaimed));
    }
}

fn note_shortage(shared: &Shared, is_short: bool) {
    match (shared.is_short_of_room.swap(is_short, Relaxed), is_short) {
        (false, true) => tracing::warn!("{WAITING}"),
        (true, false) => tracing::info!("the disk of the state folder has room again"),
        _ => {}
    }
}

/// How much each running attempt has written in its life.
fn written(shared: &Shared) -> BTreeMap<Attempt, Bytes> {
    // Writes to a tmpfs are not counted as disk writes, so there every write is counted, even one
    // to a pipe.
    let is_tmpfs = !shared.setup.has_volumes && headroom::is_in_memory(&shared.setup.host_folder);
    let counter = if is_tmpfs { "wchar:" } else { "write_bytes:" };
    let state = shared.state.locked();
    let handles: Vec<_> = state.attempts.active().map(|(id, _, it)| (id, Arc::clone(it))).collect();
    drop(state);
    let processes = ProcessTable::snapshot();
    let total = |keeper| {
        processes.tree(keeper).into_iter().map(|one| Bytes::new(io_counter(one, counter))).sum()
    };
    handles.into_iter().filter_map(|(id, it)| Some((id, total(it.keeper()?.id()?)))).collect()
}

/// Decides which attempts to stop. It measures nothing itself.
struct DiskMonitor {
    reserve: Bytes,
    /// Room for what a task writes between the crossing of the line and its stop.
    margin: Bytes,
    /// This is set for a server, whose disk can fill for many reasons and whose tasks may have run
    /// for days.
    stops_only_writers: bool,
    below_line: Option<Crossing>,
}

/// The measurements from when the free space was first seen below the line.
struct Crossing {
    free: Bytes,
    written: BTreeMap<Attempt, Bytes>,
    /// The free space when the tasks were last looked at.
    last_free: Bytes,
}

impl DiskMonitor {
    /// On a small disk the reserve and the margin shrink, so that most of what is `free` can always
    /// be used.
    fn new(free: Bytes) -> Self {
        let share = |divisor| Bytes::mib((free.get() >> 20) / divisor);
        let (reserve, margin) = (share(10).min(Bytes::gib(1)), share(4).min(Bytes::mib(512)));
        Self { reserve, margin, stops_only_writers: false, below_line: None }
    }

    /// A server may have been started while its disk was nearly full.
    fn widen_to(&mut self, free: Bytes) {
        let wider = Self::new(free);
        (self.reserve, self.margin) =
            (self.reserve.max(wider.reserve), self.margin.max(wider.margin));
    }

    fn line(&self) -> Bytes {
        self.reserve + self.margin
    }

    fn pause(&self, free: Bytes) -> Duration {
        let until_line = (free - self.line()).get() / FASTEST_WRITES_PER_MILLISECOND.get();
        Duration::from_millis(
            until_line.clamp(SHORTEST_POLL_MILLISECONDS, LONGEST_POLL_MILLISECONDS),
        )
    }

    /// The attempts to end now. `written` is costly, and is called only near the reserve.
    fn attempts_to_stop(
        &mut self,
        headroom: Headroom,
        written: impl FnOnce() -> BTreeMap<Attempt, Bytes>,
    ) -> Vec<Attempt> {
        let free = headroom.unclaimed;
        if free >= self.line() {
            self.below_line = None;
            return Vec::new();
        }
        let Some(crossing) = &mut self.below_line else {
            self.below_line = Some(Crossing { free, written: written(), last_free: free });
            return Vec::new();
        };
        if crossing.last_free - free < NOTICEABLE {
            crossing.last_free = crossing.last_free.max(free);
            return Vec::new();
        }
        crossing.last_free = free;
        let written = written();
        let before = |attempt| crossing.written.get(attempt).copied().unwrap_or_default();
        let writers = written.iter().filter(|&(id, &bytes)| bytes - before(id) >= NOTICEABLE);
        let writers: Vec<Attempt> = writers.map(|(&attempt, _)| attempt).collect();
        // Swap and preallocation take space without any task being seen to write.
        let is_last_chance = headroom.free < self.reserve + Bytes::new(self.margin.get() / 4);
        if writers.is_empty() && is_last_chance && free < crossing.free && !self.stops_only_writers
        {
            return written.into_keys().collect();
        }
        writers
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TaskId;

    const IDLE: Attempt = Attempt { task: TaskId(1), number: 1 };
    const WRITER: Attempt = Attempt { task: TaskId(2), number: 1 };

    fn look(disk: &mut DiskMonitor, free_mib: u64, written_mib: u64) -> Vec<Attempt> {
        let written = [(IDLE, Bytes::gib(50)), (WRITER, Bytes::mib(written_mib))];
        let free = Bytes::mib(free_mib);
        disk.attempts_to_stop(Headroom { free, unclaimed: free }, || written.into())
    }

    #[test]
    fn only_a_task_that_writes_below_the_line_is_ended() {
        let mut disk = DiskMonitor::new(Bytes::gib(100));
        assert_eq!(look(&mut disk, 2000, 0), []);
        assert_eq!(look(&mut disk, 1500, 500), []);
        assert_eq!(look(&mut disk, 1480, 520), [WRITER]);
    }

    #[test]
    fn a_task_that_writes_to_another_disk_is_not_stopped() {
        let mut disk = DiskMonitor::new(Bytes::gib(100));
        assert_eq!(look(&mut disk, 1500, 0), []);
        assert_eq!(look(&mut disk, 1500, 900), []);
    }

    #[test]
    fn with_no_writer_in_sight_all_are_ended_before_the_reserve() {
        let mut disk = DiskMonitor::new(Bytes::gib(100));
        assert_eq!(look(&mut disk, 1500, 0), []);
        assert_eq!(look(&mut disk, 1300, 0), []);
        assert_eq!(look(&mut disk, 1100, 0), [IDLE, WRITER]);
    }

    #[test]
    fn a_server_ends_no_task_for_what_others_write() {
        let mut disk =
            DiskMonitor { stops_only_writers: true, ..DiskMonitor::new(Bytes::gib(100)) };
        for free_mib in [1500, 1100, 0] {
            assert_eq!(look(&mut disk, free_mib, 0), []);
        }
    }

    #[test]
    fn polls_quicken_towards_the_line() {
        let disk = DiskMonitor::new(Bytes::gib(100));
        let pauses = [100_000, 3536, 1000].map(|mib| disk.pause(Bytes::mib(mib)).as_millis());
        assert_eq!(pauses, [1000, 100, 2]);
    }
}
