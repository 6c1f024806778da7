//! How fast a space is filling.

use std::time::Duration;

use super::marks::scaled;
use crate::units::Bytes;

/// The most that tasks write in a second, into the page cache. A greater leap is an allocation,
/// which says nothing of what will follow.
pub(super) const FASTEST: Bytes = Bytes::gib(10);
const BURST_MEMORY: Duration = Duration::from_millis(500);
/// A rate is never taken over less time than this, so that one large write is not a torrent.
const SHORTEST_SAMPLE: Duration = Duration::from_millis(4);

/// How fast a space is filling, in bytes a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pace {
    /// Over about as long as a delivery takes.
    pub sustained: Bytes,
    /// The highest of the last moments.
    pub burst: Bytes,
}

impl Pace {
    /// The pace once use has gone from `before` to `after` in `elapsed`.
    pub(super) fn after(
        self,
        (before, after): (Bytes, Bytes),
        elapsed: Duration,
        delivery: Duration,
    ) -> Self {
        let elapsed = elapsed.max(SHORTEST_SAMPLE);
        let per_second = |amount| scaled(amount, elapsed.as_secs_f64().recip()).min(FASTEST);
        let (filling, emptying) = (per_second(after - before), per_second(before - after));
        let kept = |memory: Duration| (-elapsed.div_duration_f64(memory)).exp();
        let old = kept(delivery.max(BURST_MEMORY));
        Self {
            sustained: scaled(self.sustained, old) + scaled(filling, 1.0 - old)
                - scaled(emptying, 1.0 - old),
            burst: scaled(self.burst, kept(BURST_MEMORY)).max(filling),
        }
    }
}
