//! Running tasks on this machine, each under a keeper and, where there are any, in a cgroup.

mod attempt;
mod engine;
mod files;
mod gpus;
mod handle;
mod reserve;
mod setup;
mod shared;

pub(crate) use engine::LocalEngine;
pub(crate) use setup::{LocalSetup, RUN_ID_VARIABLE, Streams};
