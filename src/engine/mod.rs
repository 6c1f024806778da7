//! What starts tasks on nodes.

mod attempt_table;
pub(crate) mod azure_batch;
pub(crate) mod cluster;
mod direct_logs;
mod interface;
#[cfg(feature = "kubernetes")]
pub(crate) mod kubernetes;
pub(crate) mod kubernetes_settings;
pub(crate) mod local;
mod no_agent;
mod outcome;
mod retry;
mod scheduler;
#[cfg(feature = "test-hooks")]
pub(crate) mod simulated;
pub(crate) mod slurm;

pub(crate) use crate::protocol::Check;
pub(crate) use interface::{ClusterQueue, Engine, EngineError, FactCallback, Work};
pub(crate) use no_agent::NoAgent;
pub(crate) use scheduler::{
    DirectEnd, DirectTask, Explanation, Key, PendingStatus, Scheduler, Snapshot,
};
