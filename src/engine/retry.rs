//! Retrying a call to a node's agent, and the timeouts of engines whose nodes are remote.

use std::{
    thread,
    time::{Duration, Instant},
};

const PAUSE: Duration = Duration::from_secs(1);
/// How long to wait for the agent's measurements of an ended attempt. This covers a restart of the
/// agent.
pub(super) const AGENT_TIMEOUT: Duration = Duration::from_secs(45);
/// How long a stopped attempt may take to end. After that it is reported as ended anyway, and its
/// node is drained.
pub(super) const STOP_TIMEOUT: Duration = Duration::from_mins(1);
/// The note in an attempt's log when its agent did not answer.
pub(super) const NO_AGENT: &str =
    "the node's agent did not answer, so what it saw of this attempt is missing";

/// Repeats `call` until it succeeds, `timeout` runs out or the result is no longer wanted.
pub(super) fn retry_while<T, E>(
    timeout: Duration,
    is_wanted: impl Fn() -> bool,
    mut call: impl FnMut() -> Result<T, E>,
) -> Result<T, E> {
    let began = Instant::now();
    loop {
        match call() {
            Err(_) if began.elapsed() < timeout && is_wanted() => thread::sleep(PAUSE),
            result => return result,
        }
    }
}
