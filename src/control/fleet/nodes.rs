//! The life of a node: intent, launching, joined, closed and removed, each with a deadline.

use std::{collections::BTreeSet, time::Duration};

use super::{
    records::{FleetRecords, Node, NodePhase, VolumePhase},
    state::{CLOSE_RETRY, Fleet, FleetSettings},
};
use crate::{
    control::{
        effects::{Effects, Timer},
        keys::CloudResource,
    },
    model::{
        Action, Backing, CloudCall, EventKind, Launch, Listing, NodeId, NodeSummary, ScratchSpec,
        Space, TaskId, Usable,
    },
    plan::{NodeDisk, Offer, Quote, Room},
    units::{Bytes, Dollars, Elapsed},
};

impl Fleet {
    /// Builds the indexes, and repeats whatever an earlier process may have left undone.
    pub(in crate::control) fn resume(
        records: FleetRecords,
        settings: FleetSettings,
        effects: &mut Effects,
    ) -> Self {
        let mut fleet = Self::unindexed(records, settings);
        fleet.volume_price =
            fleet.records.volumes.values().map(|it| fleet.committed_price(it)).sum();
        for id in fleet.node_ids() {
            fleet.reindex(id);
            fleet.freed.insert(id);
            let Node { deadline, phase, .. } = *fleet.records.nodes[&id];
            if let Some(at) = deadline {
                effects.set_timer(at, Timer::Node(id));
            }
            if phase == NodePhase::Closed {
                fleet.ask_if_empty(id, effects);
            }
        }
        // An agent will not ask again for a volume that the operator ordered.
        let volumes = fleet.records.volumes.values();
        let unused = volumes.filter(|it| it.phase == VolumePhase::Ready && it.in_use < it.size);
        for (node, space) in unused.map(|it| (it.node, it.space)).collect::<BTreeSet<_>>() {
            if !fleet.is_growing(node, space) {
                fleet.supply(node, space, effects);
            }
        }
        // Replies may have been lost, so every call is repeated when it falls due.
        for (&resource, call) in fleet.records.calls.iter() {
            effects.set_timer(call.due(), Timer::Call(resource));
        }
        fleet
    }

    /// Records a node and asks the cloud for it. `swap` is the size of its first swap volume.
    pub(in crate::control) fn launch(
        &mut self,
        quote: &Quote,
        offer: &Offer,
        swap: Option<Bytes>,
        zone: Option<String>,
        effects: &mut Effects,
    ) -> NodeId {
        let id = self.records.last_ids.next_node();
        let has_scratch = quote.disk == NodeDisk::Local || quote.volume.is_some();
        let scratch = has_scratch.then(|| self.records.last_ids.next_scratch());
        let mut add = |space, size, throughput| {
            self.add_volume(id, offer, space, size, throughput, VolumePhase::Ready)
        };
        let launch = Launch {
            node: id,
            node_type: offer.node_type.name.clone(),
            market: offer.market,
            max_spot_price: offer.max_spot_price,
            zone,
            scratch: scratch.map(|id| {
                let volume =
                    quote.volume.map(|size| add(Space::Scratch(id), size, quote.throughput));
                let backing =
                    volume.map_or(Backing::LocalDisk(quote.room.scratch), Backing::Volume);
                ScratchSpec { id, backing }
            }),
            swap: swap.map(|size| add(Space::Swap, size, None)),
        };
        let volumes = launch.volumes();
        let volumes = volumes.map(|it| offer.volume_type.hourly_price_at(it.size, it.throughput));
        let node = Node {
            launch: launch.clone(),
            offer: offer.id,
            machine_price: offer.price,
            disk: quote.disk,
            usable: offer.usable,
            room: quote.room,
            free: quote.room,
            price: offer.price + volumes.sum(),
            phase: NodePhase::Intent,
            deadline: None,
            launched_at: effects.now(),
            made_by: effects.now(),
            ready_at: None,
            unanswered: 0,
            tasks: Default::default(),
            volumes: launch.volumes().map(|volume| volume.id).collect(),
            disk_cost: Dollars::ZERO,
            growth_failures: Default::default(),
            traffic: Default::default(),
        };
        self.records.nodes.insert(id, Box::new(node));
        self.reindex(id);
        self.freed.insert(id);
        self.call(CloudCall::Launch(launch), effects);
        id
    }

    pub(in crate::control) fn confirm_launch(&mut self, id: NodeId, effects: &mut Effects) {
        let Some(node) = self.node(id).filter(|node| node.phase == NodePhase::Intent) else {
            return;
        };
        let Launch { node_type, market, .. } = &node.launch;
        let message =
            format!("launched {id}, {market} {node_type} with {} of scratch", node.room.scratch);
        self.edit_node(id, |it| (it.phase, it.made_by) = (NodePhase::Launching, effects.now()));
        effects.report(EventKind::NodeLaunched, Some(id), None, message);
    }

    /// Marks a node as ready for tasks, and gives the time that it took to boot.
    pub(in crate::control) fn join(
        &mut self,
        id: NodeId,
        effects: &mut Effects,
    ) -> Option<Duration> {
        // A node that joins was launched, whatever became of the cloud's reply.
        self.confirm_launch(id, effects);
        self.settle_call(CloudResource::Node(id));
        let now = effects.now();
        let boot_time = self.edit_node(id, |node| {
            (node.phase, node.ready_at, node.deadline) = (NodePhase::Joined, Some(now), None);
            now - node.launched_at
        })?;
        let message = format!("{id} is ready after {}", Elapsed(boot_time));
        effects.report(EventKind::NodeReady, Some(id), None, message);
        self.freed.insert(id);
        Some(boot_time)
    }

    pub(in crate::control) fn resize(
        &mut self,
        id: NodeId,
        usable: Usable,
        room: Room,
        free: Room,
    ) {
        self.edit_node(id, |node| (node.usable, node.room, node.free) = (usable, room, free));
    }

    pub(in crate::control) fn add_task(&mut self, id: NodeId, task: TaskId, takes: &Room) {
        self.edit_node(id, |node| {
            node.tasks.insert(task);
            node.free = node.free.less(takes, 1);
            // A joined node's deadline is the end of its idle time.
            if node.phase == NodePhase::Joined {
                node.deadline = None;
            }
        });
    }

    pub(in crate::control) fn note_traffic(&mut self, id: NodeId, task: TaskId, per_second: f64) {
        self.records.nodes.edit(id, |node| node.traffic.insert(task, per_second));
    }

    /// A task that took `before` of the node now takes `after`, which must fit.
    pub(in crate::control) fn change_takes(&mut self, id: NodeId, before: &Room, after: &Room) {
        self.records.nodes.edit(id, |node| node.free = node.free.plus(before).less(after, 1));
        self.index.update(id, self.records.nodes.get(&id).map(Box::as_ref));
        if !after.holds(before, 1) {
            self.freed.insert(id);
        }
    }

    /// Frees a task's room and deletes its own scratch. Says whether the node is on record.
    pub(in crate::control) fn remove_task(
        &mut self,
        id: NodeId,
        task: TaskId,
        takes: &Room,
        own_scratch: Option<ScratchSpec>,
        effects: &mut Effects,
    ) -> bool {
        let own_space = own_scratch.map(|scratch| Space::Scratch(scratch.id));
        let volumes = own_space.into_iter().flat_map(|space| self.volumes_of(id, space));
        for volume in volumes.map(|(volume, _)| volume).collect::<Vec<_>>() {
            self.delete_volume(volume, effects);
        }
        let is_drained = self.edit_node(id, |node| {
            node.growth_failures.retain(|&space, _| Some(space) != own_space);
            node.tasks.remove(&task);
            node.traffic.remove(&task);
            node.free = node.free.plus(takes);
            node.tasks.is_empty() && node.phase == NodePhase::Closed
        });
        let Some(is_drained) = is_drained else { return false };
        if is_drained {
            self.ask_if_empty(id, effects);
        }
        self.drop_stale_growth_failures(id);
        self.freed.insert(id);
        true
    }

    /// Clears the node's deadline and gives it, if it has come.
    pub(in crate::control) fn take_due_deadline(
        &mut self,
        id: NodeId,
        now: Duration,
    ) -> Option<Duration> {
        self.records.nodes.get_mut(&id)?.deadline.take_if(|deadline| *deadline <= now)
    }

    pub(in crate::control) fn mark_closed(&mut self, id: NodeId) {
        self.edit_node(id, |node| node.phase = NodePhase::Closed);
    }

    pub(in crate::control) fn mark_removing(&mut self, id: NodeId) {
        self.edit_node(id, |node| node.phase = NodePhase::Removing);
    }

    pub(in crate::control) fn ask_if_empty(&mut self, id: NodeId, effects: &mut Effects) {
        effects.act(Action::Close(id));
        if self.node(id).is_none_or(|node| node.tasks.is_empty()) {
            self.set_deadline(id, effects.now() + CLOSE_RETRY, effects);
        }
    }

    /// Counts a question that went unanswered. Silence does not count while the node has tasks.
    pub(in crate::control) fn note_unanswered(&mut self, id: NodeId) {
        self.records.nodes.edit(id, |node| {
            node.unanswered = if node.tasks.is_empty() { node.unanswered + 1 } else { 0 };
        });
    }

    pub(in crate::control) fn note_answered(&mut self, id: NodeId) {
        if self.node(id).is_some_and(|node| node.unanswered > 0) {
            self.records.nodes.edit(id, |node| node.unanswered = 0);
        }
    }

    pub(in crate::control) fn delete_node(&mut self, id: NodeId, effects: &mut Effects) {
        self.call(CloudCall::DeleteNode(id), effects);
    }

    /// Ends the bill of a node that is gone and has no tasks left, and gives its record.
    pub(in crate::control) fn forget_node(
        &mut self,
        id: NodeId,
        effects: &mut Effects,
    ) -> Option<Box<Node>> {
        self.drop_volumes_of(id, effects);
        let mut node = self.records.nodes.remove(&id)?;
        // Volumes that are still being deleted add their cost when they have gone.
        node.volumes.clear();
        let summary =
            NodeSummary { ended_at: Some(effects.now()), ..self.bill(&node, effects.now()) };
        self.records.past_nodes.insert(id, summary);
        self.reindex(id);
        effects.note_limit_eased();
        Some(node)
    }

    /// Drops the bill of a forgotten node that the cloud never made.
    pub(in crate::control) fn cancel_bill(&mut self, id: NodeId) {
        self.records.past_nodes.remove(&id);
    }

    /// What a node has cost until this time.
    pub(in crate::control) fn bill(&self, node: &Node, until: Duration) -> NodeSummary {
        let billed_for = until.saturating_sub(node.launched_at).max(self.settings.minimum_bill);
        let recent = self.volumes_on(node).map(|volume| self.cost_since_change(volume, until));
        NodeSummary {
            id: node.launch.node,
            node_type: node.launch.node_type.clone(),
            market: node.launch.market,
            usable: node.usable,
            scratch: node.room.scratch,
            launched_at: node.launched_at,
            ready_at: node.ready_at,
            ended_at: None,
            machine_cost: node.machine_price.over(billed_for),
            disk_cost: node.disk_cost + recent.sum(),
        }
    }

    pub(in crate::control) fn past_bills(&self) -> impl Iterator<Item = &NodeSummary> {
        self.records.past_nodes.values()
    }

    pub(in crate::control) fn past_bill(&self, id: NodeId) -> Option<&NodeSummary> {
        self.records.past_nodes.get(&id)
    }

    /// Gives away the bills that are final, because the node and all its volumes have gone.
    pub(in crate::control) fn take_final_bills(&mut self) -> Vec<NodeSummary> {
        if self.records.past_nodes.is_empty() {
            return Vec::new();
        }
        let mut settled: BTreeSet<NodeId> = self.records.past_nodes.keys().copied().collect();
        for volume in self.records.volumes.values() {
            settled.remove(&volume.node);
        }
        settled.iter().filter_map(|node| self.records.past_nodes.remove(node)).collect()
    }

    /// The nodes that have gone from the cloud, or `None` if the listing is not the newest.
    pub(in crate::control) fn find_lost(&mut self, listing: &Listing) -> Option<Vec<NodeId>> {
        self.listings.find_lost(listing, &self.records)
    }

    /// Begins to remove what carries the ownership tag and has long been missing from the records.
    pub(in crate::control) fn sweep_orphans(&mut self, listing: &Listing, effects: &mut Effects) {
        let mut has_orphan_nodes = false;
        for (resource, is_orphan) in
            self.listings.find_unknown(listing, &self.records, effects.now())
        {
            self.records.last_ids.skip(resource);
            match resource {
                // Like any node, an orphan goes only on evidence that it is empty.
                CloudResource::Node(id) if is_orphan => {
                    effects.act(Action::Close(id));
                    has_orphan_nodes = true;
                }
                // A task on an orphaned node may be using this volume.
                CloudResource::Volume(_) if is_orphan && !has_orphan_nodes => {
                    self.delete_orphan(resource, effects);
                }
                _ => {}
            }
        }
    }

    pub(in crate::control) fn delete_orphan(
        &mut self,
        resource: CloudResource,
        effects: &mut Effects,
    ) {
        if self.listings.is_unknown(resource) && !self.records.calls.contains_key(&resource) {
            let call = match resource {
                CloudResource::Node(id) => CloudCall::DeleteNode(id),
                CloudResource::Volume(id) => CloudCall::DeleteVolume(id),
            };
            self.call(call, effects);
        }
    }
}
