//! `snugfit runner`, as engines call it.

#[path = "../common/mod.rs"]
mod common;
#[expect(dead_code, reason = "only the network namespace and the interpreter are needed")]
#[path = "../clouds/mock.rs"]
mod mock;

mod containers;
mod escapes;
mod executors;
mod fidelity;
mod host;
mod nextflow;
mod remote;
mod retries;
mod servers;
mod staging;
mod support;
mod transfers;
