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

use super::{AgentError, Answer, DeviceName, News, Order};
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
/// With the token of an agent's pod. It is answered by a [`Relief`].
pub(crate) const RELIEF: &str = "/nodes/v1/relief";
/// With the node's token: a [`Poll`], which is answered by a [`Delivery`].
pub(crate) const ORDERS: &str = "/nodes/v1/orders";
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
pub(crate) struct Relief {
    pub token: String,
    pub is_spot: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Poll {
    /// The orders that the node has taken and whose answers have not arrived.
    pub taken: Vec<u64>,
    /// That of the last delivery.
    pub edition: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Delivery {
    /// It changes with `growth`, and when the server restarts.
    pub edition: u64,
    pub growth: GrowthSettings,
    pub errands: Vec<Errand>,
}

/// An order, with the names of the volumes that it mentions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Errand {
    pub id: u64,
    pub order: Order,
    pub devices: Vec<(VolumeId, DeviceName)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Message {
    Answer {
        id: u64,
        result: Result<Answer, AgentError>,
    },
    News {
        space: Space,
        news: News,
    },
    /// The cloud has given notice that it will take the node back.
    Interrupted,
}

impl Message {
    /// Whatever in it is of no fixed length.
    pub(crate) fn texts(&mut self) -> Vec<&mut String> {
        match self {
            Self::Answer { result: Err(AgentError(text)), .. }
            | Self::News { news: News::Stuck(text), .. } => vec![text],
            Self::Answer { result: Ok(Answer::Usage(usage)), .. } => {
                usage.out_of_disk.iter_mut().chain(&mut usage.out_of_swap).collect()
            }
            _ => Vec::new(),
        }
    }
}
