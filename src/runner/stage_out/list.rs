//! Listing the files and folders of a task's tree that its outputs name.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use crate::{
    protocol::FileTime,
    runner::{
        files::{Found, PathScope, Tree, glob_matches, is_missing, join, matches, walk},
        location::Location,
        nextflow::{BIN_FOLDER, INPUTS_TAG, Selection},
        plan::{FILE_TO_FOLDER, Output, Plan, Wildcards},
        report::Reporter,
        unchanged::StagedInputs,
    },
    tes::FileType,
};

pub(super) struct Transfer {
    /// The position in the plan of the output that this transfer is part of.
    pub output: usize,
    /// The destination's path, relative to that output's URL.
    pub below: PathBuf,
    pub path: PathBuf,
    pub to: Location,
    pub content: Content,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    File { size: u64, modified: FileTime },
    Folder { is_empty: bool },
}

/// For each output that was not stored: its position in the plan, and the reason.
pub(super) type Faults = Vec<(usize, String)>;

pub(super) struct Lister<'a> {
    pub plan: &'a Plan<'a>,
    pub tree: &'a Tree,
    pub staged: &'a StagedInputs,
    pub reporter: &'a mut Reporter,
}

impl Lister<'_> {
    /// Lists all outputs, with one transfer for each destination.
    pub(super) fn list_all(&mut self, may_be_missing: bool) -> (Vec<Transfer>, Faults) {
        let (mut all, mut faults) = (Vec::new(), Vec::new());
        for (index, output) in self.plan.outputs.iter().enumerate() {
            if output.file_type.is_none() && output.wildcards.is_none() {
                let found = self.tree.find(&output.path).map(|entry| (index, entry.file_type()));
                self.reporter.report.types.outputs.extend(found);
            }
            let path = output.path.display();
            let absent = format!("the task did not make the output `{path}`");
            match self.list(index, output) {
                Ok(transfers) => all.extend(transfers),
                Err(error) if !is_missing(&error) => {
                    faults.push((index, format!("cannot send the output `{path}`: {error}")));
                }
                Err(_) if !output.is_declared => {}
                Err(_) if may_be_missing => self.reporter.note(absent),
                Err(_) => faults.push((index, absent)),
            }
        }
        (self.deduplicate(all), faults)
    }

    /// Keeps one transfer for each destination. A file may be listed both by itself and with its
    /// folder.
    fn deduplicate(&mut self, transfers: Vec<Transfer>) -> Vec<Transfer> {
        let (mut positions, mut kept) = (BTreeMap::new(), Vec::<Transfer>::new());
        for transfer in transfers {
            let position = *positions.entry(transfer.to.place.clone()).or_insert(kept.len());
            match kept.get_mut(position) {
                None => kept.push(transfer),
                Some(earlier) if earlier.path == transfer.path => {}
                Some(earlier) => {
                    if let Content::File { .. } = transfer.content {
                        let (path, other) = (transfer.path.display(), earlier.path.display());
                        self.reporter
                            .note(format!("`{path}` replaces `{other}` at `{}`", transfer.to));
                    }
                    *earlier = transfer;
                }
            }
        }
        kept
    }

    fn list(&mut self, index: usize, output: &Output) -> io::Result<Vec<Transfer>> {
        let tops = match &output.wildcards {
            None => vec![(output.path.clone(), PathBuf::new())],
            Some(Wildcards::Posix { pattern, prefix }) => {
                let placed =
                    |path: PathBuf| Ok((path.clone(), without_prefix(&path, prefix)?.to_owned()));
                matches(self.tree, pattern)?.into_iter().map(placed).collect::<io::Result<_>>()?
            }
            Some(Wildcards::Nextflow(selection)) => {
                let names = self.select(output, selection)?.into_iter();
                names.map(|name| (output.folder.join(&name), name)).collect()
            }
        };
        if tops.is_empty() {
            self.reporter.note(format!("nothing matches the output `{}`", output.path.display()));
        }
        let mut transfers = Vec::new();
        for (top, top_below) in tops {
            let kind = self.tree.find(&top)?.metadata.file_type();
            if output.wildcards.is_some() && !kind.is_file() && !kind.is_dir() {
                self.reporter.note(format!("`{}` is left out: it is not a file", top.display()));
                continue;
            }
            if output.wildcards.is_none() && kind.is_file() && output.to.ends_in_slash() {
                return Err(io::Error::other(format!("`{}`: {FILE_TO_FOLDER}", output.to)));
            }
            let start = transfers.len();
            for (relative, found) in walk(self.tree, &top)? {
                let (path, below) = (join(&top, &relative), join(&top_below, &relative));
                let content = match found {
                    Found::Skipped(why) => {
                        self.reporter.note(format!("`{}` is left out: {why}", path.display()));
                        continue;
                    }
                    Found::Folder => Content::Folder { is_empty: true },
                    Found::File => {
                        let metadata = self.tree.find(&path)?.metadata;
                        Content::File {
                            size: metadata.len(),
                            modified: (metadata.mtime(), metadata.mtime_nsec()),
                        }
                    }
                };
                // A folder's contents come right after it in the walk.
                if let Some(Transfer {
                    path: last, content: Content::Folder { is_empty }, ..
                }) = transfers[start..].last_mut()
                {
                    *is_empty = !path.starts_with(last);
                }
                let to = output.to.join(&below);
                let to = to.map_err(|it| io::Error::other(format!("{}: {it}", path.display())))?;
                transfers.push(Transfer { output: index, below, path, to, content });
            }
        }
        Ok(transfers)
    }

    /// The paths, relative to the work folder, that Nextflow could collect for this output.
    fn select(&mut self, output: &Output, selection: &Selection) -> io::Result<Vec<PathBuf>> {
        let (tree, work) = (self.tree, &output.folder);
        let mut names = selection.names.clone();
        names.retain(|name| tree.find(&work.join(name)).is_ok());
        let Some(glob) = &selection.glob else { return Ok(names) };
        let wants_folders = output.file_type == Some(FileType::Directory);
        let mut left_out = Vec::new();
        let matched = glob_matches(tree, work, glob)?;
        for (position, (name, file_type)) in matched.iter().enumerate() {
            let is_folder = *file_type == FileType::Directory;
            // With `**`, a folder's files match by themselves, and some of them may be inputs.
            let is_covered = glob.is_open_ended()
                && matched.get(position + 1).is_some_and(|(next, _)| next.starts_with(name));
            let is_wanted = if wants_folders { is_folder } else { !is_covered };
            if !is_wanted || name.starts_with(BIN_FOLDER) {
                continue;
            }
            match !self.plan.includes_inputs && self.staged.is_unchanged(tree, &work.join(name)) {
                true => left_out.push(name.to_string_lossy()),
                false => names.push(name.clone()),
            }
        }
        if let Some(input) = left_out.iter().find(|name| !name.starts_with(".command.")) {
            self.reporter.note(format!(
                "`{}` leaves out unchanged inputs, such as `{input}`; if it has `includeInputs`, \
                 name the process in the tag `{INPUTS_TAG}`",
                output.path.display()
            ));
        }
        Ok(names)
    }
}

/// Removes `prefix` from `path`. A prefix may end in the middle of a name, so the rest is checked:
/// the name `x..` could become `..`.
fn without_prefix<'a>(path: &'a Path, prefix: &str) -> io::Result<&'a Path> {
    let whole = path.as_os_str().as_bytes();
    let rest = whole.strip_prefix(prefix.as_bytes()).unwrap_or(whole);
    let rest = rest.strip_prefix(b"/").unwrap_or(rest);
    match rest.split(|&byte| byte == b'/').next() {
        Some(b"" | b"." | b"..") => Err(io::Error::other(format!(
            "`path_prefix` leaves `{}` no name; end it at a folder",
            path.display()
        ))),
        _ => Ok(Path::new(OsStr::from_bytes(rest))),
    }
}
