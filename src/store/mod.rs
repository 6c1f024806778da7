//! The server's state, in SQLite. One process writes it, and reads never wait for a write.

// The database.
mod attempts;
mod clock;
mod columns;
mod conditions;
mod database;
mod error;
mod format;
mod values;

// Its parts, each of which is reached through a method of `Store`.
mod bills;
mod hidden_failures;
mod history;
mod links;
mod rounds;
mod settings;
mod submissions;
mod tasks;
mod tes_tasks;

mod handle;
#[cfg(test)]
mod tests;

pub(crate) use bills::BilledAttempt;
pub(crate) use error::StoreError;
pub(crate) use handle::Store;
pub(crate) use history::{EventSelection, PastEvent};
pub(crate) use links::LinkRecord;
pub(crate) use rounds::Round;
pub(crate) use submissions::{NewDirectTask, NewTask, PackedTask};
pub(crate) use tasks::{SelectedTask, Selection};
pub(crate) use tes_tasks::{TesAttempt, TesFilter, TesTask};
