//! What is known of the cluster's own nodes. None of it is stored: the engine tells it again.

use std::{sync::Arc, time::Duration};

use super::reason::{ClusterMisfit, WaitReason};
use crate::{
    model::{ClusterLimits, NodeSize},
    task::Request,
};

#[derive(Debug, Default)]
pub(super) struct Cluster {
    /// The engine's latest answer, or why it has none.
    limits: Option<Result<ClusterLimits, Arc<str>>>,
    /// How many jobs have started since one was last taken back.
    starts_in_a_row: usize,
}

impl Cluster {
    pub(super) fn set_limits(&mut self, limits: Result<ClusterLimits, Arc<str>>) {
        self.limits = Some(limits);
    }

    fn limits(&self) -> Option<&ClusterLimits> {
        self.limits.as_ref()?.as_ref().ok()
    }

    /// Why no job can be submitted for now.
    pub(super) fn obstacle(&self) -> Option<WaitReason> {
        match &self.limits {
            None => Some(WaitReason::ReadingCluster),
            Some(Err(fault)) => Some(WaitReason::ClusterUnusable(Arc::clone(fault))),
            Some(Ok(_)) => None,
        }
    }

    pub(super) fn longest_job(&self) -> Option<Duration> {
        self.limits()?.longest_job
    }

    /// Why no node of the cluster could run `request`, as far as its nodes are known.
    pub(super) fn why_never(&self, request: &Request) -> Option<ClusterMisfit> {
        let (sizes, asked) = (&self.limits()?.sizes, NodeSize::of(request));
        if sizes.iter().any(|size| size.holds(asked)) {
            return None;
        }
        let share = |has: u64, wants: u64| (has as f64 / wants.max(1) as f64).min(1.0);
        let nearness = |size: &NodeSize| {
            share(size.cpus.get(), asked.cpus.get())
                + share(size.memory.get(), asked.memory.get())
                + share(size.gpus.get().min(asked.gpus.get()), asked.gpus.get())
        };
        let nearest = *sizes.iter().max_by(|a, b| nearness(a).total_cmp(&nearness(b)))?;
        Some(ClusterMisfit { asked, nearest })
    }

    pub(super) fn note_start(&mut self) {
        self.starts_in_a_row += 1;
    }

    pub(super) fn note_recall(&mut self) {
        self.starts_in_a_row = 0;
    }

    /// How many jobs may be pending for tasks that the cluster has had no room for before. One finds
    /// out whether it has room now, and each that starts lets one more try.
    pub(super) fn second_offers(&self) -> usize {
        self.starts_in_a_row.saturating_add(1)
    }
}
