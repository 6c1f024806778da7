//! Reading and writing the folders and files of the cgroup filesystem.

use std::{
    fs,
    fs::File,
    io,
    io::Write,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use rustix::process::Pid;

use crate::{
    host::{at, unless_gone},
    units::Bytes,
};

/// A killed process can take this long to leave a write to a slow disk.
pub(super) const EXIT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn processes_in(folder: &Path) -> Vec<Pid> {
    let listed = read(folder, "cgroup.procs").unwrap_or_default();
    listed.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)).collect()
}

pub(super) fn subfolders(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}

pub(super) fn make_folder(folder: &Path) -> io::Result<()> {
    match fs::create_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result.map_err(at(folder)),
    }
}

/// Retries, because a cgroup stays busy for a moment after its last process has exited.
pub(super) fn remove_folder(folder: &Path) -> io::Result<()> {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while folder.exists() {
        match fs::remove_dir(folder) {
            Err(error)
                if error.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline =>
            {
                thread::sleep(Duration::from_millis(5));
            }
            result => return unless_gone(result).map_err(at(folder)),
        }
    }
    Ok(())
}

pub(super) fn read(folder: &Path, name: &str) -> io::Result<String> {
    let path = folder.join(name);
    fs::read_to_string(&path).map_err(at(&path))
}

pub(super) fn size(folder: &Path, name: &str) -> Option<Bytes> {
    read(folder, name).ok()?.trim().parse().ok().map(Bytes::new)
}

pub(super) fn write(folder: &Path, name: &str, value: &str) -> io::Result<()> {
    let path = folder.join(name);
    let file = File::options().write(true).open(&path);
    file.and_then(|mut file| file.write_all(value.as_bytes())).map_err(at(&path))
}
