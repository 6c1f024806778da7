//! The GA4GH Task Execution Service, version 1.1: its data, and how that is read and shown.

mod document;
mod file;
mod json;
mod log;
mod meaning;
mod origin;
mod parameters;
mod read;
mod resources;
mod state;
mod view;

pub(crate) use document::{Document, Executor, FileType, Input, Output};
pub(crate) use file::FileTask;
pub(crate) use log::{ExecutorLog, FoundTypes, OutputLog};
pub(crate) use parameters::parameter_keys;
pub(crate) use read::{Accepted, read};
pub(crate) use resources::Asked;
pub(crate) use state::State;
pub(crate) use view::{Client, Record, Status, Task, View};
