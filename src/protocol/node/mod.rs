//! What a node and its server say to each other over HTTP.
//!
//! Nodes outlive an upgrade of their server, so a change to these messages or to the commands must
//! be understood by older agents, or come with routes of another version. No message names its
//! node: that is the node whose token it carries.

#[cfg(test)]
mod tests;
pub(crate) mod token;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AgentError, AgentReply, CommandEnvelope, CommandResult, UseReport};
use crate::{
    growth::{GrowthSettings, SpaceUpdate},
    model::Space,
};

/// Takes the join token. An architecture follows in the path.
pub(crate) const BINARY: &str = "/nodes/v1/binary";
/// Takes the join token or, once that is used, the node's, and a line on why booting failed.
pub(crate) const FAILURE: &str = "/nodes/v1/failure";
/// Takes the join token and a [`Join`].
pub(crate) const JOIN: &str = "/nodes/v1/join";
/// Takes the node's token, and returns the [`Membership`](super::slurm::Membership) of snugfit's own
/// Slurm.
pub(crate) const SLURM: &str = "/nodes/v1/slurm";
/// Takes the token of an agent's pod, and returns a [`Takeover`].
pub(crate) const TAKEOVER: &str = "/nodes/v1/relief";
/// Takes the node's token and a [`Poll`], and returns a [`PollResponse`].
pub(crate) const COMMANDS: &str = "/nodes/v1/orders";
/// Takes the node's token and a list of [`Message`]s.
pub(crate) const MESSAGES: &str = "/nodes/v1/messages";

/// How long the server keeps a poll waiting. Proxies and load balancers allow at least 30 s.
pub(crate) const LONGEST_POLL: Duration = Duration::from_secs(20);
pub(crate) const MOST_MESSAGES: usize = 50;
/// The most bytes in a reason.
pub(crate) const LONGEST_TEXT: usize = 1000;

/// The node makes its own token and stores it before it asks, so a lost reply loses nothing, and
/// the server never holds more than the hash.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Join {
    pub token_hash: String,
}

/// What an agent needs to take a node over from another agent, whose token then stops working.
#[derive(Serialize, Deserialize)]
pub(crate) struct Takeover {
    pub token: String,
    pub is_spot: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Poll {
    /// The commands that the node has taken and whose replies have not reached the server.
    pub taken: Vec<u64>,
    /// The version in the last response.
    #[serde(rename = "edition")]
    pub settings_version: Option<u64>,
    /// False from a node that outlives an upgrade from a release with no thin scratch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub knows_task_volumes: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PollResponse {
    /// This changes with `growth`, and when the server restarts.
    #[serde(rename = "edition")]
    pub settings_version: u64,
    pub growth: GrowthSettings,
    #[serde(rename = "errands")]
    pub envelopes: Vec<CommandEnvelope>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Message {
    #[serde(rename = "Answer")]
    Reply {
        id: u64,
        result: CommandResult,
    },
    #[serde(rename = "News")]
    Update {
        space: Space,
        #[serde(rename = "news")]
        update: SpaceUpdate,
    },
    /// The cloud has given notice that it will take the node back.
    Interrupted,
    Use(UseReport),
}

impl Message {
    /// The message's strings that have no fixed length.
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
