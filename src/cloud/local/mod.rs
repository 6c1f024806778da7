//! This machine as a cloud: a node is a cgroup, and a volume is a loop device on a sparse file.

mod books;
mod launcher;

pub(crate) use launcher::LaunchedCloud;

use std::{
    io,
    path::PathBuf,
    sync::{Condvar, Mutex},
    time::Duration,
};

use self::books::Books;
use super::{Cloud, Inventory, calls::node_type_of};
use crate::{
    catalog::{Catalog, EngineKind, Enlarging, VolumeType},
    host::{Locked, cgroup::Cgroup, headroom, loop_device},
    model::{Backing, CloudCall, CloudError, Launch, NodeId, VolumeId, VolumeSpec},
    protocol::{local_disk_file, volume_file},
    units::Bytes,
};

/// The `cloud.local.*` settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LocalCloudSettings {
    /// How long it takes to make, enlarge or delete a volume.
    pub disk_delay: Duration,
    /// Whether volumes can be enlarged.
    pub live_resize: bool,
    /// Whether to use cgroups and loop devices where they are to be had.
    pub isolate: bool,
    /// The shell command that starts and ends a node's machine.
    pub launcher: Option<String>,
}

impl Default for LocalCloudSettings {
    fn default() -> Self {
        Self { disk_delay: Duration::ZERO, live_resize: true, isolate: true, launcher: None }
    }
}

impl LocalCloudSettings {
    /// The volumes that the local cloud has, whatever the catalog says.
    pub(crate) fn volume_type(&self) -> VolumeType {
        let enlarging = if self.live_resize { Enlarging::Freely } else { Enlarging::Never };
        VolumeType { enlarging, ..VolumeType::sparse_file() }
    }
}

/// What nodes and volumes are made of. What is missing is only kept on the books.
#[derive(Clone, Debug)]
pub(crate) struct LocalHardware {
    /// The most that all nodes together may have.
    pub memory: Bytes,
    /// The parent of the nodes' cgroups, each of which is named by its node's id.
    pub cgroup: Option<Cgroup>,
    /// The folder of the volumes' files.
    pub volumes: Option<PathBuf>,
    /// The folder in which the books are kept.
    pub state_folder: PathBuf,
    /// Whether a full disk only puts a call off, since somebody will make room.
    pub waits_for_space: bool,
}

pub(crate) struct LocalCloud {
    settings: LocalCloudSettings,
    hardware: LocalHardware,
    catalog: Catalog,
    /// Held throughout a change, so that the books always say what exists.
    books: Mutex<Books>,
    is_hurried: Mutex<bool>,
    hurried: Condvar,
}

impl Cloud for LocalCloud {
    fn call(&self, call: &CloudCall) -> Result<(), CloudError> {
        match call {
            CloudCall::Launch(launch) => self.launch(launch),
            CloudCall::DeleteNode(node) => {
                self.delete_node(&mut self.books.locked(), *node).map_err(unfinished)
            }
            CloudCall::Attach { node, volume } => {
                self.check_room()?;
                self.delay();
                self.attach(&mut self.books.locked(), *node, *volume)
            }
            CloudCall::Enlarge(volume) => self.enlarge(*volume),
            CloudCall::DeleteVolume(volume) => {
                self.delay();
                self.delete_volume(&mut self.books.locked(), *volume).map_err(unfinished)
            }
        }
    }

    fn list(&self) -> Result<Inventory, CloudError> {
        Ok(self.books.locked().holdings())
    }

    fn skip_waits(&self) {
        *self.is_hurried.locked() = true;
        self.hurried.notify_all();
    }
}

impl LocalCloud {
    /// It has whatever an earlier one left on the books.
    pub(crate) fn new(
        settings: LocalCloudSettings,
        hardware: LocalHardware,
        catalog: Catalog,
    ) -> Self {
        let (is_hurried, hurried) = Default::default();
        let books = Mutex::new(Books::open(hardware.state_folder.clone()));
        Self { settings, hardware, catalog, books, is_hurried, hurried }
    }

    fn launch(&self, launch: &Launch) -> Result<(), CloudError> {
        let memory =
            self.catalog.usable(node_type_of(launch, &self.catalog)?, EngineKind::Local).memory;
        // Refuse before the delay, as a cloud does.
        self.check_room()?;
        self.check_quota(&self.books.locked(), launch.node, memory)?;
        if launch.volumes().next().is_some() {
            self.delay();
        }
        let mut books = self.books.locked();
        if books.is_launch_over(launch.node) {
            return Ok(());
        }
        self.check_quota(&books, launch.node, memory)?;
        self.make_node(&mut books, launch, memory).inspect_err(|_| {
            // The first error is the one to tell. What cannot be deleted stays in the listing.
            let _ = self.delete_node(&mut books, launch.node);
        })
    }

    fn check_room(&self) -> Result<(), CloudError> {
        if self.hardware.waits_for_space && headroom::is_full(&self.hardware.state_folder) {
            let message = "the disk of the state folder is full; free some of it";
            return Err(CloudError::Denied(message.to_owned()));
        }
        Ok(())
    }

    /// Cpus are nominal, but memory is real. The first node is allowed whatever its size.
    fn check_quota(&self, books: &Books, node: NodeId, memory: Bytes) -> Result<(), CloudError> {
        let (taken, limit) = (books.memory(), self.hardware.memory);
        if taken == Bytes::ZERO || books.has_node(node) || taken + memory <= limit {
            return Ok(());
        }
        let message =
            format!("a further node would take more than this machine's {limit} of memory");
        Err(CloudError::Quota { message, cpus: None })
    }

    fn make_node(
        &self,
        books: &mut Books,
        launch: &Launch,
        memory: Bytes,
    ) -> Result<(), CloudError> {
        books.begin_node(launch.node).map_err(refused)?;
        if let Some(cgroup) = self.cgroup_of(launch.node) {
            // Each task's own cgroup says whether it may swap.
            cgroup.create().and_then(|()| cgroup.limit_memory(memory, true)).map_err(refused)?;
        }
        let backing = launch.scratch.map(|scratch| scratch.backing);
        if let (Some(folder), Some(Backing::LocalDisk(scratch))) = (&self.hardware.volumes, backing)
        {
            let size = EngineKind::Local.volume_for(scratch);
            let size = self.settings.volume_type().round_up(size).unwrap_or(size);
            loop_device::attach(&local_disk_file(folder, launch.node), size).map_err(refused)?;
        }
        launch.volumes().try_for_each(|volume| self.attach(books, launch.node, volume))?;
        books.finish_node(launch.node, memory).map_err(refused)
    }

    fn delete_node(&self, books: &mut Books, node: NodeId) -> io::Result<()> {
        books.bar_node(node);
        if let Some(cgroup) = self.cgroup_of(node) {
            cgroup.remove()?;
        }
        for volume in books.volumes_of(node) {
            self.delete_volume(books, volume)?;
        }
        if let Some(folder) = &self.hardware.volumes {
            loop_device::delete(&local_disk_file(folder, node))?;
        }
        books.remove_node(node)
    }

    fn attach(
        &self,
        books: &mut Books,
        node: NodeId,
        volume: VolumeSpec,
    ) -> Result<(), CloudError> {
        if !books.has_node(node) || books.is_barred(volume.id) {
            return Err(CloudError::NotFound);
        }
        books.add_volume(volume.id, node).map_err(refused)?;
        let Some(file) = self.file_of(volume.id) else { return Ok(()) };
        loop_device::attach(&file, volume.size).map(drop).map_err(|error| {
            // As with a launch, the first error is the one to tell.
            let _ = self.delete_volume(books, volume.id);
            refused(error)
        })
    }

    fn enlarge(&self, volume: VolumeSpec) -> Result<(), CloudError> {
        if !self.settings.live_resize {
            return Err(CloudError::Unsupported);
        }
        self.delay();
        let books = self.books.locked();
        if !books.has_volume(volume.id) {
            return Err(CloudError::NotFound);
        }
        let file = self.file_of(volume.id);
        file.map_or(Ok(()), |file| loop_device::enlarge(&file, volume.size).map_err(refused))
    }

    fn delete_volume(&self, books: &mut Books, volume: VolumeId) -> io::Result<()> {
        books.bar_volume(volume);
        if let Some(file) = self.file_of(volume) {
            loop_device::delete(&file)?;
        }
        books.remove_volume(volume)
    }

    fn delay(&self) {
        let (is_hurried, delay) = (self.is_hurried.locked(), self.settings.disk_delay);
        drop(self.hurried.wait_timeout_while(is_hurried, delay, |is_hurried| !*is_hurried));
    }

    fn cgroup_of(&self, node: NodeId) -> Option<Cgroup> {
        Some(self.hardware.cgroup.as_ref()?.child(&node.to_string()))
    }

    fn file_of(&self, volume: VolumeId) -> Option<PathBuf> {
        Some(volume_file(self.hardware.volumes.as_ref()?, volume))
    }
}

fn refused(error: io::Error) -> CloudError {
    CloudError::Invalid(error.to_string())
}

fn unfinished(error: io::Error) -> CloudError {
    CloudError::OutcomeUnknown(error.to_string())
}

#[cfg(test)]
mod tests;
