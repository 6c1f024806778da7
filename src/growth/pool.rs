//! What the volumes of a thin pool take of it, when to trim one, and when to limit the shared one.

use std::{collections::BTreeMap, time::Duration};

use super::{fill_rate::scaled, reading::Reading, settings::GrowthSettings};
use crate::units::Bytes;

/// A volume is trimmed once that could free this much.
const WORTH_TRIMMING: Bytes = Bytes::mib(16);
/// Between two trims a volume rests for this long, or for this many times as long as the last took.
const SHORTEST_REST: Duration = Duration::from_millis(250);
const REST_FACTOR: u32 = 4;
/// While a pool is blocked no deletion can be seen, so each volume is trimmed this often. A trim that
/// has then taken this long is itself waiting for a block.
const WHILE_BLOCKED: Duration = Duration::from_secs(10);
/// A limited volume still writes its metadata, for which this much is kept.
const LIMIT_MARGIN: Bytes = Bytes::mib(32);
/// With less room left than this, the shared volume is close to what tasks have asked for.
const CLOSE: Bytes = Bytes::mib(512);
/// A volume with no files can take this much, if it holds its own log.
const XFS_LOG: Bytes = Bytes::mib(64);

/// Both figures leave out what an empty volume has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct VolumeReading {
    /// The pool's blocks that the volume has, with those of deleted files that are not trimmed yet.
    pub mapped: Bytes,
    /// What its filesystem counts as used, written or not. There is none if that could not be read.
    pub files: Option<Bytes>,
}

/// How much a pool needs the blocks of deleted files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pressure {
    Low,
    High,
    /// Writes are waiting.
    Blocked,
}

impl Pressure {
    /// `taken` counts the blocks of deleted files, and the pages that are yet to be written.
    pub(crate) fn of(taken: Bytes, capacity: Bytes, is_blocked: bool) -> Self {
        match is_blocked {
            true => Self::Blocked,
            false if taken * 2 > capacity => Self::High,
            false => Self::Low,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct VolumeMeter {
    mapped: Bytes,
    files: Bytes,
    /// What no trim frees, such as the unused parts of blocks.
    overhead: Bytes,
    /// The most that the files have taken since the last trim began.
    most_files: Bytes,
    trim: Trim,
    is_trim_stuck: bool,
    /// Whether the files have shrunk since the reading before, in a pool that has room to wait.
    may_wait: bool,
    /// When the next trim is due, while the pool is blocked.
    blind_trim_at: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Trim {
    #[default]
    Never,
    Running {
        since: Duration,
        follows_deletion: bool,
    },
    NotBefore(Duration),
}

impl VolumeMeter {
    fn observe(&mut self, VolumeReading { mapped, files }: VolumeReading) {
        // Without a figure for the files, nothing that was written since may pass for deleted.
        self.files = files.unwrap_or(self.files.max(mapped - self.slack()));
        self.mapped = mapped;
        self.most_files = self.most_files.max(self.files);
    }

    /// Records a sample. A volume of a blocked pool that cannot be trimmed answers for its deleted
    /// files, so that its task is ended before the whole pool is.
    pub(crate) fn update(&mut self, reading: VolumeReading, pressure: Pressure, now: Duration) {
        let (before, is_blocked) = (self.files, pressure == Pressure::Blocked);
        self.observe(reading);
        // Each trim walks all the free space, so one after a long deletion is cheaper than many.
        self.may_wait = pressure == Pressure::Low && self.files < before;
        self.blind_trim_at = is_blocked.then(|| self.blind_trim_at.unwrap_or(now));
        let is_stuck =
            matches!(self.trim, Trim::Running { since, .. } if since + WHILE_BLOCKED <= now);
        self.is_trim_stuck = is_blocked && is_stuck;
    }

    /// What each volume takes of a pool, and what the pool holds, once the volumes have been trimmed
    /// and the machine's `dirty` pages written. The pool has given out `allocated` so far.
    pub(crate) fn sizes<Name: Copy + Ord>(
        meters: &BTreeMap<Name, Self>,
        allocated: Bytes,
        mut dirty: Bytes,
    ) -> (BTreeMap<Name, Bytes>, Bytes) {
        // A file that was only allocated looks like one in the page cache, so the dirty pages go
        // first to the volumes that have least to write.
        let mut meters = Vec::from_iter(meters);
        meters.sort_by_key(|(_, meter)| meter.files - meter.mapped);
        let (mut sizes, mut total) = (BTreeMap::new(), allocated);
        for (&name, meter) in meters {
            let unwritten = (meter.files - meter.mapped).min(dirty);
            dirty -= unwritten;
            sizes.insert(name, meter.mapped + unwritten - meter.reclaimable());
            total = total + unwritten - meter.reclaimable();
        }
        (sizes, total)
    }

    fn reclaimable(&self) -> Bytes {
        if self.is_trim_stuck { Bytes::ZERO } else { self.slack() - self.overhead }
    }

    pub(crate) fn is_trim_due(&self, now: Duration) -> bool {
        let has_rested = match self.trim {
            Trim::Never => true,
            Trim::Running { .. } => return false,
            // A task may write again at once, and would then find its own space still taken.
            Trim::NotBefore(due) => due <= now || self.has_deleted(),
        };
        // Files that are not written yet hide deleted ones from the first figure.
        let is_worth_it = self.reclaimable() >= WORTH_TRIMMING || self.has_deleted();
        has_rested && is_worth_it && !self.may_wait
            || self.blind_trim_at.is_some_and(|due| due <= now)
    }

    pub(crate) fn start_trim(&mut self, now: Duration) {
        self.trim = Trim::Running { since: now, follows_deletion: self.has_deleted() };
        self.most_files = self.files;
        self.blind_trim_at = self.blind_trim_at.and(Some(now + WHILE_BLOCKED));
    }

    pub(crate) fn finish_trim(&mut self, after: Option<VolumeReading>, now: Duration) {
        let Trim::Running { since, follows_deletion } = self.trim else { return };
        self.trim = Trim::NotBefore(now + SHORTEST_REST.max((now - since) * REST_FACTOR));
        after.inspect(|&reading| self.observe(reading));
        // XFS may still be discarding files that were just deleted, so a second trim must confirm
        // that what is left will stay.
        if !follows_deletion && !self.has_deleted() {
            self.overhead = self.slack();
        }
    }

    /// The most that the volume's files may take in all, if `room` more of the pool is theirs. Files
    /// that were allocated and are not even in the page cache will need their part of it too.
    pub(crate) fn allowance(&self, room: Bytes, dirty: Bytes) -> Bytes {
        self.files.min(self.mapped + dirty) + room
    }

    fn has_deleted(&self) -> bool {
        self.most_files - self.files >= WORTH_TRIMMING
    }

    fn slack(&self) -> Bytes {
        self.mapped - self.files
    }
}

/// How much of what is free to keep from the shared volume, which has `beyond` more than the tasks'
/// allowances for images. `owed` is what tasks may still write to their own volumes.
///
/// Direct pods and jobs have room there too, so nothing is kept until the volume is close to `owed`.
pub(super) fn reserved_from_shared(reading: &Reading, beyond: Bytes, owed: Bytes) -> Bytes {
    let margin = CLOSE.min(Bytes::new(reading.capacity.get() / 32));
    if beyond > XFS_LOG && reading.free < owed + margin { owed } else { Bytes::ZERO }
}

/// The reading of a pool that will hold `expected` once it has been trimmed and written to. One
/// that is blocked reads as full, so that it grows.
pub(crate) fn pool_reading(capacity: Bytes, expected: Bytes, is_blocked: bool) -> Reading {
    let used = if is_blocked { expected.max(capacity) } else { expected };
    let (free, reclaimable) = (capacity - used, used - expected);
    Reading { capacity, used, free, is_blocked, reclaimable, ..Reading::default() }
}

/// How much more the shared volume of a pool that cannot grow may take, if it is to be limited.
/// `owed` is what tasks may still write to their own volumes.
///
/// With a limit, a writer gets ENOSPC and does not wait in vain. A kubelet takes any limit for a
/// full disk and evicts pods, so there it begins only once the pool is as full as such a disk.
pub(crate) fn shared_limit(
    reading: &Reading,
    owed: Bytes,
    settings: &GrowthSettings,
) -> Option<Bytes> {
    let free = reading.free + reading.reclaimable;
    let room = free - owed - LIMIT_MARGIN;
    let is_roomy = settings.eviction_share > 0.0
        && room >= CLOSE
        && free >= scaled(reading.capacity, settings.eviction_share);
    (!is_roomy).then_some(room)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn reading(mapped_mib: u64, files_mib: u64) -> VolumeReading {
        VolumeReading { mapped: Bytes::mib(mapped_mib), files: Some(Bytes::mib(files_mib)) }
    }

    fn meter(readings: &[(u64, u64)]) -> VolumeMeter {
        let mut meter = VolumeMeter::default();
        readings.iter().for_each(|&(mapped, files)| meter.observe(reading(mapped, files)));
        meter
    }

    impl VolumeMeter {
        fn size(self, dirty: Bytes) -> Bytes {
            Self::sizes(&[((), self)].into(), self.mapped, dirty).1
        }
    }

    #[test]
    fn a_volume_with_a_large_allocation_is_not_charged_for_its_neighbours_dirty_pages() {
        let meters = [("allocates", meter(&[(10, 500_000)])), ("writes", meter(&[(100, 400)]))];
        let (sizes, total) = VolumeMeter::sizes(&meters.into(), Bytes::mib(130), Bytes::mib(305));
        assert_eq!([sizes["allocates"], sizes["writes"], total], [15, 400, 435].map(Bytes::mib));
    }

    #[test]
    fn the_page_cache_counts_and_a_mere_allocation_does_not() {
        assert_eq!(meter(&[(100, 400)]).size(Bytes::gib(1)), Bytes::mib(400));
        let allocated = meter(&[(100, 500_000)]);
        assert_eq!(allocated.size(Bytes::mib(50)), Bytes::mib(150));
        assert_eq!(allocated.allowance(Bytes::mib(200), Bytes::mib(50)), Bytes::mib(350));
    }

    #[test]
    fn deleted_files_stop_counting_at_once_and_what_a_trim_leaves_counts_again() {
        let mut meter = meter(&[(1000, 940), (1000, 0)]);
        assert_eq!((meter.size(Bytes::ZERO), meter.is_trim_due(SECOND)), (Bytes::ZERO, true));
        meter.start_trim(Duration::ZERO);
        meter.finish_trim(Some(reading(700, 0)), Duration::ZERO);
        assert_eq!((meter.size(Bytes::ZERO), meter.is_trim_due(SECOND)), (Bytes::ZERO, true));
        meter.start_trim(SECOND);
        assert!(!meter.is_trim_due(SECOND * 9));
        meter.finish_trim(Some(reading(60, 0)), SECOND * 2);
        assert_eq!(
            (meter.size(Bytes::ZERO), meter.is_trim_due(SECOND * 9)),
            (Bytes::mib(60), false)
        );
        meter.observe(reading(500, 0));
        assert_eq!([5, 6].map(|seconds| meter.is_trim_due(SECOND * seconds)), [false, true]);
    }

    #[test]
    fn a_deletion_does_not_wait_for_the_rest_after_a_slow_trim() {
        let mut meter = meter(&[(100, 100)]);
        meter.start_trim(Duration::ZERO);
        meter.finish_trim(Some(reading(100, 100)), SECOND);
        meter.observe(reading(100, 0));
        assert!(meter.is_trim_due(SECOND));
    }

    #[test]
    fn a_deletion_beside_a_large_allocation_is_trimmed_too() {
        assert!(meter(&[(1000, 500_000), (1000, 499_000)]).is_trim_due(SECOND));
    }

    #[test]
    fn what_is_written_while_the_files_cannot_be_measured_counts() {
        let mut meter = meter(&[(100, 100)]);
        meter.observe(VolumeReading { mapped: Bytes::mib(900), files: None });
        assert_eq!((meter.size(Bytes::ZERO), meter.is_trim_due(SECOND)), (Bytes::mib(900), false));
    }

    #[test]
    fn only_a_pool_with_room_waits_for_a_deletion_to_end() {
        let mut meter = meter(&[(900, 900)]);
        let due = [(600, 900), (300, 1100), (100, 900), (100, 900)].map(|(files, taken)| {
            let pressure = Pressure::of(Bytes::mib(taken), Bytes::mib(2000), false);
            meter.update(reading(900, files), pressure, SECOND);
            meter.is_trim_due(SECOND)
        });
        assert_eq!(due, [false, true, false, true]);
    }

    #[test]
    fn a_blocked_pool_is_trimmed_at_once_and_then_seldom() {
        let mut meter = meter(&[(100, 100)]);
        meter.update(reading(100, 100), Pressure::Blocked, SECOND);
        assert!(meter.is_trim_due(SECOND));
        meter.start_trim(SECOND);
        meter.finish_trim(None, SECOND);
        assert_eq!([10, 11].map(|seconds| meter.is_trim_due(SECOND * seconds)), [false, true]);
        meter.update(reading(100, 100), Pressure::High, SECOND * 11);
        assert!(!meter.is_trim_due(SECOND * 11));
    }

    #[test]
    fn deleted_files_count_once_their_trim_waits_for_the_pool() {
        let mut meter = meter(&[(900, 900), (900, 100)]);
        meter.start_trim(Duration::ZERO);
        let sizes = [(Pressure::Blocked, 9), (Pressure::Blocked, 10), (Pressure::High, 11)].map(
            |(pressure, seconds)| {
                meter.update(reading(900, 100), pressure, SECOND * seconds);
                meter.size(Bytes::ZERO)
            },
        );
        assert_eq!(sizes, [100, 900, 100].map(Bytes::mib));
    }

    #[test]
    fn a_pool_that_is_blocked_only_until_a_trim_ends_keeps_its_limit() {
        let mut meter = meter(&[(400, 400), (400, 10)]);
        meter.start_trim(Duration::ZERO);
        let limits = [false, true].map(|is_blocked| {
            let reading = pool_reading(Bytes::mib(400), meter.size(Bytes::ZERO), is_blocked);
            (reading.free, shared_limit(&reading, Bytes::ZERO, &GrowthSettings::default()))
        });
        let room = Some(Bytes::mib(390) - LIMIT_MARGIN);
        assert_eq!(limits, [(Bytes::mib(390), room), (Bytes::ZERO, room)]);
    }

    #[test]
    fn a_limit_leaves_tasks_their_room_and_is_kept_from_a_kubelet_until_the_pool_is_short() {
        let limit = |free, owed, eviction_share| {
            let (capacity, free) = (Bytes::gib(100), Bytes::gib(free));
            let settings = GrowthSettings { eviction_share, ..GrowthSettings::default() };
            shared_limit(
                &Reading { capacity, free, ..Reading::default() },
                Bytes::gib(owed),
                &settings,
            )
        };
        assert_eq!(limit(50, 20, 0.0), Some(Bytes::gib(30) - LIMIT_MARGIN));
        assert_eq!(limit(50, 45, 0.15), None);
        assert_eq!(limit(50, 50, 0.15), Some(Bytes::ZERO));
        assert_eq!(limit(14, 0, 0.15), Some(Bytes::gib(14) - LIMIT_MARGIN));
    }
}
