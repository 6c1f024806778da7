//! Listing a folder, and matching wildcards.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use rustix::io::Errno;

use super::{
    entry::{Entry, MAX_ENTRIES, SPECIAL},
    scope::{PathScope, is_missing, join},
};
use crate::{
    host::at,
    runner::{
        nextflow::{Glob, Progress},
        paths::{MAX_DEPTH, Pattern},
        stop,
    },
    tes::FileType,
};

#[derive(Debug, PartialEq, Eq)]
pub(in crate::runner) enum Found {
    File,
    Folder,
    /// An entry that is not staged, with the reason.
    Skipped(&'static str),
}

/// Lists `top` and everything below it, parents first, with paths relative to `top`. Links are
/// followed.
pub(in crate::runner) fn walk(
    scope: &dyn PathScope,
    top: &Path,
) -> io::Result<Vec<(PathBuf, Found)>> {
    let mut walk = Walk { scope, top, ancestors: Vec::new(), found: Vec::new() };
    match scope.find(top)? {
        entry if entry.metadata.is_dir() => walk.enter(entry, Path::new(""))?,
        entry if entry.metadata.is_file() => walk.found.push((PathBuf::new(), Found::File)),
        _ => return Err(io::Error::other(SPECIAL)),
    }
    Ok(walk.found)
}

struct Walk<'a> {
    scope: &'a dyn PathScope,
    top: &'a Path,
    ancestors: Vec<(u64, u64)>,
    found: Vec<(PathBuf, Found)>,
}

impl Walk<'_> {
    fn enter(&mut self, folder: Entry, relative: &Path) -> io::Result<()> {
        self.found.push((relative.to_owned(), Found::Folder));
        self.ancestors.push(folder.identity());
        for name in folder.names().map_err(at(&join(self.top, relative)))? {
            check_limits(self.found.len(), self.ancestors.len())?;
            let relative = relative.join(name);
            let path = self.top.join(&relative);
            let found = match self.scope.find(&path) {
                Ok(entry) if entry.metadata.is_file() => Found::File,
                Ok(entry) if !entry.metadata.is_dir() => Found::Skipped(SPECIAL),
                Ok(entry) if self.ancestors.contains(&entry.identity()) => {
                    Found::Skipped("it is a link to a folder above it")
                }
                Ok(entry) => {
                    self.enter(entry, &relative)?;
                    continue;
                }
                Err(error) if is_dangling(&error) => {
                    Found::Skipped("it leads to nothing that the task may use")
                }
                Err(error) => return Err(at(&path)(error)),
            };
            self.found.push((relative, found));
        }
        self.ancestors.pop();
        Ok(())
    }
}

/// The paths that match `pattern`, sorted.
pub(in crate::runner) fn matches(
    scope: &dyn PathScope,
    pattern: &Pattern,
) -> io::Result<Vec<PathBuf>> {
    let (mut seen, mut matched) = (BTreeSet::new(), BTreeSet::new());
    let mut pending = vec![(pattern.base.clone(), 0)];
    while let Some((path, position)) = pending.pop() {
        if !seen.insert((path.clone(), position)) {
            continue;
        }
        check_limits(seen.len() + pending.len(), path.iter().skip(1).count())?;
        let entry = match scope.find(&path) {
            Err(error) if is_dangling(&error) => continue,
            found => found.map_err(at(&path))?,
        };
        let Some(part) = pattern.parts.get(position) else {
            matched.insert(path);
            continue;
        };
        if !entry.metadata.is_dir() {
            continue;
        }
        let names = entry.names().map_err(at(&path))?.into_iter().filter(|name| part.matches(name));
        pending.extend(names.map(|name| (path.join(name), position + 1)));
    }
    Ok(matched.into_iter().collect())
}

/// The files and folders below `top` that match `glob`, parents first, with paths relative to
/// `top`. Links are followed, as Nextflow follows them.
pub(in crate::runner) fn glob_matches(
    scope: &dyn PathScope,
    top: &Path,
    glob: &Glob,
) -> io::Result<Vec<(PathBuf, FileType)>> {
    let mut search = Search { scope, top, ancestors: Vec::new(), seen: 0, found: Vec::new() };
    search.enter(&scope.find(top)?, Path::new(""), &glob.start())?;
    Ok(search.found)
}

struct Search<'a> {
    scope: &'a dyn PathScope,
    top: &'a Path,
    ancestors: Vec<(u64, u64)>,
    seen: usize,
    found: Vec<(PathBuf, FileType)>,
}

impl Search<'_> {
    fn enter(&mut self, folder: &Entry, relative: &Path, so_far: &Progress<'_>) -> io::Result<()> {
        self.ancestors.push(folder.identity());
        for name in folder.names().map_err(at(&join(self.top, relative)))? {
            self.seen += 1;
            check_limits(self.seen, self.ancestors.len())?;
            let progress = so_far.after(&name.to_string_lossy());
            let (inside, relative) = (progress.after("/"), relative.join(name));
            if !progress.is_match() && inside.has_failed() {
                continue;
            }
            let path = self.top.join(&relative);
            let entry = match self.scope.find(&path) {
                Err(error) if is_dangling(&error) => continue,
                Ok(entry) if self.ancestors.contains(&entry.identity()) => continue,
                found => found.map_err(at(&path))?,
            };
            if progress.is_match() {
                self.found.push((relative.clone(), entry.file_type()));
            }
            if entry.metadata.is_dir() && !inside.has_failed() {
                self.enter(&entry, &relative, &inside)?;
            }
        }
        self.ancestors.pop();
        Ok(())
    }
}

fn is_dangling(error: &io::Error) -> bool {
    is_missing(error) || Errno::from_io_error(error) == Some(Errno::LOOP)
}

fn check_limits(entries: usize, depth: usize) -> io::Result<()> {
    if entries > MAX_ENTRIES || depth > MAX_DEPTH {
        let limit = format!("{MAX_ENTRIES} entries or {MAX_DEPTH} levels");
        return Err(io::Error::other(format!("it has over {limit}; pack it into an archive")));
    }
    stop::check()
}
