//! Clearing set-user-ID and set-group-ID bits, with which a task could give its rights to any user
//! of this machine.

use std::{
    fs,
    fs::{Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use jiff::Timestamp;
use rustix::fs::{StatVfsMountFlags, fstatvfs};

use super::Entry;
use crate::{
    host::{at, file::entries, system},
    runner::paths::MAX_DEPTH,
};

const SET_ID: u32 = 0o6000;

/// Clears both bits on the files below `folder` that have changed `since`, and reports each file.
/// No link is followed, even one that another task creates meanwhile.
pub(in crate::runner) fn clear_set_id(
    folder: &Entry,
    since: Timestamp,
    report: &mut dyn FnMut(String),
) {
    if !fstatvfs(&folder.handle).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::NOSUID)) {
        // File times come from a coarser clock, so allow one second.
        Scan { since: since.as_second() - 1, report }.enter(folder, 0);
    }
}

struct Scan<'a> {
    since: i64,
    report: &'a mut dyn FnMut(String),
}

impl Scan<'_> {
    fn enter(&mut self, folder: &Entry, depth: usize) {
        for path in entries(&folder.fd_path()) {
            let is_of_interest = |it: Metadata| it.is_dir() || self.is_new_set_id(&it);
            if path.symlink_metadata().is_ok_and(is_of_interest)
                && let Err(error) = self.visit(&path, depth)
                && error.kind() != io::ErrorKind::NotFound
            {
                (self.report)(format!("a set-ID file may be left: {error}"));
            }
        }
    }

    fn visit(&mut self, path: &Path, depth: usize) -> io::Result<()> {
        let entry = Entry::new(system::handle_unfollowed(path)?)?;
        let real = entry.real_path()?;
        if self.is_new_set_id(&entry.metadata) {
            let plain = Permissions::from_mode(entry.metadata.mode() & !SET_ID);
            fs::set_permissions(entry.fd_path(), plain).map_err(at(&real))?;
            (self.report)(format!("`{}` has lost its set-ID bits", real.display()));
        } else if entry.metadata.is_dir() {
            if depth == MAX_DEPTH {
                return Err(at(&real)(io::Error::other("it is too deep to look into")));
            }
            self.enter(&entry, depth + 1);
        }
        Ok(())
    }

    fn is_new_set_id(&self, metadata: &Metadata) -> bool {
        metadata.is_file() && metadata.mode() & SET_ID != 0 && metadata.ctime() >= self.since
    }
}

#[cfg(test)]
mod tests {
    use std::{os::unix::fs::symlink, time::Duration};

    use super::*;

    #[test]
    fn older_files_folders_and_link_targets_keep_their_bits() {
        let top = tempfile::tempdir().unwrap();
        let paths = ["lent/deep", "lent/deep/tool", "outside"].map(|name| top.path().join(name));
        fs::create_dir_all(&paths[0]).unwrap();
        for path in &paths {
            if !path.exists() {
                fs::write(path, "").unwrap();
            }
            fs::set_permissions(path, Permissions::from_mode(0o6755)).unwrap();
        }
        symlink(top.path(), paths[0].join("up")).unwrap();
        symlink(&paths[2], paths[0].join("alias")).unwrap();
        let modes_after = |since: Timestamp| {
            let mounted = Entry::at(&top.path().join("lent")).unwrap();
            Scan { since: since.as_second(), report: &mut drop }.enter(&mounted, 0);
            paths.each_ref().map(|path| path.metadata().unwrap().mode() & 0o7777)
        };
        let minute = Duration::from_mins(1);
        assert_eq!(modes_after(Timestamp::now() + minute), [0o6755; 3]);
        assert_eq!(modes_after(Timestamp::now() - minute), [0o6755, 0o755, 0o6755]);
    }
}
