//! How little may be free before a space grows or its tasks are held, and how much to ask for.

use std::time::Duration;

use super::{
    fill_rate::{FillRate, scaled},
    settings::GrowthSettings,
};
use crate::{model::Space, units::Bytes};

/// The time from the last look at a space until its tasks have stopped, on a busy machine.
const DISK_REACTION: Duration = Duration::from_millis(100);
/// This is shorter, because swapping waits for the device and is not buffered.
const SWAP_REACTION: Duration = Duration::from_millis(40);
/// The margin of a space that nothing is filling lies between these, if the space is large enough.
const LEAST_MARGIN: Bytes = Bytes::mib(64);
const MOST_MARGIN: Bytes = Bytes::mib(512);
/// Space is asked for this many delivery times before it would run out.
const LEAD: f64 = 1.25;

/// Levels of free space. Growth never comes later than a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Watermarks {
    /// With this much free or less, more is asked for.
    pub grow: Bytes,
    /// The lowest level at which a request would be met in time, whatever the threshold.
    pub in_time: Bytes,
    /// With less than this free, tasks are held until more arrives.
    pub hold: Bytes,
}

/// The watermarks of a space that holds `capacity` and waits `delivery` for more.
pub(super) fn watermarks(
    space: Space,
    capacity: Bytes,
    rate: FillRate,
    delivery: Duration,
    settings: &GrowthSettings,
) -> Watermarks {
    let (threshold, reaction, lead_seconds) = match space {
        Space::Scratch(_) => (settings.threshold, DISK_REACTION, delivery.as_secs_f64() * LEAD),
        Space::Swap => (settings.swap_threshold, SWAP_REACTION, 0.0),
    };
    let headroom = scaled(capacity, 1.0 - threshold);
    // The margin is less than the headroom, so that a slow task gets its space without a hold.
    let at_rest =
        scaled(headroom, 0.5).clamp(LEAST_MARGIN.min(scaled(capacity, 0.25)), MOST_MARGIN);
    let hold = (at_rest + scaled(rate.burst, reaction.as_secs_f64())).min(scaled(capacity, 0.5));
    let early = at_rest + scaled(rate.sustained, lead_seconds);
    let floor = scaled(capacity, settings.eviction_share);
    let in_time = floor + hold.max(early);
    Watermarks { grow: headroom.max(in_time), in_time, hold: floor + hold }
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
        let marks = watermarks(DISK, Bytes::gib(100), FillRate::default(), DELIVERY, &settings);
        assert_eq!(marks.grow, Bytes::gib(20));
    }

    #[test]
    fn a_space_at_rest_grows_at_its_threshold_however_small_it_is() {
        for space in [DISK, Space::Swap] {
            for mib in [16, 128, 1024, 102_400] {
                let settings = GrowthSettings::default();
                let marks =
                    watermarks(space, Bytes::mib(mib), FillRate::default(), DELIVERY, &settings);
                assert_eq!(marks.grow, Bytes::mib(mib / 4));
                assert!(marks.hold <= marks.grow);
            }
        }
    }

    #[test]
    fn a_fast_writer_gets_space_before_the_threshold() {
        let rate = FillRate { sustained: Bytes::gib(1), burst: Bytes::gib(1) };
        let marks = watermarks(DISK, Bytes::gib(100), rate, DELIVERY, &GrowthSettings::default());
        assert!(marks.grow > Bytes::gib(30) && marks.hold < Bytes::gib(1), "{marks:?}");
    }
}
