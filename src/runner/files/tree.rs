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

use super::{Entry, Space, join, split, unless_there};
use crate::host::{system, unless_gone};

/// Any user may write in a task's folders, since its image says who runs it.
const OPEN_TO_ALL: u32 = 0o777;

/// Links are followed as the task saw them, so an absolute one starts again at the tree's top.
/// It is used only while no executor runs.
pub(in crate::runner) struct Tree {
    top: Entry,
    path: PathBuf,
}

impl Tree {
    pub(in crate::runner) fn make(path: &Path) -> io::Result<Self> {
        unless_there(fs::create_dir(path))?;
        let tree = Self::open(path)?;
        let sticky = Permissions::from_mode(OPEN_TO_ALL | 0o1000);
        fs::set_permissions(tree.folder(Path::new("/tmp"))?.pinned(), sticky).map(|()| tree)
    }

    pub(in crate::runner) fn open(path: &Path) -> io::Result<Self> {
        let top = Entry::at(path)?;
        Ok(Self { path: top.real_path()?, top })
    }

    /// Where it is on this machine.
    pub(in crate::runner) fn path(&self) -> &Path {
        &self.path
    }

    /// The path in the container that `path` leads to.
    pub(in crate::runner) fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let real = self.find(path)?.real_path()?;
        Ok(join(Path::new("/"), real.strip_prefix(&self.path).map_err(io::Error::other)?))
    }

    /// A new, empty file in place of whatever file, link or FIFO was there.
    pub(in crate::runner) fn create(&self, path: &Path, is_executable: bool) -> io::Result<File> {
        let (parent, name) = split(path)?;
        let parent = self.folder(parent)?;
        let path = parent.pinned().join(name);
        unless_gone(fs::remove_file(&path))?;
        let file = File::create_new(path)?;
        let mode = if is_executable { OPEN_TO_ALL } else { OPEN_TO_ALL & !0o111 };
        file.set_permissions(Permissions::from_mode(mode)).map(|()| file)
    }

    /// Makes a link, unless something has its name.
    pub(in crate::runner) fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (parent, name) = split(path)?;
        let parent = self.folder(parent)?;
        unless_there(symlink(target, parent.pinned().join(name)))
    }
}

impl Space for Tree {
    fn find(&self, path: &Path) -> io::Result<Entry> {
        Entry::new(system::handle_within(Some(&self.top.handle), path)?)
    }

    fn make_in(&self, parent: &Entry, name: &OsStr) -> io::Result<()> {
        let path = parent.pinned().join(name);
        let open_up = |()| {
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let folder = File::from(rustix::fs::open(&path, flags, Mode::empty())?);
            folder.set_permissions(Permissions::from_mode(OPEN_TO_ALL))
        };
        unless_there(fs::create_dir(&path).and_then(open_up))
    }
}
