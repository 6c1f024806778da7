//! The block devices behind a paid cloud's volumes and local disks, as the machine finds them.
//!
//! A device is known only by what the cloud wrote into it or by where the cloud put it. Its size,
//! its kernel name and the order of arrival prove nothing.

mod provider;
mod survey;
mod temporary;
#[cfg(test)]
mod tests;

use std::{
    fs, io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

pub(super) use self::provider::detect_provider;
use self::survey::{Identity, entries, survey};
use crate::{host::device, protocol::DeviceName, units::Bytes};

/// How long a paid cloud is expected to take over the first growth.
pub(super) const CLOUD_DELIVERY: Duration = Duration::from_secs(30);
/// This is well within a boot deadline, so that the server hears of a device that never comes.
const ARRIVAL_TIMEOUT: Duration = Duration::from_mins(2);
/// Azure allows itself this long to show a disk's new size.
const ENLARGEMENT_TIMEOUT: Duration = Duration::from_mins(10);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) struct CloudDevices {
    /// The folder that holds `dev` and `sys`.
    root: PathBuf,
    waits: bool,
}

impl CloudDevices {
    pub(crate) fn here() -> Self {
        Self { root: "/".into(), waits: true }
    }

    /// The device that is called `name`. If a stale link gives two of that name, neither counts.
    pub(crate) fn find(&self, name: &DeviceName) -> Option<PathBuf> {
        only(self.all(&Identity::Volume(name.clone())))
    }

    /// The cloud's name for `device`, if it is a whole volume.
    pub(crate) fn name_of(&self, device: &Path) -> Option<DeviceName> {
        let device = device.canonicalize().ok()?;
        let identities = survey(&self.root).into_iter().filter(|(_, path)| *path == device);
        match only(identities.collect())? {
            (Identity::Volume(name), _) => Some(name),
            _ => None,
        }
    }

    /// Waits until the volume has arrived with at least `size`, or is no longer wanted.
    pub(crate) fn await_volume(
        &self,
        name: &DeviceName,
        size: Bytes,
        is_wanted: impl Fn() -> bool,
    ) -> io::Result<PathBuf> {
        let device = self.retry(ARRIVAL_TIMEOUT, &is_wanted, || {
            self.find(name).ok_or_else(|| {
                self.rescan_bus(name);
                io::Error::other(format!("no device is {name}; {}", cure(name)))
            })
        })?;
        self.retry(ENLARGEMENT_TIMEOUT, &is_wanted, || match device::size(&device)? {
            found if found < size => {
                self.rescan_size(&device);
                Err(io::Error::other(format!("{name} should have {size} but has {found}")))
            }
            _ => Ok(()),
        })?;
        Ok(device)
    }

    /// The disks that come with the machine, which must add up to at least `size`.
    pub(crate) fn await_local_disks(&self, size: Bytes) -> io::Result<Vec<PathBuf>> {
        let total = |disks: &[PathBuf]| -> io::Result<Bytes> {
            disks.iter().map(|it| device::size(it)).sum()
        };
        let look = || {
            let mut disks = self.all(&Identity::Local);
            let temporary = only(self.all(&Identity::Temporary));
            let temporary = if total(&disks)? < size { temporary } else { None };
            disks.extend(temporary.clone());
            match total(&disks)? {
                found if found < size => Err(io::Error::other(format!(
                    "the machine should come with {size} of disk, but {found} was found; \
                     exclude its type, or correct local_disk_gib in the catalog"
                ))),
                _ => Ok((disks, temporary)),
            }
        };
        let (disks, temporary) = self.retry(ARRIVAL_TIMEOUT, || true, look)?;
        temporary.map(|disk| temporary::take_over(&self.root, &disk)).transpose()?;
        Ok(disks)
    }

    fn all(&self, wanted: &Identity) -> Vec<PathBuf> {
        let found = survey(&self.root).into_iter().filter(|(identity, _)| identity == wanted);
        found.map(|(_, device)| device).collect()
    }

    fn retry<T>(
        &self,
        timeout: Duration,
        is_wanted: impl Fn() -> bool,
        look: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        let deadline = Instant::now() + timeout;
        let mut pause = FIRST_PAUSE;
        loop {
            match look() {
                Err(_) if self.waits && Instant::now() < deadline && is_wanted() => {
                    thread::sleep(pause)
                }
                outcome => return outcome,
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Azure's SCSI controllers do not always announce a new disk.
    fn rescan_bus(&self, name: &DeviceName) {
        if let DeviceName::AzureLun(lun) = name {
            for (_, host) in entries(&self.root.join("sys/class/scsi_host")) {
                write_if_present(&host.join("scan"), &format!("- - {lun}"));
            }
        }
    }

    /// Azure does not always announce a new size. A disk has one of these files, by its bus.
    fn rescan_size(&self, device: &Path) {
        let disk = self.root.join("sys/block").join(device.file_name().unwrap_or_default());
        write_if_present(&disk.join("device/rescan"), "1");
        write_if_present(&disk.join("device/rescan_controller"), "1");
    }
}

/// A failure is ignored, because the wait then ends with an error about what is missing.
fn write_if_present(file: &Path, text: &str) {
    if file.exists() {
        let _ = fs::write(file, text);
    }
}

fn only<T>(found: Vec<T>) -> Option<T> {
    <[T; 1]>::try_from(found).ok().map(|[one]| one)
}

fn cure(name: &DeviceName) -> &'static str {
    match name {
        DeviceName::Ebs(_) => "the image needs the nvme driver",
        DeviceName::Xen(_) => "the image's kernel must keep Xen's device names",
        DeviceName::Google(_) => "the image needs Google's guest environment, for its udev rules",
        DeviceName::AzureLun(_) => "the image needs the hv_storvsc or nvme driver",
    }
}
