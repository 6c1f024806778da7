//! The fleet's stored records. Their JSON is part of the store's format.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use super::calls::PendingCall;
use crate::{
    control::{
        keys::CloudResource,
        tracked::{TrackedBTreeMap, TrackedHashMap},
    },
    model::{Backing, Launch, NodeId, NodeSummary, ScratchId, Space, TaskId, Usable, VolumeId},
    plan::{NodeDisk, OfferId, Planner, Room},
    units::{Bytes, Dollars, Millicores, Throughput},
};

/// How long a cloud's listing may lag behind the truth.
pub(super) const LISTING_LAG: Duration = Duration::from_mins(2);

#[derive(Debug, Default)]
pub(in crate::control) struct FleetRecords {
    /// Every node that may exist, from intent until it is known to be gone.
    pub nodes: TrackedBTreeMap<NodeId, Box<Node>>,
    pub past_nodes: TrackedBTreeMap<NodeId, NodeSummary>,
    pub volumes: TrackedHashMap<VolumeId, Volume>,
    pub calls: TrackedHashMap<CloudResource, PendingCall>,
    /// The sizes that spaces wanted and the hourly limit refused.
    pub unaffordable: BTreeMap<(NodeId, Space), Bytes>,
    pub last_ids: LastIds,
}

impl FleetRecords {
    pub(in crate::control) fn track_changes(&mut self) {
        self.nodes.changed.start();
        self.past_nodes.changed.start();
        self.volumes.changed.start();
        self.calls.changed.start();
    }

    /// Replies to the process that stored these records will never come, and agents report again
    /// the holds that still last.
    pub(in crate::control) fn forget_what_was_under_way(&mut self) {
        for resource in self.calls.keys().copied().collect::<Vec<_>>() {
            if let Some((volume, until)) = self.calls[&resource].volume_in_doubt() {
                self.volumes.edit(volume, |volume| volume.in_doubt_until = until);
            }
            self.calls.edit(resource, PendingCall::give_up_on_reply);
        }
        self.edit_nodes(|node| {
            node.growth_failures.values_mut().for_each(|failure| failure.is_held = false);
            node.growth_failures.retain(|_, failure| failure.cause.is_some());
        });
    }

    /// A gap across a reboot may have been shorter than the wall clock says, so the cloud is given
    /// as long to list a new node as it had left before the gap.
    pub(in crate::control) fn allow_for_gap(&mut self, from: Duration, to: Duration) {
        let is_new = |node: &Node| node.ready_at.is_none() && from < node.known_from();
        let new = self.nodes.iter().filter(|(_, node)| is_new(node)).map(|(&id, _)| id);
        let gap = to.saturating_sub(from);
        for id in new.collect::<Vec<_>>() {
            self.nodes.edit(id, |node| node.made_by = node.made_by.max(node.launched_at) + gap);
        }
    }

    /// Looks up each node's offer. The planner gains an offer for a type that is no longer on sale.
    pub(in crate::control) fn find_offers(&mut self, planner: &mut Planner) {
        self.edit_nodes(|node| {
            let Launch { node_type, market, .. } = &node.launch;
            let volume_type = planner.volume_types().for_node(node_type);
            let volumes =
                node.launch.volumes().map(|it| volume_type.hourly_price_at(it.size, it.throughput));
            let paid = node.price - volumes.sum();
            node.offer = planner.offer_of_node(node_type, *market, node.usable, paid);
            // A new price must not change what the node has cost so far.
            if node.machine_price == Dollars::ZERO {
                node.machine_price = planner.offer(node.offer).price;
            }
        });
    }

    fn edit_nodes(&mut self, mut change: impl FnMut(&mut Node)) {
        for id in self.nodes.keys().copied().collect::<Vec<_>>() {
            self.nodes.edit(id, |node| change(node));
        }
    }
}

/// The highest id of each kind that has been used.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(in crate::control) struct LastIds {
    node: u64,
    volume: u64,
    scratch: u64,
}

impl LastIds {
    pub(super) fn last_node(self) -> NodeId {
        NodeId(self.node)
    }

    pub(super) fn next_node(&mut self) -> NodeId {
        self.node += 1;
        NodeId(self.node)
    }

    pub(super) fn next_volume(&mut self) -> VolumeId {
        self.volume += 1;
        VolumeId(self.volume)
    }

    pub(super) fn next_scratch(&mut self) -> ScratchId {
        self.scratch += 1;
        ScratchId(self.scratch)
    }

    /// Keeps the id of something that was found in the cloud from being used again.
    pub(super) fn skip(&mut self, found: CloudResource) {
        match found {
            CloudResource::Node(id) => self.node = self.node.max(id.0),
            CloudResource::Volume(id) => self.volume = self.volume.max(id.0),
        }
    }
}

#[serde_as]
#[derive(Debug, Serialize, Deserialize)]
pub(in crate::control) struct Node {
    pub launch: Launch,
    /// A position in the planner's list, so it is looked up again whenever that list is rebuilt.
    #[serde(skip)]
    pub offer: OfferId,
    /// The hourly price at its launch, with the boot disk and address and without volumes. It is zero
    /// in the ledger of an earlier release.
    #[serde(default)]
    pub machine_price: Dollars,
    pub disk: NodeDisk,
    pub usable: Usable,
    /// The node's room when it is empty.
    pub room: Room,
    /// What its tasks leave of that room. Attachment slots are counted from `volumes` instead.
    pub free: Room,
    /// The hourly price of the machine and the volumes that it was launched with.
    pub price: Dollars,
    pub phase: NodePhase,
    /// When the present phase times out.
    pub deadline: Option<Duration>,
    pub launched_at: Duration,
    /// The latest time at which the cloud can have made the node, perhaps on a repeated launch.
    #[serde(default)]
    pub made_by: Duration,
    pub ready_at: Option<Duration>,
    /// How often in a row the node has been asked whether it is empty, and has not answered.
    #[serde(default)]
    pub unanswered: u32,
    pub tasks: BTreeSet<TaskId>,
    pub volumes: Vec<VolumeId>,
    /// What its volumes have cost, up to their latest change.
    pub disk_cost: Dollars,
    #[serde_as(as = "Vec<(_, _)>")]
    #[serde(rename = "troubles")]
    pub growth_failures: BTreeMap<Space, GrowthFailure>,
    /// The bytes a second that each task on the shared scratch was last reported to move.
    #[serde(skip)]
    pub traffic: BTreeMap<TaskId, f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::control) enum NodePhase {
    /// Recorded, and not yet confirmed by the cloud.
    Intent,
    Launching,
    Joined,
    /// Takes no more work, and waits for evidence that it is empty.
    Closed,
    /// Being deleted.
    Removing,
}

impl Node {
    /// Whether the node takes work, or will once it has booted.
    pub(in crate::control) fn is_open(&self) -> bool {
        self.is_booting() || self.phase == NodePhase::Joined
    }

    pub(in crate::control) fn is_booting(&self) -> bool {
        matches!(self.phase, NodePhase::Intent | NodePhase::Launching)
    }

    /// Whether the cloud has confirmed the node, and has not been asked to delete it.
    pub(in crate::control) fn is_confirmed(&self) -> bool {
        !matches!(self.phase, NodePhase::Intent | NodePhase::Removing)
    }

    /// From when the cloud's listings and answers can be trusted to know of the node.
    pub(in crate::control) fn known_from(&self) -> Duration {
        self.made_by.max(self.launched_at) + LISTING_LAG
    }

    /// Whether every task on the node uses `space`, or might.
    pub(in crate::control) fn shares(&self, space: Space) -> bool {
        space == Space::Swap
            || self.launch.scratch.is_some_and(|own| space == Space::Scratch(own.id))
    }

    /// How much of `space` is on the machine's own disk.
    pub(in crate::control) fn local_part(&self, space: Space) -> Bytes {
        let scratch = self.launch.scratch.filter(|scratch| space == Space::Scratch(scratch.id));
        match scratch.map(|scratch| scratch.backing) {
            Some(Backing::LocalDisk(size)) => size,
            _ => Bytes::ZERO,
        }
    }

    /// These amounts as shares of the node's cpus and of its memory.
    pub(in crate::control) fn shares_of(&self, cpus: Millicores, memory: Bytes) -> (f64, f64) {
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        (share(cpus.get(), self.room.cpus.get()), share(memory.get(), self.room.memory.get()))
    }

    /// What another task could have now. A node whose shared scratch or swap cannot grow takes none.
    pub(in crate::control) fn vacancy(&self) -> Option<Room> {
        if !self.is_open() || self.growth_failures.keys().any(|&space| self.shares(space)) {
            return None;
        }
        let added = self.volumes.len().saturating_sub(self.launch.volumes().count());
        Some(Room { attachments: self.room.attachments.saturating_sub(added as u64), ..self.free })
    }
}

/// A space that has not grown in time: its tasks are held, or more space was refused, or both.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(in crate::control) struct GrowthFailure {
    pub is_held: bool,
    /// The latest reason for which more space did not come.
    #[serde(rename = "failure")]
    pub cause: Option<String>,
    /// The cloud refused for good, so it is not asked again.
    pub is_final: bool,
}

impl GrowthFailure {
    pub(in crate::control) fn describe(&self, node: NodeId, space: Space) -> String {
        let space = describe_space(node, space);
        match (&self.cause, self.is_held) {
            (Some(cause), true) => format!("held, as {space} cannot grow: {cause}"),
            (Some(cause), false) => format!("{space} cannot grow: {cause}"),
            (None, _) => format!("held until {space} has grown"),
        }
    }
}

pub(in crate::control) fn describe_space(node: NodeId, space: Space) -> String {
    match space {
        Space::Scratch(scratch) => format!("scratch {scratch} on {node}"),
        Space::Swap => format!("swap on {node}"),
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::control) struct Volume {
    pub node: NodeId,
    pub space: Space,
    /// The type's name. It is kept here because it depends on the node, which may go first.
    #[serde(default)]
    pub volume_type: String,
    pub size: Bytes,
    /// What it is provisioned with, if that is more than its type includes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throughput: Option<Throughput>,
    pub phase: VolumePhase,
    /// The size that the agent has put to use. It is zero for a new volume that growth asked for.
    #[serde(rename = "announced")]
    pub in_use: Bytes,
    /// Since when the volume has been billed at its present size.
    pub billed_since: Option<Duration>,
    pub enlarged_at: Vec<Duration>,
    pub may_enlarge: bool,
    /// Until this time an earlier server's call may still make the volume, so no deletion is final.
    #[serde(default)]
    pub in_doubt_until: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::control) enum VolumePhase {
    /// Counted against the limits, and made once its node is ready.
    Planned,
    /// Being made for a task that waits for it, or else for growth.
    Attaching(Option<TaskId>),
    /// Attached, and set to go with its node.
    Ready,
    Enlarging {
        to: Bytes,
    },
    Deleting,
}

impl Volume {
    /// The size that limits must allow for.
    pub(super) fn committed_size(&self) -> Bytes {
        match self.phase {
            VolumePhase::Enlarging { to } => to,
            _ => self.size,
        }
    }
}
