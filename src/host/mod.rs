//! Linux: this machine's size, cgroups, processes, devices and filesystems.

pub(crate) mod accounting;
pub(crate) mod attempt_folder;
pub(crate) mod cgroup;
pub(crate) mod cpus;
#[cfg(feature = "test-hooks")]
mod crash_point;
pub(crate) mod device;
pub(crate) mod device_lock;
mod device_mapper;
pub(crate) mod distribution;
pub(crate) mod file;
pub(crate) mod filesystem;
pub(crate) mod folder;
pub(crate) mod footprint;
pub(crate) mod gpus;
pub(crate) mod headroom;
mod ioctl;
pub(crate) mod journal;
pub(crate) mod keeper;
pub(crate) mod loop_device;
mod machine;
pub(crate) mod machine_memory;
pub(crate) mod membership;
pub(crate) mod memory;
pub(crate) mod mounts;
pub(crate) mod names;
pub(crate) mod network;
pub(crate) mod oom_score;
pub(crate) mod pipe_tail;
pub(crate) mod process;
pub(crate) mod scratch;
pub(crate) mod swap;
pub(crate) mod system;
pub(crate) mod thin;
pub(crate) mod tool;

pub(crate) use machine::{Machine, machine};

use std::{
    fs,
    fs::File,
    io,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// Locking that ignores poisoning by another thread's panic, so that clean-up still happens.
pub(crate) trait Locked<T> {
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Adds `path` to an error's message, and keeps the error's kind.
pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Treats `NotFound` as success, so that a removal can be repeated.
pub(crate) fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Replaces `file` atomically, so that no reader sees a partial write.
pub(crate) fn write_atomically(file: &Path, content: &[u8]) -> io::Result<()> {
    let draft = file.with_added_extension("draft");
    fs::write(&draft, content).and_then(|()| fs::rename(&draft, file)).map_err(at(file))
}

/// Like [`write_atomically`], for a file that only its owner may read and that must outlast a crash.
pub(crate) fn write_private(file: &Path, content: &[u8]) -> io::Result<()> {
    let draft = file.with_added_extension("draft");
    let write = || {
        unless_gone(fs::remove_file(&draft))?;
        let mut out = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        out.write_all(content)?;
        out.sync_all()?;
        fs::rename(&draft, file)
    };
    write().map_err(at(file))
}

/// The number after `key` in a kernel file of `key value` lines.
pub(crate) fn keyed_number(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next() == Some(key)).then(|| words.next()?.parse().ok())?
    })
}
