//! The report of a run, real or simulated: as text, as JSON, or as a page with a timeline.

mod document;
mod figures;
mod page;
mod table;
#[cfg(test)]
mod tests;

use crate::{
    catalog::Catalog,
    model::{Event, Summary, TaskId},
    units::{Bytes, Dollars},
};

/// What a simulation leaves out of its bill and its times.
const NOT_MODELLED: [&str; 3] = ["staging", "image pulls", "shared storage"];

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

/// What the same tasks would cost if they were run in simpler ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Simulation {
    /// The whole bill, with each task on the cheapest node of its own.
    pub node_per_task: Dollars,
    pub fixed_disk: Option<FixedDisk>,
}

/// The same run with a disk of one size on every node, instead of scratch that grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FixedDisk {
    pub size: Bytes,
    /// What those disks cost, without the machines.
    pub disk_cost: Dollars,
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

/// The word that JSON has for a state or a kind of event, so that all reports agree.
fn word(variant: impl serde::Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().to_owned()
}
