//! The local cloud's nodes and volumes, recorded on disk so that they are known after a restart.
//!
//! A node is recorded as a folder, and a volume as an empty file in it. Each record is written
//! before the resource is created, and removed after it is deleted, which needs no disk space.
//! Nothing is synced: nodes and volumes do not survive a reboot either.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::PathBuf,
};

use crate::{
    cloud::Inventory,
    host::{at, folder, unless_gone},
    model::{NodeId, VolumeId},
    protocol::node_folder,
    units::Bytes,
};

/// The file that holds a node's memory size. It is written last, so it also marks a finished
/// launch.
const MEMORY_FILE: &str = "memory";
/// How many deleted ids are remembered. Only a call that is still in flight can be late, so the
/// oldest are forgotten.
const MAX_TOMBSTONES: usize = 4096;

pub(super) struct LocalState {
    folder: PathBuf,
    /// Each node, with its memory size once its launch has finished.
    nodes: BTreeMap<NodeId, Option<Bytes>>,
    volumes: BTreeMap<VolumeId, NodeId>,
    /// The ids of deleted nodes and volumes, which a late repeat of a call must not create again.
    deleted_nodes: BTreeSet<NodeId>,
    deleted_volumes: BTreeSet<VolumeId>,
}

impl LocalState {
    pub(super) fn open(folder: PathBuf) -> Self {
        let (nodes, volumes, deleted_nodes, deleted_volumes) = Default::default();
        let mut state = Self { folder, nodes, volumes, deleted_nodes, deleted_volumes };
        for node in folder::ids_in(&state.folder) {
            let entry = node_folder(&state.folder, node);
            let memory = fs::read_to_string(entry.join(MEMORY_FILE)).unwrap_or_default();
            state.nodes.insert(node, memory.parse().ok().map(Bytes::new));
            state.volumes.extend(folder::ids_in(&entry).into_iter().map(|id: VolumeId| (id, node)));
        }
        state
    }

    pub(super) fn inventory(&self) -> Inventory {
        Inventory {
            nodes: self.nodes.keys().copied().collect(),
            volumes: self.volumes.keys().copied().collect(),
            foreign: 0,
        }
    }

    pub(super) fn memory(&self) -> Bytes {
        self.nodes.values().flatten().copied().sum()
    }

    pub(super) fn has_node(&self, node: NodeId) -> bool {
        self.nodes.contains_key(&node)
    }

    pub(super) fn is_launch_over(&self, node: NodeId) -> bool {
        matches!(self.nodes.get(&node), Some(Some(_))) || self.deleted_nodes.contains(&node)
    }

    pub(super) fn begin_node(&mut self, node: NodeId) -> io::Result<()> {
        folder::ensure_private(&node_folder(&self.folder, node))?;
        self.nodes.insert(node, None);
        Ok(())
    }

    pub(super) fn finish_node(&mut self, node: NodeId, memory: Bytes) -> io::Result<()> {
        let file = node_folder(&self.folder, node).join(MEMORY_FILE);
        fs::write(&file, memory.get().to_string()).map_err(at(&file))?;
        self.nodes.insert(node, Some(memory));
        Ok(())
    }

    pub(super) fn mark_node_deleted(&mut self, node: NodeId) {
        add_tombstone(&mut self.deleted_nodes, node);
    }

    pub(super) fn remove_node(&mut self, node: NodeId) -> io::Result<()> {
        let entry = node_folder(&self.folder, node);
        unless_gone(fs::remove_dir_all(&entry)).map_err(at(&entry))?;
        self.nodes.remove(&node);
        Ok(())
    }

    pub(super) fn has_volume(&self, volume: VolumeId) -> bool {
        self.volumes.contains_key(&volume)
    }

    pub(super) fn is_deleted(&self, volume: VolumeId) -> bool {
        self.deleted_volumes.contains(&volume)
    }

    pub(super) fn volumes_of(&self, node: NodeId) -> Vec<VolumeId> {
        self.volumes.iter().filter(|&(_, &owner)| owner == node).map(|(&id, _)| id).collect()
    }

    pub(super) fn add_volume(&mut self, volume: VolumeId, node: NodeId) -> io::Result<()> {
        let entry = self.entry_of(volume, node);
        fs::write(&entry, "").map_err(at(&entry))?;
        self.volumes.insert(volume, node);
        Ok(())
    }

    pub(super) fn mark_volume_deleted(&mut self, volume: VolumeId) {
        add_tombstone(&mut self.deleted_volumes, volume);
    }

    pub(super) fn remove_volume(&mut self, volume: VolumeId) -> io::Result<()> {
        let Some(&node) = self.volumes.get(&volume) else { return Ok(()) };
        let entry = self.entry_of(volume, node);
        unless_gone(fs::remove_file(&entry)).map_err(at(&entry))?;
        self.volumes.remove(&volume);
        Ok(())
    }

    fn entry_of(&self, volume: VolumeId, node: NodeId) -> PathBuf {
        node_folder(&self.folder, node).join(volume.to_string())
    }
}

fn add_tombstone<Id: Ord>(tombstones: &mut BTreeSet<Id>, id: Id) {
    if tombstones.len() >= MAX_TOMBSTONES {
        tombstones.pop_first();
    }
    tombstones.insert(id);
}
