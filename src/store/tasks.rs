//! Finding tasks by state, workflow, name or node, for the operator.

use std::{collections::BTreeMap, time::Duration};

use rusqlite::{Connection, Row, params_from_iter};

use super::{
    StoreError, attempts,
    columns::{Json, Millis},
    conditions::Conditions,
    database::Database,
    hidden_failures,
    hidden_failures::IS_HIDDEN_FAILURE,
};
use crate::{
    model::{AttemptSummary, NodeId, TaskId},
    task::Request,
    tes,
};

/// The tasks that meet every condition that is given.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    pub id: Option<TaskId>,
    /// Any of these states. An empty list allows all.
    pub states: Vec<tes::State>,
    /// Whether to add the complete tasks whose command failed to those in `states`.
    pub has_hidden_failures: bool,
    pub workflow: Option<String>,
    /// A whole name, a glob on names, the name that Cromwell's shards share, or the id of a Slurm
    /// job or array.
    pub name: Option<String>,
    /// Text in the name or workflow, in any case of ASCII letters. With `*` or `?` it is a glob.
    pub search: Option<String>,
    /// Only tasks that have had an attempt on this node.
    pub node: Option<NodeId>,
}

#[derive(Clone, Debug)]
pub(crate) struct SelectedTask {
    pub id: TaskId,
    pub state: tes::State,
    pub name: String,
    pub kind: String,
    pub workflow: Option<String>,
    pub request: Request,
    pub created_at: Duration,
    pub ended_at: Option<Duration>,
    pub exit_code: Option<i32>,
    pub reason: Option<String>,
    /// Those that have started, oldest first.
    pub attempts: Vec<AttemptSummary>,
}

impl Selection {
    /// Selects the tasks that have not ended.
    pub(crate) fn active() -> Self {
        let states = vec![tes::State::Queued, tes::State::Initializing, tes::State::Running];
        Self { states, ..Self::default() }
    }

    fn conditions(&self) -> Conditions<'_> {
        let states = (!self.states.is_empty()).then_some(Json(&self.states));
        let search = self.search.as_deref().map(like_pattern);
        let mut in_states = "state IN (SELECT value FROM json_each(?))".to_owned();
        if self.has_hidden_failures {
            in_states = format!("{in_states} OR {IS_HIDDEN_FAILURE}");
        }
        Conditions::default()
            .and("id = ?", self.id)
            .and(&in_states, states)
            .and("workflow = ?", self.workflow.as_deref())
            .and(
                "name = ? OR name GLOB ? OR direct_key = ? OR direct_key GLOB ? || '[_/]*' \
                 OR name GLOB ? || ' ([0-9]*)' AND (name GLOB 'cromwell_*' OR EXISTS \
                     (SELECT 1 FROM tags WHERE task = tasks.id AND key = 'root_workflow_id'))",
                self.name.as_deref(),
            )
            .and(r"name LIKE ? ESCAPE '\' OR workflow LIKE ? ESCAPE '\'", search)
            .and("id IN (SELECT task FROM attempts WHERE node = ?)", self.node)
    }
}

fn like_pattern(search: &str) -> String {
    let text = search.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
    match text.contains(['*', '?']) {
        true => text.replace('*', "%").replace('?', "_"),
        false => format!("%{text}%"),
    }
}

pub(crate) struct Tasks<'a>(pub(super) &'a Database);

impl Tasks<'_> {
    /// How many match, and the newest `limit` of them that are older than `before`.
    pub(crate) fn page(
        &self,
        selection: &Selection,
        before: Option<TaskId>,
        limit: u32,
    ) -> Result<(u64, Vec<SelectedTask>), StoreError> {
        self.0.read(|db| {
            let page = selection.conditions().and("id < ?", before);
            let ids = ids(db, &page, Some(limit))?;
            let count = match before.is_none() && ids.len() < limit as usize {
                true => ids.len() as u64,
                false => count(db, &selection.conditions())?,
            };
            Ok((count, rows(db, &ids)?))
        })
    }

    /// The newest first.
    pub(crate) fn ids(
        &self,
        selection: &Selection,
        limit: Option<u32>,
    ) -> Result<Vec<TaskId>, StoreError> {
        self.0.read(|db| Ok(ids(db, &selection.conditions(), limit)?))
    }

    /// The tasks with these ids, in the same order. An unknown id is skipped.
    pub(crate) fn by_ids(&self, ids: &[TaskId]) -> Result<Vec<SelectedTask>, StoreError> {
        self.0.read(|db| Ok(rows(db, ids)?))
    }

    pub(crate) fn count_hidden_failures(&self) -> Result<u64, StoreError> {
        self.0.read(|db| Ok(hidden_failures::count(db)?))
    }

    /// Every state is listed, even with no task in it.
    pub(crate) fn count_by_state(&self) -> Result<BTreeMap<tes::State, u64>, StoreError> {
        self.0.read(|db| {
            let in_state = |&state: &tes::State| {
                Ok((state, count(db, &Conditions::default().and("state = ?", Some(state)))?))
            };
            <tes::State as strum::VariantArray>::VARIANTS.iter().map(in_state).collect()
        })
    }
}

fn count(db: &Connection, conditions: &Conditions<'_>) -> rusqlite::Result<u64> {
    db.prepare_cached(&format!("SELECT count(*) FROM tasks WHERE {}", conditions.sql()))?
        .query_row(params_from_iter(&conditions.values), |row| row.get(0).map(i64::cast_unsigned))
}

fn ids(
    db: &Connection,
    conditions: &Conditions<'_>,
    limit: Option<u32>,
) -> rusqlite::Result<Vec<TaskId>> {
    let (filter, limit) = (conditions.sql(), limit.map_or(-1, i64::from));
    db.prepare(&format!("SELECT id FROM tasks WHERE {filter} ORDER BY id DESC LIMIT {limit}"))?
        .query_map(params_from_iter(&conditions.values), |row| row.get(0))?
        .collect()
}

fn rows(db: &Connection, ids: &[TaskId]) -> rusqlite::Result<Vec<SelectedTask>> {
    let mut query = db.prepare_cached(
        "SELECT id, state, name, kind, workflow, request, created_at, ended_at, exit_code, reason \
         FROM tasks WHERE id = ?",
    )?;
    let mut tasks = Vec::with_capacity(ids.len());
    for id in ids {
        tasks.extend(query.query_map([id], |row| read_task(db, row))?.next().transpose()?);
    }
    Ok(tasks)
}

fn read_task(db: &Connection, row: &Row<'_>) -> rusqlite::Result<SelectedTask> {
    let id = row.get(0)?;
    Ok(SelectedTask {
        id,
        state: row.get(1)?,
        name: row.get(2)?,
        kind: row.get(3)?,
        workflow: row.get(4)?,
        request: row.get::<_, Json<_>>(5)?.0,
        created_at: row.get::<_, Millis>(6)?.0,
        ended_at: row.get::<_, Option<Millis>>(7)?.map(|at| at.0),
        exit_code: row.get(8)?,
        reason: row.get(9)?,
        attempts: attempts::of(db, id)?,
    })
}
