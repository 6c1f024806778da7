//! When to retry a transfer that makes no progress, and when to give up. No clock is read here.

use std::time::Duration;

use super::error::Kind;

pub(super) const RETRY_TIMEOUT: Duration = Duration::from_mins(10);
const LIKELY_PERMANENT_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(15);
const MAX_RETRY_AFTER: Duration = Duration::from_mins(2);
const FIRST_STALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_STALL_TIMEOUT: Duration = Duration::from_mins(4);

/// A transfer's failures since it last made progress.
#[derive(Default)]
pub(super) struct Backoff {
    waited: Duration,
    failures: u32,
    stalls: u32,
}

impl Backoff {
    /// How long the next try may receive nothing. The timeout grows, for servers that are only
    /// slow.
    pub(super) fn stall_timeout(&self) -> Duration {
        doubled(FIRST_STALL_TIMEOUT, self.stalls).min(MAX_STALL_TIMEOUT)
    }

    /// The pause after a failed try that lasted `took`, or `None` if there are to be no more tries.
    pub(super) fn pause_after(&mut self, kind: Kind, took: Duration) -> Option<Duration> {
        // A try also lasts for as long as its task is held, which is not the server's fault.
        self.waited += took.min(self.stall_timeout());
        let asked = if let Kind::Refused(Some(asked)) = kind { asked } else { Duration::ZERO };
        let pause = doubled(FIRST_PAUSE, self.failures).min(MAX_PAUSE);
        let pause = pause.max(asked.min(MAX_RETRY_AFTER));
        let has_time = self.waited < limit(kind);
        self.waited += pause;
        self.failures += 1;
        self.stalls += u32::from(kind == Kind::Stalled);
        has_time.then_some(pause)
    }
}

pub(super) fn limit(kind: Kind) -> Duration {
    if kind == Kind::LikelyPermanent { LIKELY_PERMANENT_TIMEOUT } else { RETRY_TIMEOUT }
}

fn doubled(first: Duration, times: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds until the transfer is given up, and the number of tries.
    fn spent(kind: Kind, took: impl Fn(&Backoff) -> Duration) -> (u64, u32) {
        let (mut backoff, mut total) = (Backoff::default(), Duration::ZERO);
        loop {
            let took = took(&backoff);
            total += took;
            match backoff.pause_after(kind, took) {
                Some(pause) => total += pause,
                None => return (total.as_secs(), backoff.failures),
            }
        }
    }

    #[test]
    fn every_kind_of_transient_error_is_retried_until_its_deadline() {
        let at_once = |_: &Backoff| Duration::ZERO;
        assert_eq!(spent(Kind::Refused(None), at_once), (610, 47));
        assert_eq!(spent(Kind::Refused(Some(Duration::MAX)), at_once), (600, 6));
        assert_eq!(spent(Kind::Stalled, Backoff::stall_timeout), (693, 5));
        assert_eq!(spent(Kind::LikelyPermanent, at_once), (40, 9));
    }

    #[test]
    fn a_long_hold_does_not_use_up_the_time() {
        assert!(Backoff::default().pause_after(Kind::Broken, Duration::from_hours(1)).is_some());
    }
}
