//! Building the cloud, engine and agent that the settings name.

mod adapters;
mod backend;
mod fixed_nodes;
mod local_host;
mod own_slurm;
mod pairing;
mod run_folder;

pub(super) use adapters::Adapters;
pub(super) use backend::Backend;
pub(crate) use local_host::LocalHost;
pub(crate) use own_slurm::check_own_slurm;
pub(crate) use pairing::{check_built, check_pair};
