//! TES tasks as ordinary batch jobs on the cluster's own nodes, with no agent and no privilege.
//!
//! The server and a job talk only through the attempt's folder, which both see.

mod batch_job;
mod checks;
mod driver;
mod ending;
mod folder;
mod limits;
mod settings;
mod submit;

pub(crate) use batch_job::{SUBCOMMAND, run_cluster_task};
pub(crate) use checks::check_fixed_nodes;
pub(crate) use driver::SlurmDriver;
pub(crate) use settings::FixedNodeSettings;
