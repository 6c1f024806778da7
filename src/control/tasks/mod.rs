//! The tasks: their records, the queues of those that wait, and their retries.
//!
//! Callers get only shared references to the records, so every change goes through [`Tasks`].

mod attempts;
mod cluster;
mod learned;
mod queue;
mod records;
mod state;
#[cfg(test)]
mod tests;

pub(super) use queue::{Position, Queue};
pub(crate) use records::DirectPhase;
pub(super) use records::{ClusterOffer, Job, Placement, Stage, TaskPhase, TaskRecord, TaskRecords};
pub(super) use state::Tasks;
