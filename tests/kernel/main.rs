//! Tests against the real kernel. They need root: `cargo test --test kernel -- --ignored`.

#[path = "../common/mod.rs"]
mod common;
mod support;
mod swap_lock;

mod clean_up;
mod consumption;
mod growth;
mod guest;
mod host_disk;
mod limits;
mod memory;
