//! The loop over a state folder: tasks come at any time, and every decision is stored first.

mod commands;
mod direct;
mod handle;
mod intake;
mod preferences;
mod price_refresh;
mod shared;
mod stalls;
mod stored_loop;

pub(super) use direct::DirectTasks;
pub(crate) use handle::Service;
pub(super) use shared::Shared;
pub(super) use stored_loop::{log_event, run_stored};
