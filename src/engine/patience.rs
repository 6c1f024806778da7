//! Waiting out a fault that may pass, and what becomes of an attempt whose agent does not return.

use std::{
    io, thread,
    time::{Duration, Instant},
};

use crate::model::{Attempt, Fact};

const PAUSE: Duration = Duration::from_secs(1);
/// For the agent to say what it saw of an attempt that has ended. That covers its restart.
pub(super) const AGENT_PATIENCE: Duration = Duration::from_secs(45);
/// For an attempt that was told to end. After that it is reported as ended, and its node is drained.
pub(super) const LONGEST_ENDING: Duration = Duration::from_mins(1);
/// For the log of an attempt whose agent did not return.
pub(super) const NO_AGENT: &str =
    "the node's agent did not answer, so what it saw of this attempt is missing";

/// Repeats `call` until it succeeds, `patience` runs out or the result is no longer wanted.
pub(super) fn persist<T, E>(
    patience: Duration,
    is_wanted: impl Fn() -> bool,
    mut call: impl FnMut() -> Result<T, E>,
) -> Result<T, E> {
    let began = Instant::now();
    loop {
        match call() {
            Err(_) if began.elapsed() < patience && is_wanted() => thread::sleep(PAUSE),
            result => return result,
        }
    }
}

/// The attempt may be running under an earlier server, so it is not reported as ended.
pub(super) fn no_thread(attempt: Attempt, error: &io::Error) -> Fact {
    Fact::StartDeferred { attempt, reason: format!("the server cannot start a thread: {error}") }
}
