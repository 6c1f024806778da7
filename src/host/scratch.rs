//! What a scratch is made of: a thin pool, or one filesystem right on its devices.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    device::Uuid,
    filesystem,
    filesystem::Filesystem,
    thin,
    thin::{Pool, Sampler},
    tool,
};
use crate::{growth::BackendKind, units::Bytes};

/// A mounted scratch. Each change can be repeated after a crash.
#[derive(Debug)]
pub(crate) enum ScratchBackend {
    /// When it is full, writes are refused. Of these, snugfit makes only btrfs.
    Plain(Filesystem),
    /// When it is full, writes wait.
    Thin(Arc<Sampler>),
}

/// The kind of scratch to make here: the `wanted` one, or else the best that the machine has.
pub(crate) fn choose(wanted: Option<BackendKind>) -> io::Result<BackendKind> {
    let check = |kind| match kind {
        BackendKind::Thin => thin::check_support().map(|()| kind),
        BackendKind::Btrfs => tool::find("mkfs.btrfs").map(|_| kind),
    };
    let chosen = match wanted {
        Some(kind) => check(kind).map_err(|why| format!("scratch.backend is {kind}, but {why}")),
        None => check(BackendKind::Thin).or_else(|first| {
            check(BackendKind::Btrfs).map_err(|second| format!("{first}, and {second}"))
        }),
    };
    chosen.map_err(io::Error::other)
}

/// Checks that the kernel allows mounting this `kind` on `folder`, by trying a `blank` device.
pub(crate) fn try_mounting(kind: BackendKind, blank: &Path, folder: &Path) -> io::Result<()> {
    let filesystem = match kind {
        BackendKind::Thin => "xfs",
        BackendKind::Btrfs => "btrfs",
    };
    filesystem::try_mounting(filesystem, blank, folder)
}

/// What tells one scratch from the others on its machine.
#[derive(Clone, Copy)]
pub(crate) struct ScratchPlace<'a> {
    pub kind: BackendKind,
    pub uuid: &'a Uuid,
    pub mount: &'a Path,
}

impl ScratchPlace<'_> {
    /// Formats `devices` as one scratch that may grow to `largest`, and mounts it.
    pub(crate) fn make(self, devices: &[PathBuf], largest: Bytes) -> io::Result<()> {
        let (first, others) = devices.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        if let Some(pool) = self.pool()? {
            return pool.make(devices, largest);
        }
        filesystem::make_btrfs(first, self.uuid, self.mount)?;
        let filesystem = Filesystem::at(self.mount)?;
        let added = filesystem.devices()?;
        let mut lacking = others.iter().filter(|device| !added.contains(device));
        lacking.try_for_each(|device| filesystem.add_device(device, self.uuid))
    }

    /// Fails unless [`Self::make`] has mounted it.
    pub(crate) fn open(self) -> io::Result<ScratchBackend> {
        match self.pool()? {
            Some(pool) => pool.check_made().map(|()| ScratchBackend::Thin(Sampler::new(pool))),
            None => Filesystem::at(self.mount).map(ScratchBackend::Plain),
        }
    }

    /// Undoes [`Self::make`], after which the devices can go. This waits for no space.
    pub(crate) fn remove(self) -> io::Result<()> {
        self.pool()?.map_or_else(|| filesystem::unmount(self.mount), |pool| pool.remove())
    }

    /// `None` for a kind that has no pool.
    pub(crate) fn pool(self) -> io::Result<Option<Pool>> {
        (self.kind == BackendKind::Thin).then(|| Pool::new(self.uuid, self.mount)).transpose()
    }
}

impl ScratchBackend {
    pub(crate) fn sampler(&self) -> Option<&Arc<Sampler>> {
        match self {
            Self::Plain(_) => None,
            Self::Thin(sampler) => Some(sampler),
        }
    }

    pub(crate) fn devices(&self) -> io::Result<Vec<PathBuf>> {
        match self {
            Self::Plain(filesystem) => filesystem.devices(),
            Self::Thin(sampler) => sampler.pool().disks(),
        }
    }

    pub(crate) fn can_add_devices(&self) -> bool {
        match self {
            Self::Plain(filesystem) => filesystem.can_add_devices(),
            Self::Thin(_) => true,
        }
    }

    /// Puts a new device to use, or the new part of one that was enlarged. A new device must be
    /// blank or have the scratch's `uuid`.
    pub(crate) fn grow_onto(&self, device: &Path, uuid: &Uuid) -> io::Result<()> {
        match self {
            Self::Thin(sampler) => sampler.pool().grow_onto(&[device.to_owned()]),
            _ if self.devices()?.iter().any(|known| known == device) => self.fill_devices(),
            Self::Plain(filesystem) => filesystem.add_device(device, uuid),
        }
    }

    /// Grows to the full size of the devices.
    pub(crate) fn fill_devices(&self) -> io::Result<()> {
        match self {
            Self::Plain(filesystem) => filesystem.fill_devices(),
            Self::Thin(sampler) => sampler.pool().grow_onto(&self.devices()?),
        }
    }

    /// With less than this free, writes are refused.
    pub(crate) fn unusable(&self) -> io::Result<Bytes> {
        match self {
            Self::Plain(filesystem) => filesystem.unusable(),
            Self::Thin(_) => Ok(Bytes::ZERO),
        }
    }

    /// An id that is unique among the machine's scratches. A pool's and a btrfs's outlast a reboot.
    pub(crate) fn id(&self) -> io::Result<u64> {
        match self {
            Self::Plain(filesystem) => filesystem.id(),
            Self::Thin(sampler) => Ok(sampler.pool().id()),
        }
    }
}
