//! Small file helpers that many modules use.

use std::{
    env, fs,
    fs::{File, TryLockError},
    io,
    io::ErrorKind,
    os::fd::RawFd,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;

/// The paths in `folder`. Empty if the folder is missing or cannot be read.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// `None` for a file that has not been written yet, or is truncated.
pub(crate) fn read_json<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

/// Returns whether the lock was taken. It lasts until `file` and every inherited copy are closed.
pub(crate) fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub(crate) fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Closes every descriptor but the standard streams. Call it before anything is opened.
#[expect(unsafe_code, reason = "inherited descriptors have no owner to drop")]
pub(super) fn close_inherited() -> io::Result<()> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = entries.flat_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    // The listing's own descriptor is among them, and is closed by now.
    let is_open = |number: &RawFd| fs::read_link(format!("/proc/self/fd/{number}")).is_ok();
    for number in open.into_iter().filter(|&number| number > 2).filter(is_open) {
        // SAFETY: it is open, and this process has one thread and has opened nothing itself yet.
        unsafe { rustix::io::close(number) };
    }
    Ok(())
}

/// `$XDG_CACHE_HOME/snugfit`, or else `~/.cache/snugfit`. A user with no home has none.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    let given = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(given.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("snugfit"))
}
