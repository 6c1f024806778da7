//! Whether the memory that some tasks share is running out, and when to look at it again.

use std::time::Duration;

use crate::units::Bytes;

/// The margin is this part of the capacity, within the next two bounds.
const MARGIN_DIVISOR: u64 = 50;
const LEAST_MARGIN: Bytes = Bytes::mib(64);
const MOST_MARGIN: Bytes = Bytes::gib(1);
/// The kernel's counts for a cgroup and for its children differ by up to this much.
const TOLERANCE: Bytes = Bytes::mib(8);
/// How much one cpu can allocate in a second.
const FASTEST_ALLOCATION: Bytes = Bytes::gib(4);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
/// A kill by the kernel must be seen before Slurm or the kubelet removes the task's cgroup.
const LONGEST_PAUSE_AT_RISK: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The memory of a machine, or of a cgroup that several tasks are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MemoryRoom {
    pub capacity: Bytes,
    /// What can still be allocated, by dropping cache and by swapping too.
    pub free: Bytes,
    /// What its tasks may still allocate before they reach their own limits.
    pub promised: Bytes,
}

impl MemoryRoom {
    /// Whether the tasks could run out of it before they run out of their own.
    pub(crate) fn is_overcommitted(&self) -> bool {
        self.promised > self.free + TOLERANCE
    }

    /// Whether a task must go.
    pub(crate) fn is_short(&self) -> bool {
        self.is_overcommitted() && self.free < self.margin()
    }

    /// Whether it could be short before the next look that is not hurried.
    pub(crate) fn is_low(&self, cpus: u64) -> bool {
        self.pause(cpus) < LONGEST_PAUSE_AT_RISK
    }

    /// The time in which this many cpus could use up all but the margin.
    pub(crate) fn pause(&self, cpus: u64) -> Duration {
        if !self.is_overcommitted() {
            return LONGEST_PAUSE;
        }
        let per_millisecond = (FASTEST_ALLOCATION * cpus.max(1)).get() / 1000;
        Duration::from_millis((self.free - self.margin()).get() / per_millisecond)
            .clamp(SHORTEST_PAUSE, LONGEST_PAUSE_AT_RISK)
    }

    /// A tiny node keeps an eighth.
    fn margin(&self) -> Bytes {
        let part = |divisor| Bytes::new(self.capacity.get() / divisor);
        part(MARGIN_DIVISOR).clamp(LEAST_MARGIN, MOST_MARGIN).min(part(8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room(capacity_gib: u64, free_mib: u64, promised_mib: u64) -> MemoryRoom {
        let (free, promised) = (Bytes::mib(free_mib), Bytes::mib(promised_mib));
        MemoryRoom { capacity: Bytes::gib(capacity_gib), free, promised }
    }

    #[test]
    fn a_node_is_short_below_a_margin_that_grows_with_it() {
        let rooms = [(2, 70), (2, 60), (25, 520), (25, 500), (900, 1030), (900, 1020)];
        let are_short = rooms.map(|(capacity, free)| room(capacity, free, 9000).is_short());
        assert_eq!(are_short, [false, true, false, true, false, true]);
    }

    #[test]
    fn a_full_node_is_not_short_while_every_task_has_room_to_reach_its_limit() {
        assert!(!room(2, 10, 12).is_short());
        assert_eq!(room(2, 10, 12).pause(2), LONGEST_PAUSE);
    }

    #[test]
    fn looks_quicken_towards_the_margin_and_with_more_cpus() {
        let pause = |free, cpus| room(2, free, 9000).pause(cpus).as_millis();
        assert_eq!([pause(2000, 2), pause(474, 2), pause(474, 4), pause(9, 2)], [100, 50, 25, 5]);
    }
}
