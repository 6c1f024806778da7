//! Files at paths that a task chose. Each is opened first and judged by what was opened, so no
//! link, and no change between the check and the use, leads anywhere else.

mod allowed;
mod replace;
mod set_id;
mod tree;
mod walk;

pub(super) use allowed::{Allowed, check_allowed};
pub(super) use replace::OWN_PREFIX;
pub(super) use set_id::clear_set_id;
pub(super) use tree::Tree;
pub(super) use walk::{Found, MAX_ENTRIES, glob_matches, matches, walk};

use std::{
    ffi::{OsStr, OsString},
    fs,
    fs::{File, Metadata},
    io,
    io::{Read, Seek, SeekFrom},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use super::stop;
use crate::{host::system, tes::FileType};

/// How much is copied between two looks at whether to stop.
const CHUNK_BYTES: u64 = 8 << 20;

/// Where paths are looked up: in a task's tree, or in the allowed folders.
pub(super) trait Space {
    /// Follows links, as far as they stay in this space.
    fn find(&self, path: &Path) -> io::Result<Entry>;

    /// Makes one folder, unless something has its name.
    fn make_in(&self, parent: &Entry, name: &OsStr) -> io::Result<()>;

    /// Finds a folder, or makes it and its parents.
    fn folder(&self, path: &Path) -> io::Result<Entry> {
        let entry = match self.find(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let (parent, name) = split(path)?;
                self.make_in(&self.folder(parent)?, name)?;
                self.find(path)?
            }
            found => found?,
        };
        if entry.metadata.is_dir() { Ok(entry) } else { Err(io::ErrorKind::NotADirectory.into()) }
    }
}

/// A hold on something, which has not been opened for use: a FIFO would block, and a device act.
pub(super) struct Entry {
    pub handle: File,
    pub metadata: Metadata,
}

impl Entry {
    /// With no check at all.
    pub(super) fn at(path: &Path) -> io::Result<Self> {
        Self::new(system::handle(path)?)
    }

    fn new(handle: File) -> io::Result<Self> {
        Ok(Self { metadata: handle.metadata()?, handle })
    }

    /// A path that leads to this very entry, in this process.
    pub(super) fn pinned(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    /// Where it is on this machine, with no link on the way.
    pub(super) fn real_path(&self) -> io::Result<PathBuf> {
        fs::read_link(self.pinned())
    }

    pub(super) fn identity(&self) -> (u64, u64) {
        (self.metadata.dev(), self.metadata.ino())
    }

    pub(super) fn file_type(&self) -> FileType {
        if self.metadata.is_dir() { FileType::Directory } else { FileType::File }
    }

    pub(super) fn is_executable(&self) -> bool {
        self.metadata.mode() & 0o100 != 0
    }

    pub(super) fn read(&self) -> io::Result<File> {
        match self.metadata.file_type() {
            file_type if file_type.is_file() => File::open(self.pinned()),
            file_type if file_type.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            _ => Err(io::Error::other(walk::SPECIAL)),
        }
    }

    /// Copies its content, its holes and its time, by which tools judge whether an index is stale.
    pub(super) fn copy_to(&self, to: &mut File) -> io::Result<u64> {
        let (mut from, mut size) = (self.read()?, 0);
        'file: while let Some(data) = system::next_data(&from, size)? {
            size = from.seek(SeekFrom::Start(data.start))?;
            to.seek(SeekFrom::Start(size))?;
            loop {
                stop::check()?;
                match io::copy(&mut from.by_ref().take(CHUNK_BYTES.min(data.end - size)), to)? {
                    0 => break 'file,
                    copied => size += copied,
                }
                if size == data.end {
                    break;
                }
            }
        }
        let length = from.metadata()?.len();
        if size < length {
            // It ends in a hole.
            to.set_len(length)?;
            size = length;
        }
        // Some network filesystems keep no times.
        let _ = self.metadata.modified().and_then(|time| to.set_modified(time));
        Ok(size)
    }

    fn names(&self) -> io::Result<Vec<OsString>> {
        let names = fs::read_dir(self.pinned())?.take(MAX_ENTRIES + 1);
        let mut names: Vec<_> = names.map(|one| Ok(one?.file_name())).collect::<io::Result<_>>()?;
        names.sort();
        Ok(names)
    }
}

/// `top.join(below)`, without a trailing slash when there is nothing below.
pub(super) fn join(top: &Path, below: &Path) -> PathBuf {
    top.components().chain(below.components()).collect()
}

pub(super) fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(|| io::ErrorKind::IsADirectory.into())
}

fn unless_there(made: io::Result<()>) -> io::Result<()> {
    made.or_else(
        |error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) },
    )
}
