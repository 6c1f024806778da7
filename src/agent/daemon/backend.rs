//! What a scratch is made of: a btrfs over its devices.
//!
//! This is the only file of the daemon that knows that. Another kind of scratch is another case of
//! each method here; the watcher sees no more of it than its [`Reading`]s.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{
    growth::Reading,
    host::{device::Uuid, filesystem, filesystem::Filesystem, system},
    units::Bytes,
};

/// A mounted scratch. Each change can be repeated after a crash.
pub(in crate::agent) struct ScratchBackend {
    mount: PathBuf,
    filesystem: Filesystem,
}

impl ScratchBackend {
    /// Formats the devices as one scratch and mounts it.
    pub(super) fn make(
        first: &Path,
        others: &[PathBuf],
        uuid: &Uuid,
        mount: &Path,
    ) -> io::Result<()> {
        filesystem::make_btrfs(first, uuid, mount)?;
        for device in others {
            let filesystem = Filesystem::at(mount)?;
            if !filesystem.devices()?.contains(device) {
                filesystem.add_device(device, uuid)?;
            }
        }
        Ok(())
    }

    pub(super) fn open(mount: &Path) -> io::Result<Self> {
        Ok(Self { mount: mount.to_owned(), filesystem: Filesystem::at(mount)? })
    }

    /// Undoes [`Self::make`], after which the devices can go.
    pub(in crate::agent) fn remove(mount: &Path) -> io::Result<()> {
        filesystem::unmount(mount)
    }

    /// Puts a new device to use, or the new part of one that was enlarged.
    pub(super) fn grow_onto(&self, device: &Path, uuid: &Uuid) -> io::Result<()> {
        if self.filesystem.devices()?.iter().any(|known| known == device) {
            self.filesystem.fill_devices()
        } else {
            self.filesystem.add_device(device, uuid)
        }
    }

    /// This runs under the watcher's lock, so it must never wait for a disk.
    pub(super) fn read(&self) -> io::Result<Reading> {
        self.filesystem.read()
    }

    /// With less than this free, writes are refused.
    pub(super) fn unusable(&self) -> io::Result<Bytes> {
        self.filesystem.unusable()
    }

    /// What the scratch holds, if it really is full.
    ///
    /// Btrfs can look full while it has room: it counts deleted files until they are committed,
    /// and data that overwrites a file until it is written. A sync settles both. A file that was
    /// deleted while it was being written is left to a kernel thread, which no sync waits for.
    pub(super) fn used_if_full(&self) -> io::Result<Option<Bytes>> {
        if self.used_if_full_after_sync()?.is_none() {
            return Ok(None);
        }
        self.filesystem.reclaim()?;
        self.used_if_full_after_sync()
    }

    fn used_if_full_after_sync(&self) -> io::Result<Option<Bytes>> {
        system::sync_filesystem(&self.mount)?;
        let reading = self.read()?;
        Ok((reading.free < self.unusable()?).then_some(reading.used))
    }
}
