//! Writing a file atomically in an allowed folder, and rolling the write back.

use std::{
    fs,
    fs::{File, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use uuid::Uuid;

use super::{
    AllowedFolders, Entry,
    scope::{PathScope, is_missing, split},
};
use crate::host::{system, unless_gone};

/// The prefix of the names of snugfit's own files among a task's outputs.
pub(in crate::runner) const OWN_PREFIX: &str = ".snugfit-";

/// A file in an allowed folder, with the temporary and backup files that a task keeps beside it
/// while replacing it.
pub(in crate::runner) struct Replacement {
    /// The paths below go through this handle, so it must stay open.
    _folder: Entry,
    path: PathBuf,
    temporary: PathBuf,
    backup: PathBuf,
}

impl AllowedFolders {
    /// The files that `task` uses to replace `path`. `None` if the parent folder is missing.
    pub(in crate::runner) fn replacement(
        &self,
        path: &Path,
        task: &str,
    ) -> io::Result<Option<Replacement>> {
        match self.find(split(path)?.0) {
            Err(error) if is_missing(&error) => Ok(None),
            folder => self.replacement_in(folder?, path, task).map(Some),
        }
    }

    fn replacement_in(&self, folder: Entry, path: &Path, task: &str) -> io::Result<Replacement> {
        let name = split(path)?.1;
        self.check_access(&folder.real_path()?.join(name))?;
        let id = Uuid::new_v5(&Uuid::nil(), &[task.as_bytes(), b"/", name.as_bytes()].concat());
        let temporary = folder.fd_path().join(format!("{OWN_PREFIX}{}.new", id.simple()));
        let (path, backup) = (folder.fd_path().join(name), temporary.with_extension("old"));
        Ok(Replacement { _folder: folder, path, temporary, backup })
    }

    /// Writes a new file at `path` with `fill`. A link there is replaced. With a `task`, the old
    /// file is kept as a backup until [`Replacement::commit`] or [`Replacement::roll_back`].
    pub(in crate::runner) fn write<T>(
        &self,
        path: &Path,
        mode: u32,
        task: Option<&str>,
        fill: impl FnOnce(&mut File) -> io::Result<T>,
    ) -> io::Result<T> {
        let writer = task.map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
        let open = || self.replacement_in(self.folder(split(path)?.0)?, path, &writer);
        let replacement = open()?;
        unless_gone(fs::remove_file(&replacement.temporary))?;
        // An unnamed file leaves nothing behind if the runner is killed. NFS has no such files.
        let unnamed = system::unnamed_file(split(&replacement.path)?.0, mode).ok();
        let is_unnamed = unnamed.is_some();
        let named =
            || File::options().write(true).create_new(true).mode(mode).open(&replacement.temporary);
        let mut file = unnamed.map_or_else(named, Ok)?;
        let written = fill(&mut file).and_then(|result| {
            file.sync_data()?;
            // Another task that rolls back its outputs may have removed the folder, if it was
            // empty.
            let replacement = open()?;
            if is_unnamed {
                match system::name_file(&file, &replacement.path) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    named => return named.map(|()| result),
                }
                system::name_file(&file, &replacement.temporary)?;
            }
            if task.is_some() {
                replacement.back_up();
            }
            let restore = |_: &io::Error| drop(fs::rename(&replacement.backup, &replacement.path));
            fs::rename(&replacement.temporary, &replacement.path)
                .inspect_err(restore)
                .map(|()| result)
        });
        written.inspect_err(|_| drop(fs::remove_file(&replacement.temporary)))
    }
}

impl Replacement {
    /// The file's metadata. A link is not followed.
    pub(in crate::runner) fn metadata(&self) -> Option<Metadata> {
        self.path.symlink_metadata().ok()
    }

    /// Backs the file up with a hard link. Where that fails, as on SMB or for another user's file,
    /// the file is renamed instead.
    fn back_up(&self) {
        let linked = fs::hard_link(&self.path, &self.backup);
        if linked.is_err_and(|error| error.kind() != io::ErrorKind::AlreadyExists)
            && self.metadata().is_some_and(|it| !it.is_dir())
        {
            // If this fails, so does renaming the new file into place, and that error is reported.
            let _ = fs::rename(&self.path, &self.backup);
        }
    }

    /// Removes the temporary file and the backup, which makes the replacement final.
    pub(in crate::runner) fn commit(&self) -> io::Result<()> {
        unless_gone(fs::remove_file(&self.temporary))
            .and(unless_gone(fs::remove_file(&self.backup)))
    }

    /// Restores the backup. If there is none and `may_remove` is set, removes the new file.
    pub(in crate::runner) fn roll_back(&self, may_remove: bool) -> io::Result<()> {
        match fs::rename(&self.backup, &self.path) {
            Err(error) if is_missing(&error) && may_remove => self.remove()?,
            restored => unless_gone(restored)?,
        }
        self.commit()
    }

    pub(in crate::runner) fn remove(&self) -> io::Result<()> {
        unless_gone(fs::remove_file(&self.path))
    }

    pub(in crate::runner) fn remove_if_empty(&self) {
        // This fails if the folder holds files that others have stored.
        let _ = fs::remove_dir(&self.path);
    }
}
