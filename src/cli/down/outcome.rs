//! What `down` did.

use std::{io, io::Write};

use serde::Serialize;

use crate::report::{admin::holdings, counted};

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(super) struct Outcome {
    pub deleted_nodes: u64,
    pub deleted_volumes: u64,
    /// The tasks that stay queued.
    pub waiting_tasks: u64,
}

impl Outcome {
    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        match (self.deleted_nodes, self.deleted_volumes) {
            (0, 0) => writeln!(out, "There is no node or volume to delete.")?,
            (nodes, volumes) => {
                writeln!(out, "Deleted {}; none is left.", holdings(nodes, volumes))?
            }
        }
        if self.waiting_tasks > 0 {
            let tasks = counted(self.waiting_tasks, "task");
            writeln!(out, "{tasks} will wait until `snugfit resume`.")?;
        }
        Ok(())
    }
}
