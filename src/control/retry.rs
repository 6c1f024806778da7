//! What becomes of a task when an attempt is over: done, failed, or tried again with a remedy.

use super::{State, ledger::Placement};
use crate::{
    model::{EventKind, Market, Outcome, TaskId, TaskState},
    task::{Request, TimeLimit},
    units::Bytes,
};

/// A task that has lost this many nodes leaves the spot market.
const SPOT_LOSSES: u32 = 2;
/// A task that has lost this many nodes is probably what brings them down.
pub(super) const MOST_LOSSES: u32 = 10;
/// When this many types are refused as invalid, the fault is not in the type.
const MOST_REFUSALS: u32 = 3;
/// A retry asks for the first of these percentages that some node type can supply.
const RAISES: [u64; 4] = [200, 150, 125, 110];

#[derive(Clone, Copy)]
enum Short {
    Memory,
    Disk,
}

impl State {
    pub(super) fn conclude(&mut self, task: TaskId, outcome: Outcome, placement: &Placement) {
        let exit_status = match outcome {
            Outcome::Exited(status)
            | Outcome::OutOfMemory { status, .. }
            | Outcome::OutOfDisk { status, .. }
            | Outcome::Evicted { status, .. } => Some(status),
            Outcome::TimedOut => Some(TimeLimit::STATUS),
            Outcome::NotStarted(_)
            | Outcome::StartFailed(_)
            | Outcome::RunnerFailed(_)
            | Outcome::Canceled
            | Outcome::Lost => None,
        };
        self.ledger.tasks.entry(task).and_modify(|record| record.exit_status = exit_status);
        // An engine calls an attempt canceled if it ended it, so such a failure came first. Only
        // a scheduler gives the status of a task that was withdrawn from it.
        let has_failed_for_good = !self.is_direct(task)
            && matches!(
                outcome,
                Outcome::Exited(_)
                    | Outcome::TimedOut
                    | Outcome::RunnerFailed(_)
                    | Outcome::Evicted { .. }
            );
        match outcome {
            Outcome::Exited(0) => self.finish(task, TaskState::Complete, None),
            _ if placement.is_canceled && !has_failed_for_good => {
                self.finish(task, TaskState::Canceled, None)
            }
            Outcome::Canceled => self.finish(task, TaskState::Canceled, None),
            Outcome::Exited(status) => self.fail(task, format!("exited with status {status}")),
            Outcome::TimedOut => {
                let limit = self.ledger.tasks[&task].request.time_limit;
                let limit = limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
                let cure = "if it needs longer, raise its time_limit or task.time_limit";
                self.fail(task, format!("reached its time limit{limit}; {cure}"))
            }
            Outcome::NotStarted(_) if self.undo_learned_disk(task) => self.enqueue(task),
            Outcome::NotStarted(reason) => {
                self.fail(task, format!("could not be started: {reason}"))
            }
            Outcome::StartFailed(reason) => self.retry_start(task, placement.node, &reason),
            Outcome::OutOfMemory { cause, .. } => self.retry_with_more(task, Short::Memory, cause),
            Outcome::OutOfDisk { cause, .. } => self.retry_with_more(task, Short::Disk, cause),
            Outcome::Evicted { reason, .. } | Outcome::RunnerFailed(reason) => {
                self.fail(task, reason)
            }
            Outcome::Lost if self.is_direct(task) => self.lose_sight_of(task),
            Outcome::Lost => self.retry_elsewhere(task, placement),
        }
    }

    fn retry_with_more(&mut self, task: TaskId, short: Short, cause: Option<String>) {
        let record = &self.ledger.tasks[&task];
        let (request, retries, allowed) =
            (record.request.clone(), record.retries, self.settings.retries);
        let used =
            record.attempts.last().and_then(|attempt| attempt.peak_scratch).unwrap_or_default();
        let (resource, asked, had) = match short {
            Short::Memory => ("memory", request.memory, request.memory),
            Short::Disk => ("disk", request.disk, request.disk.max(used)),
        };
        let cause = cause.map_or_else(String::new, |cause| format!(" ({cause})"));
        let problem = format!("ran out of {resource} with {asked} requested{cause}");
        if retries >= allowed {
            return self.fail(
                task,
                format!("{problem}; ask for more, or raise task.retries (now {allowed})"),
            );
        }
        // More memory must not be ruled out by a disk that was only learned.
        let unlearned = self.unlearned_request(task);
        let raises = RAISES.into_iter().filter_map(|percent| {
            let more = Bytes::new(had.max(Bytes::mib(64)).get().saturating_mul(percent) / 100)
                .round_up_to(Bytes::mib(1));
            match short {
                Short::Memory => Some((Request { memory: more, ..unlearned.clone() }, more)),
                // A retry must not buy the scratch that growth was forbidden.
                Short::Disk => (self.planner.policy().engine.volume_for(more)
                    <= self.settings.growth.max_size)
                    .then(|| (Request { disk: more, ..request.clone() }, more)),
            }
        });
        let raises: Vec<(Request, Bytes)> = raises.collect();
        let raised = raises.iter().find(|(raised, _)| self.why_never(raised).is_none());
        let raised =
            raised.or_else(|| raises.iter().find(|(it, _)| self.outlasts_settings(task, it)));
        let Some((_, more)) = raised else {
            return self.fail(
                task,
                format!("{problem}, and the permitted node types and sizes allow little more"),
            );
        };
        self.ledger.tasks.entry(task).and_modify(|record| {
            record.retries = retries + 1;
            match short {
                Short::Memory => record.request.memory = *more,
                Short::Disk => (record.request.disk, record.default_disk) = (*more, None),
            }
        });
        let message = format!("{problem}; retry {} of {allowed} gets {more}", retries + 1);
        self.report(EventKind::TaskRetried, None, Some(task), message);
        self.enqueue(task);
    }

    fn retry_elsewhere(&mut self, task: TaskId, placement: &Placement) {
        let record = &self.ledger.tasks[&task];
        let (losses, on_demand) =
            (record.losses + 1, Request { spot: Some(false), ..record.request.clone() });
        if losses >= MOST_LOSSES {
            return self.fail(
                task,
                format!("lost its node {losses} times, so it may be what brings them down"),
            );
        }
        let was_spot = self
            .ledger
            .nodes
            .get(&placement.node)
            .is_some_and(|node| node.launch.market == Market::Spot);
        let leaves_spot = was_spot && losses >= SPOT_LOSSES && self.why_never(&on_demand).is_none();
        self.ledger.tasks.entry(task).and_modify(|record| {
            record.losses = losses;
            if leaves_spot {
                record.request = on_demand;
            }
        });
        let market = if leaves_spot { ", on-demand this time" } else { "" };
        let message = format!("lost its node {}; running it again{market}", placement.node);
        self.report(EventKind::TaskRetried, Some(placement.node), Some(task), message);
        self.enqueue(task);
    }

    /// Notes that the cloud called a launch for this task invalid.
    pub(super) fn count_refusal(&mut self, task: TaskId, message: &str) {
        if self.undo_learned_disk(task) {
            return;
        }
        let Some(record) = self.ledger.tasks.get_mut(&task) else { return };
        record.refusals += 1;
        if record.refusals >= MOST_REFUSALS {
            self.unplace(task);
            self.finish(task, TaskState::Failed, Some(message.into()));
        }
    }

    /// What a shortage in a task's running attempt is sure to lead to: whether it is retried with
    /// more memory, and up to what use of scratch it is retried with more disk.
    pub(crate) fn retries_ahead(&self, task: TaskId) -> (bool, Option<Bytes>) {
        let record = self.ledger.tasks.get(&task).filter(|it| it.retries < self.settings.retries);
        let Some(request) = record.map(|record| &record.request) else { return (false, None) };
        let least_more = |had: Bytes| {
            let more = had.max(Bytes::mib(64)).get().saturating_mul(RAISES[RAISES.len() - 1]);
            Bytes::new(more / 100).round_up_to(Bytes::mib(1))
        };
        let with_memory = Request { memory: least_more(request.memory), ..request.clone() };
        let has_more_disk = |&used: &Bytes| {
            let disk = least_more(used);
            self.planner.policy().engine.volume_for(disk) <= self.settings.growth.max_size
                && self.is_feasible(&Request { disk, ..request.clone() })
        };
        let uses = [64, 16, 4, 2].map(|times| Bytes::new(request.disk.get().saturating_mul(times)));
        (self.is_feasible(&with_memory), uses.into_iter().find(has_more_disk))
    }
}
