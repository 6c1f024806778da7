//! Questions about the state, for reports, the server and the store. None of them decides anything.

mod nodes;
mod progress;
mod tasks;

pub(crate) use nodes::NodeView;
pub(crate) use progress::Progress;
pub(crate) use tasks::Waiters;
pub(super) use tasks::describe_stall;
