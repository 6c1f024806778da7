//! What nodes have cost, and which attempts ran on them.

use std::{sync::Arc, time::Duration};

use rusqlite::{Row, params_from_iter, types::FromSqlError};
use rustc_hash::FxHashMap;

use super::{
    StoreError,
    columns::{Json, Millis},
    conditions::Conditions,
    database::Database,
};
use crate::{
    model::{Market, NodeId, NodeSummary, TaskId, Usable},
    protocol::admin::Grouping,
    task::Request,
    units::{Bytes, Dollars, Millicores},
};

/// One attempt's use of a node, for which it bears a share of the node's bill.
#[derive(Clone, Debug)]
pub(crate) struct BilledAttempt {
    pub task: TaskId,
    pub node: NodeId,
    /// The task's workflow, kind or tag, whichever the caller groups by.
    pub group: Option<Arc<str>>,
    /// What was reserved for it, as is `memory`.
    pub cpus: Millicores,
    pub memory: Bytes,
    pub disk: Bytes,
    pub started_at: Duration,
    pub ended_at: Option<Duration>,
}

pub(crate) struct Bills<'a>(pub(super) &'a Database);

impl Bills<'_> {
    /// The cost of the nodes that have gone, but for those that the caller has counted.
    pub(crate) fn settled_cost(&self, except: &[NodeId]) -> Result<Dollars, StoreError> {
        self.0.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT coalesce(sum(machine_cost + disk_cost), 0) FROM nodes \
                 WHERE id NOT IN (SELECT value FROM json_each(?))",
            )?;
            Ok(query.query_row([Json(except)], |row| row.get(0))?)
        })
    }

    /// The nodes that went at or after `since`: all of them, or the one that is named.
    pub(crate) fn settled(
        &self,
        since: Duration,
        node: Option<NodeId>,
    ) -> Result<Vec<NodeSummary>, StoreError> {
        let conditions =
            Conditions::default().and("ended_at >= ?", Some(Millis(since))).and("id = ?", node);
        self.0.read(|db| {
            let mut query = db.prepare_cached(&format!(
                "SELECT id, type, market, millicores, memory, scratch, launched_at, ready_at, \
                 ended_at, machine_cost, disk_cost FROM nodes WHERE {}",
                conditions.sql()
            ))?;
            let rows = query.query_map(params_from_iter(&conditions.values), read_bill)?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    /// Every attempt on the node, in no group.
    pub(crate) fn attempts_on(&self, node: NodeId) -> Result<Vec<BilledAttempt>, StoreError> {
        self.select_attempts("NULL", &Conditions::default().and("node = ?", Some(node)))
    }

    /// The attempts that had not ended by `since`.
    pub(crate) fn attempts(
        &self,
        by: &Grouping,
        since: Duration,
    ) -> Result<Vec<BilledAttempt>, StoreError> {
        let mut conditions =
            Conditions::default().and("ended_at IS NULL OR ended_at >= ?", Some(Millis(since)));
        let group = match by {
            Grouping::Workflow => "workflow FROM tasks WHERE id = attempts.task".to_owned(),
            Grouping::Kind => "kind FROM tasks WHERE id = attempts.task".to_owned(),
            Grouping::Tag(key) => {
                conditions.values.push(Box::new(key));
                let key = conditions.values.len();
                format!("value FROM tags WHERE tags.task = attempts.task AND key = ?{key}")
            }
        };
        self.select_attempts(&group, &conditions)
    }

    fn select_attempts(
        &self,
        group: &str,
        conditions: &Conditions<'_>,
    ) -> Result<Vec<BilledAttempt>, StoreError> {
        // Sibling tasks share a group and a request, so each is built once and not for every row.
        let mut groups: FxHashMap<Box<str>, Arc<str>> = FxHashMap::default();
        let mut requests: FxHashMap<Box<str>, (Millicores, Bytes, Bytes)> = FxHashMap::default();
        let read = |row: &Row<'_>| {
            let name = row.get_ref(2)?.as_str_or_null()?;
            let group =
                name.map(|name| cached(&mut groups, name, || Ok(name.into()))).transpose()?;
            let request = row.get_ref(3)?.as_str()?;
            let (cpus, memory, disk) = cached(&mut requests, request, || {
                let request: Request =
                    serde_json::from_str(request).map_err(FromSqlError::other)?;
                Ok((request.cpus, request.memory, request.disk))
            })?;
            let cpus = row.get::<_, Option<_>>(6)?.unwrap_or(cpus);
            let memory = row.get::<_, Option<_>>(7)?.unwrap_or(memory);
            let (task, node, Millis(started_at)) = (row.get(0)?, row.get(1)?, row.get(4)?);
            let ended_at = row.get::<_, Option<Millis>>(5)?.map(|at| at.0);
            Ok(BilledAttempt { task, node, group, cpus, memory, disk, started_at, ended_at })
        };
        self.0.read(|db| {
            let mut query = db.prepare_cached(&format!(
                "SELECT task, node, (SELECT {group}), request, started_at, ended_at, \
                 reserved_millicores, reserved_memory FROM attempts WHERE {} ORDER BY task, number",
                conditions.sql()
            ))?;
            let rows = query.query_map(params_from_iter(&conditions.values), read)?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }
}

fn cached<T: Clone>(
    known: &mut FxHashMap<Box<str>, T>,
    key: &str,
    make: impl FnOnce() -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    match known.get(key) {
        Some(value) => Ok(value.clone()),
        None => make().inspect(|value| drop(known.insert(key.into(), value.clone()))),
    }
}

fn read_bill(row: &Row<'_>) -> rusqlite::Result<NodeSummary> {
    let is_spot = row.get::<_, String>(2)? == Market::Spot.to_string();
    Ok(NodeSummary {
        id: row.get(0)?,
        node_type: row.get(1)?,
        market: if is_spot { Market::Spot } else { Market::OnDemand },
        usable: Usable { cpus: row.get(3)?, memory: row.get(4)?, local_disk: Bytes::ZERO },
        scratch: row.get(5)?,
        launched_at: row.get::<_, Millis>(6)?.0,
        ready_at: row.get::<_, Option<Millis>>(7)?.map(|at| at.0),
        ended_at: Some(row.get::<_, Millis>(8)?.0),
        machine_cost: row.get(9)?,
        disk_cost: row.get(10)?,
    })
}
