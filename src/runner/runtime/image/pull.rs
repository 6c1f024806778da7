//! Pulling an image, with retries for a registry's transient failures.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use rustix::process::Pid;

use crate::{
    host::process::{ProcessTable, io_counter},
    protocol::registry::{PULL_TIMEOUT, PullFailure, RETRY_TIMEOUT, WAITING},
    runner::{
        report::Reporter,
        runtime::{
            streams::wait_until,
            tool::{Finished, Tool},
        },
        stop,
    },
    units::Elapsed,
};

const UNCLEAR_RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const FIRST_STALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_STALL_TIMEOUT: Duration = Duration::from_mins(4);
/// Fewer bytes than this are not progress, since a waiting runtime still moves a few. The number is
/// small because Docker's client reads only its daemon's progress messages.
const MIN_PROGRESS_BYTES: u64 = 512;
const MEASURE_EVERY: Duration = Duration::from_secs(1);
const MAX_CAUSE_CHARACTERS: usize = 600;

/// Runs the `command` that pulls the image `name` until it succeeds, is refused or time is up.
pub(in crate::runner::runtime) fn pull(
    tool: &Tool,
    name: &str,
    reporter: &mut Reporter,
    command: impl Fn() -> Command,
) -> Result<(), String> {
    let (mut retries, began) = (Retries::default(), Instant::now());
    let mut waiting: Option<(String, String)> = None;
    loop {
        let (mut progress, tried_at) = (Progress::new(retries.stall_timeout()), Instant::now());
        let should_abort = |pid| stop::status().is_some() || progress.has_stalled(pid);
        let finished = tool.run_unless(&mut command(), should_abort)?;
        let earlier = waiting.take();
        reporter.report.notes.retain(|note| earlier.as_ref().is_none_or(|it| it.0 != *note));
        stop::check().map_err(|error| error.to_string())?;
        let (fault, cause) = match finished {
            Finished::Success(_) => {
                let waited = Elapsed(tried_at - began);
                let describe =
                    |(_, cause)| format!("waited {waited} for the image `{name}`: {cause}");
                earlier.map(describe).into_iter().for_each(|note| reporter.note(note));
                return Ok(());
            }
            Finished::Aborted if tried_at.elapsed() >= PULL_TIMEOUT => {
                return Err(format!("its pull took over {}", Elapsed(PULL_TIMEOUT)));
            }
            Finished::Aborted => {
                let cause = format!("nothing arrived for {}", Elapsed(retries.stall_timeout()));
                retries.stalls += 1;
                (PullFailure::Transient, cause)
            }
            Finished::Failure(stderr) => {
                let cause = last_error(&stderr);
                (PullFailure::of(&cause), shortened(&cause))
            }
        };
        let Some(pause) = retries.pause_after(fault, tried_at.elapsed()) else {
            return Err(match fault {
                PullFailure::DiskFull => format!(
                    "{cause}; make room for the runtime's store. On your own machine, \
                     runner.prune_images removes unused images"
                ),
                PullFailure::Permanent => {
                    format!("{cause}; check its name, and log in to its registry if it is private")
                }
                _ => format!("gave up after {}: {cause}", Elapsed(began.elapsed())),
            });
        };
        let limit = Elapsed(retry_timeout(fault));
        let note = format!("{WAITING} of `{name}`: {cause}; trying again for up to {limit}");
        reporter.note(note.clone());
        reporter.publish();
        waiting = Some((note, cause));
        wait_until(pause.mul_f64(1.0 - fastrand::f64() / 4.0), || stop::status().is_some());
    }
}

fn retry_timeout(fault: PullFailure) -> Duration {
    match fault {
        PullFailure::Transient => RETRY_TIMEOUT,
        PullFailure::Unknown => UNCLEAR_RETRY_TIMEOUT,
        PullFailure::Permanent | PullFailure::DiskFull => Duration::ZERO,
    }
}

/// Decides when to try again. It reads no clock.
#[derive(Default)]
struct Retries {
    waited: Duration,
    /// The part of `waited` since the last failure that was clearly transient.
    unclear_for: Duration,
    failures: u32,
    stalls: u32,
}

impl Retries {
    /// How long the next try may go without progress. The timeout grows, since a runtime also makes
    /// no progress while it waits for another task's pull.
    fn stall_timeout(&self) -> Duration {
        doubled(FIRST_STALL_TIMEOUT, self.stalls).min(MAX_STALL_TIMEOUT)
    }

    /// The pause after a failed try that lasted `took`, or `None` if there are to be no more tries.
    fn pause_after(&mut self, fault: PullFailure, took: Duration) -> Option<Duration> {
        let pause = doubled(FIRST_PAUSE, self.failures).min(MAX_PAUSE);
        let has_time = match fault {
            PullFailure::Unknown => {
                self.waited < RETRY_TIMEOUT && self.unclear_for < retry_timeout(fault)
            }
            _ => self.waited < retry_timeout(fault),
        };
        // Most of a long try was spent downloading or in a hold, which does not count as waiting.
        let spent = took.min(self.stall_timeout()) + pause;
        self.unclear_for =
            if fault == PullFailure::Unknown { self.unclear_for + spent } else { Duration::ZERO };
        (self.waited, self.failures) = (self.waited + spent, self.failures + 1);
        has_time.then_some(pause)
    }
}

fn doubled(first: Duration, times: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times))
}

/// Detects a stalled pull from the bytes that the runtime moves, since no runtime times out on a
/// silent registry.
struct Progress {
    stall_timeout: Duration,
    began: Instant,
    measured_at: Instant,
    /// The byte count at the last progress, and the number of measurements since. None are taken
    /// during a hold, so a hold does not count as a stall.
    last: (u64, u32),
}

impl Progress {
    fn new(stall_timeout: Duration) -> Self {
        Self { stall_timeout, began: Instant::now(), measured_at: Instant::now(), last: (0, 0) }
    }

    fn has_stalled(&mut self, runtime: Pid) -> bool {
        if self.measured_at.elapsed() < MEASURE_EVERY {
            return false;
        }
        self.measured_at = Instant::now();
        let moved = |process| io_counter(process, "rchar:") + io_counter(process, "wchar:");
        let count: u64 = ProcessTable::snapshot().tree(runtime).into_iter().map(moved).sum();
        // A kernel without I/O accounting gives 0, which must not count as a stall.
        let is_further = count == 0 || count.abs_diff(self.last.0) >= MIN_PROGRESS_BYTES;
        self.last = if is_further { (count, 0) } else { (self.last.0, self.last.1 + 1) };
        MEASURE_EVERY * self.last.1 >= self.stall_timeout || self.began.elapsed() >= PULL_TIMEOUT
    }
}

/// The runtime's last error, on one line and without URL queries. The raw error can quote a whole
/// web page, and signed URLs.
fn last_error(stderr: &str) -> String {
    let lines: Vec<&str> = stderr.trim().lines().collect();
    let start =
        lines.iter().rposition(|line| line.starts_with("Error") || line.starts_with("FATAL"));
    let lines = &lines[start.unwrap_or(lines.len().saturating_sub(1))..];
    let words = lines.iter().flat_map(|line| line.split_whitespace());
    let unsigned = words.map(|word| match word.split_once('?') {
        Some((url, _)) if url.contains("://") => url,
        _ => word,
    });
    unsigned.collect::<Vec<_>>().join(" ")
}

fn shortened(cause: &str) -> String {
    match cause {
        "" => "the runtime failed without a word".to_owned(),
        _ => cause.chars().take(MAX_CAUSE_CHARACTERS).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds from the first try to the last, when every try fails with `fault`.
    fn seconds_retried(retries: &mut Retries, fault: PullFailure) -> u64 {
        std::iter::from_fn(|| retries.pause_after(fault, Duration::ZERO))
            .sum::<Duration>()
            .as_secs()
    }

    #[test]
    fn each_kind_of_fault_has_its_own_deadline() {
        let faults = [PullFailure::Transient, PullFailure::Unknown, PullFailure::Permanent];
        assert_eq!(
            faults.map(|fault| seconds_retried(&mut Retries::default(), fault)),
            [601, 31, 0]
        );
    }

    #[test]
    fn an_unclear_fault_late_in_an_outage_is_still_tried_again() {
        let mut retries = Retries::default();
        for _ in 0..3 {
            assert!(retries.pause_after(PullFailure::Transient, Duration::from_hours(1)).is_some());
        }
        assert!(seconds_retried(&mut retries, PullFailure::Unknown) >= 30);
    }

    #[test]
    fn an_error_is_read_whole_and_without_its_signatures() {
        let stderr = "WARN: retrying\nFATAL: GET https://r.test/a?sig=hush: 503\n<html>\n</html>\n";
        assert_eq!(last_error(stderr), "FATAL: GET https://r.test/a 503 <html> </html>");
    }
}
