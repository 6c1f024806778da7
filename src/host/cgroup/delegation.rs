//! Cgroup v2's rule that a cgroup has either processes or limited children, never both.
//!
//! A login session's cgroup holds the shell as well as snugfit. Its processes are moved into a leaf
//! cgroup, where they stay under the same limits, and are moved back when the last other child
//! cgroup has been removed.

use std::{fs::File, io, path::Path};

use super::cgroupfs::{make_folder, processes_in, read, subfolders, write};
use crate::host::{at, unless_gone};

pub(super) const LEAF: &str = "snugfit.others";
/// Processes that fork while they are being moved need another round.
const ROUNDS: usize = 20;

/// Makes `folder` with the memory controller, and the cpu controller if its parent has it.
pub(super) fn create(folder: &Path) -> io::Result<()> {
    let parent = folder.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let _lock = lock(parent)?;
    let request = controllers(parent, '+')?;
    if !request.contains("memory") {
        return Err(at(parent)(io::Error::other("the memory controller is not enabled")));
    }
    make_folder(folder)?;
    let enable = || write(parent, "cgroup.subtree_control", &request);
    match enable() {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
            let leaf = parent.join(LEAF);
            make_folder(&leaf)?;
            move_processes(parent, &leaf, enable)
        }
        result => result,
    }
}

/// Undoes what [`create`] changed in the parent of `folder`, unless another child still needs it.
pub(super) fn restore_parent(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|parent| parent.join(LEAF).exists()) else {
        return Ok(());
    };
    let _lock = lock(parent)?;
    if subfolders(parent) != [LEAF] {
        return Ok(());
    }
    write(parent, "cgroup.subtree_control", &controllers(parent, '-')?)?;
    let leaf = parent.join(LEAF);
    move_processes(&leaf, parent, || unless_gone(std::fs::remove_dir(&leaf)).map_err(at(&leaf)))
}

/// Keeps concurrent runs from undoing each other's changes.
fn lock(folder: &Path) -> io::Result<File> {
    let file = File::open(folder).map_err(at(folder))?;
    file.lock().map_err(at(folder))?;
    Ok(file)
}

fn controllers(folder: &Path, sign: char) -> io::Result<String> {
    let available = read(folder, "cgroup.controllers")?;
    let wanted = available.split_whitespace().filter(|name| ["cpu", "memory"].contains(name));
    Ok(wanted.map(|name| format!("{sign}{name} ")).collect())
}

/// Moves every process from `from` to `to`, repeatedly, until `then` succeeds. `then` is an
/// operation that needs `from` to be empty.
fn move_processes(from: &Path, to: &Path, then: impl Fn() -> io::Result<()>) -> io::Result<()> {
    for _ in 0..ROUNDS {
        for process in processes_in(from) {
            // The process may have ended. One that cannot be moved makes `then` fail.
            let _ = write(to, "cgroup.procs", &process.as_raw_nonzero().to_string());
        }
        if then().is_ok() {
            return Ok(());
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    then()
}
