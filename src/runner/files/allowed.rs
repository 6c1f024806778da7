//! The folders of this machine that the operator has opened to tasks.

use std::{
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    Entry,
    scope::{PathScope, unless_exists},
};
use crate::{host::system, protocol::RunnerSettings};

/// The folders that tasks may use. A link may lead from one allowed folder to another, and nowhere
/// else.
pub(in crate::runner) struct AllowedFolders {
    folders: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
}

impl AllowedFolders {
    pub(in crate::runner) fn new(settings: &RunnerSettings, also_hidden: &[&Path]) -> Self {
        let hidden = settings.hidden_paths.iter().map(PathBuf::as_path);
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        Self {
            // These paths are not resolved again: a nested one may have been replaced by a link.
            folders: settings.allowed_paths.clone(),
            hidden: hidden.chain(also_hidden.iter().copied()).map(real).collect(),
        }
    }

    /// Real paths that no task may see.
    pub(in crate::runner) fn hidden(&self) -> &[PathBuf] {
        &self.hidden
    }

    /// Checks that `entry` is a folder that can be mounted whole into a task, where its use is
    /// unchecked. Such a folder must hold no hidden path.
    pub(in crate::runner) fn check_mountable(&self, entry: Entry) -> io::Result<Entry> {
        let real = entry.real_path()?;
        if self.hidden.iter().any(|hidden| hidden.starts_with(&real)) {
            return Err(io::Error::other(
                "it holds the server's own files; name a folder below it",
            ));
        }
        if entry.metadata.is_dir() { Ok(entry) } else { Err(io::ErrorKind::NotADirectory.into()) }
    }

    /// Checks that no task can redirect the path of a mounted folder, for a runtime that mounts by
    /// path. The folder must be directly in an allowed folder and hold none, so that none of its
    /// parents is ever mounted into a task.
    pub(in crate::runner) fn check_stable_path(&self, entry: &Entry) -> io::Result<()> {
        let real = entry.real_path()?;
        let is_child = self.folders.iter().any(|folder| real.parent() == Some(folder.as_path()));
        if is_child && !self.folders.iter().any(|folder| folder.starts_with(&real)) {
            return Ok(());
        }
        Err(io::Error::other(
            "a container is lent only a folder that is directly in an allowed folder and holds \
             none; move it, or give its parent to --allow-path",
        ))
    }

    /// Checks a real path. A hidden path counts as missing, so a copy of its parent folder skips
    /// it.
    pub(super) fn check_access(&self, real: &Path) -> io::Result<()> {
        let is_hidden = self.hidden.iter().any(|hidden| real.starts_with(hidden));
        check_allowed(real, &self.folders, &self.hidden).map_err(|fault| match is_hidden {
            true => io::Error::new(io::ErrorKind::NotFound, fault),
            false => io::Error::other(format!("once its links are followed, {fault}")),
        })
    }
}

impl PathScope for AllowedFolders {
    fn find(&self, path: &Path) -> io::Result<Entry> {
        let entry = Entry::new(system::handle_within(None, path)?)?;
        self.check_access(&entry.real_path()?).map(|()| entry)
    }

    fn make_in(&self, parent: &Entry, name: &OsStr) -> io::Result<()> {
        self.check_access(&parent.real_path()?.join(name))?;
        unless_exists(fs::create_dir(parent.fd_path().join(name)))
    }
}

/// Checks a path as it is written, without following links.
pub(in crate::runner) fn check_allowed(
    path: &Path,
    allowed: &[PathBuf],
    hidden: &[PathBuf],
) -> Result<(), String> {
    if hidden.iter().any(|hidden| path.starts_with(hidden)) {
        return Err("it is among the server's own files, which no task may use".to_owned());
    }
    if allowed.iter().any(|folder| path.starts_with(folder)) {
        return Ok(());
    }
    let names: Vec<_> = allowed.iter().map(|folder| folder.to_string_lossy()).collect();
    let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    Err(format!("it is outside the allowed folders ({names}); add its folder with --allow-path"))
}
