//! What starts tasks on nodes.

pub(crate) mod azure_batch;
pub(crate) mod kubernetes;
pub(crate) mod local;
mod outcome;
mod patience;
mod scheduler;
#[cfg(feature = "test-hooks")]
pub(crate) mod simulated;
pub(crate) mod slurm;

pub(crate) use crate::protocol::Check;
pub(crate) use scheduler::{DirectTask, Explanation, Key, PendingStatus, Scheduler, Snapshot};

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    model::{Attempt, Fact, Launch, NodeId, Start, Usable},
    protocol::{AttemptLog, Job},
    task::{Activity, Program},
};

/// Takes what an engine observes. It is called from any thread, and returns at once.
pub(crate) type Report = Arc<dyn Fn(Fact) + Send + Sync>;

/// What an attempt does.
#[derive(Clone, Debug)]
pub(crate) enum Work {
    /// A plain command, on the node's own programs.
    Command(Program),
    /// A TES task, for the runner.
    Job(Box<Job>),
}

/// One engine. What it observes goes to the [`Report`] that it was made with. Every call can be
/// repeated without harm, and returns at once unless it says that it blocks.
pub(crate) trait Engine: Send + Sync {
    /// Blocks to ready a node that the cloud has launched. Gives its size if it has joined by that;
    /// otherwise [`Fact::Joined`] follows when it does.
    fn admit(&self, launch: &Launch) -> Result<Option<Usable>, EngineError>;

    /// Blocks to end all that is on a node, which the cloud is about to delete.
    fn release(&self, node: NodeId) -> Result<(), EngineError>;

    /// Leads to [`Fact::Started`], if the attempt gets that far, and to [`Fact::Ended`]. If it
    /// leads to [`Fact::StartDeferred`] instead, the engine has kept nothing of the call.
    fn start(&self, start: Start, work: Work);

    /// What is known of the attempt so far. It is final from before [`Fact::Ended`] is reported.
    fn log(&self, attempt: Attempt) -> Option<AttemptLog>;

    /// Blocks to measure a running attempt, where the engine can.
    fn activity(&self, _attempt: Attempt) -> Option<Activity> {
        None
    }

    /// The attempt's end is stored, and it will never be started again.
    fn forget(&self, attempt: Attempt);

    /// Called once, before any start: a crash may have come between storing and forgetting.
    fn forget_all_but(&self, attempts: &BTreeSet<Attempt>);

    /// Asks the attempt to end, and kills it if it does not.
    fn cancel(&self, attempt: Attempt);

    /// Leads to [`Fact::Closed`].
    fn close(&self, node: NodeId);

    /// The user is waiting for the end: kill every attempt now.
    fn kill_all(&self);

    /// If work can be submitted straight to the engine.
    fn scheduler(&self) -> Option<&dyn Scheduler> {
        None
    }

    /// Blocks to learn the node of an agent that shows a credential of the engine's own.
    fn authenticate_agent(&self, _credential: &str) -> Result<Option<NodeId>, EngineError> {
        Ok(None)
    }
}

/// Why an engine could not do as it was told, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct EngineError(String);
