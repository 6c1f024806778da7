//! Opening a state folder, and reaching each part of what it holds.

use std::{
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use super::{
    StoreError, bills::Bills, clock::StoredClock, database::Database, format, history::History,
    links::Links, rounds::Rounds, settings::StoredSettings, submissions::Submissions, tasks::Tasks,
    tes_tasks::TesTasks, values,
};
use crate::{control::Offset, host::at, model::TaskId};

pub(super) const DATABASE: &str = "snugfit.db";
/// A dry run has its own file, so that its nodes and bills are never taken for real ones.
const DRY_RUN_DATABASE: &str = "dry-run.db";
const LOCK: &str = "lock";

#[derive(Clone)]
pub(crate) struct Store(Arc<Shared>);

struct Shared {
    id: String,
    clock: StoredClock,
    database: Database,
    /// The kernel releases the lock however the process ends.
    _lock: FolderLock,
}

struct FolderLock(File);

/// Closing the file is not enough, because a child has a copy of it between fork and exec.
impl Drop for FolderLock {
    fn drop(&mut self) {
        // If this fails, the lock goes with the last copy.
        let _ = self.0.unlock();
    }
}

impl Store {
    /// Makes the folder and the database if need be, and takes the folder's lock.
    pub(crate) fn open(folder: &Path) -> Result<Self, StoreError> {
        Self::open_file(folder, DATABASE)
    }

    /// Whether a server has ever really run in `folder`.
    pub(crate) fn exists(folder: &Path) -> io::Result<bool> {
        folder.join(DATABASE).try_exists().map_err(at(folder))
    }

    /// Whether a server, real or dry, is running in `folder`.
    pub(crate) fn is_in_use(folder: &Path) -> Result<bool, StoreError> {
        let file = folder.join(LOCK);
        let lock = File::open(&file).map(FolderLock).map_err(TryLockError::Error);
        match lock.and_then(|lock| lock.0.try_lock()) {
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) if error.kind() != io::ErrorKind::NotFound => {
                Err(at(&file)(error).into())
            }
            _ => Ok(false),
        }
    }

    pub(crate) fn open_for_dry_run(folder: &Path) -> Result<Self, StoreError> {
        Self::open_file(folder, DRY_RUN_DATABASE)
    }

    fn open_file(folder: &Path, name: &str) -> Result<Self, StoreError> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))?;
        let lock = FolderLock(open_private(&folder.join(LOCK))?);
        lock.0.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Locked(folder.to_owned()),
            TryLockError::Error(error) => at(folder)(error).into(),
        })?;
        let file = folder.join(name);
        // SQLite gives its side files the mode of the main one, and all of them hold secrets.
        drop(open_private(&file)?);
        let database = Database::open(&file)?;
        let id = database.read(|db| values::get(db, format::ID))?.unwrap_or_default();
        let clock = database.read(StoredClock::resume)?;
        Ok(Self(Arc::new(Shared { id, clock, database, _lock: lock })))
    }

    /// Random letters and digits that set this store's ids apart from those of any other.
    pub(crate) fn id(&self) -> &str {
        &self.0.id
    }

    pub(crate) fn tes_id(&self, task: TaskId) -> String {
        format!("{task}-{}", self.id())
    }

    /// Reads a TES id of this store, or its first half. The task may not exist.
    pub(crate) fn task_id(&self, text: &str) -> Option<TaskId> {
        let (task, store) = text.split_once('-').unwrap_or((text, self.id()));
        task.parse().ok().filter(|_| store == self.id())
    }

    /// The store's time, which never jumps, and goes on while no server runs.
    pub(crate) fn now(&self) -> Duration {
        self.0.clock.now()
    }

    /// The offset that turns a record's times into dates. `end` is when the record ended, if it has.
    pub(crate) fn offset(&self, end: Option<Duration>) -> Offset {
        self.0.clock.offset(end)
    }

    pub(crate) fn time_of(&self, date: Duration) -> Duration {
        self.0.clock.time_of(date)
    }

    /// Keeps dates in step with the wall clock. Call this every few seconds.
    pub(crate) fn check_clock(&self) {
        self.0.clock.check(self.database());
    }

    pub(crate) fn submissions(&self) -> Submissions<'_> {
        Submissions(self.database())
    }

    pub(crate) fn rounds(&self) -> Rounds<'_> {
        Rounds(self.database())
    }

    pub(crate) fn tasks(&self) -> Tasks<'_> {
        Tasks(self.database())
    }

    pub(crate) fn tes(&self) -> TesTasks<'_> {
        TesTasks(self.database())
    }

    pub(crate) fn history(&self) -> History<'_> {
        History(self.database())
    }

    pub(crate) fn bills(&self) -> Bills<'_> {
        Bills(self.database())
    }

    pub(crate) fn links(&self) -> Links<'_> {
        Links(self.database())
    }

    pub(crate) fn settings(&self) -> StoredSettings<'_> {
        StoredSettings(self.database())
    }

    /// Makes every write fail, or succeed again.
    #[cfg(test)]
    pub(crate) fn refuse_writes(&self, refuses: bool) {
        self.database().set_pragma("query_only", refuses.into()).unwrap();
    }

    pub(super) fn database(&self) -> &Database {
        &self.0.database
    }
}

fn open_private(file: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(file).map_err(at(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_store_opens_again_though_a_copy_of_its_lock_file_is_still_open() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let Shared { _lock: FolderLock(file), .. } = &*store.0;
        let _childs_copy = file.try_clone().unwrap();
        for _ in 0..2 {
            assert!(matches!(Store::open(folder.path()), Err(StoreError::Locked(_))));
        }
        drop(store);
        assert!(Store::open(folder.path()).is_ok());
    }
}
