//! Folding a task's attempts into the one log that clients are shown.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    model::{AttemptSummary, Site, TaskId},
    protocol::{AttemptLog, JobReport, Usage},
    server::restart,
    service::Service,
    store::{Store, TesAttempt, TesTask},
    task::Consumption,
    tes::{Client, ExecutorLog, Record, State, View},
    units::Elapsed,
};

/// Adds what only the loop knows. That means waiting for the loop, so it is done only if the reply
/// would show the difference.
pub(super) fn add_live_state(
    task: &mut TesTask,
    id: TaskId,
    service: &Service,
    view: View,
    client: Client,
) {
    let is_under_way = task.attempts.last().is_some_and(|last| last.summary.ended_at.is_none());
    // Cromwell polls with FULL, and reads nothing of a task that has not ended but its price.
    if task.state.has_ended() || client == Client::Cromwell {
        return;
    }
    // The notes, which only FULL shows, say why a pull or a transfer waits.
    if is_under_way && (task.document.executors.len() > 1 || view == View::Full) {
        task.log = service.live_log(id).map(|(_, log)| log);
    } else if !is_under_way && view == View::Full {
        let status = service.inspect(|state, _| state.status(id));
        task.reason = status.and_then(|(_, reason)| reason).map(|reason| reason.to_string());
    }
}

pub(super) fn of(task: TesTask, store: &Store) -> Record {
    let offset = store.offset(task.ended_at);
    let timestamp = |time| timestamp(offset.date(time));
    let AttemptLog { report, usage } = task.log.unwrap_or_default();
    let JobReport { mut executors, outputs, types, notes, place, failure, consumption, .. } =
        report;
    // The runner may not have known of the shortage, and Nextflow takes a code of 0 for success.
    let is_masked = |log: &&mut ExecutorLog| log.exit_code == Some(0);
    if let (State::ExecutorError, Some(last)) = (task.state, executors.last_mut().filter(is_masked))
    {
        last.exit_code = task.exit_code;
    }
    // A status that ends an attempt counts only with the task, which may yet be run again.
    if let Some(last) = executors.last_mut().filter(|_| !task.state.has_ended()) {
        last.exit_code = last.exit_code.filter(|&code| code == 0);
    }
    let is_told = |failure: &String| task.reason.as_ref().is_some_and(|it| it.contains(failure));
    let failure = failure.filter(|failure| !is_told(failure));
    let earlier = match task.attempts.split_last() {
        Some((last, earlier)) if last.summary.preemption.is_none() => earlier,
        _ => &task.attempts,
    };
    // Some clients print only the beginning, so the reason comes first.
    let mut system_logs: Vec<_> = task.reason.into_iter().chain(failure).collect();
    system_logs.extend(earlier.iter().map(describe));
    system_logs.extend([task.events, notes, task.warnings].into_iter().flatten().chain(place));
    Record {
        state: task.state,
        document: task.document,
        created_at: timestamp(task.created_at),
        started_at: task.attempts.first().map(|first| timestamp(first.summary.started_at)),
        ended_at: task.ended_at.map(timestamp),
        exit_code: task.exit_code.filter(|_| task.state != State::Canceled),
        executors,
        outputs,
        types,
        metadata: metadata(&task.attempts, &usage, consumption),
        system_logs,
    }
}

fn describe(TesAttempt { summary, exit_code }: &TesAttempt) -> String {
    let AttemptSummary { number, node, request, started_at, ended_at, .. } = summary;
    let time = Elapsed(ended_at.unwrap_or(*started_at).saturating_sub(*started_at));
    if let Some(cause) = summary.preemption {
        let (what, meaning) = (restart::describe(cause, node), restart::CONSEQUENCE);
        return format!("attempt {number}, after {time}, {what}; that is {meaning}");
    }
    let node = node.to_string();
    let node = Site::in_words(&node);
    let (memory, disk) = (request.memory, request.disk);
    let end = exit_code.map_or("was cut short".to_owned(), |code| format!("exited with {code}"));
    format!(
        "attempt {number}, on {node} with {memory} of memory and {disk} of disk, {end} after {time}"
    )
}

fn metadata(
    attempts: &[TesAttempt],
    usage: &Usage,
    consumption: Consumption,
) -> BTreeMap<&'static str, String> {
    let Some(TesAttempt { summary: last, .. }) = attempts.last() else { return BTreeMap::new() };
    let reserved = last.reservation();
    let sizes = [
        ("memory_bytes", Some(last.request.memory)),
        ("reserved_memory_bytes", Some(reserved.memory)),
        ("disk_bytes", Some(last.request.disk)),
        ("peak_memory_bytes", usage.peak_memory),
        ("peak_swap_bytes", usage.peak_swap),
        ("peak_scratch_bytes", usage.peak_scratch),
        ("read_bytes", consumption.bytes_read),
        ("written_bytes", consumption.bytes_written),
    ];
    let sizes = sizes.into_iter().filter_map(|(key, size)| Some((key, size?.get().to_string())));
    let mut metadata: BTreeMap<_, _> = sizes.collect();
    metadata.insert("attempts", last.number.to_string());
    metadata.insert("node", last.node.to_string());
    metadata.insert("cpus", last.request.cpus.as_cpus().to_string());
    metadata.insert("reserved_cpus", reserved.cpus.as_cpus().to_string());
    metadata.extend(last.cpus_used().map(|cpus| ("cpus_used", cpus.to_string())));
    let restarts = attempts.iter().filter(|it| it.summary.preemption.is_some()).count();
    if restarts > 0 {
        metadata.insert("restarts", restarts.to_string());
    }
    if let Some(time) = consumption.cpu_time {
        metadata.insert("cpu_seconds", format!("{:.2}", time.as_secs_f64()));
    }
    if !usage.held_for.is_zero() {
        metadata.insert("held_seconds", format!("{:.1}", usage.held_for.as_secs_f64()));
    }
    metadata
}

fn timestamp(since_1970: Duration) -> Timestamp {
    Timestamp::UNIX_EPOCH.checked_add(since_1970).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests;
