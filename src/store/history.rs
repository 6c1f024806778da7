//! What has happened: the logs of a task's attempts, and events.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use rusqlite::{OptionalExtension, params_from_iter};

use super::{
    StoreError,
    columns::{Json, Millis},
    conditions::Conditions,
    database::Database,
};
use crate::{
    model::{EventKind, NodeId, TaskId},
    protocol::{AttemptLog, Stored},
};

/// The events that meet every condition that is given.
#[derive(Clone, Debug, Default)]
pub(crate) struct EventSelection {
    /// Any of these kinds. An empty list allows all.
    pub kinds: Vec<EventKind>,
    pub node: Option<NodeId>,
    pub task: Option<TaskId>,
    /// Only events in this period that concern no single task.
    pub shared_during: Option<RangeInclusive<Duration>>,
    /// Only events older than the one with this number.
    pub before: Option<i64>,
}

#[derive(Clone, Debug)]
pub(crate) struct PastEvent {
    /// Later events have higher numbers.
    pub number: i64,
    pub at: Duration,
    pub kind: String,
    pub node: Option<NodeId>,
    /// The task's id and name.
    pub task: Option<(TaskId, String)>,
    pub message: String,
}

pub(crate) struct History<'a>(pub(super) &'a Database);

impl History<'_> {
    /// The newest first.
    pub(crate) fn events(
        &self,
        selection: &EventSelection,
        limit: u32,
    ) -> Result<Vec<PastEvent>, StoreError> {
        let EventSelection { kinds, node, task, shared_during, before } = selection;
        let during = shared_during.as_ref();
        let conditions = Conditions::default()
            .and(
                "kind IN (SELECT value FROM json_each(?))",
                (!kinds.is_empty()).then_some(Json(kinds)),
            )
            .and("node = ?", *node)
            .and("task = ?", *task)
            .and("at >= ? AND task IS NULL", during.map(|time| Millis(*time.start())))
            .and("at <= ?", during.map(|time| Millis(*time.end())))
            .and("id < ?", *before);
        self.0.read(|db| {
            let mut query = db.prepare(&format!(
                "SELECT id, at, kind, node, task, (SELECT name FROM tasks WHERE tasks.id = task), \
                 message FROM events WHERE {} ORDER BY id DESC LIMIT {limit}",
                conditions.sql()
            ))?;
            let rows = query.query_map(params_from_iter(&conditions.values), |row| {
                let (number, Millis(at), kind, node, task, name, message) = row.try_into()?;
                Ok(PastEvent { number, at, kind, node, task: Option::zip(task, name), message })
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    /// How many events there have been of each kind.
    pub(crate) fn count_events(&self) -> Result<BTreeMap<String, u64>, StoreError> {
        self.count("SELECT kind, count(*) FROM events GROUP BY kind")
    }

    /// How many attempts have been preempted, by cause.
    pub(crate) fn count_preemptions(&self) -> Result<BTreeMap<String, u64>, StoreError> {
        self.count(
            "SELECT preemption, count(*) FROM attempts WHERE preemption IS NOT NULL \
             GROUP BY preemption",
        )
    }

    fn count(&self, sql: &str) -> Result<BTreeMap<String, u64>, StoreError> {
        self.0.read(|db| {
            let mut query = db.prepare_cached(sql)?;
            let rows =
                query.query_map([], |row| Ok((row.get(0)?, i64::cast_unsigned(row.get(1)?))))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    /// The outputs that were reported by the task's latest attempt to store any.
    pub(crate) fn last_stored_outputs(&self, task: TaskId) -> Result<Vec<Stored>, StoreError> {
        self.0.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT log -> '$.report.stored' AS stored FROM logs \
                 WHERE task = ? AND stored IS NOT NULL ORDER BY number DESC LIMIT 1",
            )?;
            let stored = query.query_row([task], |row| row.get::<_, Json<_>>(0)).optional()?;
            Ok(stored.map_or_else(Vec::new, |stored| stored.0))
        })
    }

    /// The logs of the attempts that have ended, by number.
    pub(crate) fn final_logs(&self, task: TaskId) -> Result<Vec<(u32, AttemptLog)>, StoreError> {
        self.0.read(|db| {
            let mut query = db.prepare_cached("SELECT number, log FROM logs WHERE task = ?")?;
            let rows =
                query.query_map([task], |row| Ok((row.get(0)?, row.get::<_, Json<_>>(1)?.0)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }
}
