//! The tasks' fields, and how a task enters the queues, leaves them and ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    ops::Index,
    sync::Arc,
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{
    queue::{Blocker, Queue, Queues},
    records::{ClusterOffer, Placement, Stage, TaskPhase, TaskRecord, TaskRecords},
};
use crate::{
    control::{
        effects::Effects,
        entry::{Entry, RecordKind},
        keys::{KindId, QueueId},
        reason::{Failure, WaitReason},
        settings::ClusterSettings,
    },
    model::{EventKind, NodeId, TaskId, TaskState},
    task::Request,
    units::Bytes,
};

/// A scheduler has kept a request off nodes with room, so the nodes up to `newest` are not counted
/// on for it until this time.
#[derive(Clone, Copy, Debug)]
pub(super) struct AvoidedNodes {
    pub newest: NodeId,
    pub until: Duration,
}

#[derive(Debug, Default)]
pub(in crate::control) struct Tasks {
    pub(super) records: TaskRecords,
    pub(super) queues: Queues,
    /// Tasks that only the present settings rule out. The change may be a slip, so they wait for
    /// the next one instead of ending as unfit. They are kept apart, and hold up no other task.
    ruled_out: Queues,
    /// Queues that have new tasks, or that a change has given a new chance.
    to_review: BTreeSet<QueueId>,
    cluster: Option<ClusterSettings>,
    /// Tasks that have yet to be offered to the cluster's own nodes.
    pub(super) for_cluster: Queues,
    pub(super) cluster_queues_to_review: BTreeSet<QueueId>,
    /// The tasks that are jobs of the cluster.
    pub(super) jobs: BTreeSet<TaskId>,
    /// Those of them that have not started, with the engine's reason.
    pub(super) pending_jobs: BTreeMap<TaskId, Option<Arc<str>>>,
    pub(super) running: usize,
    ended: usize,
    last_placed_at: Duration,
    /// The queue for which nodes are being drained.
    starved: Option<QueueId>,
    pub(super) avoided: FxHashMap<Request, AvoidedNodes>,
    /// When the start of each of these placed tasks was first deferred.
    pub(super) deferred_starts: FxHashMap<TaskId, Duration>,
}

impl Index<TaskId> for Tasks {
    type Output = TaskRecord;
    fn index(&self, task: TaskId) -> &TaskRecord {
        &self.records.by_id[&task]
    }
}

impl Tasks {
    /// Builds the queues and the counts from the records.
    pub(in crate::control) fn resume(
        records: TaskRecords,
        cluster: Option<ClusterSettings>,
        now: Duration,
    ) -> Self {
        let mut tasks = Self { records, cluster, last_placed_at: now, ..Self::default() };
        for task in tasks.ids() {
            match tasks[task].phase {
                // The scheduler may have placed or deleted a direct task meanwhile.
                TaskPhase::Waiting if tasks.is_direct(task) => tasks.mark_unseen(task),
                TaskPhase::Waiting => tasks.join_queue(task, now),
                TaskPhase::Placed(Placement { stage: Stage::Running { .. }, .. }) => {
                    tasks.running += 1;
                }
                TaskPhase::OnCluster(job) => {
                    tasks.jobs.insert(task);
                    match job.running_since {
                        Some(_) => tasks.running += 1,
                        None => drop(tasks.pending_jobs.insert(task, None)),
                    }
                }
                TaskPhase::Ended { .. } => tasks.ended += 1,
                TaskPhase::Unseen | TaskPhase::Placed(_) => {}
            }
        }
        tasks
    }

    /// Gives the records away, for new queues to be built from them. These are then of no use.
    pub(in crate::control) fn take_records(&mut self) -> TaskRecords {
        take(&mut self.records)
    }

    pub(in crate::control) fn take_entries(&mut self, entries: &mut Vec<Entry>) {
        self.records.by_id.take_entries(RecordKind::Task, entries);
    }

    /// The tasks that have changed since the entries were last taken.
    pub(in crate::control) fn changed(&self) -> Vec<TaskId> {
        self.records.by_id.changed.keys().collect()
    }

    pub(in crate::control) fn get(&self, task: TaskId) -> Option<&TaskRecord> {
        self.records.by_id.get(&task)
    }

    /// In rising order.
    pub(in crate::control) fn ids(&self) -> Vec<TaskId> {
        let mut tasks: Vec<TaskId> = self.records.by_id.keys().copied().collect();
        tasks.sort_unstable();
        tasks
    }

    pub(in crate::control) fn last_id(&self) -> TaskId {
        TaskId(self.records.last_id)
    }

    pub(in crate::control) fn waiting(&self) -> usize {
        self.records.by_id.len() - self.running - self.ended
    }

    pub(in crate::control) fn running(&self) -> usize {
        self.running
    }

    pub(in crate::control) fn ended(&self) -> usize {
        self.ended
    }

    pub(in crate::control) fn is_direct(&self, task: TaskId) -> bool {
        self.get(task).is_some_and(|record| record.request.direct.is_some())
    }

    pub(in crate::control) fn is_all_submitted(&self) -> bool {
        self.records.is_all_submitted
    }

    /// No further task will come, so no queue need wait for the batch window.
    pub(in crate::control) fn note_all_submitted(&mut self) {
        self.records.is_all_submitted = true;
        self.review_all();
    }

    pub(in crate::control) fn is_shutting_down(&self) -> bool {
        self.records.is_shutting_down
    }

    /// From now on a task that would enter a queue is canceled instead.
    pub(in crate::control) fn begin_shutdown(&mut self) {
        self.records.is_shutting_down = true;
    }

    /// Spares a vast scatter from moving every record each time that the map doubles.
    pub(in crate::control) fn reserve(&mut self, more: usize) {
        self.records.by_id.reserve(more);
    }

    /// Records a new task. A direct one is queued only once its scheduler calls it pending.
    pub(in crate::control) fn submit(
        &mut self,
        task: TaskId,
        kind: KindId,
        mut request: Request,
        learned_disk: Option<Bytes>,
        now: Duration,
    ) {
        let default_disk = learned_disk.map(|disk| std::mem::replace(&mut request.disk, disk));
        let is_direct = request.direct.is_some();
        let record = TaskRecord {
            kind,
            request,
            submitted_at: now,
            phase: TaskPhase::Unseen,
            attempt: 0,
            attempts: Vec::new(),
            retries: 0,
            losses: 0,
            refusals: 0,
            passed_over: 0,
            exit_status: None,
            waited_for: None,
            failed_placements: None,
            default_disk,
            is_ruled_out_by_change: false,
            asked_memory: None,
            unlearned_memory: None,
            preemption: None,
            cluster_offer: ClusterOffer::Due,
            job_time: None,
        };
        self.records.by_id.insert(task, record);
        self.records.last_id = self.records.last_id.max(task.0);
        if !is_direct {
            self.enqueue(task, now);
        }
    }

    /// Queues a task that is on no node.
    pub(in crate::control) fn enqueue(&mut self, task: TaskId, now: Duration) {
        if self.is_shutting_down() {
            return self.finish(task, TaskState::Canceled, None);
        }
        self.set_phase(task, TaskPhase::Waiting);
        self.join_queue(task, now);
    }

    fn join_queue(&mut self, task: TaskId, now: Duration) {
        let Some(record) = self.records.by_id.get(&task) else { return };
        if self.is_due_for_cluster(record) {
            self.cluster_queues_to_review.insert(self.for_cluster.push(task, record, now));
        } else {
            self.to_review.insert(self.queues.push(task, record, now));
        }
    }

    /// A direct task is in the cluster's queue already.
    fn is_due_for_cluster(&self, record: &TaskRecord) -> bool {
        record.request.direct.is_none()
            && self
                .cluster
                .is_some_and(|it| !it.has_cloud || record.cluster_offer == ClusterOffer::Due)
    }

    /// Nothing is bought for a direct task until its scheduler calls it pending again.
    pub(in crate::control) fn mark_unseen(&mut self, task: TaskId) {
        self.set_phase(task, TaskPhase::Unseen);
    }

    pub(in crate::control) fn finish(
        &mut self,
        task: TaskId,
        state: TaskState,
        reason: Option<Arc<str>>,
    ) {
        self.set_phase(task, TaskPhase::Ended { state, reason, failure: None });
    }

    /// Ends a task as failed, and tells the user why.
    pub(in crate::control) fn fail(
        &mut self,
        task: TaskId,
        failure: &Failure,
        effects: &mut Effects,
    ) {
        self.fail_silently(task, failure);
        effects.report(EventKind::TaskFailed, None, Some(task), failure.to_string());
    }

    pub(in crate::control) fn fail_silently(&mut self, task: TaskId, failure: &Failure) {
        let (reason, failure) = (Some(failure.to_string().into()), Some(failure.into()));
        self.set_phase(task, TaskPhase::Ended { state: TaskState::Failed, reason, failure });
    }

    /// Takes a task out of every index and count of its old phase, and gives it the new one.
    pub(super) fn set_phase(&mut self, task: TaskId, phase: TaskPhase) {
        let Some(record) = self.records.by_id.get_mut(&task) else { return };
        match std::mem::replace(&mut record.phase, phase) {
            TaskPhase::Waiting => {
                for queues in [&mut self.queues, &mut self.ruled_out, &mut self.for_cluster] {
                    queues.remove(task, record);
                }
            }
            TaskPhase::Placed(Placement { stage, .. }) => {
                self.running -= usize::from(matches!(stage, Stage::Running { .. }));
                self.records.stalled.remove(&task);
                self.deferred_starts.remove(&task);
            }
            TaskPhase::OnCluster(job) => {
                self.running -= usize::from(job.running_since.is_some());
                self.jobs.remove(&task);
                self.pending_jobs.remove(&task);
                self.deferred_starts.remove(&task);
            }
            TaskPhase::Ended { .. } => self.ended -= 1,
            TaskPhase::Unseen => {}
        }
        if record.has_ended() {
            record.failed_placements = None;
            self.ended += 1;
        }
    }

    /// Drops the record of a task if it has ended.
    pub(in crate::control) fn forget_if_ended(&mut self, task: TaskId) {
        if self.get(task).is_some_and(TaskRecord::has_ended) {
            self.records.by_id.remove(&task);
            self.ended -= 1;
        }
    }

    /// `None` once the queue's last task has left.
    pub(in crate::control) fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.queues.get(id)
    }

    /// The longest waiting first.
    pub(in crate::control) fn queues(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.queues.iter()
    }

    pub(in crate::control) fn has_queued_tasks(&self) -> bool {
        !self.queues.is_empty()
    }

    /// The queue that a waiting task is in, also if the settings rule it out.
    pub(in crate::control) fn queue_of(&self, record: &TaskRecord) -> Option<&Queue> {
        if self.is_due_for_cluster(record) {
            return self.for_cluster.find(record);
        }
        self.queues.find(record).or_else(|| self.ruled_out.find(record))
    }

    /// Notes why nothing can be bought for a queue, and tells the user if that is news.
    pub(in crate::control) fn block(
        &mut self,
        id: QueueId,
        reason: WaitReason,
        effects: &mut Effects,
    ) {
        let blocker = Blocker::from(reason);
        let first = self.queue(id).and_then(|queue| queue.positions().next());
        effects.report_once(EventKind::TaskWaiting, first.map(|(_, task)| task), &blocker.text);
        self.queues.set_blocker(id, Some(blocker));
    }

    /// Gives up to `count` tasks from the front of a queue the same placement, and returns them.
    pub(in crate::control) fn place_from_queue(
        &mut self,
        id: QueueId,
        count: u64,
        placement: Placement,
        now: Duration,
    ) -> Vec<TaskId> {
        let blocker = self.queue(id).and_then(Queue::latest_blocker);
        let popped = self.queues.pop(id, count, now);
        for &position @ (_, task) in &popped {
            self.records.by_id.edit(task, |record| {
                record.phase = TaskPhase::Placed(placement);
                if let Some((text, _)) = blocker.as_ref().filter(|(_, last)| position <= *last) {
                    record.waited_for = Some(Arc::clone(text));
                }
            });
        }
        self.last_placed_at = now;
        popped.into_iter().map(|(_, task)| task).collect()
    }

    /// Makes a queued task wait for other settings.
    pub(in crate::control) fn rule_out(
        &mut self,
        task: TaskId,
        reason: &Arc<str>,
        effects: &mut Effects,
    ) {
        let record = &self.records.by_id[&task];
        self.queues.remove(task, record);
        let queue = self.ruled_out.push(task, record, effects.now());
        let reason = WaitReason::Settings(Arc::clone(reason));
        let known = self.ruled_out.get(queue).and_then(|queue| queue.blocker.as_ref());
        if known.is_none_or(|blocker| blocker.reason != reason) {
            let blocker = Blocker::from(reason);
            effects.report_once(EventKind::TaskWaiting, Some(task), &blocker.text);
            self.ruled_out.set_blocker(queue, Some(blocker));
        }
    }

    pub(in crate::control) fn ruled_out(&self) -> impl Iterator<Item = &Queue> {
        self.ruled_out.iter().map(|(_, queue)| queue)
    }

    /// Brings back the ruled-out tasks whose request `can_run` again.
    pub(in crate::control) fn readmit(
        &mut self,
        mut can_run: impl FnMut(&Request) -> bool,
        now: Duration,
    ) {
        let feasible = self.ruled_out.iter().filter(|(_, queue)| can_run(&queue.asked));
        for id in feasible.map(|(id, _)| id).collect::<Vec<_>>() {
            for (_, task) in self.ruled_out.pop(id, u64::MAX, now) {
                self.join_queue(task, now);
            }
        }
    }

    pub(in crate::control) fn set_ruled_out_by_change(&mut self, task: TaskId, is_ruled_out: bool) {
        if self[task].is_ruled_out_by_change != is_ruled_out {
            self.records.by_id.edit(task, |record| record.is_ruled_out_by_change = is_ruled_out);
        }
    }

    pub(in crate::control) fn review(&mut self, queues: impl IntoIterator<Item = QueueId>) {
        self.to_review.extend(queues);
    }

    pub(in crate::control) fn review_unblocked(&mut self) {
        let unblocked = self.queues.iter().filter(|(_, queue)| !queue.is_blocked());
        self.to_review.extend(unblocked.map(|(id, _)| id));
    }

    /// Unblocks every queue, and has each looked at afresh.
    pub(in crate::control) fn review_all(&mut self) {
        for id in self.queues().map(|(id, _)| id).collect::<Vec<_>>() {
            self.queues.set_blocker(id, None);
            self.to_review.insert(id);
        }
    }

    pub(in crate::control) fn has_queues_to_review(&self) -> bool {
        !self.to_review.is_empty()
    }

    pub(in crate::control) fn awaits_review(&self, id: QueueId) -> bool {
        self.to_review.contains(&id)
    }

    pub(in crate::control) fn pop_to_review(&mut self) -> Option<QueueId> {
        self.to_review.pop_first()
    }

    pub(in crate::control) fn last_placed_at(&self) -> Duration {
        self.last_placed_at
    }

    pub(in crate::control) fn starved(&self) -> Option<QueueId> {
        self.starved
    }

    /// The part of the limits that was kept for an earlier starved queue comes free.
    pub(in crate::control) fn set_starved(
        &mut self,
        queue: Option<QueueId>,
        effects: &mut Effects,
    ) {
        if std::mem::replace(&mut self.starved, queue).is_some_and(|old| Some(old) != queue) {
            effects.note_limit_eased();
        }
    }
}
