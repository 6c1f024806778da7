//! The loop for `snugfit run`: it submits a list of tasks, and ends with them and their fleet.

mod lifecycle;
mod local;
mod observer;
mod outstanding;
mod remote;
mod results;
mod task_list;

pub(crate) use local::run_locally;
pub(crate) use observer::RunObserver;
pub(crate) use remote::RemoteRun;
pub(crate) use task_list::{Location, TaskList};
