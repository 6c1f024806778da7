//! Putting a file in an allowed folder, where it appears whole or not at all, and taking it back.

use std::{
    fs,
    fs::{File, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use uuid::Uuid;

use super::{Allowed, Entry, Space, is_missing, split};
use crate::host::{system, unless_gone};

/// How the names of snugfit's own files among a task's outputs begin.
pub(in crate::runner) const OWN_PREFIX: &str = ".snugfit-";

/// A name in an allowed folder, with those that a task uses beside it while it replaces the file.
pub(in crate::runner) struct Slot {
    /// The paths lead through this handle.
    _folder: Entry,
    path: PathBuf,
    draft: PathBuf,
    former: PathBuf,
}

impl Allowed {
    /// Nothing if the folder is missing.
    pub(in crate::runner) fn slot(&self, path: &Path, task: &str) -> io::Result<Option<Slot>> {
        match self.find(split(path)?.0) {
            Err(error) if is_missing(&error) => Ok(None),
            folder => self.slot_in(folder?, path, task).map(Some),
        }
    }

    fn slot_in(&self, folder: Entry, path: &Path, task: &str) -> io::Result<Slot> {
        let name = split(path)?.1;
        self.admit(&folder.real_path()?.join(name))?;
        let id = Uuid::new_v5(&Uuid::nil(), &[task.as_bytes(), b"/", name.as_bytes()].concat());
        let draft = folder.pinned().join(format!("{OWN_PREFIX}{}.new", id.simple()));
        let (path, former) = (folder.pinned().join(name), draft.with_extension("old"));
        Ok(Slot { _folder: folder, path, draft, former })
    }

    /// Has `fill` write a new file for `path`. A link there is replaced. With a `task`, what was
    /// there is kept until [`Slot::settle`] or [`Slot::take_back`].
    pub(in crate::runner) fn write<T>(
        &self,
        path: &Path,
        mode: u32,
        task: Option<&str>,
        fill: impl FnOnce(&mut File) -> io::Result<T>,
    ) -> io::Result<T> {
        let writer = task.map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
        let open = || self.slot_in(self.folder(split(path)?.0)?, path, &writer);
        let slot = open()?;
        unless_gone(fs::remove_file(&slot.draft))?;
        // A file with no name goes with a runner that is killed. NFS has no such files.
        let unnamed = system::unnamed_file(split(&slot.path)?.0, mode).ok();
        let is_unnamed = unnamed.is_some();
        let named = || File::options().write(true).create_new(true).mode(mode).open(&slot.draft);
        let mut file = unnamed.map_or_else(named, Ok)?;
        let written = fill(&mut file).and_then(|result| {
            file.sync_data()?;
            // Another task that takes back its outputs may have removed the folder, if it was empty.
            let slot = open()?;
            if is_unnamed {
                match system::name_file(&file, &slot.path) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    named => return named.map(|()| result),
                }
                system::name_file(&file, &slot.draft)?;
            }
            if task.is_some() {
                slot.keep_former();
            }
            let put_back = |_: &io::Error| drop(fs::rename(&slot.former, &slot.path));
            fs::rename(&slot.draft, &slot.path).inspect_err(put_back).map(|()| result)
        });
        written.inspect_err(|_| drop(fs::remove_file(&slot.draft)))
    }
}

impl Slot {
    /// Of a link itself.
    pub(in crate::runner) fn metadata(&self) -> Option<Metadata> {
        self.path.symlink_metadata().ok()
    }

    /// Where no link can be made, as on SMB or to another user's file, it is moved aside.
    fn keep_former(&self) {
        let linked = fs::hard_link(&self.path, &self.former);
        if linked.is_err_and(|error| error.kind() != io::ErrorKind::AlreadyExists)
            && self.metadata().is_some_and(|it| !it.is_dir())
        {
            // Then the new file cannot take its place either, and that is reported.
            let _ = fs::rename(&self.path, &self.former);
        }
    }

    /// Lets go of the file that was replaced.
    pub(in crate::runner) fn settle(&self) -> io::Result<()> {
        unless_gone(fs::remove_file(&self.draft)).and(unless_gone(fs::remove_file(&self.former)))
    }

    /// Puts back the file that was replaced. If none is kept, it removes the new one if it `may`.
    pub(in crate::runner) fn take_back(&self, may: bool) -> io::Result<()> {
        match fs::rename(&self.former, &self.path) {
            Err(error) if is_missing(&error) && may => self.remove()?,
            restored => unless_gone(restored)?,
        }
        self.settle()
    }

    pub(in crate::runner) fn remove(&self) -> io::Result<()> {
        unless_gone(fs::remove_file(&self.path))
    }

    pub(in crate::runner) fn remove_if_empty(&self) {
        // It may hold what others have stored.
        let _ = fs::remove_dir(&self.path);
    }
}
