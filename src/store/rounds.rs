//! Recording a round of the loop: the ledger, and what became of tasks and nodes, all at once.

use std::time::Duration;

use rusqlite::{Connection, params};

use super::{
    StoreError, attempts,
    columns::{Json, Millis},
    database::Database,
    hidden_failures,
};
use crate::{
    control::{Entry, Ledger, Progress},
    model::{Attempt, Event, NodeSummary, TaskState, TaskSummary},
    protocol::AttemptLog,
    tes,
};

#[derive(Debug, Default)]
pub(crate) struct Round {
    pub at: Duration,
    pub progress: Progress,
    pub events: Vec<Event>,
    /// The logs of the attempts that ended in this round.
    pub logs: Vec<(Attempt, AttemptLog)>,
}

pub(crate) struct Rounds<'a>(pub(super) &'a Database);

impl Rounds<'_> {
    pub(crate) fn ledger(&self) -> Result<Ledger, StoreError> {
        self.0.read(|db| {
            let mut query = db.prepare("SELECT shelf, key, record FROM ledger")?;
            let mut failure = Ok(());
            let rows = query.query_map([], |row| {
                row.try_into().map(|(kind, key, record)| Entry { kind, key, record })
            })?;
            let entries = rows.map_while(|row| row.map_err(|error| failure = Err(error)).ok());
            let ledger = Ledger::load(entries)?;
            Ok(failure.map(|()| ledger)?)
        })
    }

    pub(crate) fn record(&self, round: &Round) -> Result<(), StoreError> {
        let Round { at, progress: Progress { tasks, nodes, entries }, events, logs } = round;
        if entries.is_empty() && events.is_empty() && logs.is_empty() {
            return Ok(());
        }
        self.0.write(|db| {
            entries.iter().try_for_each(|entry| record_entry(db, entry))?;
            tasks.iter().try_for_each(|task| record_task(db, task, *at))?;
            nodes.iter().try_for_each(|node| record_node(db, node, *at))?;
            events.iter().try_for_each(|event| record_event(db, event))?;
            logs.iter().try_for_each(|(attempt, log)| record_log(db, *attempt, log))?;
            Ok(())
        })
    }
}

fn execute(db: &Connection, sql: &str, values: impl rusqlite::Params) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(values).map(drop)
}

fn record_entry(db: &Connection, Entry { kind, key, record }: &Entry) -> rusqlite::Result<()> {
    match record {
        Some(record) => execute(db, "REPLACE INTO ledger VALUES (?, ?, ?)", (kind, key, record)),
        None => execute(db, "DELETE FROM ledger WHERE shelf = ? AND key = ?", (kind, key)),
    }
}

/// A round leaves out the tasks that have only waited, so a state never moves back to `Queued`.
fn tes_state(task: &TaskSummary) -> tes::State {
    match task.state {
        TaskState::Waiting if task.attempts.is_empty() => tes::State::Initializing,
        TaskState::Waiting | TaskState::Running => tes::State::Running,
        TaskState::Complete => tes::State::Complete,
        TaskState::Failed if task.exit_status.is_some() => tes::State::ExecutorError,
        TaskState::Failed | TaskState::Unfit => tes::State::SystemError,
        TaskState::Canceled => tes::State::Canceled,
    }
}

fn record_task(db: &Connection, task: &TaskSummary, at: Duration) -> rusqlite::Result<()> {
    let state = tes_state(task);
    // The step may have learned of the end late, so the attempt's own time is better.
    let last_attempt = task.attempts.last().filter(|_| task.exit_status.is_some());
    let is_its_end = matches!(state, tes::State::Complete | tes::State::ExecutorError);
    let at = last_attempt.and_then(|it| it.ended_at).filter(|_| is_its_end).unwrap_or(at);
    let (ended_at, exit_code, reason) = match state.has_ended() {
        true => (Some(Millis(at)), task.exit_status, task.reason.as_deref()),
        false => (None, None, None),
    };
    execute(
        db,
        "UPDATE tasks SET state = ?1, ended_at = ?2, exit_code = ?3, reason = ?4 \
         WHERE id = ?5 AND state != ?1",
        (state, ended_at, exit_code, reason, task.id),
    )?;
    task.attempts.iter().try_for_each(|attempt| attempts::record(db, task.id, attempt))
}

fn record_node(db: &Connection, node: &NodeSummary, at: Duration) -> rusqlite::Result<()> {
    execute(
        db,
        "REPLACE INTO nodes (id, type, market, millicores, memory, scratch, launched_at, ready_at, \
         ended_at, machine_cost, disk_cost) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            node.id,
            node.node_type,
            node.market.to_string(),
            node.usable.cpus,
            node.usable.memory,
            node.scratch,
            Millis(node.launched_at),
            node.ready_at.map(Millis),
            Millis(node.ended_at.unwrap_or(at)),
            node.machine_cost,
            node.disk_cost
        ],
    )
}

fn record_event(db: &Connection, event: &Event) -> rusqlite::Result<()> {
    execute(
        db,
        "INSERT INTO events (at, kind, node, task, message) VALUES (?, ?, ?, ?, ?)",
        (Millis(event.at), <&str>::from(event.kind), event.node, event.task, &event.message),
    )
}

/// Keeps the first log of an attempt, since a repeated report of its end may hold less.
fn record_log(db: &Connection, attempt: Attempt, log: &AttemptLog) -> rusqlite::Result<()> {
    hidden_failures::record(db, attempt, &log.report)?;
    execute(
        db,
        "INSERT OR IGNORE INTO logs (task, number, log) SELECT id, ?, ? FROM tasks WHERE id = ?",
        (attempt.number, Json(log), attempt.task),
    )
}
