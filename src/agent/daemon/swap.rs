//! Turning a node's swap volumes on and off.

use std::{
    io, thread,
    time::{Duration, Instant},
};

use super::{
    state::Daemon,
    watcher::{NodeSwap, Watcher},
};
use crate::{
    agent::record::Swap,
    host::{device::Uuid, swap},
    model::{NodeId, Space, VolumeSpec},
};

/// How long a node's swap is kept on for other nodes' tasks, whose pages may be in it.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

impl Daemon {
    pub(super) fn make_swap(&self, node: NodeId, first: VolumeSpec) -> io::Result<()> {
        let _lock = self.lock_space(node, Space::Swap);
        let new = Swap { uuid: Uuid::random(), volumes: vec![first] };
        let uuid =
            self.change_record(|record| record.swaps.entry(node).or_insert(new).uuid.clone())?;
        swap::turn_on(&self.device_of(first)?, &uuid)?;
        self.watch_swap(node)
    }

    /// Puts `volumes` to use, which are all that the node has for swap. The caller holds its lock.
    pub(super) fn grow_swap(&self, node: NodeId, volumes: Vec<VolumeSpec>) -> io::Result<()> {
        let Some(Swap { uuid, volumes: known }) = self.record().swaps.get(&node).cloned() else {
            return Ok(());
        };
        let volumes = if volumes.len() > known.len() { volumes } else { known };
        let grown = Swap { uuid, volumes };
        self.change_record(|record| record.swaps.insert(node, grown.clone()))?;
        for &volume in &grown.volumes {
            swap::turn_on(&self.device_of(volume)?, &grown.uuid)?;
        }
        let areas = self.areas_of(node)?;
        self.change_watcher(|watcher| watcher.swap_grown(node, areas, self.now()));
        Ok(())
    }

    pub(super) fn watch_swap(&self, node: NodeId) -> io::Result<()> {
        let areas = self.areas_of(node)?;
        if !areas.devices.is_empty() {
            self.change_watcher(|watcher| watcher.add_swap(node, areas));
        }
        Ok(())
    }

    pub(super) fn remove_swap(&self, node: NodeId) -> io::Result<()> {
        let _lock = self.lock_space(node, Space::Swap);
        if !self.record().swaps.contains_key(&node) {
            return Ok(());
        }
        self.change_watcher(|watcher| watcher.retire_swap(node));
        let deadline = Instant::now() + REMOVAL_TIMEOUT;
        while !self.change_watcher(Watcher::can_spare_retired_swap) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(100));
        }
        let turned_off = self.areas_of(node)?.devices.iter().try_for_each(|it| swap::turn_off(it));
        self.change_watcher(|watcher| watcher.remove_swap(node));
        turned_off?;
        self.change_record(|record| drop(record.swaps.remove(&node)))
    }

    /// The node's volumes that the kernel is swapping on.
    fn areas_of(&self, node: NodeId) -> io::Result<NodeSwap> {
        let active = swap::areas()?;
        let record = self.record();
        let mut areas = NodeSwap::default();
        for volume in record.swaps.get(&node).iter().flat_map(|swap| &swap.volumes) {
            let device = record.find_volume(volume.id)?;
            if let Some(device) = device.filter(|it| active.iter().any(|area| area.device == *it)) {
                areas.devices.push(device);
                areas.each = volume.size;
            }
        }
        Ok(areas)
    }
}
