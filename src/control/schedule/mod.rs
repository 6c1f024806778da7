//! What to buy, where to place and what to let go.
//!
//! These functions own nothing. They read the state, and return decisions that `step` applies.
//! Costs are in dollars an hour times seconds.
//!
//! Reading a run time or a lifetime fills a cache that lasts for a while, so it can affect later
//! decisions. For runs to be repeatable, only a step may read those two.

pub(super) mod allowance;
pub(super) mod buy;
pub(super) mod cluster;
pub(super) mod decision;
pub(super) mod idle;
pub(super) mod minimum;
pub(super) mod pace;
pub(super) mod place;
pub(super) mod retry;
pub(super) mod room;
pub(super) mod sizing;
pub(super) mod starvation;
pub(super) mod stragglers;
pub(super) mod throughput;
pub(super) mod under_limits;

mod family_quotas;
mod group_size;
mod lifetime;
mod price_cap;
#[cfg(test)]
mod tests;
