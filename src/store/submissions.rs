//! Tasks as they were submitted.

use std::{sync::Arc, time::Duration};

use rusqlite::{Connection, params};

use super::{
    StoreError,
    columns::{Json, Millis},
    database::Database,
};
use crate::{
    model::{Submission, TaskId},
    task::{Kind, Request},
    tes,
};

/// A task that has been checked.
#[derive(Clone, Debug)]
pub(crate) struct NewTask {
    pub document: tes::Document,
    /// TES shows these in `system_logs`.
    pub warnings: Vec<String>,
    pub kind: Kind,
    pub workflow: Option<String>,
    pub request: Request,
    pub declares_disk: bool,
}

/// A pod or job that was submitted straight to the engine. TES knows nothing of it.
pub(crate) struct NewDirectTask<'a> {
    pub key: &'a str,
    pub name: &'a str,
    pub kind: &'a Kind,
    pub workflow: Option<&'a str>,
    pub request: &'a Request,
}

/// A task whose document is encoded already, so that the one writer need not do it.
pub(crate) struct PackedTask {
    task: NewTask,
    document: String,
}

impl From<NewTask> for PackedTask {
    fn from(task: NewTask) -> Self {
        let document = serde_json::to_string(&task.document).expect("a document has plain keys");
        Self { task, document }
    }
}

pub(crate) struct Submissions<'a>(pub(super) &'a Database);

impl Submissions<'_> {
    /// Stores all the tasks in one write, with ids in rising order.
    pub(crate) fn add(
        &self,
        tasks: &[PackedTask],
        now: Duration,
    ) -> Result<Vec<Submission>, StoreError> {
        self.0.write(|db| tasks.iter().map(|task| insert(db, task, now)).collect())
    }

    pub(crate) fn add_direct<'a>(
        &self,
        tasks: impl Iterator<Item = NewDirectTask<'a>>,
        now: Duration,
    ) -> Result<Vec<Submission>, StoreError> {
        let rows = tasks.map(|NewDirectTask { key, name, kind, workflow, request }| Row {
            name,
            kind,
            workflow,
            request,
            declares_disk: true,
            direct_key: Some(key),
        });
        self.0.write(|db| rows.map(|row| row.insert(db, now)).collect())
    }

    /// The direct tasks that have not ended, with their keys, oldest first.
    pub(crate) fn open_direct(&self) -> Result<Vec<(TaskId, Arc<str>, Request)>, StoreError> {
        self.0.read(|db| {
            let mut query = db.prepare(
                "SELECT id, direct_key, request FROM tasks \
                 WHERE direct_key IS NOT NULL AND ended_at IS NULL ORDER BY id",
            )?;
            let rows = query.query_map([], |row| {
                let (task, key, Json(request)) = row.try_into()?;
                Ok((task, key, request))
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    /// The tasks after `last`, which the step had not yet received when the previous server ended.
    pub(crate) fn after(&self, last: TaskId) -> Result<Vec<Submission>, StoreError> {
        self.0.read(|db| {
            let mut query = db.prepare(
                "SELECT id, kind, request, declares_disk FROM tasks WHERE id > ? ORDER BY id",
            )?;
            let rows = query.query_map([last], |row| {
                let (task, kind, Json(request), declares_disk) = row.try_into()?;
                Ok(Submission { task, kind, request, declares_disk })
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    /// The document that an attempt is to run.
    pub(crate) fn document(&self, task: TaskId) -> Result<tes::Document, StoreError> {
        self.0.read(|db| {
            let mut query = db.prepare_cached("SELECT document FROM documents WHERE task = ?")?;
            Ok(query.query_row([task], |row| row.get::<_, Json<_>>(0))?.0)
        })
    }
}

/// A row of `tasks`.
struct Row<'a> {
    name: &'a str,
    kind: &'a Kind,
    workflow: Option<&'a str>,
    request: &'a Request,
    declares_disk: bool,
    direct_key: Option<&'a str>,
}

impl Row<'_> {
    fn insert(self, db: &Connection, now: Duration) -> Result<Submission, StoreError> {
        let Self { name, kind, workflow, request, declares_disk, direct_key } = self;
        let (state, at) = (tes::State::Queued, Millis(now));
        db.prepare_cached(
            "INSERT INTO tasks (state, name, kind, workflow, request, declares_disk, created_at, \
             direct_key) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        )?
        .execute((
            state,
            name,
            kind,
            workflow,
            Json(request),
            declares_disk,
            at,
            direct_key,
        ))?;
        let task = TaskId(db.last_insert_rowid().cast_unsigned());
        Ok(Submission { task, kind: kind.clone(), request: request.clone(), declares_disk })
    }
}

fn insert(db: &Connection, packed: &PackedTask, now: Duration) -> Result<Submission, StoreError> {
    let NewTask { document, warnings, kind, workflow, request, declares_disk } = &packed.task;
    let (name, workflow) = (&*document.listed_name(), workflow.as_deref());
    let row =
        Row { name, kind, workflow, request, declares_disk: *declares_disk, direct_key: None };
    let submission = row.insert(db, now)?;
    db.prepare_cached("INSERT INTO documents (task, document, warnings) VALUES (?, ?, ?)")?
        .execute(params![submission.task, packed.document, Json(warnings)])?;
    let mut tag = db.prepare_cached("INSERT INTO tags (task, key, value) VALUES (?, ?, ?)")?;
    for (key, value) in document.tags.iter().flatten() {
        tag.execute(params![submission.task, key, value])?;
    }
    Ok(submission)
}
