//! `snugfit up`, `connect` and `destroy`.

#![cfg_attr(not(feature = "clouds"), allow(dead_code))]

#[cfg(feature = "clouds")]
mod aws;
pub(super) mod connect;
pub(super) mod destroy;
mod engines;
mod instructions;
mod target;
pub(super) mod up;
