//! How much of a filesystem a task's files take, and when it last wrote one.

use std::{
    fs,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, SystemTime},
};

use rustc_hash::FxHashSet;
use rustix::process::Pid;
use walkdir::WalkDir;

use super::file::entries;
use crate::units::Bytes;

/// The unit of `st_blocks`.
const BLOCK: Bytes = Bytes::new(512);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Footprint {
    pub size: Bytes,
    /// When a file was last written. A write that was refused because the disk is full counts too.
    pub written_at: Option<SystemTime>,
}

impl Footprint {
    /// Measures the files below `folder`, and those on its filesystem that `processes` have deleted
    /// but keep open. Links are not followed, and files that vanish during the walk are skipped.
    pub(crate) fn of(folder: &Path, processes: &[Pid]) -> Self {
        let Ok(top) = fs::symlink_metadata(folder) else { return Self::default() };
        let deleted = processes.iter().flat_map(|&process| deleted_files(process));
        Self::sum(named_files(folder).chain(deleted.filter(|file| file.dev() == top.dev())))
    }

    /// Measures the files below `folder`. `None` if it has gone, or has more than `most` entries.
    pub(crate) fn of_few(folder: &Path, most: usize) -> Option<Self> {
        let mut files = named_files(folder).peekable();
        files.peek()?;
        let footprint = Self::sum(files.by_ref().take(most));
        files.next().is_none().then_some(footprint)
    }

    fn sum(files: impl Iterator<Item = Metadata>) -> Self {
        let (mut footprint, mut counted) = (Self::default(), FxHashSet::default());
        for file in files.filter(Metadata::is_file) {
            if file.nlink() == 1 || counted.insert(file.ino()) {
                footprint.size += BLOCK * file.blocks();
                footprint.written_at = footprint.written_at.max(changed_at(&file));
            }
        }
        footprint
    }
}

fn named_files(folder: &Path) -> impl Iterator<Item = Metadata> {
    let entries = WalkDir::new(folder).follow_root_links(false).same_file_system(true);
    entries.into_iter().filter_map(|entry| fs::symlink_metadata(entry.ok()?.path()).ok())
}

fn deleted_files(process: Pid) -> Vec<Metadata> {
    let descriptors = format!("/proc/{}/fd", process.as_raw_nonzero());
    // Only deleted files are examined, since another open file may be on a hung network filesystem.
    let is_deleted = |link: &Path| {
        fs::read_link(link).is_ok_and(|to| to.to_string_lossy().ends_with(" (deleted)"))
    };
    let links = entries(Path::new(&descriptors)).filter(|link| is_deleted(link));
    links.flat_map(fs::metadata).filter(|file| file.nlink() == 0).collect()
}

/// The file's ctime. Unlike the modification time, it is not preserved when a file is copied.
fn changed_at(file: &Metadata) -> Option<SystemTime> {
    let since = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
    SystemTime::UNIX_EPOCH.checked_add(since)
}

#[cfg(test)]
mod tests {
    use std::{io::Write, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_file_counts_once_however_it_is_linked_and_even_if_it_is_deleted() {
        let [own, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let data: Vec<u8> = (0..1 << 20).map(|_| fastrand::u8(..)).collect();
        for folder in [&own, &other] {
            fs::write(folder.path().join("file"), &data).unwrap();
        }
        fs::hard_link(own.path().join("file"), own.path().join("again")).unwrap();
        symlink(other.path(), own.path().join("elsewhere")).unwrap();
        let mut deleted = tempfile::tempfile_in(own.path()).unwrap();
        deleted.write_all(&data).unwrap();
        let mut holder =
            std::process::Command::new("sleep").arg("60").stdin(deleted).spawn().unwrap();
        let mib = |processes: &[Pid]| Footprint::of(own.path(), processes).size.get() >> 20;
        let found = [mib(&[]), mib(&[Pid::from_child(&holder)])];
        holder.kill().and_then(|()| holder.wait()).unwrap();
        assert_eq!(found, [1, 2]);
        let few =
            |folder: &Path, most| Footprint::of_few(folder, most).map(|it| it.size.get() >> 20);
        assert_eq!([few(own.path(), 4), few(own.path(), 3)], [Some(1), None]);
        assert_eq!(few(&own.path().join("gone"), 4), None);
    }
}
