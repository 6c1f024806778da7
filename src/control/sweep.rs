//! Holding the records against the cloud's own list: nodes that have gone, and orphans.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashSet;

use super::{State, Timer, calls::Subject, ledger::NodePhase};
use crate::model::{Action, CloudCall, EventKind, Listing, NodeId};

const LISTING_INTERVAL: Duration = Duration::from_secs(60);
/// How long a listing may lag behind the truth.
pub(super) const LISTING_LAG: Duration = Duration::from_mins(2);
/// A listing can drop a node by mistake, so it takes this many in a row to believe that it has gone.
const LISTINGS_TO_LOSE: u32 = 3;
/// It takes this many when others fail in between, as the cloud's records are then in trouble.
const SCATTERED_LISTINGS_TO_LOSE: u32 = 8;

#[derive(Debug, Default)]
pub(super) struct Sweep {
    latest: Option<Duration>,
    /// Tagged things that the records lack, and since when. Most have just been deleted.
    unknown: BTreeMap<Subject, Duration>,
    unlisted: BTreeMap<NodeId, Absence>,
}

/// The listings that have lacked a node since one last had it.
#[derive(Clone, Copy, Debug)]
struct Absence {
    since: Duration,
    listings: u32,
    /// The latest of them, with no failed listing in between.
    in_a_row: u32,
}

impl Absence {
    fn is_proof(&self, at: Duration) -> bool {
        (self.in_a_row >= LISTINGS_TO_LOSE || self.listings >= SCATTERED_LISTINGS_TO_LOSE)
            && at >= self.since + LISTING_LAG
    }
}

impl State {
    pub(super) fn ask_for_listing(&mut self) {
        self.actions.push(Action::List);
        self.set_timer(self.now + LISTING_INTERVAL, Timer::List);
    }

    pub(super) fn on_listed(&mut self, listing: &Listing) {
        if self.sweep.latest >= Some(listing.asked_at) {
            return;
        }
        let previous = self.sweep.latest.replace(listing.asked_at);
        let follows_on = previous.is_some_and(|at| listing.asked_at < at + LISTING_INTERVAL * 2);
        self.lose_unlisted(listing, follows_on);
        self.sweep_orphans(listing);
    }

    fn lose_unlisted(&mut self, listing: &Listing, follows_on: bool) {
        let listed: FxHashSet<NodeId> = listing.nodes.iter().copied().collect();
        let mut lost = Vec::new();
        let earlier = std::mem::take(&mut self.sweep.unlisted);
        for (&id, node) in self.ledger.nodes.iter() {
            // These have a call of their own that will settle the matter.
            let is_settling = matches!(node.phase, NodePhase::Intent | NodePhase::Removing);
            if is_settling || listed.contains(&id) || listing.asked_at < node.known_from() {
                continue;
            }
            let first = Absence { since: listing.asked_at, listings: 0, in_a_row: 0 };
            let mut absence = earlier.get(&id).copied().unwrap_or(first);
            absence.listings += 1;
            absence.in_a_row = if follows_on { absence.in_a_row + 1 } else { 1 };
            self.sweep.unlisted.insert(id, absence);
            if absence.is_proof(listing.asked_at) {
                lost.push((
                    id,
                    format!("{id} ({}) has disappeared from the cloud", node.launch.node_type),
                ));
            }
        }
        for (id, message) in lost {
            self.report(EventKind::NodeLost, Some(id), None, message);
            self.note_setback_on(id, "disappeared from the cloud");
            self.forget(id);
        }
    }

    fn sweep_orphans(&mut self, listing: &Listing) {
        let nodes = listing.nodes.iter().filter(|id| !self.ledger.nodes.contains_key(id));
        let volumes = listing.volumes.iter().filter(|id| !self.ledger.volumes.contains_key(id));
        let unknown =
            nodes.map(|&id| Subject::Node(id)).chain(volumes.map(|&id| Subject::Volume(id)));
        let since = |subject| self.sweep.unknown.get(&subject).copied().unwrap_or(self.now);
        self.sweep.unknown = unknown.map(|subject| (subject, since(subject))).collect();

        let mut has_orphan_nodes = false;
        for (subject, since) in self.sweep.unknown.clone() {
            let last_ids = &mut self.ledger.last_ids;
            let is_orphan = listing.asked_at >= since + LISTING_LAG;
            match subject {
                Subject::Node(id) => {
                    last_ids.node = last_ids.node.max(id.0);
                    // Like any node, it goes only on evidence that it is empty.
                    self.actions.extend(is_orphan.then_some(Action::Close(id)));
                    has_orphan_nodes |= is_orphan;
                }
                Subject::Volume(id) => {
                    last_ids.volume = last_ids.volume.max(id.0);
                    // Nodes sort first. A task on an orphaned one may be using this volume.
                    if is_orphan && !has_orphan_nodes {
                        self.delete_orphan(subject);
                    }
                }
            }
        }
    }

    pub(super) fn delete_orphan(&mut self, subject: Subject) {
        if self.sweep.unknown.contains_key(&subject) && !self.ledger.calls.contains_key(&subject) {
            self.call(match subject {
                Subject::Node(id) => CloudCall::DeleteNode(id),
                Subject::Volume(id) => CloudCall::DeleteVolume(id),
            });
        }
    }
}
