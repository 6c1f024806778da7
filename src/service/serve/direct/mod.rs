//! Direct tasks: pods and jobs that were submitted straight to the engine become tasks of the step.

mod follower;
#[cfg(test)]
mod tests;
mod tracker;

pub(crate) use follower::{DirectTasks, follow};
