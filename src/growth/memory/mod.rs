//! How much memory a task needs, when a node is short of it, and which task is then preempted.

mod oom_kill;
mod peak;
mod preemption;
mod reading;
mod room;

pub(crate) use oom_kill::OomEvidence;
pub(crate) use peak::MemoryPeak;
pub(crate) use preemption::{MemoryUser, choose_preemption};
pub(crate) use reading::MemoryReading;
pub(crate) use room::MemoryRoom;
