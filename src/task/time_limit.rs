//! The longest that a task may run.

use std::{fmt, num::NonZeroU32, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::units::{Elapsed, parse_duration};

/// The limit for one attempt, in whole seconds. Staging and holds do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct TimeLimit(NonZeroU32);

impl TimeLimit {
    /// The exit status of a task that reaches its limit, as under `timeout`.
    pub(crate) const STATUS: i32 = 124;
    const LONGEST: Duration = Duration::from_hours(24 * 365);

    pub(crate) fn get(self) -> Duration {
        Duration::from_secs(self.0.get().into())
    }
}

impl TryFrom<Duration> for TimeLimit {
    type Error = String;

    fn try_from(time: Duration) -> Result<Self, String> {
        if time > Self::LONGEST {
            return Err(format!(
                "a time limit of {} is over a year; check its unit",
                Elapsed(time)
            ));
        }
        let seconds = NonZeroU32::new(time.as_secs_f64().ceil() as u32);
        seconds.map(Self).ok_or_else(|| "a time limit must be more than 0; leave it out".to_owned())
    }
}

impl FromStr for TimeLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_duration(text, None).map_err(|error| error.to_string())?.try_into()
    }
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Elapsed(self.get()).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_has_a_unit_and_rounds_up_to_a_second() {
        let seconds = |text: &str| text.parse().map(|limit: TimeLimit| limit.get().as_secs());
        assert_eq!(["1.5h", "1-00:00:00", "100ms"].map(seconds), [Ok(5400), Ok(86_400), Ok(1)]);
        for text in ["90", "0", "-1h", "2 years", "soon"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
