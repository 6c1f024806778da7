//! A folder on the scratch that stands for the container's root.

use std::{
    ffi::OsStr,
    fs,
    fs::{File, Permissions},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

use super::{
    Entry,
    scope::{PathScope, join, split, unless_exists},
};
use crate::host::{system, unless_gone};

/// Any user may write in a task's folders, since the image chooses the user that runs the task.
const OPEN_TO_ALL: u32 = 0o777;

/// A task's file tree. Links are followed as the task saw them, so an absolute link is resolved
/// from the tree's top. The runner uses the tree only while no executor runs.
pub(in crate::runner) struct Tree {
    top: Entry,
    path: PathBuf,
}

impl Tree {
    pub(in crate::runner) fn make(path: &Path) -> io::Result<Self> {
        unless_exists(fs::create_dir(path))?;
        let tree = Self::open(path)?;
        let sticky = Permissions::from_mode(OPEN_TO_ALL | 0o1000);
        fs::set_permissions(tree.folder(Path::new("/tmp"))?.fd_path(), sticky).map(|()| tree)
    }

    pub(in crate::runner) fn open(path: &Path) -> io::Result<Self> {
        let top = Entry::at(path)?;
        Ok(Self { path: top.real_path()?, top })
    }

    /// The tree's path on this machine.
    pub(in crate::runner) fn path(&self) -> &Path {
        &self.path
    }

    /// The path in the container that `path` leads to.
    pub(in crate::runner) fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let real = self.find(path)?.real_path()?;
        Ok(join(Path::new("/"), real.strip_prefix(&self.path).map_err(io::Error::other)?))
    }

    /// Creates an empty file, in place of any file, link or FIFO at `path`.
    pub(in crate::runner) fn create(&self, path: &Path, is_executable: bool) -> io::Result<File> {
        let (parent, name) = split(path)?;
        let parent = self.folder(parent)?;
        let path = parent.fd_path().join(name);
        unless_gone(fs::remove_file(&path))?;
        let file = File::create_new(path)?;
        let mode = if is_executable { OPEN_TO_ALL } else { OPEN_TO_ALL & !0o111 };
        file.set_permissions(Permissions::from_mode(mode)).map(|()| file)
    }

    /// Creates a symbolic link, unless something has its name.
    pub(in crate::runner) fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (parent, name) = split(path)?;
        let parent = self.folder(parent)?;
        unless_exists(symlink(target, parent.fd_path().join(name)))
    }
}

impl PathScope for Tree {
    fn find(&self, path: &Path) -> io::Result<Entry> {
        Entry::new(system::handle_within(Some(&self.top.handle), path)?)
    }

    fn make_in(&self, parent: &Entry, name: &OsStr) -> io::Result<()> {
        let path = parent.fd_path().join(name);
        let open_up = |()| {
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let folder = File::from(rustix::fs::open(&path, flags, Mode::empty())?);
            folder.set_permissions(Permissions::from_mode(OPEN_TO_ALL))
        };
        unless_exists(fs::create_dir(&path).and_then(open_up))
    }
}
