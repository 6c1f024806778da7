//! Kubernetes: nodes for the pods that fit nowhere, and TES tasks as Jobs.

mod access;
mod attempt;
mod cluster;
mod config;
mod constraints;
mod demand;
mod engine;
mod fixed_nodes;
mod handle;
mod jobs;
mod lag;
mod manifest;
mod nodes;
mod objects;
mod origin;
mod pod;
mod progress;
mod resources;
mod scheduler;
mod shared;
mod snapshot;
#[cfg(test)]
mod tests;
mod watch;

pub(crate) use access::{examine, examine_fixed_nodes};
pub(crate) use config::Setup;
pub(crate) use engine::KubernetesEngine;
pub(crate) use fixed_nodes::{FixedNodeSetup, KubernetesDriver};
