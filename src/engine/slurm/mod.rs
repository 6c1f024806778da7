//! Slurm: dynamic nodes, TES tasks as batch jobs pinned to them, and the queue as direct work.

mod attempt;
mod cancels;
mod checks;
mod commands;
mod controller;
mod direct;
mod engine;
mod fixed_nodes;
mod names;
mod origin;
mod rows;
mod shared;
mod sharing;
mod snapshot;
mod watch;

pub(crate) use checks::{Largest, checks, find_memory_enforcer};
pub(crate) use commands::Commands;
pub(crate) use controller::{Controller, ControllerSettings, ControllerSetup, check_programs};
pub(crate) use engine::{Setup, SlurmEngine};
pub(crate) use fixed_nodes::{
    FixedNodeSettings, SUBCOMMAND, SlurmDriver, check_fixed_nodes, run_cluster_task,
};
