//! TES tasks as Jobs that the scheduler places on the cluster's own nodes. A Role in one namespace
//! is all that this needs.

mod driver;
mod manifest;
mod seen;

pub(crate) use driver::KubernetesDriver;
pub(crate) use manifest::FixedNodeSetup;
