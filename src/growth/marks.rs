//! How little may be free before a space grows or its tasks are held, and how much to ask for.

use std::time::Duration;

use super::{GrowthSettings, Pace};
use crate::{model::Space, units::Bytes};

/// From the last look at a space until its tasks have stopped, on a busy machine.
const DISK_REACTION: Duration = Duration::from_millis(100);
/// Shorter, because swapping waits for the device and is not buffered.
const SWAP_REACTION: Duration = Duration::from_millis(40);
/// The margin of a space that nothing is filling lies between these, if the space is large enough.
const LEAST_MARGIN: Bytes = Bytes::mib(64);
const MOST_MARGIN: Bytes = Bytes::mib(512);
const METADATA_MARGIN: Bytes = Bytes::mib(128);
const INODE_MARGIN: u64 = 20_000;
/// Space is asked for this many delivery times before it would run out.
const LEAD: f64 = 1.25;

/// What a filesystem needs besides room for data. It can run out with most bytes free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FilesystemMetadata {
    Inodes {
        used: u64,
        free: u64,
    },
    /// On btrfs. What is free includes the part of the devices that no data has claimed yet.
    Metadata {
        used: Bytes,
        free: Bytes,
    },
}

/// Levels of free space. Growth never comes later than a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Marks {
    /// With this much free or less, more is asked for.
    pub grow: Bytes,
    /// The least at which more would arrive in time, whatever the threshold.
    pub in_time: Bytes,
    /// With less than this free, tasks are held until more arrives.
    pub hold: Bytes,
}

/// The marks of a space that holds `capacity` and waits `delivery` for more.
pub(crate) fn marks(
    space: Space,
    capacity: Bytes,
    pace: Pace,
    delivery: Duration,
    settings: &GrowthSettings,
) -> Marks {
    let (threshold, reaction, lead_seconds) = match space {
        Space::Scratch(_) => (settings.threshold, DISK_REACTION, delivery.as_secs_f64() * LEAD),
        Space::Swap => (settings.swap_threshold, SWAP_REACTION, 0.0),
    };
    let headroom = scaled(capacity, 1.0 - threshold);
    // Below the threshold's headroom, so that a slow task gets its space without being held.
    let at_rest =
        scaled(headroom, 0.5).clamp(LEAST_MARGIN.min(scaled(capacity, 0.25)), MOST_MARGIN);
    let hold = (at_rest + scaled(pace.burst, reaction.as_secs_f64())).min(scaled(capacity, 0.5));
    let early = at_rest + scaled(pace.sustained, lead_seconds);
    let floor = scaled(capacity, settings.eviction_share);
    let in_time = floor + hold.max(early);
    Marks { grow: headroom.max(in_time), in_time, hold: floor + hold }
}

impl FilesystemMetadata {
    /// Whether so little is left that the space must grow, and that its tasks must be held.
    pub(super) fn is_short(self, capacity: Bytes, settings: &GrowthSettings) -> (bool, bool) {
        let (used, free) = self.used_and_free();
        let must_hold = free < self.margin(capacity);
        (must_hold || used as f64 >= (used + free) as f64 * settings.threshold, must_hold)
    }

    /// Whether the filesystem may already be refusing new files.
    pub(super) fn is_spent(self, capacity: Bytes) -> bool {
        self.used_and_free().1 <= self.margin(capacity) / 8
    }

    /// The least time in which what is left could fall to the margin.
    pub(super) fn time_to_margin(self, capacity: Bytes) -> Duration {
        let fastest = match self {
            Self::Inodes { .. } => 1e6,
            Self::Metadata { .. } => 1e9,
        };
        let spare = self.used_and_free().1.saturating_sub(self.margin(capacity));
        Duration::from_secs_f64(spare as f64 / fastest)
    }

    fn margin(self, capacity: Bytes) -> u64 {
        match self {
            Self::Inodes { used, free } => INODE_MARGIN.min((used + free) / 8),
            Self::Metadata { .. } => METADATA_MARGIN.get().min(capacity.get() / 32),
        }
    }

    fn used_and_free(self) -> (u64, u64) {
        match self {
            Self::Inodes { used, free } => (used, free),
            Self::Metadata { used, free } => (used.get(), free.get()),
        }
    }
}

/// The total size to ask for, for devices that total `size` and of which the oldest has `first`.
pub(crate) fn size_to_ask(
    space: Space,
    size: Bytes,
    first: Bytes,
    settings: &GrowthSettings,
) -> Bytes {
    match space {
        Space::Scratch(_) => size + scaled(size, settings.delta).max(Bytes::mib(1)),
        Space::Swap => size + first,
    }
}

pub(super) fn scaled(amount: Bytes, factor: f64) -> Bytes {
    Bytes::new((amount.get() as f64 * factor).round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ScratchId;

    const DISK: Space = Space::Scratch(ScratchId(1));
    const DELIVERY: Duration = Duration::from_secs(30);

    #[test]
    fn a_scratch_grows_by_half_and_swap_by_its_first_volume() {
        let ask = |space, gib| {
            size_to_ask(space, Bytes::gib(gib), Bytes::gib(8), &GrowthSettings::default())
        };
        assert_eq!([ask(DISK, 100), ask(DISK, 150)], [150, 225].map(Bytes::gib));
        assert_eq!(ask(Space::Swap, 16), Bytes::gib(24));
    }

    #[test]
    fn a_threshold_of_point_eight_is_eighty_percent() {
        let settings = GrowthSettings { threshold: 0.8, ..GrowthSettings::default() };
        let marks = marks(DISK, Bytes::gib(100), Pace::default(), DELIVERY, &settings);
        assert_eq!(marks.grow, Bytes::gib(20));
    }

    #[test]
    fn a_space_at_rest_grows_at_its_threshold_however_small_it_is() {
        for space in [DISK, Space::Swap] {
            for mib in [16, 128, 1024, 102_400] {
                let settings = GrowthSettings::default();
                let marks = marks(space, Bytes::mib(mib), Pace::default(), DELIVERY, &settings);
                assert_eq!(marks.grow, Bytes::mib(mib / 4));
                assert!(marks.hold <= marks.grow);
            }
        }
    }

    #[test]
    fn a_fast_writer_gets_space_before_the_threshold() {
        let pace = Pace { sustained: Bytes::gib(1), burst: Bytes::gib(1) };
        let marks = marks(DISK, Bytes::gib(100), pace, DELIVERY, &GrowthSettings::default());
        assert!(marks.grow > Bytes::gib(30) && marks.hold < Bytes::gib(1), "{marks:?}");
    }
}
