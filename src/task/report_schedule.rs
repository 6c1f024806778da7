//! When a running task's use is reported. The agent and the simulator follow the same schedule.

use std::time::Duration;

use crate::units::Bytes;

/// Before this age a task is mostly staging its inputs and starting up.
const FIRST_REPORT: Duration = Duration::from_secs(30);
/// Each report comes at this multiple of the age at the previous one.
const AGE_FACTOR: u32 = 3;
const LONGEST_INTERVAL: Duration = Duration::from_hours(1);

/// Reports thin out with age, so that their number hardly grows with a task's length. Memory that
/// passes the reservation is reported at once, and again each time that it grows by a quarter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReportSchedule {
    next_age: Duration,
    reported_peak: Bytes,
}

impl Default for ReportSchedule {
    fn default() -> Self {
        Self { next_age: FIRST_REPORT, reported_peak: Bytes::ZERO }
    }
}

impl ReportSchedule {
    /// The age at which the next report is due, whatever the task does.
    pub(crate) fn next_age(&self) -> Duration {
        self.next_age
    }

    /// The peak above which a report is due at any age.
    pub(crate) fn next_peak(&self, reserved: Bytes) -> Bytes {
        reserved.max(self.reported_peak + Bytes::new(self.reported_peak.get() / 4))
    }

    pub(crate) fn is_due(&self, age: Duration, peak: Bytes, reserved: Option<Bytes>) -> bool {
        age >= self.next_age() || reserved.is_some_and(|reserved| peak > self.next_peak(reserved))
    }

    pub(crate) fn note_report(&mut self, age: Duration, peak: Bytes) {
        if age >= self.next_age {
            self.next_age = (age * AGE_FACTOR).min(age + LONGEST_INTERVAL);
        }
        self.reported_peak = peak;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reports(seconds: u64, peak_at: impl Fn(u64) -> Bytes, reserved: Option<Bytes>) -> Vec<u64> {
        let mut schedule = ReportSchedule::default();
        let is_reported = |&second: &u64| {
            let (age, peak) = (Duration::from_secs(second), peak_at(second));
            schedule.is_due(age, peak, reserved).then(|| schedule.note_report(age, peak)).is_some()
        };
        (0..seconds).filter(is_reported).collect()
    }

    #[test]
    fn reports_thin_out_to_one_an_hour() {
        let expected = [30, 90, 270, 810, 2430, 6030, 9630];
        assert_eq!(reports(10_000, |_| Bytes::gib(1), None), expected);
    }

    #[test]
    fn memory_above_the_reservation_is_reported_as_it_grows() {
        assert_eq!(reports(20, Bytes::gib, Some(Bytes::gib(7))), [8, 11, 14, 18]);
    }
}
