//! A server's answers, for people. Their text is escaped, since it may hold terminal controls.

mod cost;
mod fleet;
mod history;
mod tasks;

pub(crate) use cost::write_cost;
pub(crate) use fleet::{buying_notice, holdings, write_nodes, write_preferences};
pub(crate) use history::write_history;
pub(crate) use tasks::{label, shown_output, write_story, write_tasks, write_waiting};

pub(crate) use super::json::write as write_json;
