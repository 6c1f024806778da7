//! Exponential backoff.

use std::time::Duration;

/// `first` for the first failure, then twice as long for each further one, up to `longest`.
pub(super) fn backoff(first: Duration, failures: u32, longest: Duration) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(longest)
}
