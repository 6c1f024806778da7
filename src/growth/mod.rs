//! When scratch and swap grow, by which move, and when tasks are held or preempted.
//!
//! A [`ScratchWatcher`] makes every decision about one scratch, for the agent and the simulator
//! alike. It is built on a [`SpaceWatcher`], which also serves swap and the standalone agent. The
//! control step answers their requests with [`next_move`].

mod fill_rate;
mod memory;
mod moves;
mod pool;
mod reading;
mod scratch;
mod settings;
mod space;
mod update;
mod watermarks;

pub(crate) use fill_rate::time_to_write;
pub(crate) use memory::{
    MemoryPeak, MemoryReading, MemoryRoom, MemoryUser, OomEvidence, choose_preemption,
};
pub(crate) use moves::{Bound, Growable, GrowableVolume, Move, Refusal, next_move, requested_move};
pub(crate) use pool::{Pressure, VolumeMeter, VolumeReading, pool_reading, shared_limit};
pub(crate) use reading::{FilesystemMetadata, Reading};
pub(crate) use scratch::{DiskUsage, Effect, ScratchUser, ScratchWatcher, TIME_TO_FAIL};
pub(crate) use settings::{BackendKind, GrowthSettings};
pub(crate) use space::SpaceWatcher;
pub(crate) use update::SpaceUpdate;
pub(crate) use watermarks::size_to_ask;
