//! One attempt, from making its scratch to removing it.

mod attached;
mod context;
mod durable;
mod relay;

pub(super) use context::AttemptContext;

use std::{
    io, mem, thread,
    time::{Duration, Instant},
};

use super::files;
use crate::{
    engine::{
        Work,
        outcome::{outcome, runner_fault},
    },
    host::keeper::Exit,
    model::Outcome,
    protocol::{AttemptLog, JobReport, Usage},
};

const CANCEL_POLL: Duration = Duration::from_millis(100);

/// Returns once nothing is left of the attempt but its folder.
pub(super) fn run(context: &AttemptContext<'_>) -> (Outcome, AttemptLog) {
    let (is_durable, is_job) =
        (context.shared.setup.is_durable, matches!(context.work, Work::Job(_)));
    let mut observed = JobReport::default();
    let exit = if is_durable { context.run_durable() } else { context.run_attached(&mut observed) };
    // A job's program is snugfit itself, so if a keeper cannot start it, the machine is at fault.
    let may_retry = exit.as_ref().map_or_else(is_transient, |_| is_job);
    let exit = exit.unwrap_or_else(|error| Some(Exit::of(Err(error.to_string()), None)));
    let stop_reason = context.handle.stop_reason();
    let usage = final_usage(context);
    context.clean_up();

    let folder = is_job.then_some(&context.handle.folder);
    let shortage_message = observed.shortage_message.take();
    let mut report = folder.map_or(observed, files::report);
    report.shortage_message = report.shortage_message.or(shortage_message);
    let fault = |status| runner_fault(status, &report, &files::errors(folder?));
    let outcome = outcome(exit, stop_reason, (&report, &usage), fault);
    if let Some(folder) = folder.filter(|_| !is_durable) {
        // A retry needs to know what was stored, and the step what was measured.
        let JobReport { ran_for, consumption, outside_memory, .. } = report;
        let stored = mem::take(&mut report.stored);
        let kept =
            JobReport { stored, ran_for, consumption, outside_memory, ..JobReport::default() };
        context.show(mem::replace(&mut report, kept));
        files::discard(folder);
    }
    let outcome = match outcome {
        Outcome::NotStarted(reason) if may_retry => {
            back_off(context);
            Outcome::StartFailed(reason)
        }
        outcome => outcome,
    };
    (outcome, AttemptLog { report, usage })
}

/// The agent gives an attempt's usage only once, so it is recorded for the next server.
fn final_usage(context: &AttemptContext<'_>) -> Usage {
    let folder = &context.handle.folder;
    folder.usage().unwrap_or_else(|| {
        let usage = context.shared.agent.leave(context.start.attempt).unwrap_or_default();
        // A failure to record the usage does not hold up the outcome.
        let _ = folder.record_usage(&usage);
        usage
    })
}

/// Without a pause the next attempt would begin before a transient fault had time to clear.
fn back_off(context: &AttemptContext<'_>) {
    let pause = Duration::from_secs(1 << context.start.attempt.number.saturating_sub(1).min(6));
    let until = Instant::now() + pause;
    while Instant::now() < until && context.handle.stop_reason().is_none() {
        thread::sleep(CANCEL_POLL);
    }
}

fn is_transient(error: &io::Error) -> bool {
    use io::ErrorKind::{ArgumentListTooLong, InvalidInput, PermissionDenied, Unsupported};
    !matches!(error.kind(), ArgumentListTooLong | InvalidInput | PermissionDenied | Unsupported)
}
