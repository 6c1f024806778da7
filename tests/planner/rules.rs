//! What may run where and at what price, restated task by task and with none of the planner's code.

use snugfit::{
    catalog::{EngineKind, NodeType},
    plan::{Market, OptIn},
    task::Request,
    units::Arch,
};

use crate::world::World;

const GIB: u64 = 1 << 30;

/// A node type in one market.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine<'a> {
    pub node_type: &'a NodeType,
    pub market: Market,
    price: u64,
    world: &'a World,
}

pub(crate) fn machines(world: &World) -> Vec<Machine<'_>> {
    let mut machines = Vec::new();
    for node_type in &world.types {
        let machine = |market, price| Machine { node_type, market, price, world };
        machines.push(machine(Market::OnDemand, node_type.price_on_demand.get()));
        machines.extend(node_type.price_spot.map(|price| machine(Market::Spot, price.get())));
    }
    machines
}

/// Whether the limits allow these nodes, each with its price and count.
pub(crate) fn within_limits(world: &World, nodes: &[(Machine<'_>, u64, u64)]) -> bool {
    let policy = &world.policy;
    let total: u64 = nodes.iter().map(|(_, _, count)| count).sum();
    let price: u64 = nodes.iter().map(|(_, price, count)| price * count).sum();
    policy.max_nodes.is_none_or(|max| total <= max)
        && policy.max_hourly_cost.is_none_or(|max| price <= max.get())
        && (policy.counts.iter().enumerate())
            .all(|(position, count)| count.max.is_none_or(|max| counted(nodes, position) <= max))
}

/// How many of the nodes belong to the count at `position`.
pub(crate) fn counted(nodes: &[(Machine<'_>, u64, u64)], position: usize) -> u64 {
    let members = nodes.iter().filter(|(machine, ..)| machine.count() == Some(position));
    members.map(|(_, _, count)| count).sum()
}

impl Machine<'_> {
    /// The position of the count that this machine belongs to.
    pub(crate) fn count(&self) -> Option<usize> {
        self.world.counted.iter().position(|names| names.contains(&self.node_type.name))
    }

    /// The price of an hour with `tasks` on it, if they may run there and fit.
    pub(crate) fn price(&self, tasks: &[&Request]) -> Option<u64> {
        let is_permitted = match tasks {
            [] => self.market == Market::OnDemand || self.world.policy.spot,
            _ => tasks.iter().all(|task| self.suits(task) && !self.wastes_gpus(task)),
        };
        self.price_by_size(tasks).filter(|_| is_permitted)
    }

    /// The Azure Batch slots of the node.
    pub(crate) fn slots(&self) -> Option<u64> {
        (self.world.policy.engine == EngineKind::AzureBatch)
            .then(|| self.node_type.cpus.get() / 1000)
    }

    /// The fewest slots whose share of the node covers `task`.
    pub(crate) fn slots_for(&self, task: &Request) -> Option<u64> {
        let (all, [cpus, memory, gpus]) = (self.slots()?, self.capacity());
        (1..=all).find(|slots| {
            task.cpus.get() * all <= cpus * slots
                && task.memory.get() * all <= memory * slots
                && task.gpus.get() * all <= gpus * slots
                && task.disk.get() * all <= self.node_type.local_disk.get() * slots
        })
    }

    fn capacity(&self) -> [u64; 3] {
        let NodeType { usable_cpus, usable_memory, gpus, .. } = self.node_type;
        [usable_cpus.unwrap().get(), usable_memory.unwrap().get(), gpus.get()]
    }

    fn suits(&self, task: &Request) -> bool {
        let (policy, node_type) = (&self.world.policy, self.node_type);
        let is_required = self.count().is_some_and(|position| policy.counts[position].min > 0);
        let allows = |opt_in| is_required || policy.allow.contains(&opt_in);
        let arch_suits = match task.arch {
            Some(arch) => arch == node_type.arch,
            None => node_type.arch == Arch::X86_64 || allows(OptIn::Arm),
        };
        arch_suits
            && (node_type.gpus.get() == 0 || task.gpus.get() > 0 || allows(OptIn::Gpu))
            && (task.gpu_model.is_none()
                || task.gpu_model.as_deref() == node_type.gpu_model.as_deref())
            && (self.market == Market::OnDemand || task.spot.unwrap_or(policy.spot))
    }

    fn wastes_gpus(&self, task: &Request) -> bool {
        let would_do = |other: &Machine<'_>| {
            other.node_type.gpus.get() == 0
                && other.suits(task)
                && other.price_by_size(&[task]).is_some()
        };
        self.node_type.gpus.get() > 0
            && task.gpus.get() == 0
            && machines(self.world).iter().any(would_do)
    }

    fn price_by_size(&self, tasks: &[&Request]) -> Option<u64> {
        let sum = |amount: fn(&Request) -> u64| tasks.iter().map(|task| amount(task)).sum::<u64>();
        let [cpus, memory, gpus] = self.capacity();
        if sum(|t| t.cpus.get()) > cpus
            || sum(|t| t.memory.get()) > memory
            || sum(|t| t.gpus.get()) > gpus
        {
            return None;
        }
        let policy = &self.world.policy;
        let mut attachments = u64::from(self.node_type.max_data_disks);
        if let Some(slots) = self.slots() {
            let taken: Option<u64> = tasks.iter().map(|task| self.slots_for(task)).sum();
            attachments = (taken? <= slots).then_some(0)?;
        }
        let swap = policy.swap.filter(|_| policy.engine == EngineKind::Local && attachments > 1);
        let mut disks: Vec<u64> = tasks.iter().map(|task| task.disk.get()).collect();
        disks.sort_by(|one, other| other.cmp(one));
        let scratch = self.scratch_price(&disks, attachments - u64::from(swap.is_some()))?;
        Some(self.price + swap.map_or(0, |size| gp3_price(size.get() / GIB)) + scratch)
    }

    /// The price of the volumes under `disks`, which come largest first.
    fn scratch_price(&self, disks: &[u64], attachments: u64) -> Option<u64> {
        let (local, total) = (self.node_type.local_disk.get(), disks.iter().sum::<u64>());
        let fixed = self.world.policy.node_storage.map(|size| size.get() / GIB);
        if attachments == 0 || fixed.is_some_and(|gib| local >= self.scratch_on(gib)) {
            return (total <= local).then_some(0);
        }
        if let Some(gib) = fixed {
            return (total <= self.scratch_on(gib)).then(|| gp3_price(gib));
        }
        // One slot is for the shared volume, and half of the others, up to four, are for growth.
        let most_own = (attachments - 1 - ((attachments - 1) / 2).min(4)) as usize;
        let own_price = |own: &[u64]| {
            (own.len() <= most_own)
                .then(|| own.iter().map(|&disk| self.volume_price(disk)).sum::<u64>())
        };

        let mut free = local;
        let mut overflow = disks.to_vec();
        overflow.retain(|&disk| free.checked_sub(disk).map(|rest| free = rest).is_none());
        let on_local = own_price(&overflow).filter(|_| local > 0);

        let is_large = |disk: &u64| most_own > 0 && *disk >= self.world.policy.dedicated_from.get();
        let (large, small): (Vec<u64>, Vec<u64>) = disks.iter().copied().partition(is_large);
        let on_volumes = own_price(&large).map(|own| own + self.volume_price(small.iter().sum()));
        on_local.into_iter().chain(on_volumes).min()
    }

    fn volume_price(&self, scratch: u64) -> u64 {
        gp3_price((scratch / GIB..).find(|&gib| self.scratch_on(gib) >= scratch).unwrap())
    }

    fn scratch_on(&self, gib: u64) -> u64 {
        match self.world.policy.engine {
            EngineKind::Kubernetes => (gib * GIB / 100 * 90).saturating_sub(GIB),
            _ => (gib * GIB / 100 * 96).saturating_sub(96 << 20),
        }
    }
}

/// Eight cents for a GiB for 730 hours, in millionths of a dollar an hour.
fn gp3_price(gib: u64) -> u64 {
    (gib * 80_000).div_ceil(730)
}
