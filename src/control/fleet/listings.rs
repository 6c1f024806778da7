//! Comparing the records with the cloud's own listings, to find lost nodes and orphans.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashSet;

use super::records::{FleetRecords, LISTING_LAG};
use crate::{
    control::keys::CloudResource,
    model::{Listing, NodeId},
};

pub(in crate::control) const LISTING_INTERVAL: Duration = Duration::from_secs(60);
/// A listing can drop a node by mistake, so a node is lost only when this many in a row lack it.
const LISTINGS_TO_LOSE: u32 = 3;
/// More listings are needed when others fail in between, as the cloud's records are then suspect.
const SCATTERED_LISTINGS_TO_LOSE: u32 = 8;

#[derive(Debug, Default)]
pub(super) struct Listings {
    /// When the latest listing was asked for.
    latest: Option<Duration>,
    /// Tagged resources that the records lack, and since when. Most have just been deleted.
    unknown: BTreeMap<CloudResource, Duration>,
    unlisted: BTreeMap<NodeId, Absence>,
}

/// The listings that have lacked a node since one last had it.
#[derive(Clone, Copy, Debug)]
struct Absence {
    since: Duration,
    listings: u32,
    /// How many of the latest came with no failed listing in between.
    in_a_row: u32,
}

impl Absence {
    fn is_proof(&self, at: Duration) -> bool {
        (self.in_a_row >= LISTINGS_TO_LOSE || self.listings >= SCATTERED_LISTINGS_TO_LOSE)
            && at >= self.since + LISTING_LAG
    }
}

impl Listings {
    /// The nodes that have gone from the cloud, or `None` if the listing is not the newest.
    pub(super) fn find_lost(
        &mut self,
        listing: &Listing,
        records: &FleetRecords,
    ) -> Option<Vec<NodeId>> {
        if self.latest >= Some(listing.asked_at) {
            return None;
        }
        let previous = self.latest.replace(listing.asked_at);
        let follows_on = previous.is_some_and(|at| listing.asked_at < at + LISTING_INTERVAL * 2);
        let listed: FxHashSet<NodeId> = listing.nodes.iter().copied().collect();
        let earlier = std::mem::take(&mut self.unlisted);
        let mut lost = Vec::new();
        for (&id, node) in records.nodes.iter() {
            // A node that is not confirmed has a call of its own that will settle the matter.
            if !node.is_confirmed() || listed.contains(&id) || listing.asked_at < node.known_from()
            {
                continue;
            }
            let first = Absence { since: listing.asked_at, listings: 0, in_a_row: 0 };
            let mut absence = earlier.get(&id).copied().unwrap_or(first);
            absence.listings += 1;
            absence.in_a_row = if follows_on { absence.in_a_row + 1 } else { 1 };
            self.unlisted.insert(id, absence);
            lost.extend(absence.is_proof(listing.asked_at).then_some(id));
        }
        Some(lost)
    }

    /// The listed resources that the records lack, nodes first. Each comes with whether it has
    /// been unknown for longer than a listing can lag, which makes it an orphan.
    pub(super) fn find_unknown(
        &mut self,
        listing: &Listing,
        records: &FleetRecords,
        now: Duration,
    ) -> Vec<(CloudResource, bool)> {
        let nodes = listing.nodes.iter().filter(|id| !records.nodes.contains_key(id));
        let volumes = listing.volumes.iter().filter(|id| !records.volumes.contains_key(id));
        let unknown = nodes
            .map(|&id| CloudResource::Node(id))
            .chain(volumes.map(|&id| CloudResource::Volume(id)));
        let since = |resource| self.unknown.get(&resource).copied().unwrap_or(now);
        self.unknown = unknown.map(|resource| (resource, since(resource))).collect();
        let unknown = self.unknown.iter();
        unknown.map(|(&it, &since)| (it, listing.asked_at >= since + LISTING_LAG)).collect()
    }

    pub(super) fn is_unknown(&self, resource: CloudResource) -> bool {
        self.unknown.contains_key(&resource)
    }
}
