//! What a task runs.

use std::collections::BTreeMap;

/// One command, with its image and environment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Program {
    /// The program and its arguments. A shell line is `["/bin/sh", "-c", line]`.
    pub argv: Vec<String>,
    pub image: Option<String>,
    pub env: BTreeMap<String, String>,
}
