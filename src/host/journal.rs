//! An attempt's journal: the facts about it that must survive any crash.
//!
//! The pages are written out blank before the attempt starts and are then overwritten in place, so
//! the writes succeed even if the disk has filled up. A locked journal means that the keeper is
//! alive.

use std::{
    fs::File,
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use rustix::{
    fs::{FlockOperation, flock},
    io::retry_on_intr,
};
use serde::{Serialize, de::DeserializeOwned};

use super::{at, file::try_lock};

const FILE: &str = "journal";
/// A single write of at most one memory page is not torn if the writer is killed.
const PAGE_SIZE: usize = 4096;
const SIZE: u64 = Page::Usage.offset() + PAGE_SIZE as u64;

/// A page of the journal. Each holds one JSON value, or is blank.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Page {
    /// The keeper's process identity, which the keeper writes before it starts the task.
    Claim,
    /// Why snugfit is ending the attempt.
    StopReason,
    /// How the task ended, from the keeper.
    Exit,
    /// The attempt's use of resources, as the agent measured it.
    Usage,
}

impl Page {
    const fn offset(self) -> u64 {
        self as u64 * PAGE_SIZE as u64
    }
}

#[derive(Debug)]
pub(crate) struct Journal(pub File);

impl Journal {
    pub(crate) fn open(folder: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(folder.join(FILE)).map(Self).map_err(at(folder))
    }

    /// Opens the journal in `folder`, after creating the file or any missing pages.
    pub(crate) fn open_or_create(folder: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let fill = |file: File| {
            let length = file.metadata()?.len().min(SIZE);
            file.write_all_at(&vec![0; (SIZE - length) as usize], length).map(|()| Self(file))
        };
        options.open(folder.join(FILE)).and_then(fill).map_err(at(folder))
    }

    /// The lock lasts until this file, and every copy that a child has inherited, is closed.
    pub(crate) fn try_lock(&self) -> io::Result<bool> {
        try_lock(&self.0)
    }

    /// Waits until no keeper holds the lock, and takes it.
    pub(crate) fn await_lock(&self) -> io::Result<()> {
        Ok(retry_on_intr(|| flock(&self.0, FlockOperation::LockExclusive))?)
    }

    /// A page that a power cut has torn or cut off counts as blank.
    pub(crate) fn read<T: DeserializeOwned>(&self, page: Page) -> io::Result<Option<T>> {
        let mut bytes = [0; PAGE_SIZE];
        self.0.read_at(&mut bytes, page.offset())?;
        let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(serde_json::from_slice(text).ok())
    }

    pub(crate) fn write(&self, page: Page, value: &impl Serialize) -> io::Result<()> {
        let mut bytes = [0; PAGE_SIZE];
        serde_json::to_writer(&mut bytes[..], value)?;
        self.0.write_all_at(&bytes, page.offset())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_independent_and_survive_reopening() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open_or_create(folder.path()).unwrap();
        journal.write(Page::Claim, &"a long first value").unwrap();
        journal.write(Page::Claim, &"short").unwrap();
        journal.write(Page::Usage, &7).unwrap();
        let journal = Journal::open_or_create(folder.path()).unwrap();
        assert_eq!(journal.read(Page::Claim).unwrap(), Some("short".to_owned()));
        assert_eq!(journal.read::<u8>(Page::Exit).unwrap(), None);
        assert_eq!(journal.read(Page::Usage).unwrap(), Some(7));
        assert_eq!(journal.0.metadata().unwrap().len(), SIZE);
    }

    #[test]
    fn a_value_too_large_for_its_page_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open_or_create(folder.path()).unwrap();
        journal.write(Page::StopReason, &1).unwrap();
        assert!(journal.write(Page::StopReason, &"x".repeat(PAGE_SIZE)).is_err());
        assert_eq!(journal.read(Page::StopReason).unwrap(), Some(1));
    }
}
