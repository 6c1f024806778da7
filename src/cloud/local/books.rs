//! What the local cloud holds, kept on disk so that a successor has it too.
//!
//! A node is a folder, and a volume an empty file in it. Each is entered before the thing is made
//! and struck out after it is undone, which takes no space. Nothing is synced: nodes and volumes do
//! not survive their machine either.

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

/// Written last, so it also says that the launch was finished.
const MEMORY_FILE: &str = "memory";
/// Only a call that is still on its way can be late, so the oldest bars are lifted.
const MOST_BARRED: usize = 4096;

pub(super) struct Books {
    folder: PathBuf,
    /// With the memory of each whose launch was finished.
    nodes: BTreeMap<NodeId, Option<Bytes>>,
    volumes: BTreeMap<VolumeId, NodeId>,
    /// Deleted, so that a late repeat of a call must not bring them back.
    barred_nodes: BTreeSet<NodeId>,
    barred_volumes: BTreeSet<VolumeId>,
}

impl Books {
    pub(super) fn open(folder: PathBuf) -> Self {
        let (nodes, volumes, barred_nodes, barred_volumes) = Default::default();
        let mut books = Self { folder, nodes, volumes, barred_nodes, barred_volumes };
        for node in folder::ids_in(&books.folder) {
            let entry = node_folder(&books.folder, node);
            let memory = fs::read_to_string(entry.join(MEMORY_FILE)).unwrap_or_default();
            books.nodes.insert(node, memory.parse().ok().map(Bytes::new));
            books.volumes.extend(folder::ids_in(&entry).into_iter().map(|id: VolumeId| (id, node)));
        }
        books
    }

    pub(super) fn holdings(&self) -> Inventory {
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
        matches!(self.nodes.get(&node), Some(Some(_))) || self.barred_nodes.contains(&node)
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

    pub(super) fn bar_node(&mut self, node: NodeId) {
        bar(&mut self.barred_nodes, node);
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

    pub(super) fn is_barred(&self, volume: VolumeId) -> bool {
        self.barred_volumes.contains(&volume)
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

    pub(super) fn bar_volume(&mut self, volume: VolumeId) {
        bar(&mut self.barred_volumes, volume);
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

fn bar<Id: Ord>(barred: &mut BTreeSet<Id>, id: Id) {
    if barred.len() >= MOST_BARRED {
        barred.pop_first();
    }
    barred.insert(id);
}
