//! Watching swap. The kernel puts any task's pages in any area, so the swap of all the nodes on a
//! machine is one pool. It grows as one, at the expense of the node that most exceeds its part.

use std::{collections::BTreeMap, io, path::PathBuf, time::Duration};

use super::task::WatchedTask;
use crate::{
    growth::{GrowthSettings, Reading, SpaceUpdate, SpaceWatcher, size_to_ask},
    host::{
        swap,
        swap::{Area, Table},
    },
    model::{Attempt, NodeId, Space},
    units::Bytes,
};

/// What must stay free when a node's swap is taken out of the pool.
const REMOVAL_MARGIN: Bytes = Bytes::mib(32);

/// Tasks are not measured at every look, because there can be 250 looks a second.
const MEASURE_EVERY: Duration = Duration::from_millis(100);

type Tasks = BTreeMap<Attempt, WatchedTask>;

/// The areas that a node has put into the pool.
#[derive(Debug, Default)]
pub(in crate::agent::daemon) struct NodeSwap {
    pub devices: Vec<PathBuf>,
    /// The size of each area's volume.
    pub each: Bytes,
    /// The areas are about to be turned off, so their pages count but their size does not.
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
    payer: Option<NodeId>,
    /// When each task's use of swap is next measured.
    measure_at: Duration,
    table: Option<Table>,
    watcher: SpaceWatcher,
}

impl SwapPool {
    pub(super) fn new(delivery: Duration) -> Self {
        Self {
            nodes: BTreeMap::new(),
            payer: None,
            measure_at: Duration::ZERO,
            table: None,
            watcher: SpaceWatcher::new(Space::Swap, delivery),
        }
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.keys().copied()
    }

    pub(super) fn next_look(&self) -> Duration {
        self.watcher.next_look()
    }

    fn has(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|swap| !swap.is_retired)
    }

    pub(super) fn is_holding(&self, node: NodeId) -> bool {
        self.watcher.is_holding() && self.has(node)
    }

    pub(super) fn can_grow(&self, node: NodeId, settings: &GrowthSettings) -> bool {
        self.has(node) && self.watcher.obstacle(settings).is_none()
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

    /// Looks at the pool if that is due. Returns what to report, and for which node.
    pub(super) fn look(
        &mut self,
        tasks: &mut Tasks,
        settings: &GrowthSettings,
        now: Duration,
    ) -> Vec<(NodeId, SpaceUpdate)> {
        if !self.watcher.is_due(now) {
            return Vec::new();
        }
        if !self.is_used_by(tasks) {
            self.payer = None;
            self.watcher.idle();
            return Vec::new();
        }
        let Ok(reading) = self.read() else {
            self.watcher.read_failed(now);
            return Vec::new();
        };
        let decision = self.watcher.look(&reading, settings, now);
        if reading.used > Bytes::ZERO && now >= self.measure_at {
            self.measure_at = now + MEASURE_EVERY;
            tasks.values_mut().for_each(WatchedTask::measure_swap);
        }
        if let Some(full) = &decision.full {
            for user in tasks.values_mut().filter(|it| self.has(it.task().node)) {
                user.ran_out_of_swap(|earlier| full.message(earlier));
            }
        }
        if decision.ask {
            let earlier = self.payer.filter(|&node| self.has(node));
            self.payer = earlier.or_else(|| self.furthest_beyond_its_part(tasks));
        }
        let Some((&node, swap)) = self.payer.and_then(|it| self.nodes.get_key_value(&it)) else {
            return Vec::new();
        };
        let wanted = size_to_ask(Space::Swap, swap.size(), swap.each, settings);
        decision.updates(wanted).map(|update| (node, update)).collect()
    }

    fn is_used_by(&self, tasks: &Tasks) -> bool {
        tasks.values().any(|watched| self.has(watched.task().node))
    }

    /// The node whose tasks have the most in swap, beyond what it has put in.
    fn furthest_beyond_its_part(&self, tasks: &Tasks) -> Option<NodeId> {
        let mut used: BTreeMap<NodeId, Bytes> = BTreeMap::new();
        for task in tasks.values().map(WatchedTask::task) {
            let swapped = task.cgroup.as_ref().and_then(|cgroup| swap::used_by(&cgroup.memory));
            *used.entry(task.node).or_default() += swapped.unwrap_or_default();
        }
        let excess = |(node, used): (NodeId, Bytes)| {
            let size = self.nodes.get(&node).filter(|swap| !swap.is_retired)?.size();
            Some((used > Bytes::ZERO, i128::from(used.get()) - i128::from(size.get()), node))
        };
        used.into_iter().filter_map(excess).max().map(|(.., node)| node)
    }

    /// Returns why the swap of the task's node cannot grow, if it cannot.
    pub(super) fn task_left(&mut self, node: NodeId, settings: &GrowthSettings) -> Option<String> {
        self.watcher.wake();
        self.watcher.obstacle(settings).filter(|_| self.has(node))
    }

    pub(super) fn refused(&mut self, reason: String) {
        self.watcher.refused(reason);
    }

    pub(super) fn forget_refusal(&mut self) {
        self.watcher.forget_refusal();
    }

    pub(super) fn add(&mut self, node: NodeId, areas: NodeSwap) {
        self.nodes.insert(node, areas);
        self.watcher.wake();
    }

    pub(super) fn grown(&mut self, node: NodeId, areas: NodeSwap, now: Duration) -> SpaceUpdate {
        let size = areas.size();
        if self.nodes.insert(node, areas).is_none_or(|before| before.size() < size) {
            self.payer = None;
            self.watcher.supplied(now);
        }
        SpaceUpdate::Usable(size)
    }

    pub(super) fn retire(&mut self, node: NodeId) {
        if let Some(swap) = self.nodes.get_mut(&node) {
            swap.is_retired = true;
            self.watcher.wake();
        }
    }

    /// Whether the rest of the pool has room for the pages that are in the retired areas.
    pub(super) fn can_spare_retired(&mut self, tasks: &Tasks) -> bool {
        let has_room = |it: Reading| it.free + it.elsewhere >= REMOVAL_MARGIN;
        !self.is_used_by(tasks) || self.read().map_or(true, has_room)
    }

    pub(super) fn remove(&mut self, node: NodeId) {
        self.nodes.remove(&node);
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
