//! Turning TES tasks into a workload.

mod log;

use serde_json::Value;

use super::{
    TaskDefaults,
    builder::{Builder, Entry},
    details::Details,
    timeline::Timeline,
};
use crate::{
    sheet::{Problem, Problems},
    task::Request,
    tes::{Asked, Document, FileTask},
    units::excerpt,
};
use log::Log;

/// One task of a file.
#[derive(Debug)]
pub(super) struct Task {
    id: Option<String>,
    /// Only the name and the tags.
    labels: Document,
    parsed: Result<(Asked, FileTask, Log), String>,
}

impl Task {
    pub(super) fn new(value: Value) -> Self {
        let text = |value: &Value| match value {
            Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
            Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
            _ => None,
        };
        let tags = value["tags"].as_object().map(|tags| {
            tags.iter().filter_map(|(key, value)| Some((key.clone(), text(value)?))).collect()
        });
        let labels = Document { name: text(&value["name"]), tags, ..Document::default() };
        let (id, log) = (text(&value["id"]), Log::of(&value));
        let parsed = FileTask::read(value).map_err(|fault| fault.to_string());
        Self { id, labels, parsed: parsed.and_then(|(asked, task)| Ok((asked, task, log?))) }
    }
}

/// Each task comes with its number in the file.
pub(super) fn read(
    tasks: Vec<(u64, Box<Task>)>,
    builder: &mut Builder<'_>,
) -> Result<(), Problems> {
    let (mut problems, mut timeline) = (Problems::default(), Timeline::default());
    for (number, task) in tasks {
        let Task { id, labels, parsed } = *task;
        let name = labels.name.clone().or(id).unwrap_or_else(|| format!("task-{number}"));
        let pushed = parsed.and_then(|(asked, task, log)| {
            let (kind, program) = (labels.kind(), task.program());
            asked.warnings.iter().for_each(|warning| builder.notice_once(warning));
            timeline.push(log.created, log.ended);
            let entry = Entry {
                name: &name,
                label: Some(if kind.is_empty() { &name } else { &*kind }),
                has_image: program.as_ref().is_some_and(|program| program.image.is_some()),
                program,
                tes: Some(task.into()),
                duration: log.duration,
                ending: log.ending,
                used: log.used,
                disk_used: log.disk_used,
                ..entry(&asked, &labels, builder)
            };
            builder.push(entry).map_err(|refusal| refusal.to_string())
        });
        let place = || format!("task {number} (`{}`)", excerpt(&name));
        problems.note(pushed.map_err(|message| Problem::at(place(), message)))?;
    }
    if timeline.has_times() {
        timeline.finish(builder);
    }
    problems.into_result()
}

/// The request and details of a task that was sent to a server, with the same defaults as in a file.
/// What is ignored adds to `warnings`.
pub(crate) fn read_document(
    document: &Document,
    defaults: &TaskDefaults,
    warnings: &mut Vec<String>,
) -> Result<(Request, Details), String> {
    let (asked, kind) = (document.asked()?, document.kind());
    let mut builder = Builder::new(defaults, Some(Vec::new()));
    let entry =
        Entry { label: Some(&kind), has_image: true, ..entry(&asked, document, &mut builder) };
    builder.push(entry).map_err(|error| error.to_string())?;
    let mut workload = builder.into_workload();
    warnings.append(&mut workload.notices);
    Ok((workload.tasks.remove(0).request, workload.details.remove(0)))
}

fn entry<'a>(asked: &'a Asked, labels: &'a Document, builder: &mut Builder<'_>) -> Entry<'a> {
    let forbids_restart = labels.forbids_restart().inspect_err(|it| builder.notice_once(it));
    let Asked { cpus, memory, disk, gpus, gpu_memory, arch, spot, time_limit, is_strict, .. } =
        *asked;
    let (gpu_model, node_type) = (asked.gpu_model.as_deref(), asked.node_type.as_deref());
    Entry {
        cpus,
        memory,
        disk,
        gpus,
        gpu_model,
        gpu_memory,
        node_type,
        is_strict,
        arch,
        spot,
        time_limit,
        workflow: labels.workflow(),
        forbids_restart: forbids_restart.unwrap_or(false),
        ..Entry::default()
    }
}
