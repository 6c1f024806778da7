//! Running one executor, and recording its log.

use std::{cell::Cell, io, time::Instant};

use jiff::Timestamp;

use super::{
    FAILED,
    meter::Meter,
    plan::Step,
    report::Reporter,
    runtime::{Launcher, Streams, Tails, TaskContext},
    shortage::ShortageMonitor,
    stop,
    stopwatch::Stopwatch,
    wrapper::Wrapper,
};
use crate::{
    host::{oom_score, thin::Writes},
    protocol::{Job, JobReport, Resource},
    task::TimeLimit,
    tes::ExecutorLog,
};

/// Runs the executor and returns its exit code, which is non-zero if it ran out of memory, disk or
/// time.
pub(super) fn execute(
    launcher: &mut dyn Launcher,
    context: &TaskContext<'_>,
    step: &Step<'_>,
    stopwatch: &Stopwatch,
    meter: &mut Meter,
    reporter: &mut Reporter,
) -> io::Result<i32> {
    stop::check()?;
    let streams = match context.job.attached_to {
        Some(_) => Streams::inherited(),
        None => Streams::open(step, context.tree)?,
    };
    let mut command = launcher.command(context, step)?;
    let writes = Writes::to(context.scratch)?;
    // The runner shares the task's memory limit, and must outlive the executor to report on it.
    let Job { request, reserved, .. } = context.job;
    match reserved.is_some_and(|reserved| reserved.is_preemptible(request)) {
        true => oom_score::put_command_first(&mut command),
        false => oom_score::put_command_ahead(&mut command),
    }
    let earlier_shortage_message = reporter
        .report
        .shortage_message
        .take()
        .filter(|_| reporter.report.failing_status().is_some());
    let (start_time, (stdout, stderr)) = (Timestamp::now(), Default::default());
    let log = ExecutorLog { start_time, end_time: None, stdout, stderr, exit_code: None };
    reporter.report.executors.push(log);
    let began = Instant::now();
    reporter.publish();

    let (shortage, was_ended) = (ShortageMonitor::watch(), Cell::new(false));
    let is_overdue = Cell::new(false);
    let must_end = || {
        meter.read_if_due(|| launcher.accounting());
        is_overdue
            .set(context.job.request.time_limit.is_some_and(|it| stopwatch.read() >= it.get()));
        was_ended.set(shortage.must_end() || is_overdue.get());
        was_ended.get()
    };
    let ran = streams.run(command, must_end, |tails| record(reporter, tails, None));
    meter.read(launcher.accounting());
    let (exit_code, mut tails) = match ran {
        // The status comes from the runner's own signal, and could be mistaken for a runtime
        // failure.
        Ok((_, tails)) if was_ended.get() => (Ok(0), tails),
        Ok((status, tails)) => (launcher.exit_code(status, &tails.stderr), tails),
        Err(error) => (Err(error), Tails::default()),
    };
    let flushed = writes.filter(|_| stop::status().is_none()).map_or(Ok(()), |it| it.flush());
    let report = &mut reporter.report;
    if stop::status().is_none() {
        report.was_out_of_memory =
            shortage.is_out_of_memory() || launcher.was_out_of_memory(context);
        report.was_out_of_disk = shortage.is_out_of_disk();
        report.was_out_of_time = is_overdue.get();
    }
    report.executor_memory = report.executor_memory.max(launcher.peak_memory());
    report.shortage_message = tails.shortage_message.take().or(earlier_shortage_message);
    let shown = exit_code.as_ref().map_or(FAILED.into(), |&code| reported_exit_code(code, report));
    record(reporter, tails, Some(shown));
    // The wall clock may have jumped since the start.
    let end_time = start_time.checked_add(began.elapsed()).ok();
    reporter.report.executors.last_mut().into_iter().for_each(|log| log.end_time = end_time);
    reporter.publish();
    let cleared = launcher.clear(context);
    meter.end_executor();
    stop::check()?;
    exit_code.and(cleared)?;
    // No output may leave a scratch that has lost data.
    flushed?;
    Ok(match Wrapper::of(&context.job.document) {
        Some(wrapper) => apply_wrapper_status(&wrapper, context, shown, reporter),
        None => shown,
    })
}

/// The exit code to report. Running out of a resource makes it non-zero, because clients take 0 for
/// success whatever the task's state.
fn reported_exit_code(exit_code: i32, report: &JobReport) -> i32 {
    match exit_code {
        _ if report.was_out_of_memory => Resource::Memory.status(),
        0 if report.was_out_of_disk => Resource::Disk.status(),
        _ if report.was_out_of_time => TimeLimit::STATUS,
        _ => exit_code,
    }
}

/// Reads the status and stream files of a wrapper script that ended with `exit_code`, and returns
/// the exit code that decides the task.
fn apply_wrapper_status(
    wrapper: &Wrapper,
    TaskContext { tree, .. }: &TaskContext<'_>,
    exit_code: i32,
    reporter: &mut Reporter,
) -> i32 {
    let report = &mut reporter.report;
    if report.has_run_out() {
        // The write may fail on a full scratch. The task's state and exit code still show the
        // failure.
        let _ = wrapper.record_failure(tree, exit_code);
        return exit_code;
    }
    report.shortage_message = wrapper.shortage_message(tree).or(report.shortage_message.take());
    report.wrapped_status = wrapper.hidden_failure(tree).filter(|_| exit_code == 0);
    let (Some(status), Some(_)) = (report.wrapped_status, &report.shortage_message) else {
        return exit_code;
    };
    report.executors.last_mut().into_iter().for_each(|log| log.exit_code = Some(status));
    status
}

fn record(reporter: &mut Reporter, tails: Tails, exit_code: Option<i32>) {
    if let Some(log) = reporter.report.executors.last_mut() {
        (log.stdout, log.stderr) = (tails.stdout, tails.stderr);
        log.exit_code = exit_code;
    }
    reporter.publish();
}
