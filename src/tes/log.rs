//! What happened when a task ran.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::FileType;
use crate::units::Bytes;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ExecutorLog {
    pub start_time: Timestamp,
    pub end_time: Option<Timestamp>,
    /// The end of each stream.
    pub stdout: String,
    pub stderr: String,
    /// There is none while the executor runs.
    pub exit_code: Option<i32>,
}

/// One file that was staged out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OutputLog {
    pub url: String,
    pub path: String,
    pub size: Bytes,
}

/// What the inputs and outputs that were given no `type` turned out to be, by their positions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FoundTypes {
    pub inputs: BTreeMap<usize, FileType>,
    pub outputs: BTreeMap<usize, FileType>,
}
