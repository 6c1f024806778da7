//! Tasks that TES calls complete although their command failed, since their client reads the status
//! itself. Such a task's row has that status and a reason.

use rusqlite::Connection;

use crate::{model::Attempt, protocol::JobReport, tes};

/// A condition on `tasks`.
pub(super) const IS_HIDDEN_FAILURE: &str = "state = 'COMPLETE' AND exit_code != 0";
/// The key of their count in `facts`. Counting rows instead would read every complete task at each
/// refresh of a dashboard.
const COUNT: &str = "hidden_failures";
const STDERR_LINES: usize = 10;
const LONGEST_LINE: usize = 300;

/// Notes a hidden failure of a complete task. Call this after the task's state is recorded. A late
/// report of an earlier attempt, such as one that was preempted, changes nothing.
pub(super) fn record(
    db: &Connection,
    attempt: Attempt,
    report: &JobReport,
) -> rusqlite::Result<()> {
    let Some((status, reason)) = failure_in(report) else { return Ok(()) };
    let changed = db.execute(
        "UPDATE tasks SET exit_code = ?, reason = ? WHERE id = ? AND state = ? AND exit_code = 0 \
         AND NOT EXISTS (SELECT 1 FROM attempts WHERE task = id AND number > ?)",
        (status, reason, attempt.task, tes::State::Complete, attempt.number),
    )?;
    if changed > 0 {
        db.execute(
            "INSERT INTO facts VALUES (?, '1') ON CONFLICT DO UPDATE SET value = value + 1",
            [COUNT],
        )?;
    }
    Ok(())
}

/// Cromwell's script exits with 0, and Sprocket sets `ignore_error` on a task's only executor.
fn failure_in(report: &JobReport) -> Option<(i32, String)> {
    let ([executor], Some(status)) = (&report.executors[..], report.failing_status()) else {
        return None;
    };
    let mut reason = match report.wrapped_status {
        Some(_) => {
            format!("its command exited with status {status}, which Cromwell reads from `rc`")
        }
        None => format!("executor 1 exited with {status}, which `ignore_error` lets pass"),
    };
    let lines: Vec<&str> = executor.stderr.trim_end().lines().collect();
    if !lines.is_empty() {
        reason.push_str("\nThe end of its standard error:");
    }
    for line in &lines[lines.len().saturating_sub(STDERR_LINES)..] {
        reason.extend("\n  ".chars().chain(line.chars().take(LONGEST_LINE)));
    }
    Some((status, reason))
}

pub(super) fn count(db: &Connection) -> rusqlite::Result<u64> {
    let sql = "SELECT coalesce((SELECT CAST(value AS INTEGER) FROM facts WHERE key = ?), 0)";
    db.query_row(sql, [COUNT], |row| row.get(0)).map(i64::cast_unsigned)
}
