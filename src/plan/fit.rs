//! The one fit function: whether a task fits a node, and what it takes there.

use serde::{Deserialize, Serialize};

use super::{Offer, Planner};
use crate::{
    catalog::NodeType,
    task::Request,
    units::{Bytes, Gpus, Millicores, Throughput},
};

/// Azure Batch allows no more task slots on a node.
const MAX_BATCH_SLOTS: u64 = 256;
/// The most attachment slots that are kept free for growth.
const GROWTH_ATTACHMENTS: u64 = 4;
/// A task takes at least this part of its headroom, because its neighbours may bring none.
const LEAST_HEADROOM_PART: f64 = 0.25;

/// An amount of everything that tasks use up on a node: what it has free, or what a task takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Room {
    pub cpus: Millicores,
    pub memory: Bytes,
    pub gpus: Gpus,
    /// The node's own scratch, which tasks share.
    pub scratch: Bytes,
    /// Attachment slots for scratches that belong to one task.
    pub attachments: u64,
    /// Azure Batch task slots; zero under other engines.
    pub slots: u64,
}

impl Room {
    pub(crate) fn amounts(&self) -> [u64; 6] {
        let Self { cpus, memory, gpus, scratch, attachments, slots } = *self;
        [cpus.get(), memory.get(), gpus.get(), scratch.get(), attachments, slots]
    }

    fn combine(&self, other: &Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        let (ours, theirs) = (self.amounts(), other.amounts());
        let [cpus, memory, gpus, scratch, attachments, slots] =
            std::array::from_fn(|index| operation(ours[index], theirs[index]));
        Self {
            cpus: Millicores::new(cpus),
            memory: Bytes::new(memory),
            gpus: Gpus::new(gpus),
            scratch: Bytes::new(scratch),
            attachments,
            slots,
        }
    }

    /// How many times `load` fits.
    pub(crate) fn times(&self, load: &Self) -> u64 {
        let pairs = self.amounts().into_iter().zip(load.amounts());
        pairs.filter_map(|(free, taken)| free.checked_div(taken)).min().unwrap_or(u64::MAX)
    }

    /// Whether `load` fits `count` times.
    pub(crate) fn holds(&self, load: &Self, count: u64) -> bool {
        let mut pairs = self.amounts().into_iter().zip(load.amounts());
        pairs.all(|(free, taken)| taken.checked_mul(count).is_some_and(|taken| taken <= free))
    }

    pub(crate) fn less(&self, load: &Self, count: u64) -> Self {
        self.combine(load, |free, taken| free.saturating_sub(taken.saturating_mul(count)))
    }

    /// The lesser amount of each thing.
    pub(crate) fn at_most(&self, most: &Self) -> Self {
        self.combine(most, u64::min)
    }

    pub(crate) fn plus(&self, load: &Self) -> Self {
        self.combine(load, u64::saturating_add)
    }
}

/// What a node's shared scratch is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum NodeDisk {
    /// The disk that comes with the machine.
    Local,
    /// A volume sized to the tasks planned on the node.
    Sized,
    /// A volume of the size that the policy fixes.
    Fixed,
}

/// A task's place on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Allocation {
    pub takes: Room,
    /// The size of the volume under its own scratch, if it does not share the node's.
    pub own_volume: Option<Bytes>,
    /// What that volume is provisioned with, if that is more than is included.
    pub own_throughput: Option<Throughput>,
}

/// The task slots on each machine of an Azure Batch pool that snugfit makes.
pub(crate) fn own_batch_slots(node_type: &NodeType) -> u64 {
    (node_type.cpus.get() / 1000).clamp(1, MAX_BATCH_SLOTS)
}

/// The memory that a task takes of a node that has `whole`: its own, and a part of its headroom.
///
/// Tasks seldom all peak high at once, so `n` like tasks need only √n times the headroom of one.
/// Each takes its part of that for as many as would fill the node. A task that could not have all
/// of its headroom on the empty node takes more than there is.
pub(crate) fn pooled_memory(request: &Request, whole: Bytes) -> Bytes {
    let Request { memory, headroom, .. } = *request;
    if headroom == Bytes::ZERO || memory + headroom >= whole {
        return memory + headroom;
    }
    let [own, extra] = [memory, headroom].map(|it| it.get() as f64 / whole.get() as f64);
    let part = ((extra + (extra * extra + 4.0 * own).sqrt()) / 2.0).max(LEAST_HEADROOM_PART);
    let pooled = memory + Bytes::new((headroom.get() as f64 * part) as u64);
    pooled.round_up_to(Bytes::mib(1)).min(memory + headroom)
}

impl Planner {
    /// What `request` would take of `free` room on a node of `offer`, if it fits.
    ///
    /// Tasks whose allocations on the empty node add up to no more than its room always fit together.
    pub(crate) fn allocate(
        &self,
        offer: &Offer,
        disk: NodeDisk,
        free: &Room,
        request: &Request,
    ) -> Option<Allocation> {
        let cpus =
            if request.is_alone() { request.cpus.max(offer.usable.cpus) } else { request.cpus };
        let gpus = self.gpus_for(offer, request);
        if cpus > free.cpus || request.memory > free.memory || gpus > free.gpus {
            return None;
        }
        let (memory, slots) =
            (pooled_memory(request, offer.usable.memory), self.slots_for(offer, request));
        if memory > free.memory || slots > free.slots {
            return None;
        }
        let takes = Room { cpus, memory, gpus, slots, ..Room::default() };
        let can_have_own = request.direct.is_none();
        let wants_own = can_have_own
            && disk == NodeDisk::Sized
            && request.disk >= self.policy().dedicated_from
            && request.disk > Bytes::ZERO
            && self.own_scratches(offer) > 0;
        if !wants_own && request.disk <= free.scratch {
            return Some(Allocation {
                takes: Room { scratch: request.disk, ..takes },
                own_volume: None,
                own_throughput: None,
            });
        }
        let own_volume =
            self.volume_for(request.disk).filter(|_| can_have_own && free.attachments > 0)?;
        Some(Allocation {
            takes: Room { attachments: 1, ..takes },
            own_volume: Some(own_volume),
            own_throughput: None,
        })
    }

    /// Whether an empty node of `offer` is large enough for `request`.
    pub(crate) fn fits_alone(&self, offer: &Offer, request: &Request) -> bool {
        self.disks(offer)
            .any(|disk| self.allocate(offer, disk, &self.room(offer, disk), request).is_some())
    }

    /// The ways in which a node of `offer` can get its shared scratch.
    pub(crate) fn disks(&self, offer: &Offer) -> impl Iterator<Item = NodeDisk> + use<> {
        let local_disk = offer.usable.local_disk;
        let (local, volume) = match self.fixed_volume() {
            _ if self.attachments(offer) == 0 => (true, None),
            Some(fixed) if local_disk >= self.policy().engine.scratch_on(fixed) => (true, None),
            Some(_) => (false, Some(NodeDisk::Fixed)),
            None => (local_disk > Bytes::ZERO, Some(NodeDisk::Sized)),
        };
        local.then_some(NodeDisk::Local).into_iter().chain(volume)
    }

    /// The room on an empty node. A sized disk counts as the largest that it could be.
    pub(crate) fn room(&self, offer: &Offer, disk: NodeDisk) -> Room {
        let engine = self.policy().engine;
        let scratch = match disk {
            NodeDisk::Local => offer.usable.local_disk,
            NodeDisk::Sized => engine.scratch_on(self.volume_type().max_size),
            NodeDisk::Fixed => engine.scratch_on(self.fixed_volume().unwrap_or_default()),
        };
        Room {
            cpus: offer.usable.cpus,
            memory: offer.usable.memory,
            gpus: offer.node_type.gpus,
            scratch,
            attachments: self.own_scratches(offer),
            slots: self.node_slots(offer),
        }
    }

    /// The smallest volume on sale that yields this much scratch.
    pub(crate) fn volume_for(&self, scratch: Bytes) -> Option<Bytes> {
        self.volume_type().round_up(self.policy().engine.volume_for(scratch))
    }

    /// The volume that `--node-storage` asks for, as the cloud sells it.
    pub(crate) fn fixed_volume(&self) -> Option<Bytes> {
        self.volume_type().round_up(self.policy().node_storage?)
    }

    /// The first swap volume of a node of `offer`, if its engine can use swap.
    pub(crate) fn swap_volume(&self, offer: &Offer) -> Option<Bytes> {
        let can_swap =
            self.policy().engine.capabilities().can_swap && offer.node_type.max_data_disks > 1;
        self.volume_type().round_up(self.policy().swap.filter(|_| can_swap)?)
    }

    /// Attachment slots for scratch.
    fn attachments(&self, offer: &Offer) -> u64 {
        if !self.policy().engine.capabilities().can_attach_volumes {
            return 0;
        }
        u64::from(offer.node_type.max_data_disks - u32::from(self.swap_volume(offer).is_some()))
    }

    /// How many tasks can have a scratch of their own: one slot is for the node's scratch, and up to
    /// half of the rest stay free for growth.
    fn own_scratches(&self, offer: &Offer) -> u64 {
        if self.policy().node_storage.is_some() {
            return 0;
        }
        let rest = self.attachments(offer).saturating_sub(1);
        rest - (rest / 2).min(GROWTH_ATTACHMENTS)
    }

    fn node_slots(&self, offer: &Offer) -> u64 {
        if !self.policy().engine.capabilities().counts_slots {
            return 0;
        }
        self.policy().batch_slots.unwrap_or_else(|| own_batch_slots(&offer.node_type))
    }

    /// Where tasks cannot share a GPU, each takes whole ones. A node's slice of one is a whole.
    fn gpus_for(&self, offer: &Offer, request: &Request) -> Gpus {
        if self.policy().engine.capabilities().can_share_gpus {
            return request.gpus;
        }
        let whole = Gpus::whole(request.gpus.get().div_ceil(Gpus::whole(1).get()));
        whole.min(offer.node_type.gpus).max(request.gpus)
    }

    /// Batch knows only slots, so a task takes the largest of its shares of the node, rounded up.
    fn slots_for(&self, offer: &Offer, request: &Request) -> u64 {
        let node_slots = self.node_slots(offer);
        if node_slots == 0 {
            return 0;
        }
        let shares = [
            (request.cpus.get(), offer.usable.cpus.get()),
            (request.memory.get(), offer.usable.memory.get()),
            (request.disk.get(), offer.usable.local_disk.get()),
            (request.gpus.get(), offer.node_type.gpus.get()),
        ];
        let slots =
            |(asked, whole): (u64, u64)| asked.saturating_mul(node_slots).div_ceil(whole.max(1));
        shares.into_iter().map(slots).fold(1, u64::max)
    }
}
