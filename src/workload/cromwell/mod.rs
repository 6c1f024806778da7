//! Cromwell's metadata: each attempt of each call, with what it asked for. It records no use.

mod runtime;

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    builder::{Builder, Entry, counted},
    json_values::{List, amount, instant},
    timeline::{Timeline, between},
    unread::{METADATA, instead},
};
use crate::{
    sheet::{Problem, Problems},
    task::{Ending, shard_name},
    units::excerpt,
};

/// What Cromwell and its backends say of a job that ran out of memory, in lower case.
const OUT_OF_MEMORY: [&str; 3] = ["memory-retry-error-keys", "outofmemory", "out of memory"];

#[derive(Debug, Deserialize)]
#[serde(expecting = "a workflow's metadata")]
pub(super) struct Workflow {
    id: Option<String>,
    calls: Option<BTreeMap<String, List<Call>>>,
}

/// One attempt of one shard.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a call")]
struct Call {
    execution_status: Option<String>,
    shard_index: Value,
    start: Value,
    end: Value,
    vm_start_time: Value,
    vm_end_time: Value,
    execution_events: Option<Vec<Event>>,
    runtime_attributes: Option<Map<String, Value>>,
    preemptible: Value,
    call_caching: Option<Caching>,
    return_code: Value,
    failures: Value,
    sub_workflow_id: Option<String>,
    sub_workflow_metadata: Option<Box<Workflow>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    description: String,
    start_time: Value,
    end_time: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Caching {
    hit: Value,
}

/// A call that started a job.
struct Job<'a> {
    call: &'a Call,
    kind: &'a str,
    name: String,
    ending: Ending,
}

#[derive(Default)]
struct Found<'a> {
    jobs: Vec<Job<'a>>,
    cached: usize,
    unstarted: usize,
    unexpanded: usize,
}

pub(super) fn read(workflow: &Workflow, builder: &mut Builder<'_>) -> Result<(), Problems> {
    let mut found = Found::default();
    found.add(workflow)?;
    let Found { mut jobs, cached, unstarted, unexpanded } = found;
    if unexpanded > 0 && jobs.is_empty() {
        let what = "metadata whose subworkflows are not expanded";
        return Err(Problem::in_file(instead(what, METADATA)).into());
    }
    let is_bare = |job: &Job<'_>| job.call.runtime_attributes.is_none() && job.call.start.is_null();
    if !jobs.is_empty() && jobs.iter().all(is_bare) {
        let what = "a list of Cromwell's calls without their requests or times, as for its logs";
        return Err(Problem::in_file(instead(what, METADATA)).into());
    }
    jobs.sort_by_cached_key(|job| instant("start", &job.call.start).ok().flatten());

    let (mut problems, mut timeline) = (Problems::default(), Timeline::default());
    for job in &jobs {
        let pushed = job.push(workflow.id.as_deref(), &mut timeline, builder);
        problems.note(pushed.map_err(|message| at_call(&job.name, message)))?;
    }
    timeline.finish(builder);
    let is_failed = |job: &&Job<'_>| matches!(job.ending, Ending::Failed | Ending::OutOfMemory);
    let failed = jobs.iter().filter(is_failed).count();
    builder.notice_count(cached, "cached call", "skipped, having not run");
    builder.notice_count(unstarted, "call", "skipped, having not started");
    builder.notice_count(failed, "failed attempt", "included, since failures are billed");
    builder.notice((unexpanded > 0).then(|| {
        let subworkflows = counted(unexpanded, "subworkflow");
        format!("the calls of {subworkflows} are missing; give {METADATA}")
    }));
    problems.into_result()
}

fn at_call(name: &str, message: String) -> Problem {
    Problem::at(format!("call `{}`", excerpt(name)), message)
}

impl<'a> Found<'a> {
    /// The JSON parser limits how deeply subworkflows nest.
    fn add(&mut self, workflow: &'a Workflow) -> Result<(), Problem> {
        for (kind, List(calls)) in workflow.calls.iter().flatten() {
            for call in calls {
                if let Some(subworkflow) = &call.sub_workflow_metadata {
                    self.add(subworkflow)?;
                } else if call.sub_workflow_id.is_some() {
                    self.unexpanded += 1;
                } else if call.call_caching.as_ref().is_some_and(|it| is_true(&it.hit)) {
                    self.cached += 1;
                } else if let Some(ending) = call.ending().map_err(|it| at_call(kind, it))? {
                    let index = integer(&call.shard_index).and_then(|it| it.try_into().ok());
                    let name = index.map_or_else(|| kind.clone(), |index| shard_name(kind, index));
                    self.jobs.push(Job { call, kind, name, ending });
                } else {
                    self.unstarted += 1;
                }
            }
        }
        Ok(())
    }
}

impl Job<'_> {
    fn push(
        &self,
        workflow: Option<&str>,
        timeline: &mut Timeline,
        builder: &mut Builder<'_>,
    ) -> Result<(), String> {
        let call = self.call;
        timeline.push(instant("start", &call.start)?, instant("end", &call.end)?);
        let request = call.runtime_attributes.as_ref().map(runtime::request).transpose()?;
        let request = request.unwrap_or_default();
        let entry = Entry {
            name: &self.name,
            label: Some(self.kind),
            workflow,
            // On Google's backends, the last attempt of a preemptible call is on demand.
            spot: if call.preemptible.is_null() {
                request.spot
            } else {
                is_true(&call.preemptible).then_some(true)
            },
            duration: call.duration()?,
            ending: self.ending,
            ..request
        };
        builder.push(entry).map_err(|refusal| refusal.to_string())
    }
}

impl Call {
    /// There is none if no job was started.
    fn ending(&self) -> Result<Option<Ending>, String> {
        let status = self.execution_status.as_deref().unwrap_or("Done");
        Ok(Some(match status.trim().to_ascii_lowercase().as_str() {
            "done" => Ending::Complete,
            "failed" | "retryablefailure" => {
                let said = self.failures.to_string().to_lowercase();
                if OUT_OF_MEMORY.iter().any(|words| said.contains(words)) {
                    Ending::OutOfMemory
                } else {
                    Ending::of_failure(integer(&self.return_code))
                }
            }
            "aborted" | "preempted" => Ending::Failed,
            "running" | "aborting" => Ending::Unfinished,
            "notstarted"
            | "waitingforqueuespace"
            | "queuedincromwell"
            | "starting"
            | "unstartable"
            | "bypassed" => return Ok(None),
            _ => {
                let status = excerpt(status);
                return Err(format!("`{status}` is not an `executionStatus`, such as Done"));
            }
        }))
    }

    /// The time for which the job held its resources, by the narrowest record that its backend
    /// keeps. The call's own start and end include its wait for Cromwell's permission to run.
    fn duration(&self) -> Result<Option<Duration>, String> {
        let (worked_from, worked_to) =
            self.span(&["Localization", "UserAction", "Delocalization"])?;
        let on_machine = between(
            instant("vmStartTime", &self.vm_start_time)?,
            instant("vmEndTime", &self.vm_end_time)?,
        );
        // Some backends end `RunningJob` early, and go on with events of their own.
        let started = self.span(&["RunningJob"])?.0.or(instant("start", &self.start)?);
        let wrapped_up = self.span(&["UpdatingCallCache", "UpdatingJobStore"])?.0;
        let as_job = between(started, wrapped_up.or(instant("end", &self.end)?));
        Ok(between(worked_from, worked_to).or(on_machine).or(as_job))
    }

    /// The first start and the last end of the events with these descriptions.
    fn span(&self, descriptions: &[&str]) -> Result<(Option<i64>, Option<i64>), String> {
        let (mut start, mut end) = (None, None);
        let events = self.execution_events.iter().flatten();
        for event in events.filter(|event| descriptions.contains(&&*event.description)) {
            start = instant("startTime", &event.start_time)?.into_iter().chain(start).min();
            end = end.max(instant("endTime", &event.end_time)?);
        }
        Ok((start, end))
    }
}

/// Older versions put numbers and booleans in quotes.
fn is_true(value: &Value) -> bool {
    *value == true || value.as_str().is_some_and(|text| text.eq_ignore_ascii_case("true"))
}

fn integer(value: &Value) -> Option<i64> {
    amount("", value, str::parse::<f64>).ok().flatten().map(|number| number as i64)
}
