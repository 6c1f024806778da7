//! A placed task's attempts, and what its retries change.

use std::{sync::Arc, time::Duration};

use super::{
    records::{Placement, Stage, TaskPhase},
    state::{AvoidedNodes, Tasks},
};
use crate::{
    control::reason::Resource,
    model::{Attempt, Measurements, NodeId, Preemption, ScratchSpec, Site, TaskId},
    plan::Room,
    task::{Request, Reservation},
    units::Bytes,
};

impl Tasks {
    pub(in crate::control) fn placement(&self, task: TaskId) -> Option<Placement> {
        self.get(task)?.placement()
    }

    /// Whether a task has a node, and its engine has not been asked to start it.
    pub(in crate::control) fn is_unstarted(&self, task: TaskId) -> bool {
        self.placement(task).is_some_and(|placement| !placement.stage.is_with_engine())
    }

    /// The attempt that the engine has been asked for and has not reported the end of.
    pub(in crate::control) fn current_attempt(&self, task: TaskId) -> Option<Attempt> {
        let record = self.get(task)?;
        let is_started = record.placement().is_some_and(|it| it.stage.is_with_engine());
        (is_started || record.job().is_some()).then_some(Attempt { task, number: record.attempt })
    }

    pub(in crate::control) fn place(&mut self, task: TaskId, placement: Placement) {
        self.set_phase(task, TaskPhase::Placed(placement));
    }

    pub(in crate::control) fn set_own_scratch(&mut self, task: TaskId, scratch: ScratchSpec) {
        self.edit_placement(task, |placement| placement.own_scratch = Some(scratch));
    }

    fn edit_placement(&mut self, task: TaskId, change: impl FnOnce(&mut Placement)) {
        let phase = self.records.by_id.get_mut(&task).map(|record| &mut record.phase);
        if let Some(TaskPhase::Placed(placement)) = phase {
            change(placement);
        }
    }

    pub(in crate::control) fn set_takes(&mut self, task: TaskId, takes: Room) {
        self.edit_placement(task, |placement| placement.takes = takes);
    }

    pub(in crate::control) fn await_volume(&mut self, task: TaskId) {
        self.edit_placement(task, |placement| placement.stage = Stage::AwaitingVolume);
    }

    /// Starts, or starts again, the time that a direct task's scheduler has to place it.
    pub(in crate::control) fn await_scheduler(&mut self, task: TaskId, since: Duration) {
        self.edit_placement(task, |placement| placement.stage = Stage::Reserved { since });
    }

    /// With `is_sized`, what the task takes of its node is given to the engine as its reservation.
    pub(in crate::control) fn begin_attempt(&mut self, task: TaskId, is_sized: bool) {
        self.edit_placement(task, |placement| {
            let Room { cpus, memory, .. } = placement.takes;
            placement.reserved = is_sized.then_some(Reservation { cpus, memory });
            placement.stage = Stage::Starting;
        });
        self.records.by_id.edit(task, |record| record.attempt += 1);
    }

    /// This is the task's one restart, even if the attempt then ends for another cause.
    pub(in crate::control) fn mark_moving(&mut self, task: TaskId) {
        self.records.by_id.edit(task, |record| record.preemption = Some(Preemption::Straggler));
        self.edit_placement(task, |placement| placement.is_moving = true);
    }

    pub(in crate::control) fn mark_canceled(&mut self, task: TaskId) {
        self.edit_placement(task, |placement| placement.is_canceled = true);
        self.edit_job(task, |job| job.is_canceled = true);
    }

    /// Opens the record of an attempt that was starting. Says whether there was one.
    pub(in crate::control) fn mark_running(&mut self, task: TaskId, now: Duration) -> bool {
        let Some(record) = self.records.by_id.get_mut(&task) else { return false };
        let TaskPhase::Placed(placement @ Placement { stage: Stage::Starting, .. }) =
            &mut record.phase
        else {
            return false;
        };
        placement.stage = Stage::Running { since: now };
        let (node, reserved) = (Site::Node(placement.node), placement.reserved);
        record.open_attempt(node, reserved, now);
        self.running += 1;
        true
    }

    /// Closes the record of a running attempt.
    pub(in crate::control) fn close_attempt(
        &mut self,
        task: TaskId,
        ran_for: Duration,
        measured: &Measurements,
        now: Duration,
    ) {
        let Some(record) = self.records.by_id.get_mut(&task) else { return };
        let Some(attempt) = record.attempts.last_mut() else { return };
        // A reboot can hide time from the server, but no attempt may start before its submission.
        let recorded = ran_for.min(now - record.submitted_at);
        attempt.started_at = attempt.started_at.min(now - recorded);
        attempt.ended_at = Some(attempt.started_at + recorded);
        attempt.held_for = measured.held_for;
        attempt.peak_scratch = measured.peak_scratch;
        attempt.peak_memory = measured.peak_memory;
        attempt.consumption =
            Some(measured.consumption()).filter(|it| !it.is_unknown()).map(Box::new);
    }

    /// Notes why a task will not start on its node. A running attempt has a record of its own.
    pub(in crate::control) fn note_failed_placement(&mut self, task: TaskId, what: &Arc<str>) {
        if self.placement(task).is_some_and(|it| !matches!(it.stage, Stage::Running { .. })) {
            self.records
                .by_id
                .edit(task, |it| it.failed_placements.get_or_insert_default().add(what));
        }
    }

    /// Gives the time at which the task's start was first deferred.
    pub(in crate::control) fn defer_start(&mut self, task: TaskId, now: Duration) -> Duration {
        *self.deferred_starts.entry(task).or_insert(now)
    }

    pub(in crate::control) fn stalled_since(&self, task: TaskId) -> Option<Duration> {
        self.records.stalled.get(&task).copied()
    }

    /// `None` means that the task is working again. Says whether a stall has begun.
    pub(in crate::control) fn set_stalled(
        &mut self,
        task: TaskId,
        since: Option<Duration>,
    ) -> bool {
        let earlier = self.records.stalled.remove(&task);
        self.records.stalled.extend(since.map(|since| (task, since)));
        earlier.is_none() && since.is_some()
    }

    pub(in crate::control) fn set_exit_status(&mut self, task: TaskId, status: Option<i32>) {
        self.records.by_id.edit(task, |record| record.exit_status = status);
    }

    /// Counts a retry, which gets this much of what the last attempt ran out of.
    pub(in crate::control) fn raise_request(
        &mut self,
        task: TaskId,
        resource: Resource,
        to: Bytes,
    ) {
        self.records.by_id.edit(task, |record| {
            record.retries += 1;
            match resource {
                Resource::Memory => {
                    record.asked_memory.get_or_insert(record.request.memory);
                    (record.request.memory, record.unlearned_memory) = (to, None);
                }
                Resource::Disk => (record.request.disk, record.default_disk) = (to, None),
            }
        });
    }

    /// Notes why the latest attempt was ended. From now on the task is reserved in full.
    pub(in crate::control) fn note_preemption(&mut self, task: TaskId, cause: Preemption) {
        self.records.by_id.edit(task, |record| {
            record.preemption = Some(cause);
            if let Some(attempt) =
                record.attempts.last_mut().filter(|it| it.number == record.attempt)
            {
                attempt.preemption = Some(cause);
            }
        });
    }

    pub(in crate::control) fn count_loss(&mut self, task: TaskId) {
        self.records.by_id.edit(task, |record| record.losses += 1);
    }

    pub(in crate::control) fn require_on_demand(&mut self, task: TaskId) {
        self.records.by_id.edit(task, |record| record.request.spot = Some(false));
    }

    pub(in crate::control) fn count_refusal(&mut self, task: TaskId) {
        self.records.by_id.edit(task, |record| record.refusals += 1);
    }

    /// Counts a node that the task's scheduler would not use, if it was launched for the task.
    pub(in crate::control) fn count_passed_over(&mut self, task: TaskId, launched_at: Duration) {
        self.records
            .by_id
            .edit(task, |it| it.passed_over += u32::from(launched_at >= it.submitted_at));
    }

    /// Keeps no room for requests like this task's on the nodes up to `newest`, for this long.
    pub(in crate::control) fn avoid_nodes(
        &mut self,
        task: TaskId,
        newest: NodeId,
        time: Duration,
        now: Duration,
    ) {
        self.avoided.retain(|_, nodes| now < nodes.until);
        self.avoided.insert(self[task].request.clone(), AvoidedNodes { newest, until: now + time });
    }

    pub(in crate::control) fn avoids(
        &self,
        request: &Request,
        node: NodeId,
        now: Duration,
    ) -> bool {
        request.direct.is_some()
            && self.avoided.get(request).is_some_and(|it| node <= it.newest && now < it.until)
    }
}
