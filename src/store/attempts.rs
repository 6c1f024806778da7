//! An attempt as a row of the table `attempts`.

use rusqlite::{Connection, Row, params};

use super::columns::{Json, Millis};
use crate::{
    model::{AttemptSummary, NodeId, TaskId},
    task::{Consumption, Reservation},
};

const COLUMNS: &str = "number, node, request, reserved_millicores, reserved_memory, started_at, \
    ended_at, held_for, peak_scratch, peak_memory, cpu_time, bytes_read, bytes_written, \
    preemption, waited_for";

pub(super) fn record(
    db: &Connection,
    task: TaskId,
    attempt: &AttemptSummary,
) -> rusqlite::Result<()> {
    let consumption = attempt.consumption.as_deref().unwrap_or(&Consumption::UNKNOWN);
    let mut statement = db.prepare_cached(&format!(
        "REPLACE INTO attempts (task, {COLUMNS}) \
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    ))?;
    statement.execute(params![
        task,
        attempt.number,
        NodeId::from(attempt.node),
        Json(&attempt.request),
        attempt.reserved.map(|reserved| reserved.cpus),
        attempt.reserved.map(|reserved| reserved.memory),
        Millis(attempt.started_at),
        attempt.ended_at.map(Millis),
        Millis(attempt.held_for),
        attempt.peak_scratch,
        attempt.peak_memory,
        consumption.cpu_time.map(Millis),
        consumption.bytes_read,
        consumption.bytes_written,
        attempt.preemption,
        attempt.waited_for
    ])?;
    Ok(())
}

/// The task's attempts that have started, oldest first.
pub(super) fn of(db: &Connection, task: TaskId) -> rusqlite::Result<Vec<AttemptSummary>> {
    let sql = format!("SELECT {COLUMNS} FROM attempts WHERE task = ? ORDER BY number");
    db.prepare_cached(&sql)?.query_map([task], read)?.collect()
}

fn read(row: &Row<'_>) -> rusqlite::Result<AttemptSummary> {
    let time = |column: usize| row.get::<_, Option<Millis>>(column).map(|at| at.map(|at| at.0));
    let consumption =
        Consumption { cpu_time: time(10)?, bytes_read: row.get(11)?, bytes_written: row.get(12)? };
    Ok(AttemptSummary {
        number: row.get(0)?,
        node: row.get::<_, NodeId>(1)?.into(),
        request: row.get::<_, Json<_>>(2)?.0,
        reserved: Option::zip(row.get(3)?, row.get(4)?)
            .map(|(cpus, memory)| Reservation { cpus, memory }),
        started_at: row.get::<_, Millis>(5)?.0,
        ended_at: time(6)?,
        held_for: row.get::<_, Millis>(7)?.0,
        peak_scratch: row.get(8)?,
        peak_memory: row.get(9)?,
        consumption: (!consumption.is_unknown()).then(|| consumption.into()),
        preemption: row.get(13)?,
        waited_for: row.get(14)?,
    })
}
