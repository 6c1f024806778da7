//! Building the cloud, engine and agent that the settings name.

mod adapters;
mod backend;
mod local_host;
mod pairing;
mod run_folder;

pub(super) use adapters::Adapters;
pub(super) use backend::Backend;
pub(crate) use local_host::LocalHost;
pub(crate) use pairing::{check_built, check_pair};
