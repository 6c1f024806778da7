//! Azure's temporary disk, which the image formats and mounts before any script runs.

use std::{io, path::Path};

use crate::host::{at, mounts, system, tool};

/// The only files on the disk when Azure hands it over.
const STOCK_FILES: [&str; 2] = ["lost+found", "DATALOSS_WARNING_README.txt"];

/// Makes `disk` blank, if its one partition is mounted and seen to be empty. In any other state it
/// is left as it is, and so is formatted only if it was blank already.
pub(super) fn take_over(root: &Path, disk: &Path) -> io::Result<()> {
    let link = |name| root.join("dev/disk/azure").join(name).canonicalize().ok();
    let (Some(partition), None) = (link("resource-part1"), link("resource-part2")) else {
        return Ok(());
    };
    let mut mounted = mounts::all()?;
    mounted.retain(|mount| mount.source.canonicalize().is_ok_and(|it| it == partition));
    let [mount] = &mounted[..] else { return Ok(()) };
    let mut files = mount.point.read_dir().map_err(at(&mount.point))?.flatten();
    let is_data = |name: &str| !STOCK_FILES.iter().any(|known| known.eq_ignore_ascii_case(name));
    if let Some(file) = files.find(|file| is_data(&file.file_name().to_string_lossy())) {
        return Err(io::Error::other(format!(
            "the temporary disk holds {} and is left untouched; keep node.setup_script off it",
            file.path().display()
        )));
    }
    drop(files);
    if mount.root != Path::new("/") {
        return Ok(());
    }
    system::unmount(&mount.point).map_err(at(&mount.point))?;
    tool::run("wipefs", &[&"--all", &partition])?;
    tool::run("wipefs", &[&"--all", &disk]).map(drop)
}
