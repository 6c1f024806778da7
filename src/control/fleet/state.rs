//! The fleet's fields, the questions that it answers, and its cloud calls.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    mem::take,
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{
    calls::{Delivery, Match, PendingCall},
    index::{Count, FleetIndex},
    listings::Listings,
    records::{FleetRecords, LastIds, Node},
};
use crate::{
    catalog::{Catalog, VolumeTypes},
    control::{
        distribution::Distribution,
        effects::{Effects, Timer},
        entry::{Entry, RecordKind},
        keys::CloudResource,
        settings::ControlSettings,
    },
    model::{Action, CloudCall, CloudError, Launch, NodeId, Space, TaskId},
    plan::{OfferId, Planner},
    task::Request,
    units::{Bytes, Dollars},
};

/// How often a closed node is asked again whether it is empty.
pub(in crate::control) const CLOSE_RETRY: Duration = Duration::from_secs(30);

/// What the fleet needs to know to price its nodes and to time their boots.
#[derive(Debug)]
pub(in crate::control) struct FleetSettings {
    pub(super) volume_types: VolumeTypes,
    pub(super) minimum_bill: Duration,
    pub(super) boot_deadline: Duration,
    pub(super) has_hourly_limit: bool,
}

impl FleetSettings {
    pub(in crate::control) fn new(
        planner: &Planner,
        catalog: &Catalog,
        settings: &ControlSettings,
    ) -> Self {
        Self {
            volume_types: planner.volume_types().clone(),
            minimum_bill: catalog.minimum_bill(),
            boot_deadline: settings.boot_deadline,
            has_hourly_limit: planner.policy().max_hourly_cost.is_some(),
        }
    }
}

/// How much longer a node is expected to be needed, as estimated at some moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lifetime {
    left: Distribution,
    at: Duration,
    good_until: Duration,
}

#[derive(Debug)]
pub(in crate::control) struct Fleet {
    pub(super) records: FleetRecords,
    pub(super) settings: FleetSettings,
    pub(super) index: FleetIndex,
    /// The hourly price of every volume that exists or is planned.
    pub(super) volume_price: Dollars,
    pub(super) listings: Listings,
    /// A node's estimate is dropped whenever its tasks, phase or size change.
    lifetimes: RefCell<FxHashMap<NodeId, Lifetime>>,
    /// Nodes that have gained room, and have not been offered to the waiting tasks since.
    pub(super) freed: BTreeSet<NodeId>,
    /// Freed nodes that a step did not get to. They go before any that are freed later.
    being_filled: BTreeSet<NodeId>,
    /// Idle nodes whose grace period is over.
    overdue_idle: Vec<NodeId>,
    /// Nodes of a minimum count are being replaced to suit a task, so the minimum is not made up.
    is_replacing_minimum: bool,
}

impl Fleet {
    pub(super) fn unindexed(records: FleetRecords, settings: FleetSettings) -> Self {
        Self {
            records,
            settings,
            index: FleetIndex::default(),
            volume_price: Dollars::ZERO,
            listings: Listings::default(),
            lifetimes: RefCell::default(),
            freed: BTreeSet::new(),
            being_filled: BTreeSet::new(),
            overdue_idle: Vec::new(),
            is_replacing_minimum: false,
        }
    }

    /// Gives the records away, for a new fleet to be built from them. This one is then of no use.
    pub(in crate::control) fn take_records(&mut self) -> FleetRecords {
        take(&mut self.records)
    }

    pub(in crate::control) fn take_entries(&mut self, entries: &mut Vec<Entry>) {
        self.records.nodes.take_entries(RecordKind::Node, entries);
        self.records.past_nodes.take_entries(RecordKind::PastNode, entries);
        self.records.volumes.take_entries(RecordKind::Volume, entries);
        self.records.calls.take_entries(RecordKind::Call, entries);
    }

    pub(in crate::control) fn last_ids(&self) -> LastIds {
        self.records.last_ids
    }

    pub(in crate::control) fn unaffordable(&self) -> &BTreeMap<(NodeId, Space), Bytes> {
        &self.records.unaffordable
    }

    pub(in crate::control) fn node(&self, id: NodeId) -> Option<&Node> {
        self.records.nodes.get(&id).map(Box::as_ref)
    }

    /// The oldest first.
    pub(in crate::control) fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.records.nodes.values().map(Box::as_ref)
    }

    pub(in crate::control) fn node_ids(&self) -> Vec<NodeId> {
        self.records.nodes.keys().copied().collect()
    }

    pub(in crate::control) fn last_node(&self) -> NodeId {
        self.records.last_ids.last_node()
    }

    pub(in crate::control) fn tasks_on(&self, id: NodeId) -> Vec<TaskId> {
        self.node(id).map_or_else(Vec::new, |node| node.tasks.iter().copied().collect())
    }

    pub(in crate::control) fn count_of(&self, offer: OfferId) -> Count {
        self.index.count_of(offer)
    }

    /// The offers that have nodes, with their numbers.
    pub(in crate::control) fn counts(&self) -> impl Iterator<Item = (OfferId, Count)> {
        self.index.counts()
    }

    pub(in crate::control) fn is_all_idle(&self) -> bool {
        self.counts().all(|(_, count)| count.idle == count.all)
    }

    /// Whether some node is closed or being deleted.
    pub(in crate::control) fn is_shrinking(&self) -> bool {
        self.counts().any(|(_, count)| count.open < count.all)
    }

    /// Nodes with cpus and memory enough for `request`, the tightest first.
    pub(in crate::control) fn vacant_for(&self, request: &Request) -> impl Iterator<Item = NodeId> {
        self.index.vacant_for(request)
    }

    /// The hourly price of every node and volume that may exist.
    pub(in crate::control) fn hourly_cost(&self) -> Dollars {
        self.index.machine_price() + self.volume_price
    }

    pub(in crate::control) fn volume_price(&self) -> Dollars {
        self.volume_price
    }

    /// How much longer a node is expected to be needed. `estimate` is called if the last is stale.
    pub(in crate::control) fn lifetime(
        &self,
        id: NodeId,
        now: Duration,
        estimate: impl FnOnce() -> Distribution,
    ) -> Distribution {
        if let Some(known) = self.lifetimes.borrow().get(&id).filter(|it| now <= it.good_until) {
            return known.left.shifted(-(now - known.at).as_secs_f64());
        }
        let left = estimate();
        let good_until = now + Duration::from_secs_f64((left.mean() / 10.0).min(300.0));
        self.lifetimes.borrow_mut().insert(id, Lifetime { left, at: now, good_until });
        left
    }

    /// The one way to change what the index reads: a node's phase, tasks, room or growth failures.
    pub(super) fn edit_node<T>(
        &mut self,
        id: NodeId,
        change: impl FnOnce(&mut Node) -> T,
    ) -> Option<T> {
        let result = self.records.nodes.edit(id, |node| change(node));
        self.reindex(id);
        result
    }

    pub(super) fn reindex(&mut self, id: NodeId) {
        self.index.update(id, self.records.nodes.get(&id).map(Box::as_ref));
        self.lifetimes.get_mut().remove(&id);
    }

    pub(in crate::control) fn set_deadline(
        &mut self,
        id: NodeId,
        at: Duration,
        effects: &mut Effects,
    ) {
        self.records.nodes.edit(id, |node| node.deadline = Some(at));
        effects.set_timer(at, Timer::Node(id));
    }

    pub(in crate::control) fn has_freed_nodes(&self) -> bool {
        !self.freed.is_empty() || !self.being_filled.is_empty()
    }

    /// The next node that has gained room.
    pub(in crate::control) fn pop_freed(&mut self) -> Option<NodeId> {
        if self.being_filled.is_empty() {
            self.being_filled = take(&mut self.freed);
        }
        self.being_filled.pop_first()
    }

    pub(in crate::control) fn note_overdue_idle(&mut self, id: NodeId) {
        self.overdue_idle.push(id);
    }

    pub(in crate::control) fn take_overdue_idle(&mut self) -> Vec<NodeId> {
        take(&mut self.overdue_idle)
    }

    pub(in crate::control) fn is_replacing_minimum(&self) -> bool {
        self.is_replacing_minimum
    }

    pub(in crate::control) fn begin_replacing_minimum(&mut self) {
        self.is_replacing_minimum = true;
    }

    pub(in crate::control) fn end_replacing_minimum(&mut self, effects: &mut Effects) {
        if take(&mut self.is_replacing_minimum) {
            effects.note_limit_eased();
        }
    }

    pub(in crate::control) fn has_pending_calls(&self) -> bool {
        !self.records.calls.is_empty()
    }

    /// Records `call` in place of any other about its resource, and sends it when it may go.
    pub(super) fn call(&mut self, call: CloudCall, effects: &mut Effects) {
        let resource = CloudResource::of(&call);
        let pending = PendingCall::new(call, self.records.calls.get(&resource), effects.now());
        self.records.calls.insert(resource, pending);
        self.send_if_due(resource, effects);
    }

    pub(in crate::control) fn send_if_due(
        &mut self,
        resource: CloudResource,
        effects: &mut Effects,
    ) {
        let Some(pending) = self.records.calls.get_mut(&resource) else { return };
        let Some(call) = pending.send(effects.now()) else { return };
        let (due, may_have_acted) = (pending.due(), pending.may_have_acted());
        if let CloudCall::Launch(launch) = &call {
            self.records.nodes.edit(launch.node, |node| node.made_by = due);
            if !may_have_acted {
                self.begin_boot(launch, effects);
            }
        }
        effects.set_timer(due, Timer::Call(resource));
        effects.act(Action::Call(call));
    }

    /// Starts the boot deadline, and the bill, for a launch of which no earlier send took effect.
    fn begin_boot(&mut self, launch: &Launch, effects: &mut Effects) {
        let now = effects.now();
        if self.records.nodes.edit(launch.node, |node| node.launched_at = now).is_some() {
            for volume in launch.volumes() {
                self.records.volumes.edit(volume.id, |volume| volume.billed_since = Some(now));
            }
            self.set_deadline(launch.node, now + self.settings.boot_deadline, effects);
        }
    }

    /// Gives how the call was sent, unless the reply is to a call that has been settled or replaced.
    pub(in crate::control) fn take_reply(
        &mut self,
        call: &CloudCall,
        result: &Result<(), CloudError>,
        effects: &mut Effects,
    ) -> Option<Delivery> {
        let resource = CloudResource::of(call);
        match self.records.calls.get_mut(&resource)?.take_reply(call, result, effects.now()) {
            Match::Answers(delivery) => return Some(delivery),
            Match::Unblocks => self.send_if_due(resource, effects),
            Match::Stale => {}
        }
        None
    }

    pub(in crate::control) fn settle_call(&mut self, resource: CloudResource) {
        self.records.calls.remove(&resource);
    }

    pub(in crate::control) fn repeat_call_later(
        &mut self,
        resource: CloudResource,
        effects: &mut Effects,
    ) {
        if let Some(pending) = self.records.calls.get_mut(&resource) {
            pending.back_off(effects.now());
            effects.set_timer(pending.due(), Timer::Call(resource));
        }
    }
}
