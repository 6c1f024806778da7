//! The agent's folder, its mount points, and its own program.

use std::{
    fs, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    host::{at, keeper},
    model::ScratchId,
};

/// Returns the folder's real path, because the mount table has no symbolic links.
pub(super) fn make_folder(folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder).and_then(|()| folder.canonicalize()).map_err(at(folder))
}

pub(super) fn mount_point(folder: &Path, scratch: ScratchId) -> PathBuf {
    folder.join(scratch.to_string())
}

/// `snugfit agent`, with `name` as its name in lists of processes.
pub(super) fn this_program(name: &str) -> Command {
    let mut command = Command::new(keeper::THIS_PROGRAM);
    command.arg0(name).arg("agent");
    command
}
