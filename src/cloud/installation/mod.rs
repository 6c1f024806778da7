//! What an installation is on any cloud: a server's machine, with its disk, roles and buckets.

mod name;
mod program;
mod range;
mod release;
mod template;

pub(crate) use name::Name;
pub(crate) use program::Program;
pub(crate) use range::AddressRange;
pub(crate) use release::{Release, ServerStatus};
pub(crate) use template::{SERVER_PORT, template};
