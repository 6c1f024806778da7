//! What is wanted of Batch: a machine for each node, and a task for each attempt.
//!
//! Batch names a pool's machines itself, so which one is which node's is kept in a file.

use std::{
    collections::{BTreeMap, BTreeSet},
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
    host::at,
    model::{Attempt, CloudError, Fact, Market, Measurements, NodeId, Outcome, Usable},
    protocol::JobReport,
};

/// A pool, and the job through which it gets its tasks. Once none of its nodes is wanted it takes
/// no new one, so no id is ever used again, and a slow deletion holds nothing up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Home {
    pub job: String,
    pub pool: String,
    pub node_type: String,
    pub market: Market,
    /// Stands for the settings that the pool was made with, most of which cannot be changed.
    pub recipe: String,
}

impl Home {
    pub(super) fn is_users(&self) -> bool {
        self.job != self.pool
    }
}

/// A node's claim on a machine of its pool.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lease {
    pub home: Home,
    /// There is none until one is ready, and never one in the user's pool.
    pub machine: Option<String>,
    /// Known once the node has joined.
    pub usable: Option<Usable>,
    pub is_leaving: bool,
    /// Why it never joined.
    #[serde(skip)]
    pub refusal: Option<CloudError>,
    #[serde(skip)]
    pub closing: Option<Closing>,
    /// Whether its machine has been seen to take no more tasks.
    #[serde(skip)]
    pub is_shut: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Closing {
    /// Whether it was empty, if that has been said since it was last asked.
    pub answer: Option<bool>,
}

impl Lease {
    pub(super) fn new(home: Home) -> Self {
        let (machine, usable, refusal, closing) = Default::default();
        Self { home, machine, usable, is_leaving: false, refusal, closing, is_shut: false }
    }

    pub(super) fn lacks_machine(&self) -> bool {
        !self.is_leaving && self.usable.is_none()
    }

    pub(super) fn refuse(&mut self, error: CloudError) {
        (self.is_leaving, self.refusal) = (true, Some(error));
    }
}

/// An attempt that Batch has been, or is to be, given.
#[derive(Clone)]
pub(super) struct Errand {
    pub node: NodeId,
    pub job: String,
    /// The task to submit, until Batch has been seen to have it.
    pub unsent: Option<Arc<Value>>,
    pub has_started: bool,
    pub is_canceled: bool,
    pub outcome: Option<Outcome>,
    pub report: Arc<JobReport>,
    /// Whether someone has read the report since it was last fetched.
    pub is_watched: bool,
}

impl Errand {
    /// Where it stands, if it has got anywhere.
    pub(super) fn fact(&self, attempt: Attempt) -> Option<Fact> {
        match self.outcome.clone() {
            Some(outcome) => {
                let measured = Measurements { ran_for: self.report.ran_for, peak_scratch: None };
                Some(Fact::Ended { attempt, outcome, measured })
            }
            None => self.has_started.then_some(Fact::Started(attempt)),
        }
    }
}

#[derive(Default)]
pub(super) struct Books {
    file: PathBuf,
    pub leases: BTreeMap<NodeId, Lease>,
    /// Of launches that have left nothing, until their callers hear of them.
    pub refusals: BTreeMap<NodeId, CloudError>,
    pub errands: BTreeMap<Attempt, Errand>,
    /// An earlier server's attempts that have yet to be started again. None until that is known.
    pub inherited: Option<BTreeSet<Attempt>>,
    /// What went wrong in the latest round, by job.
    pub faults: BTreeMap<String, CloudError>,
    /// When each pool was last given a formula, if that was lately.
    pub formulas: BTreeMap<String, Instant>,
    /// Whether there is reason not to wait for the next round.
    pub has_news: bool,
    pub is_over: bool,
}

impl Books {
    pub(super) fn open(file: PathBuf) -> io::Result<Self> {
        let leases = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        Ok(Self { leases: leases.map_err(at(&file))?, file, ..Self::default() })
    }

    /// It must outlast a power cut, or the tasks in a forgotten pool would be run twice.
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

    pub(super) fn homes(&self) -> Vec<Home> {
        let by_job: BTreeMap<_, _> =
            self.leases.values().map(|it| (&it.home.job, &it.home)).collect();
        by_job.into_values().cloned().collect()
    }

    pub(super) fn leases_in<'a>(
        &'a mut self,
        home: &'a Home,
    ) -> impl DoubleEndedIterator<Item = (NodeId, &'a mut Lease)> {
        let all = self.leases.iter_mut().map(|(&node, lease)| (node, lease));
        all.filter(move |(_, lease)| lease.home.job == home.job)
    }

    /// Whether the task's end is stored, or nobody asked for it. One that is not snugfit's is not.
    pub(super) fn has_forgotten(&self, task: &Task) -> bool {
        task.attempt().is_some_and(|attempt| {
            !self.errands.contains_key(&attempt)
                && self.inherited.as_ref().is_some_and(|it| !it.contains(&attempt))
        })
    }

    /// Whether the task still needs its machine, if only for its report.
    pub(super) fn awaits(&self, task: &Task) -> bool {
        task.attempt().is_some() && !self.has_forgotten(task)
    }

    /// Whether any attempt may be counting on the node.
    pub(super) fn has_work_for(&self, node: NodeId) -> bool {
        self.inherited.as_ref().is_none_or(|attempts| !attempts.is_empty())
            || self.errands.values().any(|errand| errand.node == node && errand.outcome.is_none())
    }
}
