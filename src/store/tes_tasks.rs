//! What TES asks of tasks: their states, pages of them, and all that is known of one.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, ToSql, params_from_iter};

use super::{
    StoreError, attempts,
    columns::{Json, Millis},
    database::Database,
};
use crate::{
    model::{AttemptSummary, EventKind, TaskId},
    protocol::AttemptLog,
    tes,
    units::Bytes,
};

/// A task whose scratch grew all day has many more events, which `snugfit why` sums up.
const MOST_EVENTS: u32 = 50;

/// Which tasks a list holds.
#[derive(Debug, Default)]
pub(crate) struct TesFilter {
    pub name_prefix: Option<String>,
    pub state: Option<tes::State>,
    /// A key, and its value unless any will do.
    pub tags: Vec<(String, Option<String>)>,
    /// Only tasks that are older than this one.
    pub before: Option<TaskId>,
}

#[derive(Debug)]
pub(crate) struct TesTask {
    pub state: tes::State,
    pub document: tes::Document,
    pub warnings: Vec<String>,
    pub created_at: Duration,
    pub ended_at: Option<Duration>,
    pub exit_code: Option<i32>,
    pub reason: Option<String>,
    /// Oldest first, as are the events.
    pub attempts: Vec<TesAttempt>,
    pub events: Vec<String>,
    /// The log of the attempt that decided the task's outcome, once the task has ended.
    pub log: Option<AttemptLog>,
    /// The bytes that its document and log take in the store.
    pub size: u32,
}

#[derive(Debug)]
pub(crate) struct TesAttempt {
    pub summary: AttemptSummary,
    /// The exit code of the last executor that the attempt started.
    pub exit_code: Option<i32>,
}

pub(crate) struct TesTasks<'a>(pub(super) &'a Database);

impl TesTasks<'_> {
    /// This is what clients poll, so it reads one small row.
    pub(crate) fn state(&self, task: TaskId) -> Result<Option<tes::State>, StoreError> {
        self.0.read(|db| {
            let mut query =
                db.prepare_cached("SELECT state FROM tasks WHERE id = ? AND direct_key IS NULL")?;
            Ok(query.query_row([task], |row| row.get(0)).optional()?)
        })
    }

    /// Zero for a task with no document. SQLite can answer without reading the document.
    pub(crate) fn document_size(&self, task: TaskId) -> Result<Bytes, StoreError> {
        self.0.read(|db| {
            let mut query =
                db.prepare_cached("SELECT octet_length(document) FROM documents WHERE task = ?")?;
            Ok(query.query_row([task], |row| row.get(0)).optional()?.unwrap_or_default())
        })
    }

    /// Newest first.
    pub(crate) fn list(
        &self,
        filter: &TesFilter,
        limit: u32,
    ) -> Result<Vec<(TaskId, tes::State)>, StoreError> {
        let (ids, values) = filter.query(&limit);
        let sql = format!("SELECT id, state FROM tasks WHERE id IN ({ids}) ORDER BY id DESC");
        self.0.read(|db| {
            let mut query = db.prepare_cached(&sql)?;
            let rows = query.query_map(params_from_iter(values), |row| row.try_into())?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    pub(crate) fn task(&self, id: TaskId) -> Result<Option<TesTask>, StoreError> {
        self.0.read(|db| {
            let Some(mut task) = task(db, id).optional()? else { return Ok(None) };
            if task.state != tes::State::Queued {
                (task.attempts, task.events) = (with_exit_codes(db, id)?, events(db, id)?);
            }
            if task.state.has_ended() {
                // A preempted attempt decided nothing, even if no other followed it.
                let first =
                    task.attempts.last().map_or(0, |TesAttempt { summary: last, .. }| {
                        last.number + u32::from(last.preemption.is_some())
                    });
                let (log, size) = log(db, id, first).optional()?.unzip();
                (task.log, task.size) = (log, task.size.saturating_add(size.unwrap_or(0)));
            }
            Ok(Some(task))
        })
    }
}

impl TesFilter {
    /// The query for a page's ids, and its values. No text of the user's is in the query.
    fn query<'a>(&'a self, limit: &'a u32) -> (String, Vec<&'a dyn ToSql>) {
        let (mut conditions, mut values) = (vec!["direct_key IS NULL"], Vec::<&dyn ToSql>::new());
        let mut tags: Vec<_> = self.tags.iter().collect();
        // The first tag's index leads the search, and with a value it is in order of id.
        tags.sort_by_key(|(_, value)| value.is_none());
        for (index, (key, value)) in tags.into_iter().enumerate() {
            conditions.push(match (index, value) {
                (0, None) => "first.key = ?",
                (0, Some(_)) => "first.key = ? AND first.value = ?",
                (_, None) => "EXISTS (SELECT 1 FROM tags WHERE task = id AND key = ?)",
                _ => "EXISTS (SELECT 1 FROM tags WHERE task = id AND key = ? AND value = ?)",
            });
            values.push(key);
            values.extend(value.as_ref().map(|value| value as &dyn ToSql));
        }
        if let Some(prefix) = &self.name_prefix {
            // No UTF-8 text holds the byte 0xff, so it sorts after every name with the prefix.
            conditions.push("name >= ? AND name < ? || x'ff'");
            values.extend([prefix as &dyn ToSql, prefix]);
        }
        if let Some(state) = &self.state {
            conditions.push("state = ?");
            values.push(state);
        }
        let (source, id, is_older) = match self.tags.is_empty() {
            true => ("tasks", "id", "id < ?"),
            false => (
                "tags AS first CROSS JOIN tasks ON id = first.task",
                "first.task",
                "first.task < ?",
            ),
        };
        if let Some(before) = &self.before {
            conditions.push(is_older);
            values.push(before);
        }
        values.push(limit);
        let conditions = conditions.join(" AND ");
        (format!("SELECT {id} FROM {source} WHERE {conditions} ORDER BY {id} DESC LIMIT ?"), values)
    }
}

fn task(db: &Connection, id: TaskId) -> rusqlite::Result<TesTask> {
    let mut query = db.prepare_cached(
        "SELECT state, document, warnings, created_at, ended_at, exit_code, reason, \
         octet_length(document) FROM tasks JOIN documents ON task = id WHERE id = ?",
    )?;
    query.query_row([id], |row| {
        Ok(TesTask {
            state: row.get(0)?,
            document: row.get::<_, Json<_>>(1)?.0,
            warnings: row.get::<_, Json<_>>(2)?.0,
            created_at: row.get::<_, Millis>(3)?.0,
            ended_at: row.get::<_, Option<Millis>>(4)?.map(|time| time.0),
            exit_code: row.get(5)?,
            reason: row.get(6)?,
            size: row.get(7)?,
            attempts: Vec::new(),
            events: Vec::new(),
            log: None,
        })
    })
}

fn with_exit_codes(db: &Connection, id: TaskId) -> rusqlite::Result<Vec<TesAttempt>> {
    let mut query = db.prepare_cached(
        "SELECT log ->> '$.report.executors[#-1].exit_code' FROM logs WHERE task = ? AND number = ?",
    )?;
    let add_exit_code = |summary: AttemptSummary| {
        let exit_code = query.query_row((id, summary.number), |row| row.get(0)).optional()?;
        Ok(TesAttempt { summary, exit_code: exit_code.flatten() })
    };
    attempts::of(db, id)?.into_iter().map(add_exit_code).collect()
}

/// Leaves out the events that only repeat the task's reason, or describe a wait that is over.
fn events(db: &Connection, id: TaskId) -> rusqlite::Result<Vec<String>> {
    let mut query = db.prepare_cached(
        "SELECT message FROM (SELECT id, message FROM events \
         WHERE task = ? AND kind NOT IN (?, ?, ?) ORDER BY id DESC LIMIT ?) ORDER BY id",
    )?;
    let [waiting, unfit, failed] =
        [EventKind::TaskWaiting, EventKind::TaskUnfit, EventKind::TaskFailed].map(<&str>::from);
    query.query_map((id, waiting, unfit, failed, MOST_EVENTS), |row| row.get(0))?.collect()
}

/// The latest log from attempt `first` on. An attempt that failed before it started has a log and
/// no other record.
fn log(db: &Connection, id: TaskId, first: u32) -> rusqlite::Result<(AttemptLog, u32)> {
    let mut query = db.prepare_cached(
        "SELECT log, octet_length(log) FROM logs WHERE task = ? AND number >= ? \
         ORDER BY number DESC LIMIT 1",
    )?;
    query.query_row((id, first), |row| Ok((row.get::<_, Json<_>>(0)?.0, row.get(1)?)))
}
