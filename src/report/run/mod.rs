//! The report of a run, real or simulated: as text, as JSON, or as a page with a timeline.

mod costs;
mod document;
mod figures;
mod kind_table;
mod page;
mod repeats;
mod simulation;
mod table;
#[cfg(test)]
mod tests;
mod usage;

pub(crate) use figures::Estimate;
pub(crate) use simulation::{Delays, FixedDisk, Simulation, interruptions};
pub(super) use simulation::{NOT_MODELLED, caveat};

use self::figures::word;
use crate::{
    catalog::Catalog,
    model::{Event, Summary, TaskId},
};

/// A finished run, with all that its report needs.
pub(crate) struct RunReport<'a> {
    /// What was run: a file's name, or a command.
    pub title: &'a str,
    pub summary: &'a Summary,
    /// Oldest first.
    pub events: &'a [Event],
    pub task_name: &'a dyn Fn(TaskId) -> String,
    pub catalog: &'a Catalog,
    /// A real run has none.
    pub simulation: Option<Simulation>,
}

impl RunReport<'_> {
    /// An event's message, after the name of the task that it concerns.
    fn describe(&self, event: &Event) -> String {
        match event.task {
            Some(task) => format!("{}: {}", (self.task_name)(task), event.message),
            None => event.message.clone(),
        }
    }
}
