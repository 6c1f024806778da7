//! The thin devices that a pool's volumes are made of, and their template.
//!
//! A volume's id in the pool is part of its device's UUID. The device is made first and removed
//! last, so whatever takes space can be found from a device.
//!
//! Each volume has its log on a second device, which keeps nothing. No volume is mounted twice, so
//! no log is replayed. A log in the pool would need a block before deleted files could free theirs.

use std::io;

use super::{layout::BLOCK, pool::Pool};
use crate::{
    host::{
        device::DeviceNumber,
        device_mapper::{MappedDevice, SECTOR, Target},
        filesystem::xfs,
    },
    units::Bytes,
};

/// The template's device stays, with a table that fails all I/O, to record the size of a volume.
const TEMPLATE: &str = "template";
pub(super) const TEMPLATE_ID: u32 = 0;
const LOG_TARGET: &str = "zero";
/// The kernel keeps one number for a pool's owner, the transaction id. snugfit stores this in it once
/// the template is formatted, and later the bytes that an empty volume counts as used.
pub(super) const FORMATTED: u64 = 1;

impl Pool {
    /// How much an empty volume has of the pool: a block for each allocation group, which has a TiB,
    /// and one for the last sector. A log that a volume holds itself counts as its use.
    pub(super) fn mapped_when_empty(&self) -> io::Result<Bytes> {
        Ok(BLOCK * (self.volume_size()?.get() / Bytes::tib(1).get() + 1))
    }

    pub(super) fn make_template(&self, size: Bytes) -> io::Result<()> {
        let (name, _changing) = (self.name(TEMPLATE), self.lock());
        self.disconnect(&name)?;
        self.create(TEMPLATE_ID, &format!("create_thin {TEMPLATE_ID}"))?;
        let device = self.mapper.activate(&name, "", &[self.thin_table(size, TEMPLATE_ID)?])?;
        xfs::format(device, self.make_log(&name)?)?;
        self.disconnect(&name).and_then(|_| self.remove_log(&name))?;
        self.message(&format!("set_transaction_id 0 {FORMATTED}"))
    }

    /// Makes the log of the thin device `name`. There is none if the kernel lacks dm-zero, as
    /// Container-Optimized OS does.
    pub(super) fn make_log(&self, name: &str) -> io::Result<Option<DeviceNumber>> {
        if !self.mapper.has_target(LOG_TARGET) {
            return Ok(None);
        }
        let table = Target::new(xfs::LOG, LOG_TARGET, String::new());
        self.mapper.activate(&log_of(name), "", &[table]).map(Some)
    }

    /// A crash can come between failing a log and failing its thin device.
    pub(super) fn has_failed_log(&self, name: &str) -> bool {
        let table = self.mapper.table(&log_of(name)).unwrap_or_default();
        table.iter().any(|target| target.kind != LOG_TARGET)
    }

    pub(super) fn remove_log(&self, name: &str) -> io::Result<()> {
        self.mapper.remove(&log_of(name))
    }

    pub(super) fn unused_id(&self) -> io::Result<u32> {
        let mut used = vec![TEMPLATE_ID];
        for part in self.thin_devices()? {
            used.extend(self.mapper.find(&self.name(&part))?.as_ref().and_then(id_of));
        }
        Ok((0..).find(|id| !used.contains(id)).unwrap_or_default())
    }

    pub(super) fn volume_size(&self) -> io::Result<Bytes> {
        let table = self.mapper.table(&self.name(TEMPLATE))?;
        table.first().map(|it| it.length).ok_or_else(|| io::Error::other("it has no template"))
    }

    pub(super) fn thin_table(&self, size: Bytes, id: u32) -> io::Result<Target> {
        Ok(Target::new(size, "thin", format!("{} {id}", self.number()?)))
    }

    /// Gives a thin device a table that fails all I/O. Returns the table that it had.
    pub(super) fn disconnect(&self, name: &str) -> io::Result<Option<Target>> {
        // With a working log, XFS would carry on after a write of data has failed.
        self.replace_with_error(&log_of(name), LOG_TARGET)?;
        self.replace_with_error(name, "thin")
    }

    fn replace_with_error(&self, name: &str, kind: &str) -> io::Result<Option<Target>> {
        self.mapper.drop_unused_table(name)?;
        let target = self.mapper.table(name)?.into_iter().find(|target| target.kind == kind);
        if let Some(Target { length, .. }) = target {
            self.mapper.load(name, &[Target::new(length, "error", String::new())])?;
        }
        Ok(target)
    }

    /// Sends the `message` that creates a thin device, in place of any that a crash has left.
    pub(super) fn create(&self, id: u32, message: &str) -> io::Result<()> {
        match self.message(message) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                self.delete(id).and_then(|()| self.message(message))
            }
            created => created,
        }
    }

    /// Frees a thin device's blocks, if the pool has it and still works.
    pub(super) fn delete(&self, id: u32) -> io::Result<()> {
        match self.status()?.map(|_| self.message(&format!("delete {id}"))) {
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

fn log_of(name: &str) -> String {
    format!("{name}-log")
}

pub(super) fn id_of(device: &MappedDevice) -> Option<u32> {
    device.uuid.rsplit('-').next()?.parse().ok()
}

/// From the status of a thin device. `None` if that has been failed.
pub(super) fn mapped(status: &[Target]) -> Option<Bytes> {
    let thin = status.iter().find(|target| target.kind == "thin")?;
    Some(SECTOR * thin.parameters.split_whitespace().next()?.parse().ok()?)
}
