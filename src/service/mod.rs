//! Running the control step against real clouds and engines.
//!
//! Each folder imports only from those listed before it:
//!
//! - `wiring` builds the cloud, engine and agent that the settings name.
//! - `control_loop` is the one loop that observes, steps, records and acts.
//! - `serve` runs the loop over a state folder, takes tasks in, and has the operator's commands.
//! - `run` runs the loop until a list of tasks has ended, on this machine or on others.

mod control_loop;
mod error;
mod options;
mod prices;
mod run;
mod serve;
mod wiring;

pub(crate) use control_loop::{FactSender, Inbox};
pub(crate) use error::ServiceError;
pub(crate) use options::ServiceOptions;
pub(crate) use prices::fetch_prices;
pub(crate) use run::{Location, RemoteRun, RunObserver, TaskList, run_locally};
pub(crate) use serve::Service;
pub(crate) use wiring::{LocalHost, check_built, check_own_slurm, check_pair};
