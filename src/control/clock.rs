//! A server's time, which only the machine's uptime moves, and the dates that label it.
//!
//! It starts as the wall clock's time since 1970. The wall clock is read again only to label times,
//! and to measure a gap that spans a reboot.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A smaller difference from the wall clock leaves the labels as they are.
const TOLERANCE: Duration = Duration::from_secs(2);
/// The labels follow a wall clock that has been set once it has stayed so for this long.
const SETTLING_TIME: Duration = Duration::from_mins(1);
const MOST_CORRECTIONS: usize = 1000;

/// The machine's clocks at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reading {
    /// The boot id, which differs after a reboot and on another machine.
    pub boot: String,
    /// The time since that boot, sleep included.
    pub uptime: Duration,
    /// The wall clock, as time since 1970. It can jump either way.
    pub wall: Duration,
}

/// The caller stores the clock after resuming it, and whenever [`Clock::compare`] says so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Clock {
    boot: String,
    /// The uptime at which the server's time was `time`.
    uptime: Duration,
    time: Duration,
    /// The offsets that labels have had, each with the time from which it applies. Oldest first.
    corrections: Vec<(Duration, Offset)>,
    /// An offset that the wall clock has shown since this time, and that labels do not have yet.
    #[serde(skip)]
    unsettled: Option<(Duration, Offset)>,
}

/// How far dates are ahead of the server's time, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Offset(i64);

impl Offset {
    fn between(time: Duration, date: Duration) -> Self {
        Self((date.as_millis() as i128 - time.as_millis() as i128) as i64)
    }

    /// The date that labels `time`, as time since 1970.
    pub(crate) fn date(self, time: Duration) -> Duration {
        let size = Duration::from_millis(self.0.unsigned_abs());
        if self.0 < 0 { time.saturating_sub(size) } else { time.saturating_add(size) }
    }

    fn time(self, date: Duration) -> Duration {
        Self(-self.0).date(date)
    }

    fn is_near(self, other: Self) -> bool {
        Duration::from_millis(self.0.abs_diff(other.0)) <= TOLERANCE
    }
}

impl Clock {
    /// Carries on from the `earlier` server's clock, and never from before the `latest` stored time.
    pub(crate) fn resume(earlier: Option<Self>, latest: Duration, reading: &Reading) -> Self {
        let Reading { boot, uptime, wall } = reading.clone();
        let time = match &earlier {
            Some(clock) if clock.boot == boot && clock.uptime <= uptime => clock.time_at(uptime),
            Some(clock) => clock.offset_at(Duration::MAX).time(wall).max(clock.time),
            None => wall,
        };
        let corrections = earlier.map(|clock| clock.corrections).unwrap_or_default();
        Self { boot, uptime, time: time.max(latest), corrections, unsettled: None }
    }

    pub(crate) fn time_at(&self, uptime: Duration) -> Duration {
        self.time + uptime.saturating_sub(self.uptime)
    }

    /// Looks at the wall clock, and says whether labels have another offset from now on.
    pub(crate) fn compare(&mut self, uptime: Duration, wall: Duration) -> bool {
        let now = self.time_at(uptime);
        let seen = Offset::between(now, wall);
        if seen.is_near(self.offset_at(now)) {
            self.unsettled = None;
            return false;
        }
        self.unsettled.take_if(|(_, offset)| !offset.is_near(seen));
        let (since, _) = *self.unsettled.get_or_insert((now, seen));
        if now.saturating_sub(since) < SETTLING_TIME {
            return false;
        }
        self.unsettled = None;
        self.corrections.drain(..(self.corrections.len() + 1).saturating_sub(MOST_CORRECTIONS));
        self.corrections.push((now, seen));
        true
    }

    /// All the times of one record take the offset at its end, so that they differ by true durations.
    pub(crate) fn offset_at(&self, time: Duration) -> Offset {
        let made = self.corrections.partition_point(|&(from, _)| from <= time);
        self.corrections[..made].last().map(|&(_, offset)| offset).unwrap_or_default()
    }

    /// The time that `date` labels. If the wall clock has passed the date twice, it is the later one.
    pub(crate) fn time_of(&self, date: Duration) -> Duration {
        let mut until = Duration::MAX;
        for &(from, offset) in self.corrections.iter().rev() {
            if offset.time(date) >= from {
                return offset.time(date).min(until);
            }
            until = from;
        }
        date.min(until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1_800_000_000;
    const DAY: u64 = 86_400;

    fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn reading(boot: &str, uptime: u64, wall: u64) -> Reading {
        Reading { boot: boot.to_owned(), uptime: secs(uptime), wall: secs(wall) }
    }

    fn started() -> Clock {
        Clock::resume(None, Duration::ZERO, &reading("first", 100, START))
    }

    /// Its wall clock has been `ahead` since it started, and its labels follow from 70 s on.
    fn corrected(ahead: i64) -> Clock {
        let mut clock = started();
        let wall = |elapsed: u64| secs((START + elapsed).saturating_add_signed(ahead));
        assert!(!clock.compare(secs(110), wall(10)));
        assert!(clock.compare(secs(170), wall(70)));
        clock
    }

    #[test]
    fn a_restart_is_measured_by_uptime_whatever_the_wall_clock_says() {
        for wall in [START - 3600, START + DAY] {
            let clock = Clock::resume(Some(started()), secs(START), &reading("first", 220, wall));
            assert_eq!(clock.time_at(secs(230)), secs(START + 130));
        }
    }

    #[test]
    fn a_reboot_is_measured_by_the_wall_clock_but_never_backwards() {
        let resumed = |clock, wall| {
            Clock::resume(Some(clock), secs(START + 80), &reading("second", 5, wall))
                .time_at(secs(5))
        };
        assert_eq!(resumed(started(), START + 300), secs(START + 300));
        assert_eq!(resumed(started(), 0), secs(START + 80));
        assert_eq!(resumed(corrected(DAY as i64), START + DAY + 300), secs(START + 300));
    }

    #[test]
    fn a_wall_clock_that_is_wrong_for_a_moment_changes_no_label() {
        let mut clock = started();
        for (elapsed, error) in [(1, DAY), (7, DAY), (8, 0), (100, DAY), (170, 2 * DAY), (300, 1)] {
            assert!(!clock.compare(secs(100 + elapsed), secs(START + elapsed + error)));
        }
        assert_eq!(clock, started());
    }

    #[test]
    fn labels_follow_a_wall_clock_that_was_set_and_earlier_ones_stay() {
        let clock = corrected(-3600);
        let label = |time| clock.offset_at(secs(time)).date(secs(time));
        assert_eq!([label(START + 69), label(START + 70)], [secs(START + 69), secs(START - 3530)]);
        assert_eq!(clock.time_at(secs(170)), secs(START + 70));
    }

    #[test]
    fn a_date_gives_the_time_that_it_labels() {
        let clock = corrected(3600);
        let time_of = |date| clock.time_of(secs(START + date)).as_secs() - START;
        assert_eq!([30, 1000, 3700].map(time_of), [30, 70, 100]);
    }
}
