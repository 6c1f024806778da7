//! The one loop that observes, steps, records and acts, and the parts that a command gives it.
//!
//! | Part | `serve` | `run` on other machines | `run` on this machine |
//! |---|---|---|---|
//! | [`Clock`] | The store's | The store's | Time since the start |
//! | [`Recorder`] | The state folder | A folder of its own | None |
//! | [`ActionExecutor`] | The adapters, or a dry run | The adapters | The adapters |
//! | [`Mode`] | Logs, until it is stopped | Runs a task list | Runs a task list |

mod clock;
mod dry_run;
mod executor;
mod inbox;
mod mode;
mod recorder;
mod rounds;
mod state;
#[cfg(test)]
mod tests;

pub(super) use clock::Clock;
pub(super) use dry_run::DryRunExecutor;
pub(super) use executor::{ActionExecutor, AdapterExecutor, WorkError};
pub(crate) use inbox::{FactSender, Inbox};
pub(super) use mode::Mode;
pub(super) use recorder::Recorder;
pub(super) use rounds::ControlLoop;
pub(super) use state::SharedState;
