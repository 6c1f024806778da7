//! The modelled cloud: nodes and volumes, and the ways in which calls about them fail.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::{FxHashMap, FxHashSet};

use super::world::{Happening, World};
use crate::{
    catalog::{Catalog, Enlarging, NodeType},
    model::{CloudCall, CloudError, Fact, Launch, Listing, Market, NodeId, VolumeId, VolumeSpec},
    units::{Bytes, Millicores},
};

/// Between a spot node's notice and its end.
const SPOT_NOTICE: Duration = Duration::from_mins(2);
const LATEST_JOIN: Duration = Duration::from_mins(20);

#[derive(Debug)]
pub(super) struct Cloud<'a> {
    types: FxHashMap<&'a str, &'a NodeType>,
    pub nodes: BTreeMap<NodeId, Machine<'a>>,
    pub volumes: BTreeMap<VolumeId, Disk>,
    /// Launches that took effect. Repeating one makes nothing new, even after its node has gone.
    tokens: FxHashSet<NodeId>,
    /// Nodes that a lagging listing may still show, with their ends.
    ended: Vec<(Duration, NodeId)>,
}

#[derive(Debug)]
pub(super) struct Machine<'a> {
    pub launch: Launch,
    pub node_type: &'a NodeType,
    pub volumes: Vec<VolumeId>,
    pub made_at: Duration,
}

#[derive(Debug)]
pub(super) struct Disk {
    pub size: Bytes,
    node: Option<NodeId>,
    goes_with_node: bool,
}

/// Attaching a volume is three calls, and a fault can come between them.
const ATTACH_STAGES: usize = 3;

impl<'a> Cloud<'a> {
    pub(super) fn new(catalog: &'a Catalog) -> Self {
        Self {
            types: catalog
                .node_types()
                .iter()
                .map(|node_type| (node_type.name.as_str(), node_type))
                .collect(),
            nodes: BTreeMap::new(),
            volumes: BTreeMap::new(),
            tokens: FxHashSet::default(),
            ended: Vec::new(),
        }
    }

    pub(super) fn make_node(&mut self, launch: &Launch, now: Duration) {
        let node_type = self.types[launch.node_type.as_str()];
        self.tokens.insert(launch.node);
        self.nodes.insert(
            launch.node,
            Machine { launch: launch.clone(), node_type, volumes: Vec::new(), made_at: now },
        );
        launch.volumes().for_each(|volume| self.make_volume(launch.node, volume, ATTACH_STAGES));
    }

    pub(super) fn make_volume(&mut self, node: NodeId, volume: VolumeSpec, stages: usize) {
        let disk = self.volumes.entry(volume.id).or_insert(Disk {
            size: volume.size,
            node: None,
            goes_with_node: false,
        });
        if stages > 1 && disk.node.replace(node).is_none() {
            self.nodes.entry(node).and_modify(|machine| machine.volumes.push(volume.id));
        }
        disk.goes_with_node |= stages == ATTACH_STAGES;
    }

    pub(super) fn end_node(&mut self, node: NodeId, now: Duration) -> bool {
        let Some(machine) = self.nodes.remove(&node) else { return false };
        for volume in machine.volumes {
            if self.volumes.get(&volume).is_some_and(|disk| disk.goes_with_node) {
                self.volumes.remove(&volume);
            }
        }
        self.ended.push((now, node));
        true
    }

    fn delete_volume(&mut self, id: VolumeId) -> Result<(), CloudError> {
        let disk = self.volumes.remove(&id).ok_or(CloudError::NotFound)?;
        if let Some(machine) = disk.node.and_then(|node| self.nodes.get_mut(&node)) {
            machine.volumes.retain(|&other| other != id);
        }
        Ok(())
    }

    fn cpus_in(&self, market: Market) -> Millicores {
        let in_market = self.nodes.values().filter(|machine| machine.launch.market == market);
        in_market.map(|machine| machine.node_type.cpus).sum()
    }
}

impl World<'_> {
    pub(super) fn receive(&mut self, call: CloudCall, connection: u32) {
        let now = self.agenda.now();
        if self.dice.strikes(|faults| faults.throttled, now) {
            return self
                .answer(Fact::Replied { call, result: Err(CloudError::Throttled) }, connection);
        }
        if !self.dice.strikes(|faults| faults.lost_reply, now) {
            let result = self.perform(&call, ATTACH_STAGES);
            return self.answer(Fact::Replied { call, result }, connection);
        }
        let stages = self.dice.below(ATTACH_STAGES + 1);
        if stages > 0 {
            // Whatever came of it, nobody hears.
            drop(self.perform(&call, stages));
        }
        if self.dice.below(2) == 0 {
            let result = Err(CloudError::OutcomeUnknown("the call timed out".to_owned()));
            self.answer(Fact::Replied { call, result }, connection);
        }
    }

    fn perform(&mut self, call: &CloudCall, stages: usize) -> Result<(), CloudError> {
        match *call {
            CloudCall::Launch(ref launch) => self.launch(launch),
            CloudCall::DeleteNode(node) => {
                let now = self.agenda.now();
                let is_visible = |machine: &Machine<'_>| {
                    !self.dice.is_on(now) || now >= machine.made_at + self.dice.faults.listing_lag
                };
                if !self.engine.has_joined(node)
                    && !self.cloud.nodes.get(&node).is_some_and(is_visible)
                {
                    return Err(CloudError::NotFound);
                }
                self.lose_node(node, false);
                self.cloud.end_node(node, now).then_some(()).ok_or(CloudError::NotFound)
            }
            CloudCall::Attach { node, volume } => {
                self.cloud.nodes.get(&node).ok_or(CloudError::NotFound)?;
                self.cloud.make_volume(node, volume, stages);
                Ok(())
            }
            CloudCall::Enlarge(_)
                if self.scenario.catalog.volume_type().enlarging == Enlarging::Never =>
            {
                Err(CloudError::Unsupported)
            }
            CloudCall::Enlarge(volume) => {
                let disk = self.cloud.volumes.get_mut(&volume.id).ok_or(CloudError::NotFound)?;
                disk.size = disk.size.max(volume.size);
                Ok(())
            }
            CloudCall::DeleteVolume(volume) => self.cloud.delete_volume(volume),
        }
    }

    fn launch(&mut self, launch: &Launch) -> Result<(), CloudError> {
        let (node, now) = (launch.node, self.agenda.now());
        if self.cloud.tokens.contains(&node) {
            return Ok(());
        }
        if self.dice.lacks_capacity(&launch.node_type, launch.market, now) {
            return Err(CloudError::Capacity("the zone has none left".to_owned()));
        }
        let cpus = self.cloud.types[launch.node_type.as_str()].cpus;
        if let Some(quota) =
            self.dice.quota(now).filter(|&quota| self.cloud.cpus_in(launch.market) + cpus > quota)
        {
            let message = format!("the account may run {quota} {} cpus", launch.market);
            return Err(CloudError::Quota {
                message,
                cpus: self.dice.faults.states_quota.then_some(quota),
            });
        }
        self.cloud.make_node(launch, now);
        if !self.dice.strikes(|faults| faults.never_joins, now) {
            let is_late = self.dice.strikes(|faults| faults.joins_late, now);
            let delay = if is_late { self.dice.up_to(LATEST_JOIN, now) } else { Duration::ZERO };
            self.agenda.after(self.scenario.boot_time + delay, Happening::Join(node));
        }
        if let Some(at) = self.dice.next_at(self.dice.faults.disappearance_rate, now) {
            let is_noticed = self.dice.below(2) == 0;
            self.agenda.after(at - now, Happening::Disappearance { node, is_noticed });
        }
        if launch.market == Market::Spot
            && let Some(at) = self.dice.next_at(self.dice.faults.interruption_rate, now)
        {
            self.agenda.after(at - now, Happening::Interruption(node));
        }
        Ok(())
    }

    pub(super) fn interrupt(&mut self, node: NodeId) {
        if self.engine.has_joined(node) {
            self.report_from(node, Fact::Interrupted(node));
        }
        self.agenda.after(SPOT_NOTICE, Happening::Disappearance { node, is_noticed: true });
    }

    pub(super) fn list(&mut self) {
        let now = self.agenda.now();
        self.cloud.ended.retain(|&(at, _)| at + self.dice.faults.listing_lag >= now);
        // With no faults a listing could only confirm the records, at a cost for every node.
        if self.dice.faults.until.is_zero() || self.dice.strikes(|faults| faults.unanswered, now) {
            return;
        }
        let as_of = now.saturating_sub(self.dice.up_to(self.dice.faults.listing_lag, now));
        let present = self
            .cloud
            .nodes
            .iter()
            .filter(|(_, machine)| machine.made_at <= as_of)
            .map(|(&id, _)| id);
        let lingering = self.cloud.ended.iter().filter(|&&(at, _)| at > as_of).map(|&(_, id)| id);
        let mut nodes: Vec<NodeId> = present.chain(lingering).collect();
        // Now and then a listing drops a node that is there, but never two listings running.
        if (now.as_secs() / 60).is_multiple_of(3)
            && !nodes.is_empty()
            && self.dice.strikes(|faults| faults.unanswered, now)
        {
            nodes.swap_remove(self.dice.below(nodes.len()));
        }
        let volumes = self.cloud.volumes.keys().copied().collect();
        let listing = Listing { asked_at: self.step_time, nodes, volumes };
        self.answer(Fact::Listed(listing), self.connection);
    }
}
