//! Waiting for conditions. A test never assumes that something takes a certain time.

use std::{
    thread,
    time::{Duration, Instant},
};

/// Long enough for a very busy machine. Only a failing test waits this long.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(240);
const INTERVAL: Duration = Duration::from_millis(20);
const REST_FACTOR: u32 = 10;
const LONGEST_REST: Duration = Duration::from_millis(300);
const SHELL_INTERVAL: Duration = Duration::from_millis(50);

/// Calls `check` until it returns a value. Returns `None` after [`TIMEOUT`].
///
/// A slow check is repeated less often, or a few waiting tests would take the whole machine.
pub(crate) fn poll<T>(mut check: impl FnMut() -> Option<T>) -> Option<T> {
    poll_every(INTERVAL, || {
        let began = Instant::now();
        check().or_else(|| {
            thread::sleep(LONGEST_REST.min(began.elapsed() * REST_FACTOR));
            None
        })
    })
}

/// Like [`poll`], for a check that is costly, or that must notice a change quickly.
pub(crate) fn poll_every<T>(interval: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match check() {
            None if Instant::now() < deadline => thread::sleep(interval),
            result => return result,
        }
    }
}

/// Fails the test unless `condition` comes true within [`TIMEOUT`].
#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    assert!(poll(|| condition().then_some(())).is_some(), "timed out waiting for {what}");
}

/// A shell loop that waits until the command `condition` succeeds, or exits with status 99 after
/// [`TIMEOUT`]. The loop adds no comma or quote, so it can go in a task table.
pub(crate) fn shell_until(condition: &str) -> String {
    let (polls, seconds) =
        (TIMEOUT.as_millis() / SHELL_INTERVAL.as_millis(), SHELL_INTERVAL.as_secs_f64());
    format!(
        "polls=0; until {condition}; do \
         [ $((polls += 1)) -lt {polls} ] || exit 99; sleep {seconds}; done"
    )
}

/// Sleeps. Use this only where the passage of time is the input under test, and say so there.
pub(crate) fn let_time_pass(duration: Duration) {
    thread::sleep(duration);
}
