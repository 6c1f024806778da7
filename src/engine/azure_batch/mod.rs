//! Azure Batch, which is both the cloud and the engine: its pools are the fleet.
//!
//! Calls only record what is wanted. One thread then reconciles each pool and its job with that.

mod adapter;
mod api;
mod as_cloud;
mod as_engine;
mod bodies;
mod checks;
mod error;
mod leftovers;
mod model;
mod nodes;
mod on_machine;
mod orphan;
mod poll;
mod round;
mod settings;
mod shared;
mod sizing;
mod state;
mod tasks;
mod users_pool;

pub(crate) use adapter::AzureBatch;
pub(crate) use checks::checks;
pub(crate) use leftovers::delete_all;
pub(crate) use on_machine::{SUBCOMMAND, run_task};
pub(crate) use settings::{BatchSettings, Setup};
pub(crate) use users_pool::UsersPool;
