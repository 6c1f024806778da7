//! Reading task files: task tables, Nextflow traces, WfFormat instances and TES tasks.

mod defaults;

pub(crate) use defaults::{TaskDefaults, TaskRule};

use std::path::Path;

use crate::task::{Details, Task};

/// The tasks of one file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    pub tasks: Vec<Task>,
    /// One for each entry of `tasks`.
    pub details: Vec<Details>,
    /// What the user should know about how the file was read.
    pub notices: Vec<String>,
}

/// Why a file was refused. The message names the place and the cure, on one or more lines.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ReadError(String);

/// Reads the file at `path`, or standard input for `-`. The content tells its format.
pub(crate) fn read(path: &Path, _defaults: &TaskDefaults) -> Result<Workload, ReadError> {
    Err(ReadError(format!("{}: no format can be read yet", path.display())))
}
