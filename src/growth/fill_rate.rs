//! How fast a space is filling.

use std::time::Duration;

use crate::units::Bytes;

/// The most that tasks write into the page cache in a second. A faster rise in use is an
/// allocation, which does not predict further writes.
pub(super) const MAX_WRITE_RATE: Bytes = Bytes::gib(10);
const BURST_MEMORY: Duration = Duration::from_millis(500);
/// A rate is never measured over less time, so that one large write does not inflate it.
const SHORTEST_SAMPLE: Duration = Duration::from_millis(4);

/// How fast a space is filling, in bytes a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct FillRate {
    /// The average over about the time that more space takes to arrive.
    pub sustained: Bytes,
    /// The recent peak.
    pub burst: Bytes,
}

impl FillRate {
    /// The rate once use has gone from `before` to `after` in `elapsed`.
    pub(super) fn after(
        self,
        (before, after): (Bytes, Bytes),
        elapsed: Duration,
        delivery: Duration,
    ) -> Self {
        let elapsed = elapsed.max(SHORTEST_SAMPLE);
        let per_second = |amount| scaled(amount, elapsed.as_secs_f64().recip()).min(MAX_WRITE_RATE);
        let (filling, emptying) = (per_second(after - before), per_second(before - after));
        let kept = |memory: Duration| (-elapsed.div_duration_f64(memory)).exp();
        let old = kept(delivery.max(BURST_MEMORY));
        Self {
            sustained: scaled(self.sustained, old) + scaled(filling, 1.0 - old)
                - scaled(emptying, 1.0 - old),
            burst: scaled(self.burst, kept(BURST_MEMORY)).max(filling),
        }
    }

    /// The most that the rate can rise to while tasks write a steady `per_second`.
    pub(super) fn bound_under(self, per_second: Bytes) -> Self {
        let steady = per_second.min(MAX_WRITE_RATE);
        Self { sustained: self.sustained.max(steady), burst: self.burst.max(steady) }
    }
}

pub(super) fn scaled(amount: Bytes, factor: f64) -> Bytes {
    Bytes::new((amount.get() as f64 * factor).round() as u64)
}

/// How long `amount` takes to write, rounded up to a millisecond. There is none at a rate of zero.
pub(crate) fn time_to_write(amount: Bytes, per_second: f64) -> Option<Duration> {
    let millis = || (amount.get() as f64 / per_second * 1e3).ceil().max(1.0);
    (per_second > 0.0).then(|| Duration::from_millis(millis() as u64))
}
