//! Tasks that wait for the cluster's own nodes, and those that are jobs in its queue.

use std::{sync::Arc, time::Duration};

use super::{
    queue::{Blocker, Queue},
    records::{ClusterOffer, Job, TaskPhase},
    state::Tasks,
};
use crate::{
    control::{keys::QueueId, reason::WaitReason},
    model::{Site, TaskId},
};

impl Tasks {
    pub(in crate::control) fn job(&self, task: TaskId) -> Option<Job> {
        self.get(task)?.job()
    }

    /// The tasks that are jobs of the cluster, pending or running.
    pub(in crate::control) fn jobs(&self) -> impl ExactSizeIterator<Item = TaskId> {
        self.jobs.iter().copied()
    }

    /// The jobs that have not started, each with the engine's reason once it has given one.
    pub(in crate::control) fn pending_jobs(
        &self,
    ) -> impl ExactSizeIterator<Item = (TaskId, Option<&Arc<str>>)> {
        self.pending_jobs.iter().map(|(&task, reason)| (task, reason.as_ref()))
    }

    pub(in crate::control) fn pending_reason(&self, task: TaskId) -> Option<Arc<str>> {
        self.pending_jobs.get(&task)?.clone()
    }

    /// Says whether this is the first reason that a pending job has been given.
    pub(in crate::control) fn set_pending_reason(
        &mut self,
        task: TaskId,
        reason: Arc<str>,
    ) -> bool {
        self.pending_jobs.get_mut(&task).is_some_and(|known| known.replace(reason).is_none())
    }

    /// The queues whose tasks have yet to be offered to the cluster, the longest waiting first.
    /// Nothing is bought for them.
    pub(in crate::control) fn cluster_queues(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.for_cluster.iter()
    }

    pub(in crate::control) fn cluster_queue(&self, id: QueueId) -> Option<&Queue> {
        self.for_cluster.get(id)
    }

    pub(in crate::control) fn pop_cluster_queue_to_review(&mut self) -> Option<QueueId> {
        self.cluster_queues_to_review.pop_first()
    }

    pub(in crate::control) fn review_cluster_queues(&mut self) {
        self.cluster_queues_to_review.extend(self.for_cluster.iter().map(|(id, _)| id));
    }

    pub(in crate::control) fn block_cluster_queue(&mut self, id: QueueId, reason: WaitReason) {
        self.for_cluster.set_blocker(id, Some(Blocker::from(reason)));
    }

    /// Moves a task that is on no node to the queues that its new `offer` leads to.
    pub(in crate::control) fn set_cluster_offer(
        &mut self,
        task: TaskId,
        offer: ClusterOffer,
        now: Duration,
    ) {
        self.mark_unseen(task);
        self.records.by_id.edit(task, |record| {
            record.cluster_offer = offer;
            if offer == ClusterOffer::Made {
                record.waited_for = Some("the cluster's own nodes had no room for it".into());
            }
        });
        self.enqueue(task, now);
    }

    /// Makes a waiting task's next attempt a job of the cluster.
    pub(in crate::control) fn begin_job(&mut self, task: TaskId) {
        self.set_phase(task, TaskPhase::OnCluster(Job::default()));
        self.records.by_id.edit(task, |record| record.attempt += 1);
        self.jobs.insert(task);
        self.pending_jobs.insert(task, None);
    }

    pub(in crate::control) fn edit_job(&mut self, task: TaskId, change: impl FnOnce(&mut Job)) {
        let phase = self.records.by_id.get_mut(&task).map(|record| &mut record.phase);
        if let Some(TaskPhase::OnCluster(job)) = phase {
            change(job);
        }
    }

    /// Opens the record of a job that was pending. Says whether there was one.
    pub(in crate::control) fn mark_job_running(&mut self, task: TaskId, now: Duration) -> bool {
        let Some(reason) = self.pending_jobs.remove(&task) else { return false };
        self.edit_job(task, |job| (job.running_since, job.is_recalled) = (Some(now), false));
        self.records.by_id.edit(task, |record| {
            record.waited_for = Some(WaitReason::InClusterQueue(reason).to_string().into());
            record.open_attempt(Site::Cluster, None, now);
        });
        self.running += 1;
        true
    }

    /// Counts a retry, whose job may run for this long.
    pub(in crate::control) fn raise_job_time(&mut self, task: TaskId, to: Duration) {
        self.records.by_id.edit(task, |record| {
            record.retries += 1;
            record.job_time = Some(to);
        });
    }
}
