//! The lines of JSON between the supervisor and the daemon, which are always the same program.
//!
//! The first line to the daemon is its settings. Each further one is a
//! [`CommandEnvelope`](crate::protocol::CommandEnvelope).

use std::{io, io::Write};

use serde::{Deserialize, Serialize};

use crate::{
    growth::SpaceUpdate,
    model::{NodeId, Space},
    protocol::{CommandResult, UseReport},
};

/// A line from the daemon.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Notice {
    Reply { id: u64, result: CommandResult },
    Observed(Observation),
}

/// What the daemon says without being asked.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Observation {
    Space { node: NodeId, space: Space, update: SpaceUpdate },
    Use(UseReport),
}

pub(super) fn write_line(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    pipe.write_all(&line)
}
