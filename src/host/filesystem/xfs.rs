//! A very large XFS for a thin device.

use std::{ffi::CString, fs, fs::File, io, path::Path};

use rustix::fs::{XattrFlags, setxattr};

use crate::{
    host::{at, device::DeviceNumber, ioctl, system, tool},
    units::Bytes,
};

pub(in crate::host) const MKFS: &str = "mkfs.xfs";
const BLOCK: Bytes = Bytes::new(4096);
/// The smallest log that `mkfs.xfs` makes. By default a filesystem this large has one of 2 GiB.
pub(in crate::host) const LOG: Bytes = Bytes::mib(64);
/// The blocks that a large XFS keeps from its users by default.
const USUAL_RESERVE: u64 = 8192;
/// Containers may use files with this label, and new files inherit it.
const SELINUX_LABEL: &[u8] = b"system_u:object_r:container_file_t:s0";

/// With no device for the `log`, the filesystem holds it.
pub(in crate::host) fn format(device: DeviceNumber, log: Option<DeviceNumber>) -> io::Result<()> {
    // Aligning files to the pool's blocks would leave gaps in them. Volumes that are added later
    // may have larger sectors than the first.
    let log = format!("{}size={}", log_option(log)?, LOG.get());
    let (sizes, device) = (format!("size={}", BLOCK.get()), device.path()?);
    tool::run(
        MKFS,
        &[&"-qfK", &"-d", &"noalign", &"-l", &log, &"-b", &sizes, &"-s", &sizes, &device],
    )
    .map(drop)
}

pub(in crate::host) fn mount(
    device: DeviceNumber,
    log: Option<DeviceNumber>,
    folder: &Path,
) -> io::Result<()> {
    fs::create_dir_all(folder).map_err(at(folder))?;
    // Copies of one filesystem share its UUID. `allocsize` stops XFS from allocating ahead of a
    // file's end, which would count as used and leave gaps in the pool's blocks.
    let (log, page) = (log_option(log)?, system::page_size().get());
    let options = format!("nouuid,discard,{log}logbsize=256k,allocsize={page}");
    system::mount("xfs", &device.path()?, folder, &CString::new(options)?)
        .map_err(|error| io::Error::other(format!("cannot mount XFS: {error}")))
}

fn log_option(log: Option<DeviceNumber>) -> io::Result<String> {
    log.map_or(Ok(String::new()), |log| Ok(format!("logdev={},", log.path()?.display())))
}

/// Finishes a mount. This can be repeated.
pub(in crate::host) fn configure(device: DeviceNumber, folder: &Path) -> io::Result<()> {
    // By default XFS retries a failed write of metadata for ever, and its users wait as long.
    let errors = Path::new("/sys/fs/xfs").join(device.name()?).join("error/metadata");
    let retries = errors.join("EIO/max_retries");
    fs::write(&retries, "0").map_err(at(&retries))?;
    if Path::new("/sys/fs/selinux/enforce").exists() {
        // A policy that lacks the label has no confined containers either.
        let _ = setxattr(folder, "security.selinux", SELINUX_LABEL, XattrFlags::empty());
    }
    Ok(())
}

/// Keeps `amount` of the free space from the filesystem's users, in place of any earlier amount.
pub(in crate::host) fn withhold(folder: &File, amount: Bytes) -> io::Result<()> {
    ioctl::reserve_xfs_blocks(folder, USUAL_RESERVE + amount.get() / BLOCK.get())
}
