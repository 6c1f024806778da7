//! The fleet's decisions: a step from what was observed to what to do, with no I/O and no clock.
//!
//! [`State`] is made of five parts, each of which keeps its fields private and its indexes right.
//! `schedule` only reads them, and returns placements and purchases. `step` applies facts and
//! those decisions to the parts. `view` answers questions about them.

mod cluster;
mod fleet;
mod history;
mod market;
mod tasks;

mod schedule;
mod step;
mod view;

mod backoff;
mod clock;
mod distribution;
mod effects;
mod entry;
#[cfg(test)]
mod fixtures;
mod keys;
mod learning;
mod ledger;
mod reason;
mod recover;
mod settings;
mod state;
mod tracked;

pub(crate) use clock::{Clock, Offset, Reading};
pub(crate) use entry::{Entry, RecordKind};
pub(crate) use ledger::{Ledger, LedgerError};
#[cfg(test)]
pub(crate) use reason::{FailureKind, WaitReason};
pub(crate) use recover::{Alternative, RuledOut};
pub(crate) use settings::{ClusterSettings, ControlSettings, SizingSettings};
pub(crate) use state::State;
pub(crate) use step::{REPORTS_IN_A_STEP, Resize, ResizeError, Resized, step};
pub(crate) use tasks::DirectPhase;
pub(crate) use view::{NodeView, Progress, Waiters};
