//! Lists of tasks, with their reasons.

use std::{cmp::Reverse, sync::Arc};

use axum::{
    Json,
    extract::{Query, State},
};
use indexmap::IndexMap;

use super::{Reply, TAG, dates, lookup, lookup::given, task_costs::TaskCosts};
use crate::{
    control::Waiters,
    model::{AttemptSummary, TaskId},
    protocol::admin::{
        ListedTask, Seconds, Task, TaskName, TaskPage, TaskQuery, Waiting, WaitingGroup,
    },
    server::{ApiError, App},
    service::Service,
    store::{SelectedTask, Selection, Store},
};

/// Lists tasks, with the reason for each that waits, is held or failed
#[utoipa::path(get, path = "/api/v1/tasks", operation_id = "list_tasks_with_reasons", tag = TAG,
    params(TaskQuery), responses((status = OK, body = TaskPage)))]
pub(super) async fn list(
    State(app): State<App>,
    Query(query): Query<TaskQuery>,
) -> Reply<TaskPage> {
    app.heavy(move |service| page(service, &query)).await.map(Json)
}

fn page(service: &Service, query: &TaskQuery) -> Result<TaskPage, ApiError> {
    let (store, size) = (service.store(), lookup::page_size(query.page_size)?);
    let before = lookup::page_token(&query.page_token)?;
    let (count, mut rows) = store.tasks().page(&selection(store, query)?, before, size + 1)?;
    let next_page_token = lookup::end_of_page(&mut rows, size).map(|last| last.id.to_string());
    let (reasons, now) = service.inspect(|state, now| {
        (rows.iter().map(|row| state.present_reason(row.id)).collect::<Vec<_>>(), now)
    });
    let costs = match query.cost {
        Some(false) => TaskCosts::undivided(service, &rows)?,
        _ => TaskCosts::of(service, &rows)?,
    };
    let entry = |(row, reason): (SelectedTask, _)| {
        let node = row.attempts.last().and_then(|last| costs.bill_at(last.node));
        let node_type = node.map(|node| node.node_type.clone());
        let cost = costs.spend_of(row.id).map(|spend| spend.total);
        let task = dates::of_task(describe(store, row, reason), store);
        let reason = task.reason.and_then(|all| all.lines().next().map(From::from));
        ListedTask { task: Task { reason, ..task }, node_type, cost }
    };
    Ok(TaskPage {
        now: dates::of_open(now, store),
        count,
        tasks: rows.into_iter().zip(reasons).map(entry).collect(),
        next_page_token,
    })
}

fn selection(store: &Store, query: &TaskQuery) -> Result<Selection, ApiError> {
    // An empty name stands for the tasks that have none, and never for all.
    let named = query.name.as_deref().map(|name| lookup::named(store, name)).transpose()?;
    let mut selection = Selection {
        states: lookup::states(&query.state)?,
        has_hidden_failures: lookup::entries(&query.state)
            .any(|it| it.eq_ignore_ascii_case("failed")),
        workflow: given(&query.workflow).map(From::from),
        node: lookup::site(&query.node)?.map(Into::into),
        ..named.unwrap_or_default()
    };
    if let Some(search) = given(&query.search).map(str::trim) {
        match lookup::named(store, search)?.id.filter(|_| selection.id.is_none()) {
            Some(id) => selection.id = Some(id),
            None => selection.search = Some(search.to_owned()),
        }
    }
    Ok(selection)
}

/// `present_reason` comes from the step, which knows only the tasks that have not ended.
pub(super) fn describe(store: &Store, row: SelectedTask, present_reason: Option<Arc<str>>) -> Task {
    let last = row.attempts.last();
    let reserved = last.map(AttemptSummary::reservation);
    Task {
        id: store.tes_id(row.id),
        name: row.name,
        kind: row.kind,
        workflow: row.workflow,
        state: row.state,
        reason: row.reason.or_else(|| present_reason.as_deref().map(From::from)),
        request: (&row.request).into(),
        attempts: row.attempts.len() as u32,
        restarts: row.attempts.iter().filter(|it| it.preemption.is_some()).count() as u32,
        node: last.map(|last| last.node.to_string()),
        submitted_at: Seconds(row.created_at),
        started_at: last.map(|last| Seconds(last.started_at)),
        ended_at: row.ended_at.map(Seconds),
        exit_code: row.exit_code,
        reserved_cpus: reserved.map(|reserved| reserved.cpus.as_cpus()),
        reserved_memory_bytes: reserved.map(|reserved| reserved.memory),
        cpus_used: last.and_then(AttemptSummary::cpus_used),
        memory_used_bytes: last.and_then(|last| last.peak_memory),
        peak_scratch_bytes: last.and_then(|last| last.peak_scratch),
    }
}

/// Groups all waiting tasks by reason
#[utoipa::path(get, path = "/api/v1/waiting", tag = TAG, responses((status = OK, body = Waiting)))]
pub(super) async fn waiting(State(app): State<App>) -> Reply<Waiting> {
    app.heavy(groups).await.map(Json)
}

fn groups(service: &Service) -> Result<Waiting, ApiError> {
    let (waits, now) = service.inspect(|state, now| (state.waits(), now));
    let mut by_reason: IndexMap<Arc<str>, (u64, Vec<_>)> = IndexMap::new();
    for wait in waits {
        let (count, oldest) = by_reason.entry(wait.reason).or_default();
        *count += wait.count;
        oldest.extend(wait.first.into_iter().flatten());
        oldest.sort_unstable();
        oldest.truncate(Waiters::NAMED);
    }
    by_reason.sort_by_key(|_, &(count, _)| Reverse(count));
    let (store, mut groups) = (service.store(), Vec::new());
    for (reason, (count, oldest)) in by_reason {
        let ids: Vec<TaskId> = oldest.iter().map(|&(_, task)| task).collect();
        let name = |row: SelectedTask| TaskName { id: store.tes_id(row.id), name: row.name };
        let tasks = store.tasks().by_ids(&ids)?.into_iter().map(name).collect();
        let since = dates::of_open(oldest.first().map_or(now, |&(at, _)| at), store);
        groups.push(WaitingGroup { reason: reason.to_string(), count, since, tasks });
    }
    Ok(Waiting { now: dates::of_open(now, store), waiting: groups })
}
