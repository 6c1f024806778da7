//! How much room is really left on the filesystem that holds sparse volumes.

use std::{
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use rustix::fs::{statfs, statvfs, syncfs};

use super::{at, keyed_number, tool};
use crate::units::Bytes;

const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58f6;

/// Whether files in `folder` take memory rather than disk.
pub(crate) fn is_in_memory(folder: &Path) -> bool {
    statfs(folder).is_ok_and(|found| [TMPFS_MAGIC, RAMFS_MAGIC].contains(&(found.f_type as u32)))
}

/// What will be free in `folder` once the volumes below it have written what they hold back.
pub(crate) fn measure(folder: &Path) -> io::Result<Bytes> {
    // First, so that what is written back meanwhile counts twice rather than not at all.
    let unwritten = unwritten(folder);
    let stat = statvfs(folder).map_err(|error| at(folder)(error.into()))?;
    // A filesystem without a size has no bound of its own.
    let blocks = if stat.f_blocks == 0 { u64::MAX } else { stat.f_bavail };
    let mut free = Bytes::new(blocks) * stat.f_frsize;
    if is_in_memory(folder) {
        let kib = keyed_number(&fs::read_to_string("/proc/meminfo")?, "MemAvailable:");
        free = kib.map_or(free, |kib| free.min(Bytes::new(kib) * 1024));
    }
    Ok(free - unwritten)
}

/// Makes what is free in the filesystem at `mount` into holes in its volumes' files.
pub(crate) fn trim(mount: &Path) -> io::Result<()> {
    // Deleted data is free only once the deletion is on disk.
    syncfs(fs::File::open(mount).map_err(at(mount))?)?;
    tool::run("fstrim", &[&mount]).map(drop)
}

/// Dirty pages of every btrfs on files below `folder`, those of other runs included.
fn unwritten(folder: &Path) -> Bytes {
    let is_below = |device: PathBuf| {
        fs::read(device.join("loop/backing_file"))
            .is_ok_and(|file| Path::new(std::ffi::OsStr::from_bytes(&file)).starts_with(folder))
    };
    let counter = |file: PathBuf| fs::read_to_string(file).ok()?.trim().parse().ok();
    entries(Path::new("/sys/fs/btrfs"))
        .filter(|filesystem| entries(&filesystem.join("devices")).any(is_below))
        .flat_map(|filesystem| {
            ["bytes_may_use", "bytes_reserved"].map(|n| filesystem.join("allocation/data").join(n))
        })
        .filter_map(counter)
        .map(Bytes::new)
        .sum()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
