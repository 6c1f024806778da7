//! The cgroups that `--cgroup-parent` needs under v1, where Docker takes one path for all hierarchies.
//!
//! Docker would create the missing cgroups and never remove them. The ones created here have the
//! sticky bit, which tells the last task that uses one that it may remove it.

use std::{
    fs,
    fs::DirBuilder,
    io,
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use crate::host::{at, mounts};

const STICKY: u32 = 0o1000;
/// Another task may remove an empty ancestor before its child is created, so creation is retried.
const TRIES: usize = 10;

pub(super) fn make(path: &Path) -> io::Result<()> {
    for folder in folders(path)? {
        let make = || DirBuilder::new().recursive(true).mode(STICKY | 0o755).create(&folder);
        let is_settled = |made: &io::Result<()>| {
            !made.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        let made = std::iter::repeat_with(make).take(TRIES).find(is_settled);
        made.unwrap_or_else(make).map_err(at(&folder))?;
    }
    Ok(())
}

/// Removes the cgroups that [`make`] created. One that is still in use is left for its last user to
/// remove.
pub(in crate::runner::runtime) fn remove(path: &Path) -> io::Result<()> {
    for folder in folders(path)? {
        let is_made_here = |it: &&Path| it.metadata().is_ok_and(|it| it.mode() & 0o7022 == STICKY);
        let made = folder.ancestors().skip_while(|it| !it.exists()).take_while(is_made_here);
        let _ = made.into_iter().try_for_each(fs::remove_dir);
    }
    Ok(())
}

fn folders(path: &Path) -> io::Result<Vec<PathBuf>> {
    let hierarchies =
        mounts::all()?.into_iter().filter(|mount| mount.fs_type.starts_with("cgroup"));
    let is_system_mount = |mount: &mounts::Mount| mount.point.starts_with("/sys/fs/cgroup");
    let below = |mount: mounts::Mount| Some(mount.point.join(path.strip_prefix(mount.root).ok()?));
    Ok(hierarchies.filter(is_system_mount).filter_map(below).collect())
}
