//! Files at paths that a task chose. Each is opened first and then checked through its handle, so
//! neither a link nor a change between the check and the use can redirect it.

mod allowed;
mod replace;
mod set_id;
mod tree;
mod walk;

pub(super) use allowed::{AllowedFolders, check_allowed};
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

/// How much is copied between two checks for a stop signal.
const CHUNK_BYTES: u64 = 8 << 20;

/// Where paths are looked up: in a task's tree, or in the allowed folders.
pub(super) trait PathScope {
    /// Opens `path`. Links are followed only while they stay in this scope.
    fn find(&self, path: &Path) -> io::Result<Entry>;

    /// Creates one folder in `parent`, unless something has that name.
    fn make_in(&self, parent: &Entry, name: &OsStr) -> io::Result<()>;

    /// Finds a folder, or creates it and its parents.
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

/// A handle to a file or folder that has not been opened for I/O. Opening a FIFO would block, and
/// opening a device could have side effects.
pub(super) struct Entry {
    pub handle: File,
    pub metadata: Metadata,
}

impl Entry {
    /// Opens `path` without any access check.
    pub(super) fn at(path: &Path) -> io::Result<Self> {
        Self::new(system::handle(path)?)
    }

    fn new(handle: File) -> io::Result<Self> {
        Ok(Self { metadata: handle.metadata()?, handle })
    }

    /// A path under `/proc/self/fd` that leads to this very entry, in this process.
    pub(super) fn fd_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    /// The entry's path on this machine, with all links resolved.
    pub(super) fn real_path(&self) -> io::Result<PathBuf> {
        fs::read_link(self.fd_path())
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
            file_type if file_type.is_file() => File::open(self.fd_path()),
            file_type if file_type.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            _ => Err(io::Error::other(walk::SPECIAL)),
        }
    }

    /// Copies the file's content, holes and modification time. Tools use the time to judge whether
    /// an index is stale.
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
            // The file ends in a hole.
            to.set_len(length)?;
            size = length;
        }
        // Some network filesystems keep no times.
        let _ = self.metadata.modified().and_then(|time| to.set_modified(time));
        Ok(size)
    }

    fn names(&self) -> io::Result<Vec<OsString>> {
        let names = fs::read_dir(self.fd_path())?.take(MAX_ENTRIES + 1);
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

fn unless_exists(made: io::Result<()>) -> io::Result<()> {
    made.or_else(
        |error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) },
    )
}
