//! Making, failing and removing a pool's volumes. Each change can be repeated after a crash.

use std::{
    fs,
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rustix::fs::{StatVfs, statvfs};

use super::{
    devices::{FORMATTED, TEMPLATE_ID, id_of, mapped},
    helper,
    helper::Action,
    pool::{LEAST_DATA, POLL, Pool},
};
use crate::{
    host::{at, device::DeviceNumber, device_mapper::Target, ioctl, mounts, unless_gone},
    model::Attempt,
    units::Bytes,
};

const SHARED: &str = "shared";
/// The mode of the shared volume until the pool has been made. It is of no use to anyone else.
const UNFINISHED: u32 = 0o4000;
/// A device whose name ends in this discards the blocks of a volume that has been failed.
const DISCARDING: &str = "-discard";
const LEAST_SIZE: Bytes = Bytes::tib(16);
const MOST_SIZE: Bytes = Bytes::tib(256);
/// XFS has an allocation group for each TiB, and each takes a little of the pool in each volume.
const POOL_PER_TIB: Bytes = Bytes::mib(16);
/// A volume that takes longer to unmount is failed, which drops what it has not written.
const UNMOUNT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum VolumeName {
    Shared,
    Task(Attempt),
}

impl VolumeName {
    fn parse(part: &str) -> Option<Self> {
        if part == SHARED { Some(Self::Shared) } else { Attempt::from_name(part).map(Self::Task) }
    }

    fn part(self) -> String {
        match self {
            Self::Shared => SHARED.to_owned(),
            Self::Task(attempt) => attempt.name(),
        }
    }
}

impl Pool {
    /// Makes the pool on `disks`, and mounts its shared volume. Volumes look at least as large as
    /// `largest`, where the pool has room to format that.
    pub(crate) fn make(&self, disks: &[PathBuf], largest: Bytes) -> io::Result<()> {
        self.grow_onto(disks)?;
        let status = self.working_status()?;
        if status.transaction < FORMATTED {
            let affordable = Bytes::tib((status.capacity - LEAST_DATA).get() / POOL_PER_TIB.get());
            let size = largest.min(affordable).clamp(LEAST_SIZE, MOST_SIZE);
            self.make_template(size.round_up_to(Bytes::tib(1)))?;
        }
        let ((device, log), mount) = (self.snapshot(VolumeName::Shared)?, &self.mount);
        if status.transaction <= FORMATTED {
            helper::run(device, mount, vec![Action::Mount { log }, Action::SetMode(UNFINISHED)])?;
            let empty = statvfs(mount).map_err(io::Error::from).map_err(at(mount))?;
            self.message(&format!("set_transaction_id {FORMATTED} {}", used(&empty).get()))?;
        }
        // This comes last, so that a script can wait for it.
        helper::run(device, mount, vec![Action::Mount { log }, Action::SetMode(0o1777)])
    }

    /// Fails unless [`Self::make`] has got to its end, and the shared volume is still mounted.
    pub(crate) fn check_made(&self) -> io::Result<()> {
        let is_unfinished = self.status()?.is_some_and(|status| status.transaction <= FORMATTED);
        let lacks_mode =
            || fs::metadata(&self.mount).is_ok_and(|it| it.mode() & 0o7777 == UNFINISHED);
        if is_unfinished || !self.is_mounted()? || lacks_mode() {
            return Err(at(&self.mount)(io::Error::other("no thin scratch is mounted here")));
        }
        Ok(())
    }

    /// Whether the shared volume is at its mount point, even if it has been failed.
    pub(crate) fn is_mounted(&self) -> io::Result<bool> {
        let Some(device) = self.device(VolumeName::Shared) else { return Ok(false) };
        let device = device.path()?;
        // A filesystem that has been failed cannot be examined, so the mount table is asked.
        Ok(mounts::all()?.iter().any(|it| it.point == self.mount && it.source == device))
    }

    /// Mounts a task's volume, unless that has been done, and returns where. This waits while the
    /// pool is full.
    pub(crate) fn make_volume(&self, attempt: Attempt) -> io::Result<PathBuf> {
        let volume = VolumeName::Task(attempt);
        let ((device, log), folder) = (self.snapshot(volume)?, self.mount_point(volume));
        helper::run(device, &folder, vec![Action::Mount { log }, Action::SetMode(0o700)])?;
        Ok(folder)
    }

    /// Makes all I/O on a volume fail, that which waits included, and frees its space.
    pub(crate) fn fail_volume(&self, volume: VolumeName) -> io::Result<()> {
        let (name, discarding) =
            (self.name(&volume.part()), self.name(&volume.part()) + DISCARDING);
        let changing = self.lock();
        let table = self.disconnect(&name)?;
        // Deleting a volume discards nothing, so files under the pool would keep its blocks. If this
        // fails, they do so until they are deleted. The device is opened under the lock, after which
        // its number cannot pass to another.
        let open = |table: Target| {
            let (size, device) = (table.length, self.mapper.activate(&discarding, "", &[table])?);
            io::Result::Ok((File::options().write(true).open(device.path()?)?, size))
        };
        let opened = table.filter(|_| self.is_on_files()).and_then(|table| open(table).ok());
        drop(changing);
        let _ = opened.map(|(file, size)| ioctl::discard(&file, Bytes::ZERO..size));
        let _changing = self.lock();
        self.disconnect(&discarding).and_then(|_| self.mapper.remove(&discarding))?;
        self.mapper.find(&name)?.as_ref().and_then(id_of).map_or(Ok(()), |id| self.delete(id))
    }

    /// Makes all I/O on every volume fail. Another process may do this beside the pool's agent.
    pub(crate) fn fail_all(&self) -> io::Result<()> {
        let _changing = self.lock();
        // One failure must not leave the rest waiting.
        let fail = |part: &String| self.disconnect(&self.name(part)).map(drop);
        self.thin_devices()?.iter().map(fail).fold(Ok(()), Result::and)
    }

    /// Whether anything is left of the volume.
    pub(crate) fn has_device(&self, volume: VolumeName) -> bool {
        self.device(volume).is_some()
    }

    /// Whether the volume is mounted, in any mount namespace.
    pub(crate) fn is_open(&self, volume: VolumeName) -> bool {
        self.mapper.find(&self.name(&volume.part())).is_ok_and(|it| it.is_some_and(|it| it.is_open))
    }

    /// Whether the volume exists and has not been failed.
    pub(crate) fn has_volume(&self, volume: VolumeName) -> bool {
        self.mapped(volume).is_some() && !self.has_failed_log(&self.name(&volume.part()))
    }

    /// This deletes no file one by one, and does not wait for a pool that is full.
    pub(crate) fn remove_volume(&self, volume: VolumeName) -> io::Result<()> {
        let (name, folder) = (self.name(&volume.part()), self.mount_point(volume));
        let deadline = Instant::now() + UNMOUNT_TIMEOUT;
        thread::scope(|scope| {
            let unmounting = thread::Builder::new().spawn_scoped(scope, || {
                let unmount = |device| helper::run(device, &folder, vec![Action::Unmount]);
                self.device(volume).map(unmount).transpose()?;
                // This also unmounts the copies in other mount namespaces. The shared volume's
                // folder may be the user's.
                let own = (volume != VolumeName::Shared).then(|| fs::remove_dir(&folder));
                own.map_or(Ok(()), unless_gone).map_err(at(&folder))
            })?;
            // A volume that is failed while mounted fills the kernel's log with errors.
            let may_wait = || self.has_volume(volume) && !self.is_blocked();
            while self.is_open(volume) && may_wait() && Instant::now() < deadline {
                thread::sleep(POLL);
            }
            self.fail_volume(volume)?;
            unmounting.join().map_err(|_| io::Error::other("unmounting failed"))?
        })?;
        let _changing = self.lock();
        self.remove_log(&name).and_then(|()| self.mapper.remove(&name))
    }

    /// Undoes [`Self::make`], however far that got.
    pub(crate) fn remove(&self) -> io::Result<()> {
        let mut outcome = Ok(());
        // One failure must not leave the rest behind.
        for volume in self.volumes()? {
            outcome = outcome.and(self.remove_volume(volume));
        }
        outcome.and(self.remove_unmounted())
    }

    /// As [`Self::remove`], but a volume that is still mounted is failed, and goes with its mount.
    pub(in crate::host) fn remove_unmounted(&self) -> io::Result<()> {
        let mut outcome = self.fail_all();
        for part in self.thin_devices()? {
            outcome = outcome.and(self.mapper.remove(&self.name(&part)));
        }
        outcome.and(self.remove_devices())
    }

    /// A task's volume is beside the shared one, so that neither can block the other.
    pub(crate) fn mount_point(&self, volume: VolumeName) -> PathBuf {
        let mut path = self.mount.clone().into_os_string();
        if let VolumeName::Task(attempt) = volume {
            path.push(format!("-{}", attempt.name()));
        }
        path.into()
    }

    pub(super) fn volumes(&self) -> io::Result<Vec<VolumeName>> {
        Ok(self.thin_devices()?.iter().filter_map(|part| VolumeName::parse(part)).collect())
    }

    pub(super) fn device(&self, volume: VolumeName) -> Option<DeviceNumber> {
        Some(self.mapper.find(&self.name(&volume.part())).ok()??.number)
    }

    /// How much of the pool a volume has, counting the blocks that it shares with the template.
    pub(super) fn mapped(&self, volume: VolumeName) -> Option<Bytes> {
        mapped(&self.mapper.status(&self.name(&volume.part())).ok()?)
    }

    /// Returns the volume's device and its log's. One that nothing has open is made afresh, because
    /// its log cannot be replayed.
    fn snapshot(&self, volume: VolumeName) -> io::Result<(DeviceNumber, Option<DeviceNumber>)> {
        let (name, _changing) = (self.name(&volume.part()), self.lock());
        let id = match self.mapper.find(&name)? {
            Some(device) if device.is_open && self.has_volume(volume) => {
                return Ok((device.number, self.make_log(&name)?));
            }
            Some(device) if device.is_open => {
                return Err(io::Error::other("its volume has failed"));
            }
            Some(device) => id_of(&device),
            None => None,
        };
        let id = id.map_or_else(|| self.unused_id(), Ok)?;
        let uuid = self.name(&id.to_string());
        self.mapper.create(&name, &uuid)?;
        self.disconnect(&name)?;
        self.create(id, &format!("create_snap {id} {TEMPLATE_ID}"))?;
        let table = self.thin_table(self.volume_size()?, id)?;
        Ok((self.mapper.activate(&name, &uuid, &[table])?, self.make_log(&name)?))
    }

    fn is_on_files(&self) -> bool {
        let is_loop = |disk: &Path| disk.to_string_lossy().starts_with("/dev/loop");
        self.disks().is_ok_and(|disks| disks.iter().any(|disk| is_loop(disk)))
    }
}

pub(super) fn used(statistics: &StatVfs) -> Bytes {
    Bytes::new(statistics.f_frsize) * (statistics.f_blocks - statistics.f_bfree)
}
