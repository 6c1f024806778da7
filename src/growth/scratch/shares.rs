//! What the tasks on one scratch have asked for and used, and so how much of it is reserved.

use std::time::Duration;

use crate::{growth::fill_rate::MAX_WRITE_RATE, units::Bytes};

/// A task may exceed its request by this much, which comes out of the spare room of its scratch.
pub(super) const TOLERANCE: Bytes = Bytes::mib(16);

/// One task's part of a scratch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Share {
    pub asked: Bytes,
    pub used: Bytes,
}

impl Share {
    pub(super) fn unused(self) -> Bytes {
        self.asked - self.used
    }

    /// How far the task is beyond its request, if by more than the tolerance.
    pub(super) fn excess(self) -> Option<Bytes> {
        Some(self.used - self.asked).filter(|&excess| excess > TOLERANCE)
    }
}

/// The shares of a scratch, as they were last measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Shares {
    /// The sum of what each task has asked for and not used.
    unused: Bytes,
    least_unused: Bytes,
    has_excess: bool,
    /// Whether the scratch is also used by a job that cannot be measured.
    has_unmeasured: bool,
    /// How much more the scratch holds than when the tasks were measured.
    added: Bytes,
}

impl Shares {
    /// A job that cannot be measured has no share.
    pub(super) fn new(shares: impl Iterator<Item = Option<Share>>, added: Bytes) -> Self {
        let (mut all, mut least_unused) = (Self { added, ..Self::default() }, None::<Bytes>);
        for share in shares {
            let Some(share) = share else {
                all.has_unmeasured = true;
                continue;
            };
            let unused = share.unused();
            all.unused += unused;
            all.has_excess |= share.excess().is_some();
            least_unused = Some(least_unused.map_or(unused, |least| least.min(unused)));
        }
        Self { least_unused: least_unused.unwrap_or_default(), ..all }
    }

    pub(super) fn has_excess(&self) -> bool {
        self.has_excess
    }

    /// What tasks may still write within their requests. What was added since they were measured
    /// is taken to be within them, so that a guess never buys space.
    pub(super) fn owed(&self) -> Bytes {
        self.unused - self.added
    }

    /// How much of `free` to keep from tasks that exceed their requests. If no task does, nothing
    /// is kept: the scratch was bought large enough, and any lack is deleted data not yet freed.
    pub(super) fn reserved(&self, free: Bytes) -> Bytes {
        let is_at_risk = self.has_excess || self.has_unmeasured && free < self.owed();
        if is_at_risk { self.owed() } else { Bytes::ZERO }
    }

    /// The least time in which a task that streams could reach the room of the others.
    pub(super) fn time_to_reach_others(&self, free: Bytes) -> Duration {
        let room = free - (self.unused - self.least_unused);
        Duration::from_secs_f64(room.get() as f64 / MAX_WRITE_RATE.get() as f64)
    }

    /// Whether enough has been added for a task to be further beyond its request than is known.
    pub(super) fn is_stale(&self) -> bool {
        self.added > self.least_unused + TOLERANCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(used_mib: &[Option<u64>], added_mib: u64) -> Shares {
        let share = |used| Share { asked: Bytes::mib(1000), used: Bytes::mib(used) };
        Shares::new(used_mib.iter().map(|used| used.map(share)), Bytes::mib(added_mib))
    }

    #[test]
    fn unused_requests_are_reserved_only_against_a_task_beyond_its_request() {
        let free = Bytes::mib(500);
        assert_eq!(shares(&[Some(1010), Some(100)], 0).reserved(free), Bytes::ZERO);
        assert_eq!(shares(&[Some(1200), Some(100)], 0).reserved(free), Bytes::mib(900));
        assert_eq!(shares(&[Some(1200), Some(100)], 300).reserved(free), Bytes::mib(600));
    }

    #[test]
    fn a_job_that_cannot_be_measured_counts_as_beyond_its_request_when_too_little_is_left() {
        let reserved = |free| shares(&[None, Some(100)], 0).reserved(Bytes::mib(free));
        assert_eq!([reserved(950), reserved(850)], [Bytes::ZERO, Bytes::mib(900)]);
    }

    #[test]
    fn the_fullest_task_is_the_first_that_can_reach_the_room_of_others() {
        let time = shares(&[Some(700), Some(100)], 0).time_to_reach_others(Bytes::mib(900 + 1024));
        assert_eq!(time, Duration::from_millis(100));
    }

    #[test]
    fn shares_are_stale_once_the_fullest_task_could_have_passed_its_request() {
        let is_stale = |added| shares(&[Some(700), Some(100)], added).is_stale();
        assert_eq!([is_stale(300), is_stale(320)], [false, true]);
    }
}
