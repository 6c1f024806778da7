//! What Slurm and Kubernetes share when they place TES tasks on the cluster's own nodes.
//!
//! No agent runs there. One thread has a [`Driver`] compare the table of jobs with the cluster.

mod engine;
mod jobs;

pub(crate) use engine::ClusterEngine;
pub(crate) use jobs::Driver;
pub(super) use jobs::{ActiveJob, JobTable, Pause, Stop};
