//! Why the gateway did not open, and why it refused a node's request.

use std::io;

use crate::{protocol::AgentError, store::StoreError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum GatewayError {
    /// No node could be launched or could boot with these settings.
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    /// The message is vague, so that an unknown caller cannot learn which nodes exist.
    #[error("the token is not good for this: it is wrong, used or expired, or its node has gone")]
    Unauthorized,
    #[error("{0}")]
    Invalid(String),
    #[error("too many messages; send them more slowly")]
    TooMany,
    #[error(transparent)]
    Closed(AgentError),
    #[error(transparent)]
    Store(#[from] StoreError),
}
