//! A snugfit server's own list of tasks, as `snugfit tasks --json` prints it.

use serde::Deserialize;

use super::{
    Use,
    builder::{Builder, Entry},
    timeline::{Timeline, between},
};
use crate::{
    protocol::admin::{Seconds, TaskRequest},
    sheet::{Problem, Problems},
    task::Ending,
    units::{Bytes, Gpus, Millicores, excerpt},
};

/// How a server's reason for a failure says that memory was the cause.
const OUT_OF_MEMORY: &str = "ran out of memory";

/// As much of a listed task as a workload holds. An older server lists no use.
#[derive(Debug, Deserialize)]
pub(crate) struct Listed {
    id: String,
    name: String,
    kind: String,
    workflow: Option<String>,
    state: String,
    reason: Option<String>,
    request: TaskRequest,
    submitted_at: Seconds,
    started_at: Option<Seconds>,
    ended_at: Option<Seconds>,
    exit_code: Option<i64>,
    cpus_used: Option<f64>,
    memory_used_bytes: Option<Bytes>,
    peak_scratch_bytes: Option<Bytes>,
}

/// The ending of a task in a TES `state`, of which its server has `said` these things.
pub(super) fn ending<'a>(
    state: &str,
    exit_code: Option<i64>,
    mut said: impl Iterator<Item = &'a str>,
) -> Ending {
    match state {
        "COMPLETE" if exit_code.unwrap_or(0) == 0 => Ending::Complete,
        "COMPLETE" | "EXECUTOR_ERROR" if said.any(|line| line.contains(OUT_OF_MEMORY)) => {
            Ending::OutOfMemory
        }
        "COMPLETE" | "EXECUTOR_ERROR" | "SYSTEM_ERROR" | "CANCELED" | "PREEMPTED" => Ending::Failed,
        _ => Ending::Unfinished,
    }
}

pub(super) fn read(mut tasks: Vec<Listed>, builder: &mut Builder<'_>) -> Result<(), Problems> {
    let listed = tasks.len();
    tasks.retain(|task| task.started_at.is_some() || task.ended_at.is_none());
    builder.notice_count(listed - tasks.len(), "task", "skipped, having ended without a start");
    // A server lists the newest first.
    tasks.reverse();
    tasks.sort_by_key(|task| task.submitted_at.0);
    let (mut problems, mut timeline) = (Problems::default(), Timeline::default());
    for task in &tasks {
        timeline.push(millis(Some(task.submitted_at)), millis(task.ended_at));
        let pushed = task.entry().and_then(|it| builder.push(it).map_err(|it| it.to_string()));
        let place = || format!("task `{}`", excerpt(&task.id));
        problems.note(pushed.map_err(|message| Problem::at(place(), message)))?;
    }
    timeline.finish(builder);
    problems.into_result()
}

fn millis(moment: Option<Seconds>) -> Option<i64> {
    moment?.0.as_millis().try_into().ok()
}

fn thousandths(key: &str, amount: f64) -> Result<u64, String> {
    let negative = || format!("in `{key}`, {amount} is negative");
    (amount >= 0.0).then(|| (amount * 1e3).round() as u64).ok_or_else(negative)
}

impl Listed {
    fn entry(&self) -> Result<Entry<'_>, String> {
        let request = &self.request;
        let cpus = Millicores::new(thousandths("cpus", request.cpus)?);
        let cpus_used = self.cpus_used.map(|cpus| thousandths("cpus_used", cpus)).transpose()?;
        Ok(Entry {
            name: if self.name.is_empty() { &self.id } else { &self.name },
            label: Some(&self.kind),
            workflow: self.workflow.as_deref(),
            // A pod may ask for nothing.
            cpus: Some(cpus).filter(|&cpus| cpus > Millicores::ZERO),
            memory: Some(request.memory_bytes).filter(|&memory| memory > Bytes::ZERO),
            disk: Some(request.disk_bytes),
            gpus: Some(Gpus::new(thousandths("gpus", request.gpus)?)),
            gpu_model: request.gpu_model.as_deref(),
            gpu_memory: request.gpu_memory_bytes,
            node_type: request.node_type.as_deref(),
            duration: between(millis(self.started_at), millis(self.ended_at)),
            ending: ending(&self.state, self.exit_code, self.reason.as_deref().into_iter()),
            used: Use {
                cpus: cpus_used.map(Millicores::new),
                memory: self.memory_used_bytes.filter(|&peak| peak > Bytes::ZERO),
                ..Use::default()
            },
            disk_used: self.peak_scratch_bytes,
            ..Entry::default()
        })
    }
}
