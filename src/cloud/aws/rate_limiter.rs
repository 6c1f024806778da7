//! Keeping launches within EC2's rate limit, which the whole account shares.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::host::Locked;

/// EC2 allows a burst of five launch calls, and then two a second.
const BURST: u32 = 5;
const INTERVAL: Duration = Duration::from_millis(500);
/// A launch that would queue for longer is left for the control step to repeat.
const MAX_WAIT: Duration = Duration::from_secs(20);

/// A token bucket, stored as the time at which it will be full again.
#[derive(Default)]
pub(super) struct RateLimiter(Mutex<Option<Instant>>);

impl RateLimiter {
    /// Reserves one call, and returns how long to wait before making it. `None` if the queue is too
    /// long.
    pub(super) fn reserve(&self, now: Instant) -> Option<Duration> {
        let mut full_at = self.0.locked();
        let next = full_at.map_or(now, |full_at| full_at.max(now)) + INTERVAL;
        let wait = (next - now).saturating_sub(INTERVAL * BURST);
        (wait <= MAX_WAIT).then(|| {
            *full_at = Some(next);
            wait
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_queue_within_a_bound() {
        let (rate_limiter, now) = (RateLimiter::default(), Instant::now());
        let waits: Vec<u128> =
            std::iter::from_fn(|| rate_limiter.reserve(now)).map(|wait| wait.as_millis()).collect();
        assert_eq!((&waits[..7], waits.len()), (&[0, 0, 0, 0, 0, 500, 1000][..], 45));
        assert_eq!(rate_limiter.reserve(now + Duration::from_secs(60)), Some(Duration::ZERO));
    }
}
