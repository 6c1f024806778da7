//! The lines of JSON between the supervisor and the daemon, which are always the same program.
//!
//! The first line to the daemon is its settings. Each further one is a [`PipedCommand`].

use std::{io, io::Write};

use serde::{Deserialize, Serialize};

pub(super) use crate::protocol::{AgentCommand, AgentReply, SpaceUpdate};
use crate::{
    model::{NodeId, Space},
    protocol::AgentError,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PipedCommand {
    pub id: u64,
    pub command: AgentCommand,
}

/// What the daemon says.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Notice {
    Reply { id: u64, result: Result<AgentReply, AgentError> },
    Update { node: NodeId, space: Space, update: SpaceUpdate },
}

pub(super) fn write_line(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    pipe.write_all(&line)
}
