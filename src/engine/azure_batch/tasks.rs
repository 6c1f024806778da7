//! A round's work on attempts: submitting them, ending them, and collecting what they left.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    api::unless_gone,
    bodies::{LARGEST_REQUEST, REPORT_FILE, RUNNER_ERRORS_FILE},
    error::BatchError,
    model::{Execution, Machine, Task, TaskState},
    round::{Round, in_parallel},
    state::{ActiveAttempt, Lease},
};
use crate::{
    engine::outcome::{runner_fault, shortage},
    host::Locked,
    model::{Attempt, CloudError, Outcome},
    protocol::{JobReport, Usage},
};

const MOST_IN_ONE_REQUEST: usize = 100;
/// Batch gives no status for a task whose machine has died, so that of a killed process is used.
const KILLED: i32 = 137;
const NO_REPORT: &str = "the machine went before the task's report could be read";
const RUN_AGAIN: &str = "Azure Batch ran the task again from its start, as after a reboot";

enum Step<'a> {
    Collect(&'a Task),
    FetchReport,
    Terminate,
    /// Deletes the task, since Batch would otherwise run it wherever and whenever it could.
    Withdraw(Outcome),
    End(Outcome),
    Discard,
}

#[derive(Deserialize)]
struct Results {
    value: Vec<Added>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Added {
    task_id: String,
    status: String,
    error: Option<BatchError>,
}

impl Round<'_> {
    pub(super) fn follow_tasks(&self) -> Result<(), CloudError> {
        let listed: BTreeMap<Attempt, &Task> =
            self.tasks().iter().filter_map(|task| Some((task.attempt()?, task))).collect();
        let (mut steps, mut new) = (Vec::new(), Vec::new());
        let mut guard = self.shared.state.locked();
        let state = &mut *guard;
        let forgotten = listed.iter().filter(|(_, task)| state.has_forgotten(task));
        steps.extend(forgotten.map(|(&attempt, _)| (attempt, Step::Discard)));
        let own = state.attempts.active().filter(|(_, _, it)| it.job == self.pool_job.job);
        let own: Vec<_> = own.map(|(attempt, node, _)| (attempt, node)).collect();
        for (attempt, node) in own {
            let (task, lease) = (listed.get(&attempt).copied(), state.leases.get(&node));
            if task.is_some_and(Task::has_started) {
                state.attempts.mark_started(attempt);
            }
            let has_started = state.attempts.is_running(attempt);
            let Some(active) = state.attempts.get_mut(attempt) else { continue };
            active.unsent.take_if(|_| task.is_some());
            match self.step(active, has_started, task, lease) {
                Some(step) => steps.push((attempt, step)),
                None => new
                    .extend(active.unsent.clone().map(|it| (attempt, it, self.machine_of(lease)))),
            }
        }
        drop(guard);
        let new =
            new.into_iter().filter(|_| self.tasks.is_some()).map(|(attempt, task, machine)| {
                let mut task = Value::clone(&task);
                if let Some(affinity) = machine.and_then(|it| it.affinity_id.as_ref()) {
                    task["affinityInfo"] = json!({ "affinityId": affinity });
                }
                (attempt, task)
            });
        let submitted = in_parallel(&in_requests(new), |some| self.submit(some));
        submitted.and(in_parallel(&steps, |(attempt, step)| self.take(*attempt, step)))
    }

    fn machine_of(&self, lease: Option<&Lease>) -> Option<&Machine> {
        self.machine(lease?.machine.as_ref()?)
    }

    fn step<'a>(
        &self,
        active: &ActiveAttempt,
        has_started: bool,
        task: Option<&'a Task>,
        lease: Option<&Lease>,
    ) -> Option<Step<'a>> {
        let has_no_machine = lease.is_none_or(|lease| lease.is_unschedulable);
        let loss = |machine: Option<&Machine>| match machine.and_then(Machine::error) {
            _ if active.is_canceled => Outcome::Canceled,
            Some(error) if error.is_disk_full() && has_started => out_of_disk(KILLED, error),
            _ => Outcome::Lost,
        };
        let Some(task) = task else {
            let is_over = active.is_canceled || active.unsent.is_none() || has_no_machine;
            return is_over.then(|| Step::End(loss(None)));
        };
        let host =
            task.machine().filter(|_| !self.pool_job.is_users_pool()).map(|id| self.machine(id));
        match (task.state, host) {
            (TaskState::Completed, _) => Some(Step::Collect(task)),
            (TaskState::Active, _) if has_no_machine => {
                Some(Step::Withdraw(loss(self.machine_of(lease))))
            }
            (_, Some(host)) if host.is_none_or(Machine::is_dead) => {
                Some(Step::Withdraw(loss(host)))
            }
            _ if active.is_canceled => Some(Step::Terminate),
            (TaskState::Running, _) if active.is_watched => Some(Step::FetchReport),
            _ => None,
        }
    }

    fn take(&self, attempt: Attempt, step: &Step<'_>) -> Result<(), CloudError> {
        let (api, id) = (&self.shared.api, Task::id_of(attempt));
        let path = ["jobs", &self.pool_job.job, "tasks", &id];
        match step {
            Step::Collect(task) => self.collect(attempt, task, &path)?,
            Step::FetchReport => {
                let report = self.report(&path)?;
                if let Some(active) = self.shared.state.locked().attempts.get_mut(attempt) {
                    active.is_watched = false;
                    if let Some(report) = report {
                        active.report = report;
                    }
                }
            }
            Step::Terminate => {
                drop(unless_gone(api.post(&[&path[..], &["terminate"]].concat(), None))?)
            }
            Step::Withdraw(outcome) => {
                api.delete(&path)?;
                self.shared.end(attempt, outcome.clone(), None);
            }
            Step::End(outcome) => self.shared.end(attempt, outcome.clone(), None),
            Step::Discard => api.delete(&path)?,
        }
        Ok(())
    }

    fn collect(&self, attempt: Attempt, task: &Task, path: &[&str]) -> Result<(), CloudError> {
        let is_out_of_reach = !self.pool_job.is_users_pool()
            && task.machine().and_then(|id| self.machine(id)).is_none_or(Machine::is_dead);
        let (mut report, mut errors) = (None, None);
        if !is_out_of_reach {
            report = self.report(path)?;
            if task.execution_info.exit_code != Some(0) {
                errors = self.shared.api.file(path, RUNNER_ERRORS_FILE)?;
            }
        }
        let errors = errors.map(|it| last_lines(&String::from_utf8_lossy(&it)));
        let is_canceled =
            self.shared.state.locked().attempts.get(attempt).is_some_and(|it| it.is_canceled);
        let execution = &task.execution_info;
        let outcome = outcome(execution, is_canceled, report.as_ref(), errors.as_deref());
        let is_missed = report.is_none() && matches!(outcome, Outcome::Exited(_));
        let mut report = report.unwrap_or_default();
        report.notes.extend(is_missed.then(|| NO_REPORT.to_owned()));
        let is_rerun = execution.requeue_count + execution.retry_count > 0;
        report.notes.extend(is_rerun.then(|| RUN_AGAIN.to_owned()));
        self.shared.end(attempt, outcome, Some(report));
        Ok(())
    }

    fn report(&self, path: &[&str]) -> Result<Option<JobReport>, CloudError> {
        Ok(self.shared.api.file(path, REPORT_FILE)?.and_then(|it| serde_json::from_slice(&it).ok()))
    }

    /// A task that Batch fails to accept through its own fault is submitted again in the next
    /// round.
    fn submit(&self, tasks: &[(Attempt, Value)]) -> Result<(), CloudError> {
        let refuse = |attempt, why: &str| {
            self.shared.end(
                attempt,
                Outcome::NotStarted(format!("Azure Batch refused it: {why}")),
                None,
            );
        };
        let body = json!({ "value": tasks.iter().map(|(_, task)| task).collect::<Vec<_>>() });
        let results = match self
            .shared
            .api
            .post(&["jobs", &self.pool_job.job, "addtaskcollection"], Some(&body))
        {
            Err(CloudError::Invalid(why)) => {
                tasks.iter().for_each(|&(attempt, _)| refuse(attempt, &why));
                return Ok(());
            }
            reply => reply?.json::<Results>()?.value,
        };
        for Added { task_id, status, error } in results {
            let is_refused = status.eq_ignore_ascii_case("clienterror");
            let error = error.filter(|error| is_refused && error.code != "TaskExists");
            let attempt = tasks.iter().map(|&(it, _)| it).find(|&it| Task::id_of(it) == task_id);
            attempt.zip(error).into_iter().for_each(|(it, error)| refuse(it, &error.to_string()));
        }
        Ok(())
    }
}

fn in_requests(tasks: impl Iterator<Item = (Attempt, Value)>) -> Vec<Vec<(Attempt, Value)>> {
    let (mut requests, mut room) = (Vec::<Vec<_>>::new(), 0);
    for (attempt, task) in tasks {
        let size = task.to_string().len();
        match requests.last_mut().filter(|it| it.len() < MOST_IN_ONE_REQUEST && size <= room) {
            Some(request) => request.push((attempt, task)),
            None => {
                requests.push(vec![(attempt, task)]);
                room = LARGEST_REQUEST;
            }
        }
        room = room.saturating_sub(size);
    }
    requests
}

/// Parts of the error codes of those failures to start that another try would meet again.
const PERMANENT_FAULTS: [&str; 3] = ["NotFound", "Invalid", "Denied"];

/// With no `errors`, the task's files could not be read.
fn outcome(
    execution: &Execution,
    is_canceled: bool,
    report: Option<&JobReport>,
    errors: Option<&str>,
) -> Outcome {
    let failure = execution.failure_info.as_ref().filter(|it| it.code != "FailureExitCode");
    let shortage = |status| shortage(status, false, report?, &Usage::default());
    match (execution.exit_code, failure) {
        (Some(0), None) => shortage(0).unwrap_or(Outcome::Exited(0)),
        _ if is_canceled => Outcome::Canceled,
        (status, Some(error)) if error.is_disk_full() => {
            out_of_disk(status.unwrap_or(KILLED), error)
        }
        (_, Some(error)) if error.is_server_error() => Outcome::Lost,
        (None, Some(error)) if PERMANENT_FAULTS.iter().any(|it| error.code.contains(it)) => {
            Outcome::NotStarted(error.to_string())
        }
        (None, Some(error)) if error.code != "TaskEnded" => Outcome::StartFailed(error.to_string()),
        (_, Some(error)) => Outcome::RunnerFailed(format!("it was ended in Azure Batch: {error}")),
        (None, None) => Outcome::Lost,
        (Some(status), None) if let Some(shortage) = shortage(status) => shortage,
        (Some(status), None) if report.is_none() && errors.is_none() => Outcome::Exited(status),
        (Some(status), None) => runner_fault(
            status,
            report.unwrap_or(&JobReport::default()),
            errors.unwrap_or_default(),
        )
        .map_or(Outcome::Exited(status), Outcome::RunnerFailed),
    }
}

fn out_of_disk(status: i32, error: &BatchError) -> Outcome {
    Outcome::OutOfDisk { status, cause: Some(error.to_string()) }
}

/// The end of a script's error output, on one line.
pub(super) fn last_lines(text: &str) -> String {
    const MOST_CHARACTERS: usize = 400;
    let start = text.char_indices().nth_back(MOST_CHARACTERS).map_or(0, |(at, _)| at);
    text[start..].split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TaskId;

    #[test]
    fn a_request_has_at_most_a_hundred_tasks_and_under_a_megabyte() {
        let counts = |count, size| {
            let task = |id| (Attempt { task: TaskId(id), number: 1 }, json!("x".repeat(size)));
            in_requests((0..count).map(task)).iter().map(Vec::len).collect::<Vec<_>>()
        };
        assert_eq!(counts(201, 10), [100, 100, 1]);
        assert_eq!(counts(5, 400_000), [2, 2, 1]);
    }

    #[test]
    fn a_task_is_blamed_only_for_its_own_status() {
        let of = |status: Option<i32>, code: &str, category: &str| {
            let failure = json!({"code": code, "category": category});
            let execution =
                Execution::deserialize(json!({"exitCode": status, "failureInfo": failure}));
            outcome(&execution.unwrap(), false, None, None)
        };
        assert_eq!(of(Some(3), "FailureExitCode", "usererror"), Outcome::Exited(3));
        assert_eq!(of(None, "BlobDownloadTimedOut", "servererror"), Outcome::Lost);
        assert!(matches!(of(None, "DiskFull", "servererror"), Outcome::OutOfDisk { .. }));
        assert!(matches!(of(None, "BlobNotFound", "usererror"), Outcome::NotStarted(_)));
        assert!(matches!(of(None, "BlobDownloadMiscError", "usererror"), Outcome::StartFailed(_)));
        assert!(matches!(of(Some(0), "TaskEnded", "usererror"), Outcome::RunnerFailed(_)));
    }
}
