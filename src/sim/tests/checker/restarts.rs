//! A task that stays within its request is never failed, and is restarted for the fleet at most once.

use std::collections::{BTreeMap, BTreeSet};

use super::{Checker, Violation, require};
use crate::{
    model::{Attempt, Measurements, Outcome, Start, TaskId},
    task::{Kind, Reservation},
    units::Bytes,
};

#[derive(Default)]
pub(super) struct Restarts {
    /// The attempt of each task that was ended for the fleet's sake.
    preempted: BTreeMap<TaskId, Attempt>,
    /// The tasks that are known to have begun their work.
    begun: BTreeSet<TaskId>,
    /// The most memory that each kind can have been taught to start with.
    pub raises: BTreeMap<Kind, Bytes>,
}

pub(super) fn reserved_at(start: &Start) -> Reservation {
    start.reserved.unwrap_or(Reservation::in_full(&start.request))
}

impl Checker<'_> {
    pub(super) fn check_start(&self, start: &Start) -> Result<(), Violation> {
        let (task, reserved) = (start.attempt.task, reserved_at(start));
        let asked = &self.scenario.tasks.row(task).task.request;
        let is_told_enough =
            start.request.cpus == asked.cpus && start.request.memory >= asked.memory;
        require!(8, is_told_enough, "{start:?} gets less than {asked:?}");
        let is_within =
            reserved.cpus <= start.request.cpus && reserved.memory <= start.request.memory;
        require!(8, is_within, "{start:?} reserves more than it may use");
        let was_preempted =
            self.restarts.preempted.get(&task).is_some_and(|it| *it < start.attempt);
        let is_in_full =
            (reserved.cpus, reserved.memory) == (start.request.cpus, start.request.memory);
        let needs_all =
            was_preempted || asked.forbids_restart || !self.scenario.settings.sizing.lowers;
        require!(8, is_in_full || !needs_all, "{start:?} is not reserved in full");
        let is_repeat = asked.forbids_restart
            && self.restarts.begun.contains(&task)
            && start.attempt.number > 1;
        require!(8, !is_repeat, "{start:?} must not be restarted");
        Ok(())
    }

    /// The step cancels an attempt that its user has not only in order to move it.
    pub(super) fn check_cancel(&mut self, attempt: Attempt) -> Result<(), Violation> {
        match self.canceled.contains(&attempt.task) || self.is_shutting_down {
            true => Ok(()),
            false => self.check_preemption(attempt),
        }
    }

    fn check_preemption(&mut self, attempt: Attempt) -> Result<(), Violation> {
        let asked = &self.scenario.tasks.row(attempt.task).task.request;
        require!(8, !asked.forbids_restart, "{attempt:?} must not be restarted");
        let first = *self.restarts.preempted.entry(attempt.task).or_insert(attempt);
        require!(8, first == attempt, "{attempt:?} is ended for the fleet's sake after {first:?}");
        Ok(())
    }

    pub(super) fn check_end(
        &mut self,
        attempt: Attempt,
        outcome: &Outcome,
        measured: Measurements,
    ) -> Result<(), Violation> {
        let Some(start) = self.starts.get(&attempt) else { return Ok(()) };
        let row = self.scenario.tasks.row(attempt.task);
        self.restarts.begun.extend(measured.ran_for.map(|_| attempt.task));
        match outcome {
            Outcome::Preempted => return self.check_preemption(attempt),
            Outcome::OutOfMemory { .. } if self.scenario.faults.outgrows_memory == 0.0 => {
                let is_over = row.details.used.memory > Some(start.request.memory);
                require!(8, is_over, "{attempt:?} was killed within its request");
            }
            Outcome::Exited(0) if self.scenario.settings.sizing.raises => {
                let peak = measured.peak_memory.filter(|&peak| peak > row.task.request.memory);
                let most = start.request.memory.max(peak.unwrap_or_default() * 2);
                let raise = self.restarts.raises.entry(row.details.kind.clone()).or_default();
                *raise = most.max(*raise);
            }
            _ => {}
        }
        Ok(())
    }
}
