//! Private folders in a place that is shared with other users.

use std::{
    fs,
    fs::{DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::Path,
    str::FromStr,
};

use rustix::{
    fs::{Mode, OFlags},
    process::geteuid,
};

use super::{
    at,
    file::{entries, try_lock},
    mounts, tool, unless_gone,
};

const PRIVATE: u32 = 0o700;

/// Creates a folder for this user alone. Fails if anything has that name, even a link.
pub(crate) fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(PRIVATE).create(path).map_err(at(path))
}

/// Creates a folder for this user alone, unless it exists.
pub(crate) fn ensure_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(PRIVATE).recursive(true).create(path).map_err(at(path))
}

/// The ids that name the entries of `folder`. Empty if the folder is missing.
pub(crate) fn ids_in<Id: FromStr>(folder: &Path) -> Vec<Id> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Locks a private folder of this user's until the file is dropped or the process ends. `None` if
/// the folder is locked already, is a link, is someone else's, or can be written by others.
pub(crate) fn try_lock_private(path: &Path) -> io::Result<Option<File>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let Ok(folder) = rustix::fs::open(path, flags, Mode::empty()).map(File::from) else {
        return Ok(None);
    };
    let metadata = folder.metadata()?;
    if metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Ok(None);
    }
    Ok(try_lock(&folder).map_err(at(path))?.then_some(folder))
}

/// Reads a file through the locked folder's handle, so renaming the folder cannot redirect the
/// read.
pub(crate) fn read_locked(folder: &File, name: &str) -> io::Result<String> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    io::read_to_string(File::from(rustix::fs::openat(folder, name, flags, Mode::empty())?))
}

/// Removes a folder, whatever a task has done in it. No link is followed and no mount is entered.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    mounts::detach_below(path)?;
    let removed = fs::remove_dir_all(path).or_else(|_| {
        make_writable(path);
        fs::remove_dir_all(path)
    });
    match removed {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !geteuid().is_root() => {
            remove_as_subordinates(path).map_err(|_| error)
        }
        removed => unless_gone(removed),
    }
    .map_err(at(path))
}

/// A rootless container leaves files under the user's subordinate ids. They can be removed only
/// from a user namespace that has those ids.
fn remove_as_subordinates(path: &Path) -> io::Result<()> {
    let (force, one_filesystem) = ("-rf", "--one-file-system");
    tool::run(
        "unshare",
        &[&"--map-auto", &"--map-root-user", &"rm", &force, &one_filesystem, &path],
    )
    .or_else(|_| tool::run("podman", &[&"unshare", &"rm", &force, &one_filesystem, &path]))
    .map(drop)
}

fn make_writable(top: &Path) {
    let mut paths = vec![top.to_owned()];
    while let Some(path) = paths.pop() {
        if fs::symlink_metadata(&path).is_ok_and(|metadata| metadata.is_dir()) {
            // If this fails, the removal that follows reports the error.
            let _ = fs::set_permissions(&path, Permissions::from_mode(PRIVATE));
            paths.extend(entries(&path));
        }
    }
}
