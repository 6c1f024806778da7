//! What the service asks of every engine.

use std::{collections::BTreeSet, sync::Arc};

use super::scheduler::Scheduler;
use crate::{
    model::{Attempt, ClusterJob, Fact, Launch, NodeId, Start, Usable},
    protocol::{AgentError, AttemptLog, Job},
    task::{Activity, Program},
};

/// Receives the facts that an engine observes. It is called from any thread, and must return at
/// once.
pub(crate) type FactCallback = Arc<dyn Fn(Fact) + Send + Sync>;

/// What an attempt does.
#[derive(Clone, Debug)]
pub(crate) enum Work {
    /// A plain command, on the node's own programs.
    Command(Program),
    /// A TES task, for the runner.
    Job(Box<Job>),
}

/// One engine. Its facts go to the [`FactCallback`] that it was made with. Every method is safe to
/// repeat, and returns at once unless its comment says that it blocks.
pub(crate) trait Engine: Send + Sync {
    /// Blocks to prepare a node that the cloud has launched. Returns the node's size if it has
    /// joined by then; otherwise [`Fact::Joined`] follows when it joins.
    fn admit(&self, launch: &Launch) -> Result<Option<Usable>, EngineError>;

    /// Blocks to end everything on a node that the cloud is about to delete.
    fn release(&self, node: NodeId) -> Result<(), EngineError>;

    /// Leads to [`Fact::Started`], if the attempt gets that far, and to [`Fact::Ended`]. If it
    /// leads to [`Fact::StartDeferred`] instead, the engine has kept nothing of the call.
    fn start(&self, start: Start, work: Work);

    /// The attempt's log so far. The log is final by the time that [`Fact::Ended`] is reported.
    fn log(&self, attempt: Attempt) -> Option<AttemptLog>;

    /// Blocks to measure a running attempt, where the engine can.
    fn activity(&self, _attempt: Attempt) -> Option<Activity> {
        None
    }

    /// Called when the attempt's end is stored, so that it will never be started again.
    fn forget(&self, attempt: Attempt);

    /// Forgets an earlier server's attempts but for these. It is called once, before any start,
    /// because a crash may have come between storing an end and forgetting the attempt.
    fn forget_all_but(&self, attempts: &BTreeSet<Attempt>);

    /// Asks the attempt to end, and kills it if it does not.
    fn cancel(&self, attempt: Attempt);

    /// Stops new work from landing on a node. Leads to [`Fact::Closed`].
    fn close(&self, node: NodeId);

    /// Kills every attempt with no grace period, because the user is waiting.
    fn kill_all(&self);

    /// The engine's own scheduler, if work can be submitted straight to the engine.
    fn scheduler(&self) -> Option<&dyn Scheduler> {
        None
    }

    /// The queue of the cluster's own nodes, if tasks run on them.
    fn cluster(&self) -> Option<&dyn ClusterQueue> {
        None
    }

    /// Blocks to find the node of an agent that presents a credential which the engine issued.
    fn authenticate_agent(&self, _credential: &str) -> Result<Option<NodeId>, EngineError> {
        Ok(None)
    }
}

/// The engine's own queue, whose scheduler chooses the node. A job's log and the forgetting of it are
/// the [`Engine`]'s, like any attempt's.
pub(crate) trait ClusterQueue: Send + Sync {
    /// Leads to [`Fact::Pending`] and [`Fact::Started`], if the job gets that far, and to
    /// [`Fact::Ended`].
    fn submit(&self, job: ClusterJob, work: Job);

    /// Ends the job as canceled if it has not started, and otherwise lets it run.
    fn recall(&self, attempt: Attempt);

    fn cancel_job(&self, attempt: Attempt);

    /// As [`Engine::forget_all_but`], for jobs.
    fn forget_jobs_but(&self, attempts: &BTreeSet<Attempt>);

    /// Blocks to remove all that no job needs any longer, because the server is stopping.
    fn clean_up(&self);
}

/// Why a call to an engine failed, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct EngineError(pub(super) String);

impl From<AgentError> for EngineError {
    fn from(error: AgentError) -> Self {
        Self(error.0)
    }
}
