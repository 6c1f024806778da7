//! What a node and its server say to each other over HTTP.
//!
//! Nodes outlive an upgrade of their server, so a change to this or to the orders must either be
//! understood by older agents or come with routes of another version. No message names the node
//! that it is about: that is the one whose token it carries.

#[cfg(test)]
mod tests;
pub(crate) mod token;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AgentCommand, AgentError, AgentReply, DeviceName, SpaceUpdate};
use crate::{
    growth::GrowthSettings,
    model::{Space, VolumeId},
};

/// With the join token, and an architecture below it.
pub(crate) const BINARY: &str = "/nodes/v1/binary";
/// With the join token or, once that is used, the node's: a line on why the boot script gave up.
pub(crate) const FAILURE: &str = "/nodes/v1/failure";
/// With the join token: a [`Join`].
pub(crate) const JOIN: &str = "/nodes/v1/join";
/// With the token of an agent's pod. It is answered by a [`Takeover`].
pub(crate) const TAKEOVER: &str = "/nodes/v1/relief";
/// With the node's token: a [`Poll`], which is answered by a [`PollResponse`].
pub(crate) const COMMANDS: &str = "/nodes/v1/orders";
/// With the node's token: a list of [`Message`]s.
pub(crate) const MESSAGES: &str = "/nodes/v1/messages";

/// How long the server keeps a poll waiting. Proxies and load balancers allow at least 30 s.
pub(crate) const LONGEST_POLL: Duration = Duration::from_secs(20);
pub(crate) const MOST_MESSAGES: usize = 50;
/// In bytes, of a reason.
pub(crate) const LONGEST_TEXT: usize = 1000;

/// The node draws its own token and keeps it before it asks, so a lost reply loses nothing, and
/// the server never holds more than the hash.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Join {
    pub token_hash: String,
}

/// What an agent needs to take a node over from another, whose token ends with this.
#[derive(Serialize, Deserialize)]
pub(crate) struct Takeover {
    pub token: String,
    pub is_spot: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Poll {
    /// The orders that the node has taken and whose answers have not arrived.
    pub taken: Vec<u64>,
    /// That of the last delivery.
    #[serde(rename = "edition")]
    pub settings_version: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PollResponse {
    /// It changes with `growth`, and when the server restarts.
    #[serde(rename = "edition")]
    pub settings_version: u64,
    pub growth: GrowthSettings,
    #[serde(rename = "errands")]
    pub envelopes: Vec<CommandEnvelope>,
}

/// An order, with the names of the volumes that it mentions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommandEnvelope {
    pub id: u64,
    #[serde(rename = "order")]
    pub command: AgentCommand,
    pub devices: Vec<(VolumeId, DeviceName)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Message {
    #[serde(rename = "Answer")]
    Reply { id: u64, result: Result<AgentReply, AgentError> },
    #[serde(rename = "News")]
    Update {
        space: Space,
        #[serde(rename = "news")]
        update: SpaceUpdate,
    },
    /// The cloud has given notice that it will take the node back.
    Interrupted,
}

impl Message {
    /// Whatever in it is of no fixed length.
    pub(crate) fn texts(&mut self) -> Vec<&mut String> {
        match self {
            Self::Reply { result: Err(AgentError(text)), .. }
            | Self::Update { update: SpaceUpdate::Stuck(text), .. } => vec![text],
            Self::Reply { result: Ok(AgentReply::Usage(usage)), .. } => {
                usage.out_of_disk.iter_mut().chain(&mut usage.out_of_swap).collect()
            }
            _ => Vec::new(),
        }
    }
}
