//! Block devices on sparse files. The file is the device's identity: numbers are reused.
//!
//! The kernel knows a file by its real path, so paths given here must have no symbolic links.

use std::{
    fs::{self, File},
    io,
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::{at, tool, unless_gone};
use crate::units::Bytes;

/// Makes the sparse `file` and a device on it, unless they exist, and returns the device.
pub(crate) fn attach(file: &Path, size: Bytes) -> io::Result<PathBuf> {
    if let Some(device) = find(file)? {
        return Ok(device);
    }
    extend(file, size)?;
    let device = tool::run("losetup", &[&"--find", &"--show", &"--sector-size=4096", &file])?;
    // This keeps data from being cached twice. Some filesystems refuse, and work without.
    let _ = tool::run("losetup", &[&"--direct-io=on", &device]);
    Ok(device.into())
}

/// Makes the attached `file` and its device at least `size` large.
pub(crate) fn enlarge(file: &Path, size: Bytes) -> io::Result<()> {
    let device = find(file)?.ok_or(io::ErrorKind::NotFound)?;
    extend(file, size)?;
    tool::run("losetup", &[&"--set-capacity", &device]).map(drop)
}

/// Removes `file` and its device. A device that is still in use goes with its last user.
pub(crate) fn delete(file: &Path) -> io::Result<()> {
    if let Some(device) = find(file)? {
        tool::run("losetup", &[&"--detach", &device])?;
    }
    unless_gone(fs::remove_file(file)).map_err(at(file))
}

/// The device on `file`, if there is one.
pub(crate) fn find(file: &Path) -> io::Result<Option<PathBuf>> {
    let wanted = [file.as_os_str().as_bytes(), b"\n"].concat();
    let devices = Path::new("/sys/block");
    for entry in fs::read_dir(devices).map_err(at(devices))? {
        let entry = entry?;
        if fs::read(entry.path().join("loop/backing_file")).is_ok_and(|name| name == wanted) {
            return Ok(Some(Path::new("/dev").join(entry.file_name())));
        }
    }
    Ok(None)
}

fn extend(path: &Path, size: Bytes) -> io::Result<()> {
    let open = File::options().write(true).create(true).truncate(false).mode(0o600).open(path);
    open.and_then(|file| file.set_len(size.get().max(file.metadata()?.len()))).map_err(at(path))
}
