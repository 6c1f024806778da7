//! The server's side of nodes that boot and join: their boot scripts, their tokens, and the links
//! over which their agents take commands.

mod agents;
mod boot;
mod error;
mod link;
mod registering;
mod registry;
mod silence;
#[cfg(test)]
mod tests;
mod wiring;

pub(crate) use boot::BootScripts;
pub(crate) use error::{GatewayError, Refusal};
pub(crate) use link::Link;
pub(crate) use registry::NodeRegistry;
pub(crate) use wiring::Gateway;
