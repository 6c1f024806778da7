//! Private folders in a place that is shared with other users.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags},
    process::geteuid,
};

use super::{at, mounts, unless_gone};

const PRIVATE: u32 = 0o700;

/// Makes a folder for this user alone. Anything of that name, a link included, is an error.
pub(crate) fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(PRIVATE).create(path).map_err(at(path))
}

/// Locks a private folder of this user's until the file is dropped or the process ends. Gives
/// nothing if it is locked already, or is a link, or is someone else's, or others can write to it.
pub(crate) fn try_lock_private(path: &Path) -> io::Result<Option<File>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let Ok(folder) = rustix::fs::open(path, flags, Mode::empty()).map(File::from) else {
        return Ok(None);
    };
    let metadata = folder.metadata()?;
    if metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Ok(None);
    }
    match folder.try_lock() {
        Ok(()) => Ok(Some(folder)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(at(path)(error)),
    }
}

/// Reads a file in the very folder that was locked, whatever has its name by now.
pub(crate) fn read_locked(folder: &File, name: &str) -> io::Result<String> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    io::read_to_string(File::from(rustix::fs::openat(folder, name, flags, Mode::empty())?))
}

/// Removes a folder, whatever a task has done in it. It follows no link and enters no mount.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    mounts::detach_below(path)?;
    let removed = fs::remove_dir_all(path).or_else(|_| {
        make_writable(path);
        fs::remove_dir_all(path)
    });
    unless_gone(removed).map_err(at(path))
}

fn make_writable(top: &Path) {
    let mut paths = vec![top.to_owned()];
    while let Some(path) = paths.pop() {
        if fs::symlink_metadata(&path).is_ok_and(|metadata| metadata.is_dir()) {
            // If this fails, the removal says why.
            let _ = fs::set_permissions(&path, Permissions::from_mode(PRIVATE));
            paths.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|e| e.path()));
        }
    }
}
