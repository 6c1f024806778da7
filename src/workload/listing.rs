//! A snugfit server's own list of tasks, as `snugfit tasks --json` prints it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{
    Use,
    builder::{Builder, Entry},
    json_values::amount,
    timeline::{Timeline, between},
};
use crate::{
    sheet::{Problem, Problems},
    task::Ending,
    units::{Bytes, Gpus, Millicores, Rounding::Up, excerpt, parse_count, parse_duration},
};

/// How a server's reason for a failure says that memory was the cause.
const OUT_OF_MEMORY: &str = "ran out of memory";
/// The other causes for which a server kills a task.
const OTHER_KILLS: [&str; 2] = ["ran out of disk", "reached its time limit"];
/// A moment after this many seconds since 1970 is surely counted in a smaller unit.
const LAST_MOMENT: Duration = Duration::from_secs(100_000_000_000);

/// As much of a listed task as a workload holds.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Listed {
    name: String,
    kind: Option<String>,
    workflow: Option<String>,
    cpus: Option<Millicores>,
    memory: Option<Bytes>,
    disk: Option<Bytes>,
    gpus: Option<Gpus>,
    gpu_model: Option<String>,
    gpu_memory: Option<Bytes>,
    node_type: Option<String>,
    /// In milliseconds since 1970.
    submitted: Option<i64>,
    started: Option<i64>,
    ended: Option<i64>,
    ending: Ending,
    used: Use,
    disk_used: Option<Bytes>,
}

impl TryFrom<Value> for Listed {
    type Error = String;
    fn try_from(task: Value) -> Result<Self, String> {
        let request = &task["request"];
        let text = |value: &Value| value.as_str().filter(|it| !it.is_empty()).map(str::to_owned);
        let bytes = |object: &Value, key| {
            amount(key, &object[key], |text| Bytes::parse(text, Some(Bytes::new(1)), Up))
        };
        let is_some = |size: &Bytes| *size > Bytes::ZERO;
        let exit_code = amount("exit_code", &task["exit_code"], parse_count).unwrap_or(Some(1));
        let exit_code = exit_code.map(|code| code.try_into().unwrap_or(i64::MAX));
        let state = task["state"].as_str().unwrap_or_default().trim().to_ascii_uppercase();
        Ok(Self {
            name: text(&task["name"]).or(text(&task["id"])).unwrap_or_else(|| "task".to_owned()),
            kind: text(&task["kind"]),
            workflow: text(&task["workflow"]),
            // A pod may ask for nothing.
            cpus: amount("cpus", &request["cpus"], str::parse)?.filter(|&it| it > Millicores::ZERO),
            memory: bytes(request, "memory_bytes")?.filter(is_some),
            disk: bytes(request, "disk_bytes")?,
            gpus: amount("gpus", &request["gpus"], str::parse)?,
            gpu_model: text(&request["gpu_model"]),
            gpu_memory: bytes(request, "gpu_memory_bytes")?,
            node_type: text(&request["node_type"]),
            submitted: moment(&task, "submitted_at")?,
            started: moment(&task, "started_at")?,
            ended: moment(&task, "ended_at")?,
            ending: ending(&state, exit_code, task["reason"].as_str().into_iter()),
            used: Use {
                cpus: amount("cpus_used", &task["cpus_used"], str::parse)?,
                memory: bytes(&task, "memory_used_bytes")?.filter(is_some),
                ..Use::default()
            },
            disk_used: bytes(&task, "peak_scratch_bytes")?,
        })
    }
}

fn moment(task: &Value, key: &str) -> Result<Option<i64>, String> {
    amount(key, &task[key], |text| match parse_duration(text, Some(Duration::from_secs(1))) {
        Ok(since_1970) if since_1970 <= LAST_MOMENT => Ok(since_1970.as_millis() as i64),
        _ => Err(format!("`{}` is not a number of seconds since 1970", excerpt(text))),
    })
}

/// The ending of a task in a TES `state`, of which its server has `said` these things.
pub(super) fn ending<'a>(
    state: &str,
    exit_code: Option<i64>,
    said: impl Iterator<Item = &'a str>,
) -> Ending {
    let said: Vec<_> = said.collect();
    let has = |cause: &str| said.iter().any(|line| line.contains(cause));
    match state {
        "COMPLETE" if exit_code.unwrap_or(0) == 0 => Ending::Complete,
        "COMPLETE" | "EXECUTOR_ERROR" if has(OUT_OF_MEMORY) => Ending::OutOfMemory,
        "COMPLETE" | "EXECUTOR_ERROR" if !OTHER_KILLS.into_iter().any(has) => {
            Ending::of_failure(exit_code)
        }
        "COMPLETE" | "EXECUTOR_ERROR" | "SYSTEM_ERROR" | "CANCELED" | "PREEMPTED" => Ending::Failed,
        _ => Ending::Unfinished,
    }
}

pub(super) fn read(mut tasks: Vec<Listed>, builder: &mut Builder<'_>) -> Result<(), Problems> {
    let listed = tasks.len();
    tasks.retain(|task| task.started.is_some() || task.ended.is_none());
    builder.notice_count(listed - tasks.len(), "task", "skipped, having ended without a start");
    // A server lists the newest first.
    tasks.reverse();
    tasks.sort_by_key(|task| task.submitted);
    let (mut problems, mut timeline) = (Problems::default(), Timeline::default());
    for task in &tasks {
        timeline.push(task.submitted, task.ended);
        let place = || format!("task `{}`", excerpt(&task.name));
        problems.note(builder.push(task.entry()).map_err(|it| Problem::at(place(), it)))?;
    }
    timeline.finish(builder);
    problems.into_result()
}

impl Listed {
    fn entry(&self) -> Entry<'_> {
        let Self { cpus, memory, disk, gpus, gpu_memory, ending, used, disk_used, .. } = *self;
        Entry {
            name: &self.name,
            label: self.kind.as_deref(),
            workflow: self.workflow.as_deref(),
            cpus,
            memory,
            disk,
            gpus,
            gpu_model: self.gpu_model.as_deref(),
            gpu_memory,
            node_type: self.node_type.as_deref(),
            duration: between(self.started, self.ended),
            ending,
            used,
            disk_used,
            ..Entry::default()
        }
    }
}
