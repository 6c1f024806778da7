//! A handle through which a file or folder is checked and then used.

use std::{
    ffi::OsString,
    fs,
    fs::{File, Metadata},
    io,
    io::{Read, Seek, SeekFrom},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use crate::{host::system, runner::stop, tes::FileType};

/// The most entries that one input or output may hold. Links to folders can multiply a few entries
/// into billions.
pub(in crate::runner) const MAX_ENTRIES: usize = 1_000_000;
pub(super) const SPECIAL: &str = "it is a FIFO, socket or device, not a file";
/// How much is copied between two checks for a stop signal.
const CHUNK_BYTES: u64 = 8 << 20;

/// A handle to a file or folder that has not been opened for I/O. Opening a FIFO would block, and
/// opening a device could have side effects.
pub(in crate::runner) struct Entry {
    pub handle: File,
    pub metadata: Metadata,
}

impl Entry {
    /// Opens `path` without any access check.
    pub(in crate::runner) fn at(path: &Path) -> io::Result<Self> {
        Self::new(system::handle(path)?)
    }

    pub(super) fn new(handle: File) -> io::Result<Self> {
        Ok(Self { metadata: handle.metadata()?, handle })
    }

    /// A path under `/proc/self/fd` that leads to this very entry, in this process.
    pub(in crate::runner) fn fd_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    /// The entry's path on this machine, with all links resolved.
    pub(in crate::runner) fn real_path(&self) -> io::Result<PathBuf> {
        fs::read_link(self.fd_path())
    }

    pub(in crate::runner) fn identity(&self) -> (u64, u64) {
        (self.metadata.dev(), self.metadata.ino())
    }

    pub(in crate::runner) fn file_type(&self) -> FileType {
        if self.metadata.is_dir() { FileType::Directory } else { FileType::File }
    }

    pub(in crate::runner) fn is_executable(&self) -> bool {
        self.metadata.mode() & 0o100 != 0
    }

    pub(in crate::runner) fn read(&self) -> io::Result<File> {
        match self.metadata.file_type() {
            file_type if file_type.is_file() => File::open(self.fd_path()),
            file_type if file_type.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            _ => Err(io::Error::other(SPECIAL)),
        }
    }

    /// Copies the file's content, holes and modification time. Tools use the time to judge whether
    /// an index is stale.
    pub(in crate::runner) fn copy_to(&self, to: &mut File) -> io::Result<u64> {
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

    pub(super) fn names(&self) -> io::Result<Vec<OsString>> {
        let names = fs::read_dir(self.fd_path())?.take(MAX_ENTRIES + 1);
        let mut names: Vec<_> = names.map(|one| Ok(one?.file_name())).collect::<io::Result<_>>()?;
        names.sort();
        Ok(names)
    }
}
