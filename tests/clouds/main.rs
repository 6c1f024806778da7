//! Every cloud's adapter, reached through the hidden `snugfit cloud`, against stateful mocks.
//!
//! As root, with SNUGFIT_TEST_CLOUD_MODELS naming the folder of the providers' published models:
//! `cargo test --test clouds -- --include-ignored`.

mod adapter;
mod aws;
mod azure;
#[path = "../common/mod.rs"]
mod common;
mod contract;
mod fleet;
mod gcp;
mod mock;
#[allow(dead_code, reason = "the server's own tests use the rest")]
#[path = "../server/support.rs"]
mod support;

mod local {
    crate::contract::local_suite!();
}
