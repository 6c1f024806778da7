//! What the Slurm engine shares with its polling thread and with the thread of each attempt.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Condvar, Mutex},
    time::{Duration, Instant},
};

use super::{commands::Commands, direct::Reader, snapshot::ClusterSnapshot};
use crate::{
    catalog::Catalog,
    engine::{FactCallback, attempt_table::AttemptTable, direct_logs::DirectLogs},
    host::Locked,
    model::{Attempt, NodeId, Outcome},
    protocol::{Agent, AttemptLog, slurm::SlurmNodes},
    units::Bytes,
};

pub(super) struct Shared {
    pub commands: Commands,
    pub reader: Reader,
    pub catalog: Catalog,
    pub placement_deadline: Duration,
    pub agent: Arc<dyn Agent>,
    pub slurm_nodes: Arc<dyn SlurmNodes>,
    pub report: FactCallback,
    pub direct_logs: DirectLogs,
    pub state: Mutex<State>,
    /// Notified with each new snapshot.
    pub changed: Condvar,
}

pub(super) struct State {
    /// This is `None` until Slurm has answered, and while it does not answer.
    pub snapshot: Option<Arc<ClusterSnapshot>>,
    pub nodes: BTreeMap<NodeId, Node>,
    /// The nodes that the step has closed, and that have not been seen empty yet.
    pub closing: BTreeSet<NodeId>,
    /// The nodes that have been released. One that was still booting can register with Slurm before
    /// its machine ends.
    pub released: BTreeSet<NodeId>,
    pub attempts: AttemptTable<ActiveAttempt>,
    /// The explanations that have yet to be written, by job.
    pub explanations: BTreeMap<String, Arc<str>>,
    pub withdrawals: BTreeSet<String>,
    /// The job names of attempts that were reported as ended before Slurm said so. Their jobs are
    /// canceled.
    pub abandoned: BTreeSet<String>,
    /// Tasks are right-sized, and Slurm has not refused the partition in which they share cpus.
    pub may_share: bool,
}

pub(super) struct Node {
    pub local_disk: Bytes,
    pub has_joined: bool,
    /// The step keeps room on it for a pending direct job.
    pub awaits_direct_job: bool,
    /// Since when Slurm has neither listed it nor had a job on it.
    pub missing_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct ActiveAttempt {
    pub canceled_at: Option<Instant>,
    pub log: AttemptLog,
}

impl ActiveAttempt {
    pub(super) fn cancel(&mut self) {
        self.canceled_at.get_or_insert_with(Instant::now);
    }
}

impl State {
    pub(super) fn new(report: FactCallback, may_share: bool) -> Self {
        let (nodes, closing, released, explanations, withdrawals, abandoned) = Default::default();
        let (snapshot, attempts) = (None, AttemptTable::new(report));
        Self {
            snapshot,
            nodes,
            closing,
            released,
            attempts,
            explanations,
            withdrawals,
            abandoned,
            may_share,
        }
    }

    /// The attempt's log, as last fetched from its node.
    pub(super) fn log(&self, attempt: Attempt) -> Option<&AttemptLog> {
        self.attempts.get(attempt).map(|it| &it.log).or_else(|| self.attempts.final_log(attempt))
    }
}

impl Shared {
    /// Ends the attempt with the log that it has, unless it has ended already.
    pub(super) fn end(&self, attempt: Attempt, outcome: Outcome) {
        let mut state = self.state.locked();
        let log = state.log(attempt).cloned().unwrap_or_default();
        state.attempts.end(attempt, outcome, log);
    }
}
