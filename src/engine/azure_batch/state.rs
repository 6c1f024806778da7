//! What is wanted from Batch: a machine for each node, and a task for each attempt.
//!
//! Batch names a pool's machines itself, so a file records which machine belongs to which node.

use std::{
    collections::BTreeMap,
    fs,
    fs::File,
    io,
    io::{ErrorKind, Write},
    path::PathBuf,
    sync::Arc,
    time::Instant,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::model::Task;
use crate::{
    engine::{FactCallback, attempt_table::AttemptTable},
    host::at,
    model::{CloudError, Market, NodeId, Usable},
    protocol::JobReport,
};

/// A pool, and the job through which it gets its tasks. Once none of its nodes is wanted it takes
/// no new node, so no id is ever used again and a slow deletion holds nothing up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct PoolJob {
    pub job: String,
    pub pool: String,
    pub node_type: String,
    pub market: Market,
    /// A hash of the settings that the pool was made with, most of which cannot be changed. For the
    /// user's pool it is the pool's id.
    pub recipe: String,
}

impl PoolJob {
    pub(super) fn is_users_pool(&self) -> bool {
        self.job != self.pool
    }
}

/// A node's claim on a machine of its pool.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lease {
    #[serde(rename = "home")]
    pub pool_job: PoolJob,
    /// This is `None` until a machine is ready, and always in the user's pool.
    pub machine: Option<String>,
    /// The node's size, once it has joined.
    pub usable: Option<Usable>,
    pub is_leaving: bool,
    /// Why the node never joined.
    #[serde(skip)]
    pub refusal: Option<CloudError>,
    #[serde(skip)]
    pub closing: Option<Closing>,
    /// Whether the node's machine has been seen to take no more tasks.
    #[serde(skip)]
    pub is_unschedulable: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Closing {
    /// The latest answer to whether the node is empty, since it was last closed.
    pub answer: Option<bool>,
}

impl Lease {
    pub(super) fn new(pool_job: PoolJob) -> Self {
        let (machine, usable, refusal, closing) = Default::default();
        Self {
            pool_job,
            machine,
            usable,
            is_leaving: false,
            refusal,
            closing,
            is_unschedulable: false,
        }
    }

    pub(super) fn lacks_machine(&self) -> bool {
        !self.is_leaving && self.usable.is_none()
    }

    pub(super) fn refuse(&mut self, error: CloudError) {
        (self.is_leaving, self.refusal) = (true, Some(error));
    }
}

/// An attempt that Batch has been, or is to be, given.
#[derive(Default)]
pub(super) struct ActiveAttempt {
    pub job: String,
    /// The task to submit, until Batch has been seen to have it.
    pub unsent: Option<Arc<Value>>,
    pub is_canceled: bool,
    pub report: JobReport,
    /// Whether someone has read the report since it was last fetched.
    pub is_watched: bool,
}

pub(super) struct State {
    file: PathBuf,
    pub leases: BTreeMap<NodeId, Lease>,
    /// The errors of launches that have left nothing behind, until their callers collect them.
    pub refusals: BTreeMap<NodeId, CloudError>,
    pub attempts: AttemptTable<ActiveAttempt>,
    /// What went wrong in the latest round, by job.
    pub faults: BTreeMap<String, CloudError>,
    /// When each pool was last given a formula, if that was lately.
    pub formulas: BTreeMap<String, Instant>,
    /// Whether something has changed that should bring the next round forward.
    pub is_dirty: bool,
    pub is_over: bool,
}

impl State {
    pub(super) fn open(file: PathBuf, report: FactCallback) -> io::Result<Self> {
        let leases = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let (leases, attempts) = (leases.map_err(at(&file))?, AttemptTable::new(report));
        let (refusals, faults, formulas, is_dirty, is_over) = Default::default();
        Ok(Self { file, leases, refusals, attempts, faults, formulas, is_dirty, is_over })
    }

    /// The file must survive a power cut, or the tasks in a forgotten pool would be run twice.
    pub(super) fn save(&self) -> Result<(), CloudError> {
        let draft = self.file.with_added_extension("draft");
        let save = || {
            let mut out = File::create(&draft)?;
            out.write_all(&serde_json::to_vec(&self.leases)?)?;
            out.sync_all()?;
            fs::rename(&draft, &self.file)?;
            self.file.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
        };
        save().map_err(|error| CloudError::OutcomeUnknown(at(&self.file)(error).to_string()))
    }

    pub(super) fn pool_jobs(&self) -> Vec<PoolJob> {
        let by_job: BTreeMap<_, _> =
            self.leases.values().map(|it| (&it.pool_job.job, &it.pool_job)).collect();
        by_job.into_values().cloned().collect()
    }

    pub(super) fn leases_in<'a>(
        &'a mut self,
        pool_job: &'a PoolJob,
    ) -> impl DoubleEndedIterator<Item = (NodeId, &'a mut Lease)> {
        let all = self.leases.iter_mut().map(|(&node, lease)| (node, lease));
        all.filter(move |(_, lease)| lease.pool_job.job == pool_job.job)
    }

    /// Whether the task's end is stored, or nobody asked for the task. This is false for a task
    /// that is not snugfit's.
    pub(super) fn has_forgotten(&self, task: &Task) -> bool {
        task.attempt().is_some_and(|attempt| self.attempts.is_forgotten(attempt))
    }

    /// Whether the task still needs its machine, if only for its report.
    pub(super) fn awaits(&self, task: &Task) -> bool {
        task.attempt().is_some() && !self.has_forgotten(task)
    }

    /// Whether any attempt may be counting on the node.
    pub(super) fn has_work_for(&self, node: NodeId) -> bool {
        self.attempts.awaits_inherited() || !self.attempts.is_node_empty(node)
    }
}
