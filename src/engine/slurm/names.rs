//! Slurm's names for this server's nodes and jobs. The store's id sets them apart from another
//! server's.

use super::rows::JobRow;
use crate::model::{Attempt, NodeId};

/// The feature of every node that snugfit starts.
pub(super) const FEATURE: &str = "snugfit";

#[derive(Clone, Debug)]
pub(super) struct Names {
    prefix: String,
    /// The user who submits the jobs. It is checked too, because anyone can copy a job's name.
    pub user: u32,
}

impl Names {
    pub(super) fn new(store_id: &str, user: u32) -> Self {
        Self { prefix: format!("snugfit-{store_id}-"), user }
    }

    pub(super) fn node(&self, node: NodeId) -> String {
        format!("{}{node}", self.prefix)
    }

    pub(super) fn node_called(&self, name: &str) -> Option<NodeId> {
        name.strip_prefix(&self.prefix)?.parse().ok()
    }

    pub(super) fn job(&self, attempt: Attempt) -> String {
        format!("{}{}", self.prefix, attempt.name())
    }

    pub(super) fn is_own_job(&self, job: &JobRow) -> bool {
        job.user == u64::from(self.user) && job.name.starts_with(&self.prefix)
    }
}
