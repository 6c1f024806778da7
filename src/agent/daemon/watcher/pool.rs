//! Watching swap. The kernel gives any task's pages to any area, so the swap of all the nodes on a
//! machine is one pool: it grows as one, at the expense of the node that overdraws it most.

use std::{collections::BTreeMap, io, path::PathBuf, time::Duration};

use super::{Schedule, Watcher};
use crate::{
    agent::wire::SpaceUpdate,
    growth::{Reading, size_to_ask},
    host::{
        swap,
        swap::{Area, Table},
    },
    model::{NodeId, Space},
    units::Bytes,
};

/// What must stay free when a node's swap is taken out of the pool.
const HANDOVER_MARGIN: Bytes = Bytes::mib(32);

/// Not at every look, which may be 250 times a second.
const MEASURE_EVERY: Duration = Duration::from_millis(100);

/// The areas that a node has put into the pool.
#[derive(Debug, Default)]
pub(in crate::agent::daemon) struct NodeSwap {
    pub devices: Vec<PathBuf>,
    /// The size of each one's volume.
    pub each: Bytes,
    /// About to be turned off: what is in it counts, but its size no longer does.
    pub is_retired: bool,
}

impl NodeSwap {
    fn size(&self) -> Bytes {
        self.each * self.devices.len() as u64
    }
}

pub(super) struct SwapPool {
    nodes: BTreeMap<NodeId, NodeSwap>,
    /// The node in whose name more has been asked for.
    asker: Option<NodeId>,
    /// When each task's share is next noted.
    measure_at: Duration,
    table: Option<Table>,
    pub schedule: Schedule,
}

impl SwapPool {
    pub(super) fn new(delivery: Duration) -> Self {
        Self {
            nodes: BTreeMap::new(),
            asker: None,
            measure_at: Duration::ZERO,
            table: None,
            schedule: Schedule::new(Space::Swap, delivery),
        }
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.keys().copied()
    }

    pub(super) fn has(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|swap| !swap.is_retired)
    }

    pub(super) fn is_holding(&self, node: NodeId) -> bool {
        self.schedule.is_holding && self.has(node)
    }

    fn read(&mut self) -> io::Result<Reading> {
        let table = self.table.take().map_or_else(Table::open, Ok)?;
        let areas = self.table.insert(table).areas()?;
        Ok(self.reading_of(&areas))
    }

    fn reading_of(&self, areas: &[Area]) -> Reading {
        let mut reading = Reading::default();
        for area in areas {
            match self.nodes.values().find(|swap| swap.devices.contains(&area.device)) {
                Some(swap) => {
                    reading.used += area.used;
                    reading.capacity += if swap.is_retired { Bytes::ZERO } else { area.size };
                }
                None => reading.elsewhere += area.size - area.used,
            }
        }
        Reading {
            free: reading.capacity - reading.used,
            elsewhere: reading.elsewhere - (reading.used - reading.capacity),
            ..reading
        }
    }
}

impl Watcher {
    pub(super) fn look_at_swap(&mut self, now: Duration) {
        if !self.is_swap_needed() {
            self.swap.asker = None;
            return self.swap.schedule.rest();
        }
        let Ok(reading) = self.swap.read() else { return self.swap.schedule.follow(None, now) };
        let verdict = self.swap.schedule.watch.look(&reading, &self.settings, now);
        self.swap.schedule.follow(Some(&verdict), now);
        if reading.used > Bytes::ZERO && now >= self.swap.measure_at {
            self.swap.measure_at = now + MEASURE_EVERY;
            self.tasks.values_mut().for_each(|watched| watched.measure_swap());
        }
        if let Some(full) = &verdict.full {
            for user in self.tasks.values_mut().filter(|it| self.swap.has(it.task.node)) {
                user.usage.out_of_swap = Some(full.cause(user.usage.out_of_swap.take()));
            }
        }
        if verdict.ask {
            let earlier = self.swap.asker.filter(|&node| self.swap.has(node));
            self.swap.asker = earlier.or_else(|| self.most_overdrawn());
        }
        if let Some((&node, swap)) =
            self.swap.asker.and_then(|it| self.swap.nodes.get_key_value(&it))
        {
            let wanted = size_to_ask(Space::Swap, swap.size(), swap.each, &self.settings);
            self.pass_on(verdict, node, Space::Swap, wanted);
        }
    }

    fn is_swap_needed(&self) -> bool {
        self.tasks.values().any(|watched| self.swap.has(watched.task.node))
    }

    /// The node whose tasks have the most in swap, beyond what it has put in.
    fn most_overdrawn(&self) -> Option<NodeId> {
        let mut used: BTreeMap<NodeId, Bytes> = BTreeMap::new();
        for task in self.tasks.values().map(|watched| &watched.task) {
            let swapped = task.cgroup.as_ref().and_then(|cgroup| swap::used_by(&cgroup.memory));
            *used.entry(task.node).or_default() += swapped.unwrap_or_default();
        }
        let overdraft = |(node, used): (NodeId, Bytes)| {
            let size = self.swap.nodes.get(&node).filter(|swap| !swap.is_retired)?.size();
            Some((used > Bytes::ZERO, i128::from(used.get()) - i128::from(size.get()), node))
        };
        used.into_iter().filter_map(overdraft).max().map(|(.., node)| node)
    }

    pub(in crate::agent::daemon) fn add_swap(&mut self, node: NodeId, areas: NodeSwap) {
        self.swap.nodes.insert(node, areas);
        self.swap.schedule.interrupt();
    }

    pub(in crate::agent::daemon) fn swap_grown(
        &mut self,
        node: NodeId,
        areas: NodeSwap,
        now: Duration,
    ) {
        let size = areas.size();
        if self.swap.nodes.insert(node, areas).is_none_or(|before| before.size() < size) {
            self.swap.asker = None;
            self.swap.schedule.interrupt().supplied(now);
        }
        self.tell(node, Space::Swap, SpaceUpdate::Usable(size));
    }

    pub(in crate::agent::daemon) fn retire_swap(&mut self, node: NodeId) {
        if let Some(swap) = self.swap.nodes.get_mut(&node) {
            swap.is_retired = true;
            self.swap.schedule.interrupt();
        }
    }

    /// Whether the rest of the pool has room for the pages that are in the retired areas.
    pub(in crate::agent::daemon) fn can_spare_retired_swap(&mut self) -> bool {
        let has_room = |it: Reading| it.free + it.elsewhere >= HANDOVER_MARGIN;
        !self.is_swap_needed() || self.swap.read().map_or(true, has_room)
    }

    pub(in crate::agent::daemon) fn remove_swap(&mut self, node: NodeId) {
        self.swap.nodes.remove(&node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn area(device: &str, size_mib: u64, used_mib: u64) -> Area {
        Area { device: device.into(), size: Bytes::mib(size_mib), used: Bytes::mib(used_mib) }
    }

    fn pool(is_second_retired: bool) -> SwapPool {
        let swap = |device: &str, is_retired| NodeSwap {
            devices: vec![device.into()],
            each: Bytes::mib(256),
            is_retired,
        };
        let nodes = [(NodeId(1), swap("a", false)), (NodeId(2), swap("b", is_second_retired))];
        SwapPool { nodes: nodes.into(), ..SwapPool::new(Duration::ZERO) }
    }

    fn free_and_elsewhere(pool: &SwapPool) -> (Bytes, Bytes) {
        let reading =
            pool.reading_of(&[area("a", 256, 200), area("b", 256, 156), area("x", 999, 9)]);
        (reading.free, reading.elsewhere)
    }

    #[test]
    fn the_machines_own_swap_is_a_fallback_and_no_part_of_the_pool() {
        assert_eq!(free_and_elsewhere(&pool(false)), (Bytes::mib(156), Bytes::mib(990)));
    }

    #[test]
    fn the_pages_in_a_retired_area_need_room_in_the_others() {
        assert_eq!(free_and_elsewhere(&pool(true)), (Bytes::ZERO, Bytes::mib(890)));
    }
}
