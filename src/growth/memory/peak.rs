//! The most memory that a task has needed, from a series of readings.

use std::time::Duration;

use super::reading::MemoryReading;
use crate::units::Bytes;

/// The pause between readings is this part of the task's age, within the next two bounds.
const PAUSE_DIVISOR: u32 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Readings alone say too little about a task that they have followed for less than this.
const SHORTEST_SERIES: Duration = Duration::from_secs(2);

/// The default is for a task of which nothing has been seen yet.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MemoryPeak {
    peak: Bytes,
    last: Option<MemoryReading>,
    /// Whether `peak` covers the time before the first reading.
    is_resumed: bool,
    /// The task's age at the last reading.
    read_at: Duration,
    /// Whether the last try gave a reading with a high-water mark, which leaves no time unseen.
    is_up_to_date: bool,
}

impl MemoryPeak {
    /// Carries on from the `peak` that an earlier watcher had found when the task was `age` old.
    pub(crate) fn resumed(peak: Bytes, age: Duration) -> Self {
        Self { peak, is_resumed: true, read_at: age, ..Self::default() }
    }

    /// How long to wait for the next reading of a task of this age.
    pub(crate) fn pause(age: Duration) -> Duration {
        (age / PAUSE_DIVISOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// There is no `reading` once the task's cgroup has gone.
    pub(crate) fn observe(&mut self, reading: Option<MemoryReading>, age: Duration) {
        self.is_up_to_date = reading.is_some_and(|it| it.high_water.is_some());
        let Some(now) = reading else { return };
        let first = if self.is_resumed { now } else { MemoryReading::default() };
        let before = self.last.replace(now).unwrap_or(first);
        self.peak = self.peak.max(now.need()).max(spike_between(&before, &now));
        self.read_at = age;
    }

    /// `None` if the peak could well have been missed.
    pub(crate) fn get(&self) -> Option<Bytes> {
        let is_known = self.is_up_to_date || self.read_at >= SHORTEST_SERIES;
        Some(self.peak).filter(|&peak| is_known && peak > Bytes::ZERO)
    }
}

/// What the task can have needed between two readings, if it reached its high-water mark then.
///
/// The mark includes the cache, which may have come and gone as well. Reading and writing files
/// causes no page faults, so their number tells the two apart.
fn spike_between(before: &MemoryReading, now: &MemoryReading) -> Bytes {
    let was_at_mark = now.high_water > before.high_water || now.limit_hits > before.limit_hits;
    let Some(mark) = now.high_water.filter(|_| was_at_mark) else { return Bytes::ZERO };
    let by_mark = mark - before.cache.min(now.cache) + before.swapped.min(now.swapped);
    by_mark.min(before.need() + (now.faulted - before.faulted))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BRIEF: Duration = Duration::from_millis(100);

    /// All in MiB.
    fn reading(resident: u64, cache: u64, high_water: u64, faulted: u64) -> MemoryReading {
        let [resident, cache, high_water, faulted] =
            [resident, cache, high_water, faulted].map(Bytes::mib);
        let high_water = Some(high_water);
        MemoryReading { resident, cache, high_water, faulted, ..MemoryReading::default() }
    }

    fn peak_mib(mut peak: MemoryPeak, readings: &[MemoryReading]) -> Option<u64> {
        readings.iter().for_each(|&reading| peak.observe(Some(reading), BRIEF));
        peak.get().map(|peak| peak.get() >> 20)
    }

    fn of(readings: &[MemoryReading]) -> Option<u64> {
        peak_mib(MemoryPeak::default(), readings)
    }

    #[test]
    fn a_spike_between_two_readings_is_found_even_in_a_task_that_was_never_seen_running() {
        assert_eq!(of(&[reading(2, 30, 32, 2), reading(2, 30, 232, 900)]), Some(202));
        assert_eq!(of(&[reading(0, 0, 100, 101)]), Some(100));
    }

    #[test]
    fn cache_that_came_and_went_between_two_readings_is_no_spike() {
        assert_eq!(of(&[reading(2, 0, 2, 2), reading(2, 0, 256, 5)]), Some(5));
    }

    #[test]
    fn many_small_processes_after_the_cache_has_gone_are_no_spike() {
        assert_eq!(of(&[reading(2, 250, 256, 2), reading(2, 0, 256, 9000)]), Some(2));
    }

    #[test]
    fn a_spike_that_pushes_out_the_cache_of_a_full_cgroup_is_found() {
        let after = MemoryReading { limit_hits: 9, ..reading(2, 56, 256, 300) };
        assert_eq!(of(&[reading(2, 254, 256, 2), after]), Some(200));
    }

    #[test]
    fn swap_counts() {
        let swapping = MemoryReading { swapped: Bytes::mib(700), ..reading(128, 0, 128, 900) };
        assert_eq!(of(&[swapping]), Some(828));
    }

    #[test]
    fn a_successor_does_not_take_an_old_mark_for_a_spike() {
        let resumed = MemoryPeak::resumed(Bytes::mib(40), BRIEF);
        assert_eq!(peak_mib(resumed, &[reading(2, 250, 256, 9000)]), Some(40));
    }

    #[test]
    fn a_brief_task_has_no_peak_if_its_end_was_not_seen_or_the_kernel_keeps_no_mark() {
        let unmarked = MemoryReading { high_water: None, ..reading(2, 0, 0, 2) };
        assert_eq!([of(&[unmarked]), of(&[])], [None, None]);
        for (age, expected) in [(BRIEF, None), (SHORTEST_SERIES, Some(Bytes::mib(2)))] {
            let mut peak = MemoryPeak::default();
            peak.observe(Some(reading(2, 0, 2, 2)), age);
            peak.observe(None, age * 9);
            assert_eq!(peak.get(), expected);
        }
    }
}
