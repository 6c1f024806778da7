//! The server's state, in SQLite. One process writes it, and reads never wait for a write.

mod bills;
mod choices;
mod clock;
mod columns;
mod format;
mod hidden;
mod history;
mod intake;
mod nodes;
mod progress;
mod selection;
mod tes_tasks;
#[cfg(test)]
mod tests;

pub(crate) use bills::Tenancy;
pub(crate) use history::{EventSelection, PastEvent};
pub(crate) use intake::{NewDirectTask, NewTask, PackedTask};
pub(crate) use nodes::LinkRecord;
pub(crate) use progress::Round;
pub(crate) use selection::{SelectedTask, Selection};
pub(crate) use tes_tasks::{TesAttempt, TesFilter, TesTask};

use std::{
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex, PoisonError},
};

use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use crate::{
    control::LedgerError,
    host::{Locked, at},
    model::TaskId,
};

const DATABASE: &str = "snugfit.db";
/// Imagined nodes and their bills must never be taken for real ones.
const DRY_RUN_DATABASE: &str = "dry-run.db";
const LOCK: &str = "lock";
/// Each has a page cache of its own, so their number bounds the memory that reads take.
const READERS: usize = 8;

#[derive(Clone)]
pub(crate) struct Store(Arc<Shared>);

struct Shared {
    id: String,
    clock: clock::StoredClock,
    idle_readers: Mutex<Vec<Connection>>,
    reader_freed: Condvar,
    /// Closed after the readers, so that it folds the write-ahead log into the database.
    writer: Mutex<Connection>,
    /// The kernel releases it however the process ends.
    _lock: File,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error(
        "another snugfit is using the state folder {}; stop it, or choose another --state-dir",
        .0.display()
    )]
    Locked(PathBuf),
    #[error("the disk of the state folder is full, so nothing was stored; free some of it")]
    Full,
    #[error("cannot use the state folder: {0}; mend that, or choose another --state-dir")]
    Folder(io::Error),
    #[error("{}: {problem}", file.display())]
    Unusable { file: PathBuf, problem: String },
    #[error("the state database failed: {0}")]
    Database(rusqlite::Error),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

/// Not as a source, which a command would print a second time.
impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        Self::Folder(error)
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            _ => Self::Database(error),
        }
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
        match File::open(&file).map_err(TryLockError::Error).and_then(|lock| lock.try_lock()) {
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
        let lock = open_private(&folder.join(LOCK))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Locked(folder.to_owned()),
            TryLockError::Error(error) => at(folder)(error).into(),
        })?;
        let file = folder.join(name);
        // SQLite gives its side files the mode of this one, which holds secrets.
        drop(open_private(&file)?);
        let writer = format::open_writer(&file)?;
        let readers = (0..READERS).map(|_| format::open_reader(&file)).collect::<Result<_, _>>()?;
        Ok(Self(Arc::new(Shared {
            id: choices::fact(&writer, format::ID)?.unwrap_or_default(),
            clock: clock::StoredClock::resume(&writer)?,
            idle_readers: Mutex::new(readers),
            reader_freed: Condvar::new(),
            writer: Mutex::new(writer),
            _lock: lock,
        })))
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

    /// Runs queries that all see the same moment. They must not call this again.
    pub(super) fn read<T>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let Shared { idle_readers, reader_freed, .. } = &*self.0;
        let idle = reader_freed.wait_while(idle_readers.locked(), |idle| idle.is_empty());
        let reader = idle.unwrap_or_else(PoisonError::into_inner).pop();
        let mut loan = Loan { reader, store: &self.0 };
        query(&*loan.reader.as_mut().expect("the wait ended with one idle").transaction()?)
    }

    /// Makes all of the change or none of it, and returns once it is on the disk.
    pub(super) fn write<T>(
        &self,
        change: impl FnOnce(&Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut writer = self.0.writer.locked();
        let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let outcome = change(&transaction)?;
        transaction.commit()?;
        Ok(outcome)
    }
}

/// A reader that goes back to the pool even after a panic.
struct Loan<'a> {
    reader: Option<Connection>,
    store: &'a Shared,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.store.idle_readers.locked().extend(self.reader.take());
        self.store.reader_freed.notify_one();
    }
}

fn open_private(file: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(file).map_err(at(file))
}
