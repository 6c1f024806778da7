//! Looking up and creating paths within a scope that links cannot leave.

use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

use super::Entry;

/// Where paths are looked up: in a task's tree, or in the allowed folders.
pub(in crate::runner) trait PathScope {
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

/// `top.join(below)`, without a trailing slash when there is nothing below.
pub(in crate::runner) fn join(top: &Path, below: &Path) -> PathBuf {
    top.components().chain(below.components()).collect()
}

pub(in crate::runner) fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

pub(super) fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(|| io::ErrorKind::IsADirectory.into())
}

pub(super) fn unless_exists(made: io::Result<()>) -> io::Result<()> {
    made.or_else(
        |error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) },
    )
}
