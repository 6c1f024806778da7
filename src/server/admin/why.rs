//! One task's history and logs.

use std::{collections::BTreeMap, slice, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Path, State},
};

use super::{Reply, TAG, dates, events, explanation, lookup, task_costs::TaskCosts, tasks};
use crate::{
    model::{AttemptSummary, NodeSummary, TaskId},
    protocol::{
        AttemptLog,
        admin::{AttemptLogs, AttemptStory, Event, Logs, Output, Seconds, Story},
        registry,
    },
    server::{ApiError, App, restart},
    service::Service,
    store::{EventSelection, Store, StoreError},
    task::Consumption,
};

/// The limit on a task's own events, and on those that each attempt shared. The newest are kept.
const MOST_EVENTS: u32 = 500;

/// Tells a task's story: why it waits or waited, where it ran, and what it used and cost
#[utoipa::path(get, path = "/api/v1/tasks/{id}/why", tag = TAG,
    params(("id" = String, Path, description = "Its TES id")),
    responses((status = OK, body = Story)))]
pub(super) async fn why(State(app): State<App>, Path(id): Path<String>) -> Reply<Story> {
    app.heavy(move |service| gather(service, &id)).await.map(Json)
}

/// Gives the end of what each of a task's executors wrote
#[utoipa::path(get, path = "/api/v1/tasks/{id}/logs", tag = TAG,
    params(("id" = String, Path, description = "Its TES id")),
    responses((status = OK, body = Logs)))]
pub(super) async fn logs(State(app): State<App>, Path(id): Path<String>) -> Reply<Logs> {
    let read = move |service: &Service| {
        let row = lookup::task_by_id(service.store(), &id)?;
        let describe = |(number, log)| {
            describe_log(number, log, row.attempts.iter().find(|it| it.number == number))
        };
        let attempts = logs_of(service, row.id)?.into_iter().map(describe).collect();
        let reason = service.inspect(|state, _| state.present_reason(row.id));
        let task = tasks::describe(service.store(), row, reason);
        Ok(Logs { task: dates::of_task(task, service.store()), logs: attempts })
    };
    app.heavy(read).await.map(Json)
}

/// The live log is read first, so that an attempt that ends meanwhile is not missed.
fn logs_of(service: &Service, task: TaskId) -> Result<BTreeMap<u32, AttemptLog>, StoreError> {
    let live = service.live_log(task);
    Ok(live.into_iter().chain(service.store().history().final_logs(task)?).collect())
}

fn describe_log(
    number: u32,
    AttemptLog { report, .. }: AttemptLog,
    attempt: Option<&AttemptSummary>,
) -> AttemptLogs {
    let executors = report.executors.into_iter().map(|executor| Output {
        stdout: executor.stdout,
        stderr: executor.stderr,
        exit_code: report.wrapped_status.or(executor.exit_code),
    });
    let wrapped = report.wrapped_status.map(|it| format!("its command exited with status {it}"));
    let restart = attempt.and_then(|attempt| {
        Some(format!("attempt {number} {}", restart::describe(attempt.preemption?, attempt.node)))
    });
    let notes = report
        .place
        .into_iter()
        .chain(report.notes)
        .chain(report.failure)
        .chain(restart.or(wrapped))
        .collect();
    AttemptLogs { number, executors: executors.collect(), notes }
}

fn gather(service: &Service, id: &str) -> Result<Story, ApiError> {
    let store = service.store();
    let row = lookup::task_by_id(store, id)?;
    let (attempts, logs) = (&row.attempts, logs_of(service, row.id)?);
    let costs = TaskCosts::of(service, slice::from_ref(&row))?;
    let (reason, now) = service.inspect(|state, now| (state.present_reason(row.id), now));
    let under_way = attempts.last().filter(|attempt| attempt.ended_at.is_none());
    let reason = reason.or_else(|| image_wait(logs.get(&under_way?.number)?));
    let events = events_of(store, row.id, attempts, now)?;
    let describe = |attempt: &AttemptSummary| {
        let mut described =
            describe_attempt(attempt, costs.bill_at(attempt.node), logs.get(&attempt.number));
        if attempt.ended_at.is_none() {
            let seen = explanation::held_so_far(&events, described.started_at, Seconds(now));
            described.held_seconds.0 = described.held_seconds.0.max(seen.0);
        }
        described
    };
    let history = attempts.iter().map(describe).collect();
    let cost = costs.spend_of(row.id);
    let task = tasks::describe(store, row, reason);
    let described = Story { now: Seconds(now), task, history, events, cost, lines: Vec::new() };
    Ok(dates::of_story(Story { lines: explanation::lines(&described), ..described }, store))
}

/// The runner's note on why it waits for an image, which it removes when the wait is over.
fn image_wait(log: &AttemptLog) -> Option<Arc<str>> {
    let note = log.report.notes.iter().find(|note| note.starts_with(registry::WAITING))?;
    Some(note.as_str().into())
}

fn events_of(
    store: &Store,
    task: TaskId,
    attempts: &[AttemptSummary],
    now: Duration,
) -> Result<Vec<Event>, StoreError> {
    let own = EventSelection { task: Some(task), ..EventSelection::default() };
    let on_nodes = attempts.iter().filter(|attempt| attempt.node.node().is_some());
    let shared = on_nodes.map(|attempt| EventSelection {
        kinds: explanation::GROWTH.into(),
        node: attempt.node.node(),
        shared_during: Some(attempt.started_at..=attempt.ended_at.unwrap_or(now)),
        ..EventSelection::default()
    });
    let mut rows = BTreeMap::new();
    for selection in shared.chain([own]) {
        let found = store.history().events(&selection, MOST_EVENTS)?;
        rows.extend(found.into_iter().map(|row| (row.number, row)));
    }
    Ok(rows.into_values().map(|row| events::describe(store, row)).collect())
}

fn describe_attempt(
    attempt: &AttemptSummary,
    node: Option<&NodeSummary>,
    log: Option<&AttemptLog>,
) -> AttemptStory {
    let usage = log.map(|log| log.usage.clone()).unwrap_or_default();
    // A direct task has no log, and an attempt that still runs has only that.
    let logged = log.map_or(Consumption::UNKNOWN, |log| log.report.consumption);
    let consumption = attempt.consumption.as_deref().map_or(logged, |stored| stored.max(logged));
    let executors = log.filter(|_| attempt.preemption.is_none());
    let executors = executors.into_iter().flat_map(|log| &log.report.executors);
    let reserved = attempt.reservation();
    let wrapped_status = log.and_then(|log| log.report.wrapped_status);
    AttemptStory {
        number: attempt.number,
        request: (&attempt.request).into(),
        reserved_cpus: Some(reserved.cpus.as_cpus()),
        reserved_memory_bytes: Some(reserved.memory),
        preemption: attempt.preemption,
        waited_for: attempt.waited_for.as_deref().map(From::from),
        node: attempt.node.to_string(),
        node_type: node.map(|node| node.node_type.clone()),
        market: node.map(|node| node.market),
        node_launched_at: node.map(|node| Seconds(node.launched_at)),
        node_ready_at: node.and_then(|node| node.ready_at).map(Seconds),
        started_at: Seconds(attempt.started_at),
        ended_at: attempt.ended_at.map(Seconds),
        exit_codes: executors.filter_map(|it| wrapped_status.or(it.exit_code)).collect(),
        held_seconds: Seconds(usage.held_for.max(attempt.held_for)),
        peak_memory_bytes: attempt.peak_memory.or(usage.peak_memory),
        peak_swap_bytes: usage.peak_swap,
        peak_scratch_bytes: usage.peak_scratch.or(attempt.peak_scratch),
        cpu_seconds: consumption.cpu_time.map(Seconds),
        cpus_used: attempt.cpus_used(),
        read_bytes: consumption.bytes_read,
        written_bytes: consumption.bytes_written,
    }
}
