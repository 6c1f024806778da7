//! What each kind should ask for: a table, a JSON document, or settings for a workflow engine.

mod document;
mod report;
mod settings;
mod table;

pub(crate) use report::AdviceReport;
pub(crate) use settings::Dialect;
