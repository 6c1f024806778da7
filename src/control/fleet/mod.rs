//! The fleet: nodes, volumes, unsettled cloud calls, and the indexes over them.
//!
//! Callers get only shared references to the records, so every change goes through [`Fleet`].

mod calls;
mod growth;
mod index;
mod listings;
mod nodes;
mod records;
mod state;
#[cfg(test)]
mod tests;
mod volumes;

pub(super) use calls::Delivery;
pub(super) use listings::LISTING_INTERVAL;
pub(super) use records::{
    FleetRecords, GrowthFailure, LastIds, Node, NodePhase, Volume, VolumePhase, describe_space,
};
pub(super) use state::{CLOSE_RETRY, Fleet, FleetSettings};
